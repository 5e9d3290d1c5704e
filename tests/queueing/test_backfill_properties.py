"""Random streams of short work around a large job. All of it honours its limit."""

import random
from collections import Counter

import pytest

from tests.queueing.objects import GPU, MEMORY
from tests.queueing.timed_world import TimedWorld
from tests.queueing.world import key

CARD_MIB, CARDS, TICK = 15360, 4, 10


class Stream:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.world = world = TimedWorld()
        self.nodes = rng.randint(2, 3)
        self.quota = rng.choice([CARDS * self.nodes - 1, 99])
        self.limits, self.ends = {}, {}
        for number in range(self.nodes):
            world.node(f"n{number}", CARDS)
        world.queue("q", {"t4": {GPU: self.quota, MEMORY: 99 * CARD_MIB}}, cohortName="all")
        world.queue("guest", {"t4": {GPU: 0, MEMORY: 0}}, cohortName="all")

    def add_work(self, most_ticks, queues):
        rng, name = self.rng, f"w{len(self.limits)}"
        limit = self.limits[name] = TICK * rng.randint(1, most_ticks)
        request = {"gpu": 1, "gpumem": rng.choice([CARD_MIB, CARD_MIB, CARD_MIB // 2])}
        if rng.random() < 0.3:
            self.world.start_pod(name, limit, **request)
        else:
            self.world.start(
                name, queue=rng.choice(queues), pods=rng.choice([1, 1, 2]), limit=limit, **request
            )

    def tick(self):
        """Let time pass, and end work at its limit or, now and then, before."""
        world = self.world
        for name in self.limits.keys() & {*world.admitted(), *world.pods}:
            self.ends.setdefault(name, world.now + self.limits[name])
        world.now += TICK
        for name, end in sorted(self.ends.items()):
            if end <= world.now or self.rng.random() < 0.03:
                del self.ends[name]
                (world.end_pod if name in world.pods else world.finish)(name)
        world.pass_time(0)

    def check_soundness(self):
        world, memory = self.world, Counter()
        for pod in world.pods.values():
            for use in pod.booking.usage:
                memory[use.uuid] += use.memory_mib
        assert max(memory.values(), default=0) <= CARD_MIB
        assert (
            sum(int(world.assignment(name)["resourceUsage"][GPU]) for name in world.admitted()) <= self.quota
        )
        assert not world.engine.holds.incomplete


def backfillers_of_one_run(seed):
    stream = Stream(seed)
    world, nominations = stream.world, stream.world.engine.nominations
    for _ in range(CARDS * stream.nodes):
        stream.add_work(25, ["q"])
    for name in [name for name in world.objects if name not in world.admitted()]:
        world.finish(name)  # The large job is to be the first that collects.
    world.start("large", pods=stream.rng.randint(1, stream.nodes - 1), gpu=CARDS)
    promised, backfillers = None, set()
    for _ in range(40):
        stream.tick()
        stream.check_soundness()
        if "large" in world.admitted():
            return backfillers
        complete_at = nominations.backfill.complete_at(key("large"))
        assert world.nominated_nodes(), "it has given up"
        promised = promised or complete_at
        assert world.now < promised
        assert complete_at is None or complete_at <= promised
        for _ in range(stream.rng.randint(0, 2)):
            stream.add_work(12, ["q", "guest"])
            stream.check_soundness()
        backfillers.update(nominations.backfill.backfillers(key("large")))
    raise AssertionError("the large job has starved")


@pytest.mark.usefixtures("untraced")
@pytest.mark.parametrize("first_seed", [0, 10, 20])
def test_the_large_job_starts_by_the_time_first_worked_out(first_seed):
    backfillers = [backfillers_of_one_run(seed) for seed in range(first_seed, first_seed + 10)]
    assert sum(map(len, backfillers)) >= 10
