"""Which pods move, where to, and what is kept meanwhile."""

from dataclasses import replace

import pytest

from extender.consolidation.consolidator import START_SECONDS
from extender.consolidation.limits import MAX_FAILURES
from extender.consolidation.pods import MOVABLE, is_movable
from tests.consolidation.world import MovingWorld
from tests.queueing.objects import GPU, HALF, MEMORY

SMALL = {"gpu": 1, "gpumem": 2000}
NEAR_X = {"labelSelector": {"matchLabels": {"app": "x"}}, "topologyKey": "kubernetes.io/hostname"}
REPLICA_SET = [{"kind": "ReplicaSet", "uid": "r", "controller": True}]


def two_nodes(**consolidation):
    """Two nodes of two cards, each with one small pod."""
    world = MovingWorld(**consolidation)
    for node, name in (("a", "x"), ("b", "y")):
        world.node(node, cards=2)
        world.serve(name, node, **SMALL)
    return world


def add_queue(world, name="q", gpus=99, **spec):
    world.queue(name, {"t4": {GPU: gpus, MEMORY: 10**6}}, **spec)


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({}, False),
        ({"ownerReferences": REPLICA_SET, "labels": {"pod-template-hash": "h"}}, True),
        ({"ownerReferences": REPLICA_SET}, False),
        ({"ownerReferences": [{"kind": "Job", "uid": "j", "controller": True}]}, False),
        ({"annotations": {MOVABLE: "true"}}, True),
        ({"annotations": {MOVABLE: "yes"}}, False),
        (
            {
                "ownerReferences": REPLICA_SET,
                "labels": {"pod-template-hash": "h"},
                "annotations": {MOVABLE: "false"},
            },
            False,
        ),
    ],
)
def test_without_the_annotation_only_a_deployments_pods_are_movable(metadata, expected):
    assert is_movable({"metadata": metadata}) is expected


def test_nothing_moves_until_the_work_has_waited_or_when_it_fits_as_it_is():
    world = two_nodes()
    world.serve("fits", gpu=1)
    world.serve("large", gpu=2)
    assert world.consolidate(9) == []
    assert len(world.consolidate(1)) == 1


def test_the_new_place_and_the_room_are_kept_from_other_pods():
    world = MovingWorld()
    world.node("large", cards=2)
    world.node("small", cards=1)
    world.serve("x", "large", **HALF)
    world.serve("fixed", "small", movable=False, **HALF)
    world.serve("waiting", gpu=2)
    assert world.consolidate() == ["x"]
    assert not world.schedule(world.unqueued("other", **SMALL), world.rows()).placement
    world.settle_moves()
    assert (world.node_of("x'"), world.node_of("waiting")) == ("small", "large")


def test_the_node_that_needs_the_fewest_moves_is_cleared():
    world = MovingWorld()
    for node, pods in (("a", 3), ("b", 1), ("c", 2)):
        world.node(node, cards=2)
        for number in range(pods):
            world.serve(f"{node}{number}", node, gpu=1, gpumem=6000 // pods**2)
    world.serve("large", gpu=2)
    assert world.consolidate() == ["b0"]


def test_two_halves_are_put_on_one_card_of_their_own_node():
    world = MovingWorld()
    world.node("a", cards=2)
    for name, card in (("x", 0), ("y", 1)):
        world.serve(name, "a", annotations={"hami.io/gpu-scheduler-policy": "spread"}, **HALF)
        assert world.pods[name].booking.usage[0].uuid == f"GPU-a-{card}"
    world.serve("whole", gpu=1)
    assert len(world.consolidate()) == 1
    world.settle_moves()
    assert not world.waiting()


def test_a_pod_moves_to_free_cpu():
    world = MovingWorld()
    world.node("a", cards=2, cpu=8)
    world.node("b", cards=1, cpu=16)
    world.serve("hungry", "a", cpu="6", **SMALL)
    world.serve("fixed", "b", movable=False, **SMALL)
    world.serve("whole", gpu=1, cpu="4")
    assert world.consolidate() == ["hungry"]
    world.settle_moves()
    assert world.node_of("whole") == "a"


@pytest.mark.parametrize(
    "options",
    [
        {"movable": False},
        {"selector": {"kubernetes.io/hostname": "a"}},
        {"gpumem": 14000},
        {
            "spec": {
                "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [NEAR_X]}}
            }
        },
    ],
    ids=["not movable", "tied to its node", "too large", "anti-affinity"],
)
def test_a_pod_without_a_new_place_stays(options):
    world = MovingWorld()
    world.node("a", cards=2)
    world.node("b", cards=1)
    world.serve("fixed", "b", movable=False, labels={"app": "x"}, **SMALL)
    world.serve("x", "a", **SMALL | options)
    world.serve("large", gpu=2)
    assert world.consolidate() == []
    assert not world.engine.nominations.preemptors()


def test_a_pod_that_would_lose_much_work_moves_only_after_a_long_wait():
    world = MovingWorld()
    world.node("a", cards=2)
    world.node("b", cards=1)
    world.serve("training", "a", serving=False, gpu=1)
    world.wait(3600)
    world.serve("large", gpu=2)
    assert world.consolidate(600) == []
    assert world.consolidate(24 * 3600) == ["training"]


def test_a_gang_gets_several_nodes_and_no_pod_moves_onto_one_of_them():
    world = two_nodes()
    world.node("c", cards=1)
    world.serve("fixed", "c", movable=False, **SMALL)
    add_queue(world)
    world.start("gang", pods=2, gpu=2)
    assert sorted(world.consolidate()) == ["x", "y"]
    world.decide()
    assert world.message("gang").endswith("Pods are being moved to make room")
    world.settle_moves()
    assert world.admitted() == ["gang"]
    assert {world.node_of("x'"), world.node_of("y'")} == {"c"}


@pytest.mark.parametrize(
    ("spec", "before"),
    [({"gpus": 1}, None), ({"queueingStrategy": "StrictFIFO"}, {"gpu": 3}), ({"stopPolicy": "Hold"}, None)],
    ids=["no quota", "behind a strict head", "stopped"],
)
def test_nothing_moves_for_a_workload_that_could_not_be_admitted(spec, before):
    world = two_nodes()
    add_queue(world, **spec)
    if before:
        world.start("head", **before)
    world.start("large", gpu=2)
    assert world.consolidate() == []


def test_a_workload_that_allows_partial_admission_gets_room_for_its_fewest_pods():
    world = two_nodes()
    add_queue(world)
    world.start("partial", pods=2, min_pods=1, gpu=2)
    assert len(world.consolidate()) == 1
    world.settle_moves()
    assert world.assignment("partial")["count"] == 1


def test_the_replacement_of_a_pod_with_its_own_workload_gets_the_quota_before_those_that_wait():
    world = MovingWorld()
    world.node("a", cards=2)
    add_queue(world, gpus=1)
    world.submit("pod", **SMALL)
    world.deploy("pod", "replica-set")
    world.start("older", **SMALL)
    world.node("b", cards=1)
    world.serve("large", gpu=2)
    assert len(world.consolidate()) == 1
    world.settle_moves()
    assert world.admitted() == ["pod'"]
    assert world.cards_of("pod'") == ["GPU-b-0"]


def test_the_rate_limit_holds_a_plan_back_until_the_minute_is_over():
    world = two_nodes(moves_per_minute=1)
    world.node("c", cards=1)
    world.serve("fixed", "c", movable=False, **SMALL)
    world.serve("first", gpu=2)
    world.serve("second", gpu=2, cpu="1")
    assert len(world.consolidate()) == 1
    world.settle_moves()
    assert world.consolidate(59) == []
    assert len(world.consolidate(30)) == 1


@pytest.mark.parametrize("restarts", [False, True])
def test_a_moved_pod_rests(restarts):
    world = MovingWorld()
    for node in ("a", "b"):
        world.node(node, cards=2)
    world.serve("x", "a", **SMALL)
    world.serve("first", gpu=2, selector={"kubernetes.io/hostname": "a"})
    assert world.consolidate() == ["x"]
    world.settle_moves()
    world.end_pod("first")
    world.serve("second", gpu=2, selector={"kubernetes.io/hostname": "b"})
    assert world.consolidate(300) == []
    if restarts:
        world.restart()
    assert world.consolidate(290) == []
    assert world.consolidate(60) == ["x'"]


@pytest.mark.parametrize("evicted", [False, True], ids=["before the eviction", "after it"])
def test_a_restart_goes_on_with_a_stored_move(evicted):
    world = two_nodes()
    add_queue(world)
    world.start("large", gpu=2)
    world.wait(10)
    world.plan_moves()
    world.store()
    ((move,),) = [plan.moves for plan in world.consolidator.plans]
    if evicted:
        world.evict_for_moves()
    world.restart()
    assert not world.schedule(world.unqueued("other", gpu=1), world.rows(move.old_node)).placement
    world.evict_for_moves()
    world.settle_moves()
    assert len(world.moved) == 1
    assert world.admitted() == ["large"]
    assert not world.waiting()


@pytest.mark.parametrize("has_ended", [False, True], ids=["while it terminates", "once it has ended"])
@pytest.mark.parametrize("kind", ["Job", "Deployment"])
def test_a_restart_keeps_the_room_although_the_evicted_pods_workload_is_still_admitted(kind, has_ended):
    world = MovingWorld()
    world.node("a", cards=2)
    add_queue(world)
    world.submit("small", **SMALL)
    if kind == "Deployment":
        world.deploy("small", "replica-set")
    world.run()
    world.node("b", cards=1)
    world.start("large", gpu=2)
    world.wait(10)
    world.plan_moves()
    world.store()
    ((_, move),) = world.consolidator.due_evictions()
    world.pods[move.uid].terminating = True
    if has_ended:
        world.end_pod(move.uid)
    world.restart()
    world.decide()
    assert not world.schedule(world.unqueued("other", gpu=1), world.rows("a")).placement
    assert "Pods are being moved to make room" in world.message("large")
    if kind == "Deployment":
        world.finish("small")
        world.deploy(world.submit_like("small"), "replica-set")
    world.settle_moves()
    assert world.cards_of("large") == ["GPU-a-0", "GPU-a-1"]
    assert world.cards_of("small'" if kind == "Deployment" else "small") == ["GPU-b-0"]


@pytest.mark.parametrize("is_bound", [False, True], ids=["admitted", "bound"])
def test_a_restart_keeps_no_second_place_or_quota_for_a_replacement_that_has_its_own(is_bound):
    world = MovingWorld()
    world.node("a", cards=2)
    add_queue(world, gpus=2)
    world.submit("small", **SMALL)
    world.deploy("small", "replica-set")
    world.run()
    world.node("b", cards=1)
    world.serve("large", gpu=2)
    assert len(world.consolidate()) == 1
    world.decide()
    if is_bound:
        world.run()
    world.restart()
    world.start("next", gpu=1, gpumem=13000)
    assert world.admitted() == ["small'", "next"]
    assert world.cards_of("next") == ["GPU-b-0"]


def test_a_restart_does_not_take_an_older_replica_on_the_new_node_for_the_replacement():
    world = MovingWorld()
    world.node("a", cards=2)
    world.node("b", cards=1)
    for name, node in (("x", "a"), ("older", "b")):
        world.serve(name, node, **SMALL)
        world.card_pods[name] = replace(world.card_pods[name], controller="x")
    world.serve("large", gpu=2)
    assert world.consolidate() == ["x"]
    world.restart()
    assert not world.schedule(world.unqueued("other", gpu=1, gpumem=13000), world.rows("b")).placement


def test_nobody_is_evicted_for_work_that_has_gone_and_nothing_stays_kept():
    world = two_nodes()
    world.serve("large", gpu=2)
    world.wait(10)
    world.plan_moves()
    assert world.consolidator.plans
    del world.card_pods["large"]
    world.consolidator.set_pod("large", None)
    world.evict_for_moves()
    assert world.moved == []
    assert all(entry.state.is_firm for entry in world.ledger.entries.values())


def test_a_refused_eviction_ends_the_plan():
    world = two_nodes()
    world.node("c", cards=1)
    add_queue(world)
    world.start("gang", pods=2, gpu=2)
    world.wait(10)
    world.plan_moves()
    due = []
    for plan, move in world.consolidator.due_evictions():
        due.append(move)
        world.consolidator.note_refusal(plan, move)
    assert len(due) == 1
    assert not world.queues.nominated
    assert all(entry.state.is_firm for entry in world.ledger.entries.values())


def test_work_that_never_takes_its_room_is_given_up_on():
    """Its room is given back each time, and a new small pod settles there."""
    world = MovingWorld()
    world.node("a", cards=2)
    world.node("b", cards=1)
    world.serve("stuck", gpu=2)
    for number in range(MAX_FAILURES + 2):
        world.serve(f"x{number}", "a", **SMALL)
        for uid in world.consolidate(601):
            world.end_pod(uid)
        world.consolidate(START_SECONDS)
        assert not world.consolidator.plans
    assert len(world.moved) == MAX_FAILURES
