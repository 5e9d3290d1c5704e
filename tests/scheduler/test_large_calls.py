"""A call with many nodes is answered before its winner is chosen. Anything may happen in between."""

import asyncio
from contextlib import nullcontext

import pytest

from extender.placement.placer import Placer
from extender.scheduler.calls import NodesCall
from extender.scheduler.handlers import SMALL_CALL
from tests.harness import pod
from tests.worst_cases.filter_calls import Scheduler, stored

NAMES = ["n0", "n1", *(f"unknown-{number}" for number in range(SMALL_CALL))]


@pytest.fixture
def scheduler():
    return Scheduler(0.001, nullcontext)


def assumed_node(scheduler, name, meanwhile=lambda: None):
    async def call():
        reply = scheduler.handlers.filter(NodesCall(stored(pod(name, gpu=1, gpumem=100)), NAMES, None))
        assert reply["NodeNames"] == ["n0", "n1"]
        meanwhile()
        await asyncio.sleep(0)

    asyncio.run(call())
    entry = scheduler.world.engine.pods.entry(name)
    return entry and entry.booking.node


@pytest.mark.parametrize(("gone", "expected"), [(["n0"], "n1"), (["n1"], "n0"), (["n0", "n1"], None)])
def test_a_pod_is_not_assumed_on_a_node_that_went_after_the_reply(scheduler, gone, expected):
    def remove_nodes():
        for name in gone:
            scheduler.world.ledger.remove_node(name)

    assert assumed_node(scheduler, "p", remove_nodes) == expected
    assert not scheduler.world.set_aside


def test_a_failure_after_the_reply_is_reported_and_the_next_pod_is_served(scheduler, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(Placer, "costs", lambda *_: 1 / 0)
        assert assumed_node(scheduler, "bad") is None
    assert scheduler.world.set_aside.pop()[:3] == ("v1", "Pod", ("ns", "bad"))
    assert assumed_node(scheduler, "good") in ("n0", "n1")
