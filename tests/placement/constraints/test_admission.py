"""Hard constraints in the queue stage: what waits and why, what wakes it, and what becomes of holds."""

import json
from collections import Counter

import pytest

from extender.placement.constraints.volumes import read_volume, read_volume_claim
from extender.placement.ledger.entries import PodSetKey
from extender.placement.pod_preemption import EvictablePod, choose_pod_victims
from extender.placement.refusals import Cause
from extender.placement.resource_quotas import Limited
from extender.queueing.keys import POD_SET, WORKLOAD
from extender.values.constraints import REPLICA_CLAIMS
from extender.values.selectors import NodeRules
from tests.harness import container, pod
from tests.placement.constraints import objects, scenes
from tests.placement.constraints.objects import HOST, away_from, mounting, near, spread, with_port
from tests.placement.constraints.oracle import ZONE
from tests.queueing.objects import GPU, MEMORY
from tests.queueing.world import World, key

PREEMPTS = {"withinClusterQueue": "LowerPriority"}
TRAIN = {"app": "train"}
SERVING = [with_port(container(gpu=1))]
REPLICAS = {REPLICA_CLAIMS: json.dumps({"prefixes": ["data-"], "start": 0})}


def world_of(cards, gpus=999, **queue):
    """`cards` is by node. The first letter of a node's name is its zone."""
    world = World()
    world.placer.checker.volumes.are_known = True
    for name, count in cards.items():
        world.node(name, count, labels={ZONE: name[0]})
    world.queue("q", {"t4": {GPU: gpus, MEMORY: 10**9, "cpu": 999}}, **queue)
    return world


def bind_plain(world, name, node, app="other", **template):
    """Show a pod without cards, which kube-scheduler binds without asking us."""
    obj = pod(name, labels={"app": app}, **template)
    obj["metadata"]["namespace"], obj["spec"]["nodeName"] = "ns", node
    scenes.show(world.engine, obj)


def bind_claim(world, name, node, **options):
    volumes = world.placer.checker.volumes
    volumes.volumes[name] = read_volume(objects.volume(name, "ns", name, values=[node]))
    volumes.claims[key(name)] = read_volume_claim(objects.claim(name, name, **options))
    volumes.revision += 1
    world.queues.wake_namespace("ns")


def held(world, name, pod_set="main"):
    world.decide()
    by_node = world.engine.holds.by_node(PodSetKey(key(name), pod_set))
    return sorted(node for node, owners in by_node.items() for _ in owners)


def waits(world, name):
    world.decide()
    assert name not in world.admitted()
    return world.message(name)


def test_a_gang_that_avoids_itself_waits_for_enough_nodes():
    world = world_of({"a1": 4})
    world.submit("gang", pods=2, gpu=1, labels=TRAIN, spec=away_from("train"))
    assert waits(world, "gang") == (
        "constraints rule out the free room in flavor t4 (room for 1 of 2 pods): "
        "node(s) didn't match pod anti-affinity rules (topologyKey kubernetes.io/hostname)"
    )
    world.node("a2")
    assert held(world, "gang") == ["a1", "a2"]


def test_a_pod_on_another_node_keeps_out_a_workload_without_rules_until_it_leaves():
    world = world_of({"a1": 1})
    world.node("a2", [], labels={ZONE: "a"})
    bind_plain(world, "loner", "a2", spec=away_from("train", ZONE))
    world.submit("job", gpu=1, labels=TRAIN)
    assert "didn't satisfy existing pods anti-affinity rules" in waits(world, "job")
    world.engine.pods.release("loner")
    assert held(world, "job") == ["a1"]


@pytest.mark.parametrize("preemption", [{}, PREEMPTS])
def test_a_pod_that_gets_the_right_label_wakes_an_affinity(preemption):
    world = world_of({"a1": 1, "b1": 1}, preemption=preemption)
    world.submit("job", gpu=1, spec=near("cache"))
    bind_plain(world, "cache", "b1")
    assert "didn't match pod affinity rules" in waits(world, "job")
    bind_plain(world, "cache", "b1", "cache")
    assert held(world, "job") == ["b1"]


@pytest.mark.parametrize("topology", [ZONE, HOST])
def test_a_gang_that_stays_together_finds_the_one_domain_with_room(topology):
    world = world_of({f"{zone}1": 7 for zone in "abcdefghij"} | {"z1": 8})
    for zone in "abcdefghij":  # The policy prefers nodes that are in use.
        world.schedule(world.unqueued(zone, gpu=1), world.rows(f"{zone}1"))
    world.submit("gang", pods=70, gpu=1, gpumem=1500, labels=TRAIN, spec=near("train", topology))
    assert held(world, "gang") == ["z1"] * 70


def test_workers_are_placed_after_the_launcher_that_they_need_and_it_goes_where_they_fit():
    world = world_of({"a1": 1, "b1": 8, "b2": 8})
    workers = {
        "name": "workers",
        "count": 60,
        "template": pod("w", gpu=1, gpumem=3800, spec=near("launcher")),
    }
    world.submit("gang", gpu=1, gpumem=1000, labels={"app": "launcher"}, also=[workers])
    assert {node[0] for node in held(world, "gang") + held(world, "gang", "workers")} == {"b"}


def test_a_spread_is_limited_by_its_smallest_domain():
    world = world_of({"a1": 8, "b1": 8, "c1": 1})
    world.submit("gang", pods=9, min_pods=1, gpu=1, labels=TRAIN, spec=spread("train"))
    assert Counter(held(world, "gang")) == {"a1": 2, "b1": 2, "c1": 1}


def test_a_spread_counts_only_the_domains_of_its_flavor():
    world = world_of({"a1": 8, "b1": 8})
    world.node("c1", 8, "a100", labels={ZONE: "c"})
    world.submit("gang", pods=4, gpu=1, labels=TRAIN, spec=spread("train"))
    assert held(world, "gang") == ["a1", "a1", "b1", "b1"]


def test_a_workload_waits_for_its_claim_and_then_for_the_pod_that_has_it_alone():
    world = world_of({"a1": 2, "b1": 2})
    for name in ("first", "second"):
        world.submit(name, gpu=1, spec=mounting("data"))
    assert waits(world, "first").endswith('persistentvolumeclaim "data" not found')
    bind_claim(world, "data", "b1", mode="ReadWriteOncePod")
    assert held(world, "first") == ["b1"]
    assert "is ReadWriteOncePod, and another pod uses it" in waits(world, "second")
    world.finish("first")
    assert held(world, "second") == ["b1"]


def test_replicas_get_the_nodes_of_their_own_volumes_and_follow_one_that_is_bound_later():
    world = world_of({"a1": 4, "b1": 1, "c1": 1})
    for name in ("data-0", "data-2"):
        bind_claim(world, name, "b1")
    world.submit("web", pods=3, gpu=1, annotations=REPLICAS)
    assert "PersistentVolume's node affinity (claim data-0)" in waits(world, "web")
    bind_claim(world, "data-2", "a1")
    assert {"a1", "b1"} <= set(held(world, "web"))
    bind_claim(world, "data-1", "c1")
    assert held(world, "web") == ["a1", "b1", "c1"]


def test_a_replica_that_has_a_pod_needs_no_further_place_and_victims_make_room_for_the_next():
    world = world_of({"a1": 1, "b1": 1, "c1": 1}, preemption=PREEMPTS)
    for name, node in (("data-0", "a1"), ("data-1", "b1")):
        bind_claim(world, name, node)
    bind_plain(world, "web-0", "a1", spec=mounting("data-0"))
    world.start("low", gpu=1, spec={"nodeSelector": {HOST: "b1"}})
    world.submit("web", gpu=1, priority=9, annotations=REPLICAS)
    world.decide()
    assert world.evictions == ["low"]


@pytest.mark.parametrize(("resource", "limit", "text"), [("cpu", 4000, "4"), (GPU, 2, "2"), ("pods", 2, "2")])
def test_a_gang_stays_within_the_resource_quota_and_victims_count(resource, limit, text):
    world = world_of({"a1": 8}, preemption=PREEMPTS)
    world.placer.quotas.set_enforced(key("cap"), {Limited(resource): limit})
    world.start("low", gpu=1, cpu=2)
    world.submit("equal", pods=2, gpu=1, cpu=2)
    assert waits(world, "equal").endswith(f"{resource} to {text}")
    world.start("urgent", pods=2, gpu=1, cpu=2, priority=9)
    assert (world.evictions, world.admitted()) == (["low"], ["urgent"])


def test_a_victim_may_be_on_another_node_of_the_zone():
    world = world_of({"a1": 2, "a2": 1}, preemption=PREEMPTS)
    world.start("rival", gpu=1, labels={"app": "rival"}, spec={"nodeSelector": {HOST: "a2"}})
    world.start("urgent", gpu=2, priority=9, spec=away_from("rival", ZONE))
    assert (world.evictions, world.admitted()) == (["rival"], ["urgent"])


@pytest.mark.parametrize("gpus", [2, 999], ids=["for quota", "for cards"])
def test_the_pod_that_an_affinity_needs_is_not_evicted(gpus):
    world = world_of({"a1": 2 if gpus > 2 else 3}, gpus, preemption=PREEMPTS)
    world.start("other", gpu=1)
    world.start("cache", gpu=1, labels={"app": "cache"})
    world.start("urgent", gpu=1, priority=9, spec=near("cache"))
    assert (world.evictions, world.admitted()) == (["other"], ["cache", "urgent"])


def test_nor_does_a_pod_outside_queues_evict_the_pod_that_it_needs():
    world = world_of({"a1": 2})
    for name in ("cache", "other"):
        world.schedule(world.unqueued(name, gpu=1, labels={"app": name}), world.rows())
    candidates = [EvictablePod("cache", "a1", 0, 0), EvictablePod("other", "a1", 5, 0)]
    placer, urgent = world.placer.simulate(), world.unqueued("urgent", gpu=1, spec=near("cache"))
    found = world.drive(
        choose_pod_victims(placer, urgent, placer.eligibility.nodes(NodeRules()), candidates, 0)
    )
    assert [victim.name for victim in found.victims] == ["other"]


def test_a_large_gang_evicts_evenly_for_its_spread():
    world = world_of({f"{zone}{number}": 4 for zone in "abc" for number in range(3)}, preemption=PREEMPTS)
    world.start(*(f"low-{number}" for number in range(36)), gpu=1)
    world.submit("gang", pods=12, gpu=1, priority=9, labels=TRAIN, spec=spread("train"))
    world.decide()
    zones = Counter(world.pods[uid].booking.node[0] for uid in world.terminating())
    assert zones == {"a": 4, "b": 4, "c": 4}


def test_a_hold_moves_when_a_pod_takes_its_port_and_is_missing_while_no_node_has_it():
    world = world_of({"a1": 1, "b1": 1})
    world.submit("job", containers=SERVING)
    (first,) = held(world, "job")
    bind_plain(world, "one", first, containers=[with_port(container())])
    (second,) = held(world, "job")
    assert second != first
    bind_plain(world, "two", second, containers=[with_port(container())])
    assert held(world, "job") == []
    world.engine.pods.release("one")
    assert held(world, "job") == [first]


def test_the_holds_of_a_gang_follow_the_pod_that_it_needs():
    world = world_of({"a1": 2, "b1": 2})
    bind_plain(world, "cache", "a1", "cache")
    world.submit("gang", pods=2, gpu=1, spec=near("cache"))
    assert held(world, "gang") == ["a1", "a1"]
    world.engine.pods.release("cache")
    assert held(world, "gang") == []
    bind_plain(world, "next", "b1", "cache")
    assert held(world, "gang") == ["b1", "b1"]


@pytest.mark.parametrize("pause", range(1, 40, 2))
def test_a_pod_that_comes_during_an_attempt_is_not_overlooked(pause):
    world = world_of({"a1": 2})
    world.submit("job", gpu=1, labels=TRAIN)
    for _ in range(pause):
        world.advance()
    was_admitted = bool(world.engine.holds.pod_sets)
    bind_plain(world, "loner", "a1", spec=away_from("train"))
    assert held(world, "job") == []
    assert ("job" in world.admitted()) == was_admitted


@pytest.mark.parametrize(
    ("holder", "newcomer"),
    [
        ({"gpu": 1, "spec": away_from("train", ZONE)}, {"gpu": 1, "labels": TRAIN}),
        ({"gpu": 1, "labels": TRAIN}, {"gpu": 1, "spec": away_from("train", ZONE)}),
        ({"containers": SERVING}, {"containers": SERVING}),
    ],
)
def test_filter_keeps_a_pod_from_spoiling_a_hold_but_leaves_real_pods_to_kube_scheduler(holder, newcomer):
    world = world_of({"a1": 4})
    world.submit("job", **holder)
    assert held(world, "job") == ["a1"]
    pending, refused = world.unqueued("new", **newcomer), world.engine.refused_pods
    assert [refusal.cause for refusal, _ in world.schedule(pending, world.rows()).refusals] == [
        Cause.IN_THE_WAY_OF_A_HOLD
    ]
    refused.add(key("new"), pending, 0, world.rows(), world.now)
    assert not world.drive(refused.take_those_that_fit(["a1"]))
    world.bind("job")
    assert world.drive(refused.take_those_that_fit([]))
    assert world.schedule(pending, world.rows()).placement


def test_filter_sends_the_first_pod_of_a_gang_to_its_hold_whatever_it_prefers():
    world = world_of({"a1": 2, "b1": 1})
    term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["b"]}]}
    spec = near("train")
    spec["affinity"]["nodeAffinity"] = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]
    }
    world.submit("gang", pods=2, gpu=1, labels=TRAIN, spec=spec)
    assert held(world, "gang") == ["a1", "a1"]
    labels, annotations = TRAIN | {POD_SET: "main"}, {WORKLOAD: "gang"}
    first = world.unqueued("first", gpu=1, labels=labels, annotations=annotations, spec=spec)
    assert first.pod_set == PodSetKey(key("gang"), "main")
    assert world.schedule(first, world.rows()).fitting.tolist() == [True, False]


def test_a_hold_moves_when_its_pods_turn_out_to_have_a_label_that_another_pod_avoids():
    world = world_of({"a1": 1})
    bind_plain(world, "loner", "a1", spec=away_from("train"))
    world.submit("job", gpu=1)
    assert held(world, "job") == ["a1"]
    world.node("b1")
    assert held(world, "job") == ["a1"]
    real = world.templates.read(pod("job", gpu=1, labels=TRAIN), "ns")
    world.engine.holds.revise(PodSetKey(key("job"), "main"), real.request, real.rules, provisional=False)
    assert held(world, "job") == ["b1"]


def test_new_labels_of_a_namespace_spoil_a_hold():
    world = world_of({"a1": 1})
    world.ledger.namespaces.set("ns", {"team": "red"})
    bind_plain(
        world, "loner", "a1", spec=away_from("train", namespaceSelector={"matchLabels": {"team": "blue"}})
    )
    world.submit("job", gpu=1, labels=TRAIN)
    assert held(world, "job") == ["a1"]
    world.ledger.namespaces.set("ns", {"team": "blue"})
    assert held(world, "job") == []
    world.ledger.namespaces.set("ns", None)
    world.queues.wake_namespace("ns")
    assert held(world, "job") == ["a1"]


def test_an_elastic_gang_grows_only_where_its_own_pods_allow():
    world = world_of({"a1": 4, "b1": 4})
    world.start("gang", gpu=1, labels=TRAIN, spec=away_from("train"))
    world.resize("gang", 3)
    assert held(world, "gang") == []
    world.node("c1")
    (running,) = (each.booking.node for each in world.pods.values())
    assert sorted([running, *held(world, "gang")]) == ["a1", "b1", "c1"]
