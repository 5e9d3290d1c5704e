"""A ClusterQueue that admits all the time spends few writes on messages, and none is lost."""

import asyncio

import pytest

from extender.controllers import pending_messages
from extender.controllers.busy_queues import BusyQueues
from extender.controllers.pending_messages import PendingMessages
from tests.harness import eventually
from tests.queueing.world import World, key


class Scene:
    """Two queues with quota for one card each."""

    def __init__(self):
        self.world = world = World()
        world.node("n", cards=2)
        for name in ("q", "other"):
            world.queue(name, {"t4": 1})
        self.busy = BusyQueues(world.queues, world.engine.bus, lambda: world.now)
        self.written = []
        self.messages = PendingMessages(world.queues, self.busy, self._write)

    def admit(self, count, every):
        """Admit Workloads one after another. The last keeps the quota."""
        for _ in range(count):
            for name in self.world.admitted():
                self.world.finish(name)
            self.world.now += every
            self.world.start(f"w{len(self.world.objects)}", gpu=1)

    def wait(self, *names, queue="q"):
        self.world.start(*names, queue=queue, gpu=1)
        for name in names:
            self.messages.add(key(name))

    async def _write(self, workload):
        self.written.append(workload.name)
        return False


@pytest.mark.parametrize(
    ("count", "every", "pause", "is_busy"),
    [(10, 1, 0, True), (10, 0, 1.9, True), (9, 0, 0, False), (30, 1.2, 0, False), (10, 0, 2.1, False)],
)
def test_a_queue_is_busy_from_ten_admissions_in_ten_seconds_until_it_pauses(count, every, pause, is_busy):
    scene = Scene()
    scene.admit(count, every)
    scene.world.now += pause
    assert scene.busy.is_busy("q") == is_busy
    assert not scene.busy.is_busy("other")


@pytest.fixture
async def scene(monkeypatch):
    for name in ("_DELAY_SECONDS", "_RECHECK_SECONDS"):
        monkeypatch.setattr(pending_messages, name, 0.001)
    scene = Scene()
    running = asyncio.create_task(scene.messages.run())
    for _ in range(2):
        await asyncio.sleep(0)
    scene.admit(10, every=0)
    yield scene
    running.cancel()
    await asyncio.wait([running])


async def test_a_busy_queue_gets_its_messages_when_it_pauses_and_delays_no_other(scene):
    scene.world.start("running", queue="other", gpu=1)
    scene.wait("first", "second", "third")
    scene.wait("elsewhere", queue="other")
    await eventually(lambda: scene.written)
    assert scene.written == ["elsewhere"]

    scene.messages.discard(key("second"))
    scene.world.now += 3

    await eventually(lambda: "third" in scene.written)
    assert scene.written == ["elsewhere", "first", "third"]


async def test_the_first_of_each_class_gets_its_message_though_the_queue_never_pauses(scene, monkeypatch):
    monkeypatch.setattr(pending_messages, "_BUSY_DELAY_SECONDS", 0.01)
    scene.wait("first", "second")
    scene.world.start("too-large", gpu=2)
    scene.messages.add(key("too-large"))
    await eventually(lambda: "too-large" in scene.written)
    assert sorted(scene.written) == ["first", "too-large"]
