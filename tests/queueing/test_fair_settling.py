"""With fair sharing, any fixed set of jobs settles, whether quota or real cards are short."""

import pytest

from extender.queueing.model.phases import Phase
from extender.queueing.notices import WorkloadChanged
from extender.queueing.quota.preemption_history import PreemptionHistory
from tests.queueing.fair_world import fair_world, running, submit_many
from tests.queueing.random_world import RandomWorld

MOST_NOMINATIONS = 100  # of at most 24 Workloads. They can go round in a circle without any eviction.
CIRCLES = [3, 50, 102, 135]  # the seeds with which Kueue's rules alone evict for ever


class SettlingWorld(RandomWorld):
    """With `replaces`, a victim is deleted and a copy takes its place, as with a Deployment's pod."""

    def __init__(self, seed, *, replaces=False):
        super().__init__(seed, fair=True)
        self.engine.bus.subscribe(WorkloadChanged, self._count_nomination)
        self._nominations = 0
        self._replaces = replaces

    def _count_nomination(self, notice):
        self._nominations += notice.after is Phase.NOMINATED and notice.before is not Phase.NOMINATED

    def attempt(self):
        assert self._nominations < MOST_NOMINATIONS, f"it never settles: {self.evictions[-12:]}"
        return super().attempt()

    def release(self, name):
        if self._replaces:
            self.submit_job(self.jobs[name])
            self.finish(name)
        else:
            super().release(name)

    def settle_three_waves(self):
        for _ in range(3):
            for _ in range(self.rng.randint(2, 8)):
                self.submit_random_job()
            self.run()
        for _ in range(3):  # Nominations are planned again, and starving Workloads begin to collect.
            self.wait(11)
            self.run()
        evictions = list(self.evictions)
        for _ in range(3):
            self.wait(11)
            self.run()
        assert self.evictions == evictions


@pytest.mark.parametrize("seed", [*range(4, 10), *CIRCLES])
def test_a_fixed_set_of_jobs_settles(seed):
    world = SettlingWorld(seed)
    world.settle_three_waves()
    world.check_nobody_waits_for_nothing()


@pytest.mark.parametrize("seed", CIRCLES[:2])
def test_jobs_that_replace_their_evicted_workloads_settle_too(seed):
    SettlingWorld(seed, replaces=True).settle_three_waves()


def test_it_is_the_history_that_ends_a_circle(monkeypatch):
    monkeypatch.setattr(PreemptionHistory, "add", lambda *_: None)
    with pytest.raises(AssertionError, match="never settles"):
        SettlingWorld(CIRCLES[0]).settle_three_waves()


def test_a_victim_may_evict_its_preemptors_like_once_the_work_has_changed():
    world = fair_world({"a": 0, "b": 0}, {"all": 4}, cards=4)
    for queue in "ab":
        submit_many(world, queue, 4)
        world.run()
    for name in ("a0", "a1", "a2", "a3"):
        world.finish(name)
    world.run()
    assert running(world) == {"a": 0, "b": 4}
    submit_many(world, "a", 4)
    world.run()
    assert running(world) == {"a": 2, "b": 2}
