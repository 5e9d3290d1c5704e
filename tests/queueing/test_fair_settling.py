"""With fair sharing, any fixed set of jobs settles, whether quota or real cards are short."""

import random
from copy import deepcopy

import pytest

from extender.queueing.model.phases import Phase
from extender.queueing.notices import WorkloadChanged
from extender.queueing.quota.preemption_history import PreemptionHistory
from extender.queueing.settings import FairSharing
from tests.queueing.fair_world import FINAL, INITIAL, PREEMPTS, fair_world, running, submit_many, weight
from tests.queueing.objects import GPU
from tests.queueing.random_world import RandomWorld
from tests.queueing.world import World

MOST_NOMINATIONS = 60  # of at most 24 Workloads. Nominations can go round in a circle without any eviction.
# With these seeds, shares alone never settle.
CIRCLES_OF_NOMINATIONS = [3, 50, 102]
CIRCLES_OF_EVICTIONS = [33, 83, 119, 262]


def fail_on_endless_nominations(world):
    nominated = []

    def count(notice):
        if notice.after is Phase.NOMINATED and notice.before is not Phase.NOMINATED:
            nominated.append(notice.key.name)
            assert len(nominated) < MOST_NOMINATIONS, f"it never settles: {nominated[-12:]}"

    world.engine.bus.subscribe(WorkloadChanged, count)


def check_stays_settled(world):
    for _ in range(3):  # Nominations are planned again, and starving Workloads begin to collect.
        world.wait(11)
        world.run()
    evictions = list(world.evictions)
    world.wait(11)
    world.run()
    assert world.evictions == evictions


class ReplacingWorld(World):
    """A victim ends and a copy takes its place, as with a Deployment's pod."""

    def release(self, name):
        copy = self.objects[f"{name}x"] = deepcopy(self.objects[name]) | {"status": {}}
        copy["metadata"] |= {"name": f"{name}x", "uid": f"{name}x", "resourceVersion": next(self._numbers)}
        self.publish(f"{name}x")
        self.finish(name)


def compete_for_cards_and_cpus(seed, make_world=World):
    """Three teams ask for slices, whole cards and cpus. Either quota may be short, or only the cards."""
    rng = random.Random(seed)
    choice = rng.choice
    world = make_world(fair_sharing=FairSharing(choice([(FINAL,), (INITIAL,), (FINAL, INITIAL)])))
    fail_on_endless_nominations(world)
    for number in range(rng.randint(1, 3)):
        world.node(f"n{number}", rng.randint(2, 4))
    world.cohort("all", {"t4": {GPU: choice([6, 40]), "cpu": choice([8, 16, 100])}})
    world.cohort("L", parentName="all")
    for name in "abc":
        quotas = {"t4": {GPU: choice([0, 0, 2]), "cpu": choice([0, 0, 4])}}
        cohort = choice(["all", "all", "L"])
        world.queue(name, quotas, cohortName=cohort, preemption=PREEMPTS, **weight(choice([1, 1, 2])))
    for number in range(rng.randint(6, 14)):
        cards, queue, pods, priority = map(choice, ([1, 1, 1, 2, 3], "abc", [1, 1, 2], [0, 0, 1, 2]))
        mib = choice([None, 7680, 5000]) if cards == 1 else None
        world.submit(
            f"j{number}", queue, pods, priority, gpu=cards, gpumem=mib, cpu=str(choice([1, 1, 2, 4]))
        )
        if rng.random() < 0.5:
            world.run()
    check_stays_settled(world)


@pytest.mark.usefixtures("untraced")
@pytest.mark.parametrize("seed", [*range(6), *CIRCLES_OF_EVICTIONS])
def test_jobs_that_compete_for_cards_and_cpus_settle(seed):
    compete_for_cards_and_cpus(seed)


@pytest.mark.parametrize("seed", CIRCLES_OF_EVICTIONS)
def test_jobs_that_replace_their_evicted_workloads_settle_too(seed):
    compete_for_cards_and_cpus(seed, ReplacingWorld)


@pytest.mark.usefixtures("untraced")
def test_it_is_the_history_that_ends_a_circle(monkeypatch):
    monkeypatch.setattr(PreemptionHistory, "add", lambda *_: None)
    with pytest.raises(AssertionError, match="never settles"):
        compete_for_cards_and_cpus(CIRCLES_OF_EVICTIONS[0])


@pytest.mark.usefixtures("untraced")
@pytest.mark.parametrize("seed", [4, 5, *CIRCLES_OF_NOMINATIONS])
def test_a_fixed_set_of_jobs_settles_under_any_policies(seed):
    world = RandomWorld(seed, fair=True)
    fail_on_endless_nominations(world)
    for _ in range(3):
        for _ in range(world.rng.randint(2, 8)):
            world.submit_random_job()
        world.run()
    check_stays_settled(world)
    world.check_nobody_waits_for_nothing()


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
