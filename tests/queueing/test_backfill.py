"""Work that ends in time uses the room that a large job is collecting."""

import pytest

from extender.placement.ledger.ledger import RoomChanged
from extender.placement.pod_scheduler import PendingPod
from extender.placement.refusals import Refusal
from tests.queueing.network_world import CHECKS, checks
from tests.queueing.timed_world import PATIENCE, TimedWorld
from tests.queueing.world import key

PREEMPTS = {"withinClusterQueue": "LowerPriority"}


def world_with(cards=4, quota=99, **queue):
    world = TimedWorld()
    world.node("a", cards)
    world.queue("q", {"t4": quota}, **queue)
    return world


def collecting(*seconds_left, **options):
    """Have `large` collect four cards, of which one is used for each of these times."""
    world = world_with(**options)
    for number, seconds in enumerate(seconds_left):
        world.start(f"running-{number}", gpu=1, limit=seconds and seconds + PATIENCE)
    world.starve(gpu=4)
    return world


@pytest.mark.parametrize("short_of", [{"cards": 4}, {"cards": 8, "quota": 4}], ids=["cards", "quota"])
@pytest.mark.parametrize(
    ("seconds_left", "limit", "starts"),
    [
        ([100], 100, True),
        ([100], 101, False),
        ([100], None, False),
        ([50, 100], 100, True),
        ([None, 100], 1, False),
        ([None], 1, False),
    ],
)
def test_a_workload_backfills_if_it_ends_before_the_room_is_complete(seconds_left, limit, starts, short_of):
    world = collecting(*seconds_left, **short_of)
    world.start("short", gpu=1, limit=limit)
    assert bool(world.pods_of("short")) is starts
    assert ("short" in world.admitted()) is starts


def test_work_that_must_wait_for_an_admission_check_does_not_backfill():
    world = collecting(100)
    world.queues.set_admission_check("approval", CHECKS["approval"])
    world.queue("checked", {"t4": 9}, **checks("approval"))
    world.submit("short", "checked", gpu=1, limit=10)
    world.decide()
    assert world.admitted() == ["running-0"]


def test_the_grace_period_is_part_of_the_time():
    world = collecting(100)
    world.start("slow-to-stop", gpu=1, limit=71, spec={})
    world.start("in-time", gpu=1, limit=70, spec={})
    assert world.admitted() == ["running-0", "in-time"]


def test_backfill_passes_neither_the_real_quota_nor_the_cards():
    world = collecting(100, quota=4, cards=5)
    world.start(*"vwxyz", gpu=1, limit=50)
    assert world.admitted() == ["running-0", "v", "w", "x"]
    world.queue("q", {"t4": 99})
    world.run()
    assert world.admitted() == ["running-0", "v", "w", "x", "y"]


def test_limits_split_equivalence_classes_and_waiting_workloads_are_woken():
    world = world_with()
    world.start("running", gpu=1, limit=100)
    world.start("others", gpu=3)
    world.start("large", gpu=4)
    for name, limit in [("long", 500), ("as-long", 500), ("short", 50)]:
        world.start(name, gpu=1, limit=limit)
    assert len(world.queues.pending["q"].classes) == 3
    world.pass_time(PATIENCE)
    world.finish("others")
    world.run()
    assert world.admitted() == ["running", "short"]


def test_a_limit_that_awaited_work_gets_later_opens_the_room():
    world = collecting(None)
    world.start("short", gpu=1, limit=50)
    world.set_limit("running-0", 100)
    world.run()
    assert "short" in world.admitted()


def test_a_workload_far_back_in_the_queue_is_not_skipped():
    world = collecting(100, 100, 100, 100)
    for number in range(40):
        world.submit(f"long-{number}", gpu=1, limit=500 + number)
    world.start("short", gpu=1, limit=50)
    world.finish("running-0")
    world.run()
    assert "short" in world.admitted()


def test_the_room_opens_when_the_last_work_without_a_limit_ends():
    world = collecting(None, 100)
    world.start("short", gpu=1, limit=50)
    world.finish("running-0")
    world.run()
    assert "short" in world.admitted()


def test_backfillers_let_nobody_in_after_the_awaited_work_has_ended_early():
    world = collecting(50, 100)
    world.start("short", gpu=1, limit=90)
    world.finish("running-1")
    world.set_limit("short", 1000)
    assert world.seconds_until_complete() == 50
    world.finish("running-0")
    world.pass_time(20)
    world.start("next", gpu=1, limit=1)
    assert world.admitted() == ["short"]
    world.finish("short")
    world.run()
    assert world.admitted() == ["large"]


def test_work_that_overruns_lets_nobody_in():
    world = collecting(100)
    world.start("overruns", gpu=1, limit=50)
    for seconds in (100, 100):
        world.pass_time(seconds)
        world.start(f"short-{world.now}", gpu=1, limit=1)
        assert (world.admitted(), world.nominated_nodes()) == (["running-0", "overruns"], ["a"])


def test_the_time_is_the_same_after_a_restart():
    world = collecting(100)
    world.start("short", gpu=1, limit=90)
    world.restart()
    world.run()
    world.pass_time(PATIENCE)
    assert world.seconds_until_complete() == 100 - PATIENCE


def test_the_commit_checks_the_time_again():
    world = collecting(100)
    world.submit("short", gpu=1, limit=100)
    judge = world.engine.judge.judge

    def slow_judge(*arguments):
        outcome = yield from judge(*arguments)
        world.now += 1
        return outcome

    world.engine.judge.judge = slow_judge
    world.run()
    assert "short" not in world.admitted()


def test_the_large_job_stays_with_its_backfillers_when_fewer_are_in_the_way_elsewhere():
    world = collecting(100)
    world.start("x", "y", gpu=1, limit=90)
    world.node("b", 4, taints=[{"key": "closed", "effect": "NoSchedule"}])
    world.schedule(world.unqueued("endless", gpu=2), world.rows("b"))
    world.node("b", 4)
    world.finish("running-0")
    world.pass_time(20)
    assert world.nominated_nodes() == ["a"]
    world.finish("x")
    world.finish("y")
    world.run()
    assert "large" in world.admitted()


def test_free_room_is_taken_before_kept_room_and_kept_room_before_victims():
    world = collecting(100, preemption=PREEMPTS)
    world.node("b", 1)
    world.start("low", gpu=1, limit=50, priority=-2)
    assert world.cards_of("low") == ["GPU-b-0"]
    world.start("high", gpu=1, limit=50, priority=-1)
    assert (len(world.pods_of("high")), world.evictions, world.nominated_nodes()) == (1, [], ["a"])


def test_the_room_of_a_preemptor_is_never_backfilled():
    world = world_with(preemption=PREEMPTS)
    world.start("victim", gpu=1, limit=1000)
    world.submit("urgent", gpu=4, priority=9)
    world.run(linger=True)
    world.submit("short", gpu=1, limit=1)
    world.run(linger=True)
    assert (world.evictions, world.admitted(), world.start_pod("pod", 1, gpu=1)) == (["victim"], [], False)


def test_a_collector_that_begins_to_preempt_closes_its_room():
    world = collecting(100)
    world.queue("q", preemption={"withinClusterQueue": "LowerOrNewerEqualPriority"})
    world.objects["running-0"]["spec"]["priority"] = -1
    world.publish("running-0")
    world.wait(10)
    world.run(linger=True)
    assert (world.evictions, world.seconds_until_complete()) == (["running-0"], None)


def test_a_backfillers_pod_binds_even_if_it_asks_for_other_slices_than_its_template():
    world = collecting(100)
    world.submit("short", gpu=1, limit=50)
    world.decide()
    request = world.unqueued("changed", gpu=1, gpumem=1000).request
    pending = PendingPod("changed", "ns", request, world.record("short").pod_set_key("main"))
    assert world.schedule(pending, world.rows()).placement


@pytest.mark.parametrize(("limit", "starts"), [(100, True), (101, False), (None, False)])
def test_a_pod_outside_queues_backfills_too(limit, starts):
    assert collecting(100).start_pod("pod", limit, gpu=1) is starts


def test_awaited_pods_outside_queues_give_the_time():
    world = world_with()
    world.start_pod("pod", 100 + PATIENCE, gpu=1)
    world.starve(gpu=4)
    assert world.seconds_until_complete() == 100
    world.end_pod("pod")
    assert world.seconds_until_complete() is None


def test_bind_refuses_a_pod_that_no_longer_ends_in_time():
    world = collecting(100)
    pod, scheduler = world.limited_pod("pod", 100, gpu=1), world.engine.scheduler
    assert scheduler.filter(pod, world.rows(), world.now).placement
    world.now += 1
    assert isinstance(scheduler.commit(pod, "a"), Refusal)
    assert not world.engine.nominations.backfill.backfillers(key("large"))


def test_a_pod_between_filter_and_bind_does_not_make_the_large_job_give_up():
    world = collecting(100)
    assert world.engine.scheduler.filter(
        world.limited_pod("pod", 50, gpu=1), world.rows(), world.now
    ).placement
    world.pass_time(10)
    assert world.nominated_nodes() == ["a"]


def test_refused_pods_are_woken_when_they_may_backfill():
    world, changed = collecting(None), set()
    refused = world.engine.refused_pods
    world.engine.bus.subscribe(RoomChanged, lambda notice: changed.add(notice.node))
    for name, limit in [("long", 500), ("endless", None), *((name, 50) for name in "wxyz")]:
        refused.add(key(name), world.limited_pod(name, limit, gpu=1), 0, world.rows(), world.now)
    world.set_limit("running-0", 100)
    assert [each.pod.uid for each in world.drive(refused.take_those_that_fit(changed))] == ["w", "x", "y"]


def test_room_that_is_kept_for_a_pod_is_backfilled_by_a_workload():
    world = world_with()
    large = world.unqueued("large", gpu=4)
    placement = world.engine.scheduler.consider(large, world.rows()).placement
    world.start("running", gpu=1, limit=100)
    world.engine.nominations.add("large", large.request, placement)
    world.start("short", gpu=1, limit=100)
    assert world.admitted() == ["running"]
    world.engine.nominations.backfill.allow("large", [key("running")])
    world.run()
    assert world.pods_of("short")
