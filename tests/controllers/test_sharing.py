"""Preemption that knows the cards, and starvation."""

import re

import orjson
import pytest

from extender.kube.resources import PRIORITY_CLASSES, WORKLOAD_PRIORITY_CLASSES
from extender.queueing import keys
from extender.sandbox.keys import LINGER
from extender.values.conditions import find_condition
from extender.values.quantities import CARDS
from tests.controllers.admission import add_flavor, add_queue, pending, start, usage
from tests.controllers.jobs.queues import condition, is_suspended, running_pods, workload_of
from tests.harness import job, pod, stays
from tests.inspection.commands import explain, run
from tests.queueing.objects import HALF

HIGH = {"labels": {keys.PRIORITY_CLASS: "high"}}


def add_preempting_queue(cluster, cards):
    cluster.add_node("a", cards=cards)
    cluster.create(WORKLOAD_PRIORITY_CLASSES, {"metadata": {"name": "high"}, "value": 1000})
    add_queue(cluster, preemption={"withinClusterQueue": "LowerPriority"})


def evicted(cluster, names):
    return {name for name in names if find_condition(workload_of(cluster, name), "Evicted")}


def test_a_whole_card_job_evicts_exactly_the_two_halves_of_one_card(cluster):
    add_preempting_queue(cluster, cards=2)
    names = ["w", "x", "y", "z"]
    for name in names:
        cluster.create(job(name, queue="q", **HALF))
    cards = {name: cluster.slices(running_pods(cluster, name, 1)[0])[0][0][0] for name in names}
    [[(card, _, _)]] = cluster.slices(start(cluster, "whole", gpu=1, **HIGH))
    victims = {name for name in names if cards[name] == card}
    assert len(victims) == 2
    assert evicted(cluster, names) == victims
    for name in victims:
        assert condition(cluster, name, "Preempted")["reason"] == "InClusterQueue"
        assert is_suspended(cluster, name)
        pending(cluster, name, "insufficient free cards")


@pytest.mark.parametrize("order", [("six", "w", "x", "y", "z"), ("w", "x", "y", "z", "six")], ids="-".join)
def test_one_card_costs_two_halves_and_not_a_job_of_six_cards(cluster, order):
    add_preempting_queue(cluster, cards=8)
    shapes = {name: {"gpu": 6} if name == "six" else HALF for name in order}
    cards = {name: cluster.slices(start(cluster, name, **shapes[name]))[0][0][0] for name in order}
    [[(card, _, _)]] = cluster.slices(start(cluster, "whole", gpu=1, **HIGH))
    halves = {name for name in "wxyz" if cards[name] == card}
    assert len(halves) == 2
    assert evicted(cluster, order) == halves


def test_a_quota_in_cards_takes_fractions(cluster):
    cluster.add_node("a", cards=4)
    add_flavor(cluster)
    add_queue(cluster, quotas={"any": {CARDS: "1750m"}})
    cluster.create(job("halves", queue="q", parallelism=3, **HALF))
    running_pods(cluster, "halves", 3)
    usage(cluster, "q", {("any", CARDS): "1500m"})
    cluster.create(job("more", queue="q", gpu=1, gpumem_percentage=10, gpucores=30))
    pending(cluster, "more", f"insufficient unused quota for {CARDS} in flavor any, 50m more needed")
    figures = "needs 0.3, 0.25 free, 0.05 short (the queue uses 1.5 of 1.75)"
    assert explain(cluster, "more")["Quota"] == f"{CARDS} in any: {figures}"
    assert f" 1.5/1.75 {CARDS} in any" in run(cluster.kubeconfig, "status", "--queue", "q")
    [queue] = orjson.loads(run(cluster.kubeconfig, "status", "--json"))["clusterQueues"]
    assert queue["quotas"] == [{"flavor": "any", "resource": CARDS, "used": 1.5, "nominal": 1.75}]
    metrics = cluster.extender.get("/metrics").text
    assert re.search(rf'^kueue_cluster_queue_nominal_quota{{.*"{CARDS}".*}} 1\.75$', metrics, re.MULTILINE)


def test_nobody_is_evicted_when_the_victims_are_spread_over_cards(cluster):
    add_preempting_queue(cluster, cards=2)
    for name in ("x", "y"):
        cluster.create(pod(f"beside-{name}", gpu=1, gpumem=8000))
        cluster.create(job(name, queue="q", gpu=1, gpumem=7000))
        cluster.running(f"beside-{name}")
        running_pods(cluster, name, 1)
    cluster.create(job("whole", queue="q", gpu=1, **HIGH))
    assert "preemption" not in pending(cluster, "whole", "insufficient free cards")
    assert evicted(cluster, ["x", "y"]) == set()


def test_the_preemptor_keeps_its_claim_through_a_long_grace_period(cluster):
    add_preempting_queue(cluster, cards=1)
    cluster.create(PRIORITY_CLASSES, {"metadata": {"name": "pods-high"}, "value": 1000})
    slow = {"annotations": {LINGER: "true"}, "spec": {"terminationGracePeriodSeconds": 300}}
    victim = start(cluster, "low", **slow, **HALF)
    cluster.create(job("whole", queue="q", gpu=1, spec={"priorityClassName": "pods-high"}))
    pending(cluster, "whole", "Pending the preemption of 1 workload(s)")
    pending(cluster, "low", "insufficient free cards")
    cluster.create(pod("unqueued", gpu=1, gpumem=1000))
    cluster.unschedulable("unqueued", "CardInsufficientMemory")
    stays(lambda: is_suspended(cluster, "whole") and is_suspended(cluster, "low"), 0.5)
    cluster.annotate(victim, {LINGER: None})
    running_pods(cluster, "whole", 1)
    assert is_suspended(cluster, "low")


@pytest.mark.extender(config={"queueing": {"starvationSeconds": 1}})
def test_a_starving_job_collects_a_card_as_it_frees(cluster):
    cluster.add_node("a")
    add_queue(cluster)
    small = start(cluster, "small", **HALF)
    cluster.create(job("whole", queue="q", gpu=1))
    pending(cluster, "whole", "Collecting room as it frees")
    cluster.create(job("later", queue="q", **HALF))
    pending(cluster, "later", "insufficient free cards")
    cluster.finish(small)
    running_pods(cluster, "whole", 1)


def test_a_guest_cannot_borrow_what_a_strict_head_is_waiting_for(cluster):
    cluster.add_node("a", cards=4)
    add_flavor(cluster)
    add_queue(cluster, "home", {"any": 2}, cohortName="all", queueingStrategy="StrictFIFO")
    add_queue(cluster, "guests", {"any": 0}, cohortName="all")
    running = start(cluster, "running", "home", gpu=1)
    for name, queue, cards in (("head", "home", 2), ("guest", "guests", 1)):
        cluster.create(job(name, queue=queue, gpu=cards))
        pending(cluster, name, "insufficient unused quota")
    cluster.finish(running)
    running_pods(cluster, "head", 1)
