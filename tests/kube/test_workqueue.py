"""The work queue coalesces keys, never runs one twice at once, and retries."""

import asyncio
from contextlib import asynccontextmanager, suppress

from extender.kube.errors import ConflictError
from extender.kube.workqueue import WorkQueue
from tests.harness import eventually


@asynccontextmanager
async def working(queue, *keys):
    task = asyncio.create_task(queue.run(lambda: list(keys)))
    await asyncio.sleep(0)
    yield
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task


def recording():
    done = []

    async def reconcile(key):
        done.append(key)

    return WorkQueue("test", reconcile), done


async def test_a_key_added_while_it_runs_runs_once_more_and_blocks_no_other():
    started, release = [], asyncio.Event()

    async def reconcile(key):
        started.append(key)
        await release.wait()

    queue = WorkQueue("test", reconcile)
    async with working(queue, "a", "a"):
        await eventually(lambda: started)
        for key in "aaab":
            queue.add(key)
        await eventually(lambda: "b" in started)
        assert started == ["a", "b"]
        release.set()
        await eventually(lambda: len(started) > 2)
    assert started == ["a", "b", "a"]


async def test_a_failing_key_is_retried_until_it_succeeds(caplog):
    errors, seen = [RuntimeError("a bug"), ConflictError(409, "routine")], []

    async def reconcile(key):
        seen.append(queue.failures(key))
        if errors:
            raise errors.pop()

    queue = WorkQueue("test", reconcile)
    async with working(queue, "a"):
        await eventually(lambda: len(seen) == 3)
        assert (seen, queue.failures("a")) == ([0, 1, 2], 0)
    assert "a bug" in caplog.text
    assert "routine" not in caplog.text


async def test_the_earliest_timer_counts_and_a_cancelled_one_does_not():
    queue, done = recording()
    async with working(queue):
        queue.add_after("cancelled", 0.01)
        queue.cancel_timer("cancelled")
        for seconds in (600, 0.02, 600):
            queue.add_after("a", seconds)
        await eventually(lambda: done)
    assert done == ["a"]


async def test_nothing_is_carried_into_the_next_spell_of_work():
    queue, done = recording()
    async with working(queue):
        queue.add_after("timer", 0.01)
    queue.add("between")
    async with working(queue):
        queue.add_after("last", 0.02)
        await eventually(lambda: "last" in done)
    assert done == ["last"]
