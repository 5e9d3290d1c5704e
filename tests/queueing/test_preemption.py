"""Who may evict whom, what is kept for the preemptor meanwhile, and starvation."""

import pytest

from tests.queueing.objects import CORES, GPU, HALF, MEMORY
from tests.queueing.world import World, key

OWN = {"withinClusterQueue": "LowerPriority"}
ANY = {"reclaimWithinCohort": "Any"}


def borrowing(threshold=None):
    return ANY | {"borrowWithinCohort": {"policy": "LowerPriority", "maxPriorityThreshold": threshold}}


def world_with(cards, quota, **spec):
    world = World(starvation_seconds=spec.pop("patience", None))
    world.node("a", cards)
    world.queue("q", {"t4": {GPU: quota, MEMORY: 10**6}}, **spec)
    return world


@pytest.mark.parametrize(
    ("policy", "priority", "evicts"),
    [
        ("Never", 9, False),
        ("LowerPriority", 9, True),
        ("LowerPriority", 0, False),
        ("LowerOrNewerEqualPriority", 0, False),
    ],
)
def test_within_a_queue(policy, priority, evicts):
    world = world_with(2, 1, preemption={"withinClusterQueue": policy})
    world.start("old", gpu=1)
    world.start("new", gpu=1, priority=priority)
    assert world.admitted() == (["new"] if evicts else ["old"])
    assert not evicts or world.condition("old", "Preempted") == ("True", "InClusterQueue")


def test_an_older_equal_evicts_one_that_passed_it():
    world = world_with(4, 2, preemption={"withinClusterQueue": "LowerOrNewerEqualPriority"})
    world.start("first", gpu=1)
    world.start("large", gpu=2)
    world.start("small", gpu=1)
    world.finish("first")
    world.run()
    assert (world.admitted(), world.evictions) == (["large"], ["small"])


@pytest.mark.parametrize(
    ("preemption", "gpus", "priority", "cause"),
    [
        ({}, 1, 9, None),
        (ANY, 1, 0, "InCohortReclamation"),
        ({"reclaimWithinCohort": "LowerPriority"}, 1, 5, None),
        ({"reclaimWithinCohort": "LowerPriority"}, 1, 9, "InCohortReclamation"),
        (ANY, 2, 9, None),
        (borrowing(), 2, 9, "InCohortReclaimWhileBorrowing"),
        (borrowing(), 2, 5, None),
        (borrowing(threshold=4), 2, 9, None),
        (borrowing(), 3, 9, None),  # That would take the other queue's own quota.
    ],
)
def test_within_a_cohort(preemption, gpus, priority, cause):
    world = world_with(8, 1, cohortName="all", preemption=preemption)
    world.queue("other", {"t4": 1}, cohortName="all")
    world.queue("idle", {"t4": 1}, cohortName="all")
    world.start("x", "y", "z", queue="other", gpu=1, priority=5)
    world.start("new", gpu=gpus, priority=priority)
    assert world.evictions == (["z", "y"][:gpus] if cause else [])
    assert ("new" in world.admitted()) == bool(cause)
    assert not cause or world.condition("z", "Preempted") == ("True", cause)


@pytest.mark.parametrize(
    ("policy", "priority", "idle", "order"),
    [
        ("Any", 9, 0, ["x", "y", "z"]),
        ("LowerPriority", 0, 0, ["x", "y", "z"]),
        ("LowerPriority", 5, 0, ["x", "guest", "y"]),  # It could not be evicted, so it keeps its turn.
        ("Never", 0, 0, ["x", "guest", "y"]),
        ("Any", 0, 1, ["x", "guest", "y", "z"]),  # There is enough for all.
    ],
)
def test_nobody_borrows_quota_that_its_owner_would_reclaim_in_the_next_round(policy, priority, idle, order):
    world = world_with(8, 3, cohortName="all", preemption={"reclaimWithinCohort": policy})
    world.queue("other", {"t4": 0}, cohortName="all")
    world.queue("idle", {"t4": idle}, cohortName="all")
    for name in "xyz":
        world.submit(name, gpu=1, priority=5)
    world.submit("guest", queue="other", gpu=1, priority=priority)
    admitted = [name for attempt in iter(world.attempt, None) for name in attempt.admitted]
    assert (admitted, world.evictions) == (order, [])


def test_nobody_is_evicted_when_the_quota_would_be_free_but_no_card():
    world = world_with(2, 4, preemption=OWN)
    for name, priority in (("low-1", 0), ("top-1", 9), ("low-2", 0), ("top-2", 9)):
        world.start(name, priority=priority, **HALF)
    world.start("whole", gpu=1, priority=5)
    assert (world.evictions, len(world.admitted())) == ([], 4)


def test_the_room_is_kept_while_the_victim_terminates_also_across_a_restart():
    world = world_with(1, 9, preemption=OWN)
    world.start("low", **HALF)
    world.submit("high", gpu=1, priority=9)
    world.run(linger=True)
    assert world.message("high").endswith(". Pending the preemption of 1 workload(s)")
    world.submit("small", gpu=1, gpumem=1000)
    for interlude in (lambda: world.wait(100), world.restart):
        interlude()
        world.run(linger=True)
        assert world.admitted() == []
    world.run()
    assert (world.admitted(), world.evictions) == (["high"], ["low"])


@pytest.mark.parametrize("restart", [False, True])
def test_a_victim_readmitted_elsewhere_leaves_its_old_room_to_the_preemptor(restart):
    world = world_with(1, 9, preemption=OWN)
    world.start("low", **HALF)
    world.submit("high", gpu=1, gpumem=15000, priority=9)
    world.run(linger=True)
    world.node("small", mib=8000)
    world.decide()
    if restart:
        world.restart()
    world.submit("late", **HALF)
    world.run()
    assert (world.admitted(), world.evictions) == (["low", "high"], ["low"])


def test_a_preemptor_that_waits_for_its_victims_evicts_no_others():
    world = World()
    world.node("a")
    world.node("b", flavor="a10")
    world.queue("q", {"t4": 1, "a10": 1}, preemption=OWN)
    world.start("first", gpu=1, priority=9)
    world.start("second", gpu=1)
    world.submit("high", gpu=1, priority=5)
    world.run(linger=True)
    world.objects["first"]["spec"]["priority"] = 1
    world.publish("first")
    world.wait(60)
    world.run()
    assert world.evictions == ["second"]


def test_a_later_head_of_a_strict_queue_does_not_strand_a_preemptor():
    world = world_with(1, 1, cohortName="all", preemption=ANY, queueingStrategy="StrictFIFO")
    world.queue("other", {"t4": 0}, cohortName="all")
    world.start("borrower", queue="other", gpu=1)
    world.submit("owner", gpu=1)
    world.run(linger=True)
    world.start("head", gpu=1, priority=9)
    assert world.admitted() == ["owner"]


def test_nobody_is_evicted_on_a_flavor_that_fits_by_borrowing():
    fungibility = {"whenCanBorrow": "TryNextFlavor", "preference": "PreemptionOverBorrowing"}
    world = world_with(8, 2, cohortName="all", preemption=OWN | ANY, flavorFungibility=fungibility)
    world.queue("other", {"t4": 0}, cohortName="all")
    world.queue("idle", {"t4": 4}, cohortName="all")
    world.start("borrower", queue="other", gpu=1)
    world.start("low", gpu=1)
    world.start("high", gpu=2, priority=9)
    assert (world.evictions, len(world.admitted())) == ([], 3)


@pytest.mark.parametrize(("patience", "winner"), [(None, "next"), (60, "large")])
def test_small_jobs_pass_a_large_one_only_until_it_has_waited_too_long(patience, winner):
    world = world_with(1, 9, patience=patience)
    world.start("x", "y", **HALF)
    world.start("large", gpu=1)
    world.wait(61)
    world.finish("x")
    world.start("next", **HALF)
    assert ("Collecting room" in world.message("large")) == bool(patience)
    world.finish("y")
    world.run()
    assert (world.admitted(), world.evictions) == ([winner], [])


def test_workloads_that_can_never_fit_do_not_keep_another_from_collecting():
    world = world_with(2, 9, patience=60)
    world.start("x", "y", "z", **HALF)
    for mib in (20000, 30000, 40000):
        world.start(f"huge-{mib}", gpu=1, gpumem=mib)
    world.start("large", gpu=2)
    for quota in range(10, 16):  # Each change has everything tried again.
        world.wait(61)
        world.queue("q", {"t4": {GPU: quota, MEMORY: 10**6}})
        world.run()
    assert "Collecting room" in world.message("large")


def test_a_failed_pod_is_replaced_on_a_card_that_is_being_collected():
    world = world_with(1, 9, patience=60)
    world.start("small", **HALF)
    world.start("large", gpu=1)
    world.wait(61)
    world.run()
    world.end_pod(*world.pods_of("small"))
    world.run()
    assert world.cards_of("small") == ["GPU-a-0"]


def test_collecting_does_not_make_a_queue_a_borrower():
    world = world_with(1, 2, cohortName="all", patience=60)
    world.queue("other", {"t4": 1}, cohortName="all", preemption=ANY)
    world.start("running", gpu=1)
    world.start("starving", pods=2, **HALF)
    world.wait(61)
    world.run()
    world.start("outsider", queue="other", gpu=1)
    assert world.evictions == []


def collecting_on_one_of_40_nodes():
    world = World(starvation_seconds=60)
    for number in range(40):
        world.node(f"n{number}", 4)
    world.queue("q", {"t4": 999})
    for number in range(160):
        world.submit(f"small-{number}", gpu=1)
    world.run()
    world.start("large", gpu=4)
    world.wait(61)
    world.run()
    (place,) = world.engine.nominations.of(key("large"))
    return world, place.node


@pytest.mark.usefixtures("untraced")
def test_a_collector_keeps_what_it_has_collected_while_newer_work_starts_elsewhere():
    world, node = collecting_on_one_of_40_nodes()
    first_on = {pod.booking.node: pod.pod_set.workload.name for pod in world.pods.values()}
    for number, name in enumerate(first_on.values()):
        world.finish(name)
        world.start(f"newer-{number}", gpu=1)
    for _ in range(3):
        world.wait(11)
        world.run()
        world.finish(next(p.pod_set.workload.name for p in world.pods.values() if p.booking.node == node))
        world.run()
    assert "large" in world.admitted()


def test_a_collector_leaves_a_node_that_is_cordoned():
    world, node = collecting_on_one_of_40_nodes()
    world.node(node, 4, taints=[{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}])
    world.wait(11)
    world.run()
    (place,) = world.engine.nominations.of(key("large"))
    assert place.node != node


def test_a_victims_holds_go_to_nobody_until_its_eviction_is_stored():
    world = world_with(1, 9, preemption=OWN)
    world.submit("low", gpu=1)
    world.decide()
    world.submit("high", gpu=1, priority=9)
    while world.advance():
        pass
    assert (world.evictions, list(world.unwritten)) == (["low"], ["low", "high"])
    world.write("high")
    world.restart()
    assert world.admitted() == ["low"]
    world.bind("low")


def test_a_victim_cannot_take_back_the_last_cores_from_a_preemptor_that_asks_for_none():
    """Nobody may join a card whose cores are all booked, so the two would take turns for ever."""
    world = World()
    world.node("a")
    quotas = {"t4": {GPU: 10, MEMORY: 10**5, CORES: 1000}}
    world.queue("q", quotas, preemption={"withinClusterQueue": "LowerPriority"})
    world.start("keep", priority=2, gpumem=2000, gpucores=50)
    world.start("low", gpumem=2000, gpucores=50)
    world.start("high", priority=1, gpumem=2000)
    assert world.evictions == ["low"]
    assert "high" in world.admitted()
