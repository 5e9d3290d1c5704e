"""Admission checks, as Kueue's documentation and its workload controller define them."""

import pytest

from extender.queueing.model.admission_checks import MULTI_KUEUE_CONTROLLER, AdmissionCheck
from extender.values.conditions import find_condition
from extender.values.timestamps import format_time
from tests.queueing.network_world import PREEMPTS, RACK, NetworkWorld, checks


def checked(*names, nodes=None, levels=None, request=None, **queue):
    """Return a world in which the Workload `w` of two pods has just got its quota."""
    nodes = {"b/r/a": 2} if nodes is None else nodes
    world = NetworkWorld(nodes, levels=levels, queue=checks(*names) | queue)
    world.gang("w", 2, request)
    world.run()
    return world


def entry_of(world, name="w"):
    return world.objects[name]["status"]["admissionChecks"][0]


@pytest.mark.parametrize("restarts", [False, True])
def test_cards_are_held_until_every_check_is_ready(restarts):
    world = checked("budget", "approval")
    assert list(world.states("w").items()) == [("approval", "Pending"), ("budget", "Pending")]
    assert find_condition(world.objects["w"], "Admitted") is None
    world.answer("w", "approval", "Ready")
    if restarts:
        world.restart()
    world.wait(10**5)
    world.run()
    assert (world.admitted(), world.held_hosts("w")) == ([], {"a": 2})
    world.answer("w", "budget", "Ready")
    world.run()
    assert world.hosts("w") == {"a": 2}


def test_a_check_applies_only_on_its_flavors():
    world = NetworkWorld({"b/r/a": 1}, levels=None)
    world.node("s", flavor="spot")
    world.queue("q", {"t4": 1, "spot": 1}, **checks("approval", budget=["spot"]))
    for name in ("first", "second", "waits"):
        world.gang(name, 1)
    world.run()
    assert [list(world.states(name)) for name in world.objects] == [
        ["approval"],
        ["approval", "budget"],
        ["approval"],
    ]


def test_a_check_that_the_queue_drops_no_longer_holds_work_up():
    world = checked("approval")
    world.queue("q", **checks())
    world.write("w")
    world.run()
    assert (world.admitted(), world.states("w")) == (["w"], {})


@pytest.mark.parametrize("was_admitted", [False, True])
def test_retry_gives_the_quota_back_until_the_time_that_the_check_names(was_admitted):
    world = checked("approval", "budget")
    world.answer("w", "budget", "Ready", podSetUpdates=[{"name": "main", "labels": {"a": "b"}}], retryCount=2)
    if was_admitted:
        world.answer("w", "approval", "Ready")
        world.run()
    world.answer("w", "approval", "Retry", requeueAfterSeconds=60, message="later")
    evicted = find_condition(world.objects["w"], "Evicted")
    assert (evicted["reason"], evicted["message"]) == (
        "AdmissionCheck",
        'Evicted due to AdmissionCheck in Retry state: "approval" (later)',
    )
    approval, budget = world.objects["w"]["status"]["admissionChecks"]
    assert (approval["state"], approval["retryCount"]) == ("Pending", 1)
    assert budget.keys() == {"name", "state", "message", "lastTransitionTime"}
    assert world.objects["w"]["status"]["requeueState"] == {"requeueAt": format_time(world.now + 60)}
    world.run()
    world.wait(59)
    world.run()
    assert not world.ledger.entries
    world.wait(1)
    world.run()
    assert (world.held_hosts("w"), world.condition("w", "Admitted")) == (
        {"a": 2},
        ("False", "UnsatisfiedChecks"),
    )


def test_work_that_a_check_sent_back_goes_behind_those_that_waited():
    world = checked("approval")
    world.wait(5)
    world.gang("later", 2)
    world.wait(5)
    world.answer("w", "approval", "Retry")
    world.release("w")
    world.write("w")
    world.run()
    assert (world.held_hosts("later"), world.held_hosts("w")) == ({"a": 2}, {})


def test_rejected_outranks_retry_and_deactivates():
    world = checked("approval", "budget")
    entry_of(world)["state"] = "Retry"
    world.answer("w", "budget", "Rejected")
    world.run()
    assert world.objects["w"]["spec"]["active"] is False
    assert world.condition("w", "Evicted") == ("True", "DeactivatedDueToAdmissionCheck")
    assert (set(world.states("w").values()), world.ledger.entries) == ({"Pending"}, {})


@pytest.mark.parametrize(("state", "active"), [("Retry", True), ("Rejected", False)])
def test_a_check_can_fail_before_there_is_quota(state, active):
    world = checked("approval", nodes={})
    world.answer("w", "approval", state, requeueAfterSeconds=60)
    world.rack_node("b/r/a", 2)
    world.run()
    assert (world.ledger.entries, world.objects["w"]["spec"].get("active", True)) == ({}, active)


def test_an_approval_that_comes_after_an_eviction_does_not_count_for_the_next_admission():
    world = checked("approval", preemption=PREEMPTS)
    world.gang("urgent", 2, priority=1)
    world.decide()
    world.answer("w", "approval", "Ready")
    world.run()
    assert (world.evictions, world.states("w")) == (["w"], {"approval": "Pending"})


def test_a_selector_from_a_check_moves_the_holds_before_the_admission():
    world = checked("approval")
    world.answer("w", "approval", "Ready", podSetUpdates=[{"name": "main", "nodeSelector": {"pool": "x"}}])
    world.run()
    assert world.condition("w", "Admitted") == ("False", "WaitingForPlaces")
    world.rack_node("b/r/x", 2, labels={"pool": "x"})
    world.decide()
    assert (world.admitted(), world.held_hosts("w")) == (["w"], {"x": 2})


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("in_a_rack", [False, True])
def test_quota_comes_first_then_nodes_then_places(in_a_rack, restarts):
    options = {"levels": (RACK,), "request": {"required": RACK}} if in_a_rack else {}
    world = checked("nodes", "approval", nodes={"b/r0/small": 1}, **options)

    def go_on():
        if restarts:
            world.restart()
        world.run()

    go_on()
    assert (world.condition("w", "QuotaReserved")[0], world.ledger.entries) == ("True", {})
    assert world.assignment("w").get("delayedTopologyRequest") == ("Pending" if in_a_rack else None)
    world.answer("w", "nodes", "Ready")
    go_on()
    assert "room for 1 of 2 pods" in find_condition(world.objects["w"], "Admitted")["message"]
    world.rack_node("b/r1/new", 2)
    world.run()
    go_on()
    assert (world.admitted(), world.held_hosts("w").total()) == ([], 2)
    world.answer("w", "approval", "Ready")
    go_on()
    assert world.hosts("w").total() == 2
    if in_a_rack:
        assert (world.domains("w"), world.assignment("w")["delayedTopologyRequest"]) == ([("r1", 2)], "Ready")


def test_places_that_were_not_stored_when_the_lead_was_lost_are_found_again():
    world = checked("nodes")
    world.answer("w", "nodes", "Ready")
    while world.advance():
        pass
    assert world.held_hosts("w") == {"a": 2}
    world.step_down()
    world.take_over()
    world.run()
    assert world.hosts("w") == {"a": 2}


def test_nobody_is_preempted_while_new_nodes_have_yet_to_register_their_cards():
    world = checked("nodes", preemption=PREEMPTS)
    world.answer("w", "nodes", "Ready")
    world.gang("urgent", 2, priority=1)
    world.run()
    world.answer("urgent", "nodes", "Ready")
    world.run()
    world.rack_node("b/r/new", 2)
    world.run()
    assert (world.evictions, world.hosts("urgent")) == ([], {"new": 2})


def test_no_cards_are_held_while_nodes_are_awaited_even_if_some_are_free():
    world = checked("nodes")
    assert (world.condition("w", "QuotaReserved")[0], world.ledger.entries) == ("True", {})


@pytest.mark.parametrize(
    ("check", "expected"),
    [
        (None, ("AdmissionCheckNotFound", "references missing AdmissionCheck(s): approval")),
        (
            AdmissionCheck("c", False, False),
            ("AdmissionCheckInactive", "references inactive AdmissionCheck(s): approval"),
        ),
        (
            AdmissionCheck(MULTI_KUEUE_CONTROLLER, True, False),
            ("AdmissionCheckInactive", "AdmissionCheck approval is MultiKueue's, which is not supported"),
        ),
    ],
)
def test_a_queue_is_inactive_while_a_check_cannot_answer(check, expected):
    world = NetworkWorld(queue=checks("approval"))
    world.queues.set_admission_check("approval", check)
    catalog = world.queues.catalog
    assert catalog.why_inactive(catalog.cluster_queues["q"]) == expected
