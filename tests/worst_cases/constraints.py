"""The hard constraints that cost the engine most. The cases are run like those of `searches`."""

import json

from extender.placement.constraints.volumes import read_storage_class, read_volume, read_volume_claim
from extender.placement.ledger.entries import PodSetKey
from extender.values.constraints import MAX_TERMS, REPLICA_CLAIMS
from tests.harness import pod
from tests.placement.constraints import objects, scenes
from tests.placement.constraints.objects import HOST, away_from, near, spread, term
from tests.placement.constraints.oracle import REQUIRED, ZONE
from tests.queueing.objects import CORES, GPU, MEMORY
from tests.queueing.world import World, key
from tests.worst_cases.searches import PREEMPTS, scaled

TRAIN = {"app": "train"}


def zoned_world(nodes, cards=8, **queue):
    world = World()
    for number in range(nodes):
        world.node(f"n{number}", cards, labels={ZONE: f"zone-{number % 5}"})
    world.queue("q", {"t4": {GPU: 10**6, MEMORY: 10**9, CORES: 10**9}}, **queue)
    return world


def bind_plain(world, name, node, labels, spec=None):
    obj = pod(name, labels=labels, spec={"nodeName": node} | (spec or {}))
    obj["metadata"]["namespace"] = "ns"
    scenes.show(world.engine, obj)


def held_nodes(world, name):
    return world.engine.holds.by_node(PodSetKey(key(name), "main"))


def one_pod_for_each_node(scale, measuring):
    """Then a pod that it avoids is filtered, and one that takes no notice spoils a hold."""
    world, pods = zoned_world(scaled(5000, scale), cards=2), scaled(500, scale)
    world.measuring = measuring
    world.submit("gang", pods=pods, gpu=1, labels=TRAIN, spec=away_from("train"))
    world.decide()
    held = list(held_nodes(world, "gang"))
    assert len(held) == pods
    decision = world.schedule(world.unqueued("rival", gpu=1, labels=TRAIN), world.rows())
    assert decision.fitting.sum() == len(world.nodes) - pods
    bind_plain(world, "intruder", held[0], TRAIN)
    world.decide()
    assert (len(held_nodes(world, "gang")), held[0] in held_nodes(world, "gang")) == (pods, False)


def spread_among_many_pods(scale, measuring):
    """Every pod in the cluster counts, and no label says where to look for them."""
    world, pods = zoned_world(scaled(2000, scale), cards=1), scaled(200, scale)
    for number in range(10 * len(world.nodes)):
        bind_plain(world, f"p{number}", f"n{number // 10}", {"app": f"app-{number}"})
    world.measuring = measuring
    everyone = {"matchExpressions": [{"key": "app", "operator": "Exists"}]}
    world.submit("gang", pods=pods, gpu=1, labels=TRAIN, spec=spread("", labelSelector=everyone))
    world.decide()
    zones = [world.nodes[name].labels[ZONE] for name in held_nodes(world, "gang")]
    assert zones.count("zone-0") == pods // 5


def thousands_of_terms_against_a_pod(scale, measuring):
    """Each is different, and none can be looked up by a label."""
    world = zoned_world(scaled(500, scale), cards=1)
    for number, node in enumerate(list(world.nodes)[1:]):
        absent = [{"key": f"key-{number}-{n}", "operator": "DoesNotExist"} for n in range(MAX_TERMS)]
        terms = [term("", labelSelector={"matchExpressions": [each]}) for each in absent]
        bind_plain(world, f"p{number}", node, {}, {"affinity": {"podAntiAffinity": {REQUIRED: terms}}})
    world.measuring = measuring
    world.submit("job", gpu=1)
    world.decide()
    assert list(held_nodes(world, "job")) == ["n0"]
    assert world.schedule(world.unqueued("filtered", gpu=1), world.rows()).placement


def gang_that_fits_no_host(scale, measuring):
    """Counting allows each node for the workers and for their launcher, but not for both."""
    world = zoned_world(scaled(1000, scale))
    world.measuring = measuring
    workers = {"name": "workers", "count": 8, "template": pod("w", gpu=1, spec=near("launcher", HOST))}
    world.submit("gang", gpu=1, labels={"app": "launcher"}, also=[workers])
    world.decide()
    assert "didn't match pod affinity rules" in world.message("gang")


def victims_all_over_a_zone(scale, measuring):
    nodes, pods = 5 * scaled(20, scale), scaled(20, scale)
    world = zoned_world(nodes, preemption=PREEMPTS)
    for number in range(8 * nodes):
        world.submit(f"low-{number}", gpu=1, labels={"app": "rival" if number % 8 == 0 else "other"})
    world.run()
    world.measuring = measuring
    world.submit("urgent", pods=pods, gpu=1, priority=9, spec=away_from("rival", ZONE))
    world.decide()
    evicted = [world.pods[uid].booking for uid in world.terminating()]
    assert len(evicted) == pods
    assert len({world.nodes[booking.node].labels[ZONE] for booking in evicted}) == 1


def replicas_on_local_volumes(scale, measuring):
    replicas = scaled(500, scale)
    world = zoned_world(2 * replicas, cards=1)
    volumes = world.placer.checker.volumes
    for number in range(replicas):
        name = f"data-{number}"
        volumes.volumes[name] = read_volume(objects.volume(name, "ns", name, values=[f"n{2 * number}"]))
        volumes.claims[key(name)] = read_volume_claim(objects.claim(name, name))
    world.measuring = measuring
    world.submit(
        "web", pods=replicas, gpu=1, annotations={REPLICA_CLAIMS: json.dumps({"prefixes": ["data-"]})}
    )
    world.decide()
    assert set(held_nodes(world, "web")) == {f"n{2 * number}" for number in range(replicas)}


def ephemeral_volumes_among_many(scale, measuring):
    nodes = scaled(2000, scale)
    world = zoned_world(nodes, cards=1)
    volumes = world.placer.checker.volumes
    volumes.are_known = True
    volumes.classes["local"] = read_storage_class(objects.local_class("local"))
    for number in range(2 * nodes):
        volumes.volumes[f"v{number}"] = read_volume(objects.free_volume("v", "local", f"n{number // 2}"))
    world.measuring = measuring
    world.submit("gang", pods=nodes // 20, gpu=1, gpumem=1000, spec=objects.ephemeral("local", "one", "two"))
    world.decide()
    assert len(set(held_nodes(world, "gang"))) == nodes // 20


CASES = {
    "500 pods that avoid each other on 5,000 nodes": one_pod_for_each_node,
    "a spread of 200 pods among 20,000": spread_among_many_pods,
    "8,000 anti-affinity terms against one pod": thousands_of_terms_against_a_pod,
    "a gang that fits none of 1,000 hosts together": gang_that_fits_no_host,
    "the victims in a zone, of 800 Jobs": victims_all_over_a_zone,
    "500 replicas on local volumes": replicas_on_local_volumes,
    "100 pods among 4,000 free volumes": ephemeral_volumes_among_many,
}
