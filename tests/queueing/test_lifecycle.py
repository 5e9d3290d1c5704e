"""Time limits, deactivation and stop policies, on a clock of our own."""

import pytest

from extender.queueing.model.queues import LocalQueue
from extender.queueing.settings import WaitForPodsReady
from extender.values.conditions import set_condition
from extender.values.timestamps import format_time
from tests.queueing.world import World, key


def admitted(**pods_ready):
    """`w` has been admitted and has no pods yet."""
    world = World(wait_for_pods_ready=WaitForPodsReady(**pods_ready))
    world.node("a", 2)
    world.queue("q", {"t4": 2})
    world.submit("w", gpu=1)
    world.decide()
    return world


def edit(world, **spec):
    world.objects["w"]["spec"] |= spec
    world.publish("w")
    world.write("w")


def is_admitted_after(world, seconds):
    world.wait(seconds)
    world.decide()
    return "w" in world.admitted()


def test_work_that_never_starts_backs_off_for_longer_each_time_and_is_then_deactivated():
    world = admitted(timeout=100, backoff_limit_count=3, backoff_max_seconds=200)
    for backoff in (60, 120, 200):
        assert is_admitted_after(world, 100)
        assert not is_admitted_after(world, 1)
        assert world.condition("w", "Evicted") == ("True", "PodsReadyTimeout")
        world.release("w")
        assert not world.ledger.entries
        assert not is_admitted_after(world, backoff - 1)
        assert is_admitted_after(world, 1)
    assert not is_admitted_after(world, 101)
    assert world.condition("w", "Evicted") == ("True", "DeactivatedDueToRequeuingLimitExceeded")


@pytest.mark.parametrize(("recovery_timeout", "stays"), [(10, False), (0, True)])
def test_recovery_has_its_own_time_out(recovery_timeout, stays):
    world = admitted(timeout=100, recovery_timeout=recovery_timeout)
    world.run()
    assert is_admitted_after(world, 500)
    set_condition(world.objects["w"], "PodsReady", False, "WaitForRecovery", "", world.now)
    world.publish("w")
    assert is_admitted_after(world, 5)
    assert is_admitted_after(world, 500) == stays


def test_block_admission_waits_for_the_last_workload_to_be_ready():
    world = admitted(block_admission=True)
    world.submit("next", gpu=1)
    world.decide()
    assert world.admitted() == ["w"]
    world.run()
    assert world.admitted() == ["w", "next"]


def test_execution_time_adds_up_over_admissions_and_starts_afresh_on_reactivation():
    world = admitted()
    edit(world, maximumExecutionTimeSeconds=100)
    assert is_admitted_after(world, 70)
    edit(world, active=False)
    world.release("w")
    world.wait(1000)
    edit(world, active=True)
    assert is_admitted_after(world, 0)
    assert is_admitted_after(world, 30)
    assert not is_admitted_after(world, 1)
    assert world.condition("w", "Evicted") == ("True", "DeactivatedDueToMaximumExecutionTimeExceeded")
    world.release("w")
    edit(world, active=True)
    assert is_admitted_after(world, 0)
    assert is_admitted_after(world, 90)


@pytest.mark.parametrize("kind", ["ClusterQueue", "LocalQueue"])
def test_hold_admits_nothing_and_drain_evicts_until_the_queue_restarts(kind):
    world = admitted()

    def stop(policy):
        if kind == "ClusterQueue":
            world.queue("q", stopPolicy=policy)
        else:
            world.queues.set_local_queue(key("q"), LocalQueue("q", policy))
        world.wait(0)
        world.run()

    stop("Hold")
    world.start("next", gpu=1)
    world.wait(0)
    assert (world.admitted(), world.message("next")) == (["w"], f"{kind} q is inactive")
    stop("HoldAndDrain")
    assert (world.admitted(), world.condition("w", "Requeued")) == ([], ("False", f"{kind}Stopped"))
    stop("None")
    assert (world.admitted(), world.condition("w", "Requeued")) == (
        ["w", "next"],
        ("True", f"{kind}Restarted"),
    )


def one_card_world():
    world = World()
    world.node("a")
    world.queue("q", {"t4": 1})
    return world


def test_an_admission_that_another_controller_could_not_remove_is_cleared():
    world = one_card_world()
    world.start("first", "second", gpu=1)
    obj = world.objects["first"]
    for kind, status in (
        ("Evicted", True),
        ("QuotaReserved", False),
        ("Admitted", False),
        ("Requeued", False),
    ):
        set_condition(obj, kind, status, "ClusterQueueStopped", "", world.now)
    world.end_pod(*world.pods_of("first"))
    world.publish("first")
    world.decide()
    world.write("first")
    assert world.admitted() == ["second"]
    assert not {"admission", "heldCards"} & obj["status"].keys()


def test_a_backoff_is_kept_though_no_condition_asks_for_it():
    world = one_card_world()
    world.submit("w", gpu=1)
    world.objects["w"]["status"]["requeueState"] = {"count": 1, "requeueAt": format_time(world.now + 60)}
    world.publish("w")
    for seconds, admitted in ((59, []), (1, ["w"])):
        world.wait(seconds)
        world.decide()
        assert world.admitted() == admitted


def test_a_gated_workload_waits_until_its_gate_is_removed():
    world = one_card_world()
    world.submit("w", gpu=1)
    for gate, condition in (("example.com/a", ("False", "AdmissionGated")), ("", ("True", "QuotaReserved"))):
        world.objects["w"]["metadata"]["annotations"] = {"kueue.x-k8s.io/admission-gated-by": gate}
        world.publish("w")
        world.write("w")
        world.decide()
        assert world.condition("w", "QuotaReserved") == condition
