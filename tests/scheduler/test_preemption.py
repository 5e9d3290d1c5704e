"""Preemption among pods outside queues."""

import json

import pytest

from extender.kube.resources import DISRUPTION_BUDGETS, NODES, PODS, PRIORITY_CLASSES
from extender.sandbox import keys
from tests.harness import pod, stays, until
from tests.scheduler.calls import filter_, has_room, known_node, unscheduled

preempting = pytest.mark.extender(config={"podPreemption": True})


def resident(cluster, name, card, size, **options):
    created = unscheduled(cluster, name, gpu=1, gpumem=size, **options)
    cluster.bind(created, "a", f"GPU-a-{card},NVIDIA,{size},0:;")
    return cluster.running(created)["metadata"]["uid"]


def urgent(cluster, name="urgent", policy="PreemptLowerPriority", **options):
    cluster.create(PRIORITY_CLASSES, {"metadata": {"name": name}, "value": 1000, "preemptionPolicy": policy})
    # Admission hears of the class through a watch.
    manifest = pod(name, spec={"priorityClassName": name}, **options)
    until(lambda: "created" in cluster.kubectl("create", "-f-", stdin=json.dumps(manifest), check=False))
    return cluster.get(PODS, name)


def budget(cluster, label, allowed):
    spec = {"selector": {"matchLabels": {"guard": label}}, "minAvailable": 1}
    created = cluster.create(DISRUPTION_BUDGETS, {"metadata": {"name": label}, "spec": spec})
    until(lambda: cluster.get(created)["status"]["currentHealthy"] == allowed + 1)


def staying(cluster):
    return {p["metadata"]["name"] for p in cluster.items(PODS) if "deletionTimestamp" not in p["metadata"]}


def review(cluster, obj, *victims):
    proposal = {"a": {"Pods": [{"UID": uid} for uid in victims] or None, "NumPDBViolations": 0}}
    reply = cluster.extender.call("/preempt", {"Pod": obj, "NodeNameToMetaVictims": proposal})
    return {node: [p["UID"] for p in each["Pods"]] for node, each in reply["NodeNameToMetaVictims"].items()}


def test_with_preemption_off_a_pod_that_outranks_others_says_so_and_no_victim_is_added(cluster):
    known_node(cluster, "a")
    one, two = (resident(cluster, name, 0, 7000) for name in ("one", "two"))
    waiting = urgent(cluster, gpu=1)
    cluster.unschedulable(waiting, "pods of lower priority have cards, but podPreemption is off")
    assert "podPreemption" not in cluster.unschedulable(cluster.create(pod("equal", gpu=1)), "free now")
    assert staying(cluster) == {"one", "two", "urgent", "equal"}
    assert review(cluster, waiting) == review(cluster, waiting, one) == {}
    assert review(cluster, waiting, one, two) == {"a": [one, two]}


@preempting
def test_the_fewest_victims_on_one_card_go_and_the_room_is_kept_while_they_linger(cluster):
    known_node(cluster, "a", cards=2)
    for n in range(3):
        resident(cluster, f"small-{n}", 0, 5000)
    resident(cluster, "quick", 1, 7000)
    resident(cluster, "slow", 1, 7000, annotations={keys.LINGER: "true"})
    cluster.unschedulable(urgent(cluster, "polite", "Never", gpu=1), "free now")
    stays(lambda: len(staying(cluster)) == 6, 0.5)
    cluster.delete(PODS, "polite")

    urgent(cluster, gpu=1)
    cluster.gone(PODS, "quick")
    cluster.unschedulable(cluster.create(pod("thief", gpu=1, gpumem=7000)), "free now")
    assert "nodeName" not in cluster.get(PODS, "urgent")["spec"]
    cluster.annotate(PODS, "slow", {keys.LINGER: None})
    assert cluster.slices(cluster.running("urgent")) == [[("GPU-a-1", 15360, 100)]]
    assert staying(cluster) == {"small-0", "small-1", "small-2", "urgent", "thief"}
    until(lambda: "Preempted" in {event["reason"] for event in cluster.events("quick")})
    logged = sorted((e["pod"], e["preemptor"], e["nodes"]) for e in cluster.extender.logged("evicted"))
    assert logged == [(str(cluster.key(n)), str(cluster.key("urgent")), ["a"]) for n in ("quick", "slow")]


@preempting
def test_no_victim_goes_unless_the_budgets_let_the_whole_set_go(cluster):
    known_node(cluster, "a", cards=3)
    resident(cluster, "alone", 0, 15000, labels={"guard": "none-may-go"})
    for n in range(2):
        resident(cluster, f"pair-{n}", 1, 7000, labels={"guard": "one-may-go"})
    for n in range(3):
        resident(cluster, f"free-{n}", 2, 5000)
    budget(cluster, "none-may-go", allowed=0)
    budget(cluster, "one-may-go", allowed=1)
    cluster.running(urgent(cluster, gpu=1))
    cluster.unschedulable(urgent(cluster, "second", gpu=1), "free now")
    stays(lambda: staying(cluster) == {"alone", "pair-0", "pair-1", "urgent", "second"})
    assert has_room(cluster, "a", gpu=1, gpumem=1000)  # No claim is left over the protected pods.


@preempting
def test_nobody_is_evicted_on_a_node_that_the_preemptor_cannot_use_any_more(cluster):
    known_node(cluster, "a")
    resident(cluster, "low", 0, 15000)
    cluster.patch(NODES, "a", {"spec": {"unschedulable": True}})
    known_node(cluster, "b", cards=1, memory=100)  # Once we know this one, we know of the cordon.
    waiting = urgent(cluster, gpu=1, gpumem=7000, scheduler="none")
    assert list(filter_(cluster, waiting, "a")["FailedNodes"]) == ["a"]  # as offered before the cordon
    stays(lambda: "low" in staying(cluster), 0.5)


@preempting
def test_the_preempt_verb_adds_the_victims_that_the_cards_need_if_their_budgets_allow(cluster):
    known_node(cluster, "a")
    one = resident(cluster, "one", 0, 7000)
    two = resident(cluster, "two", 0, 7000, labels={"guard": "two"})
    whole, half, tiny = (pod("p", spec={"priority": 1000}, gpu=1, gpumem=size) for size in (15000, 7000, 10))
    until(lambda: review(cluster, whole, one) == {"a": [one, two]})
    assert review(cluster, half) in ({"a": [one]}, {"a": [two]})
    assert review(cluster, half, one) == {"a": [one]}
    assert review(cluster, tiny) == {}
    assert (
        review(cluster, pod("p", spec={"priority": 1000}, gpumem=7000), one) == {}
    )  # Filter would refuse it.
    budget(cluster, "two", allowed=0)
    assert review(cluster, whole, one) == {}


@preempting
def test_kube_schedulers_own_preemption_for_cpu_frees_the_card_too(cluster):
    known_node(cluster, "a", cpu=4)
    resident(cluster, "card", 0, 15000)
    cluster.running(cluster.create(pod("cpu", cpu=3)))
    cluster.running(urgent(cluster, gpu=1, cpu=2))
    assert staying(cluster) == {"urgent"}
