"""Claims that are yet to get a volume, and disks without a claim."""

import pytest

from extender.placement.constraints import volumes as volumes_module
from extender.placement.constraints.volumes import read_storage_class, read_volume, read_volume_claim
from extender.queueing.keys import POD_GROUP_NAME
from tests.placement.constraints import objects, unbound
from tests.placement.constraints.objects import ephemeral, free_volume
from tests.placement.constraints.scenes import allowed_by
from tests.placement.constraints.test_admission import REPLICAS, held, waits, world_of
from tests.queueing.world import key

NO_VOLUME = "didn't find available persistent volumes to bind"


def store(world, *, classes=(), volumes=(), claims=()):
    known = world.placer.checker.volumes
    known.classes |= {each["metadata"]["name"]: read_storage_class(each) for each in classes}
    known.volumes |= {each["metadata"]["name"]: read_volume(each) for each in volumes}
    known.claims |= {key(each["metadata"]["name"]): read_volume_claim(each) for each in claims}
    known.revision += 1
    world.queues.wake_namespace("ns")


def local_world(*nodes):
    """There is one free volume for each of `nodes`. None is one that all nodes reach."""
    world = world_of({"a1": 8, "b1": 8, "c1": 8})
    volumes = [free_volume(f"v{number}", "local", node) for number, node in enumerate(nodes)]
    store(world, classes=[objects.local_class("local")], volumes=volumes)
    return world


@pytest.mark.parametrize(
    ("spec", "nodes"),
    [
        *unbound.CASES,
        (ephemeral("local"), "a1 a2"),
        (ephemeral("local", "one", "two"), ""),
        (ephemeral("zonal"), "b1 c1"),
        (ephemeral("counted"), "a1 a2 b1"),
        (ephemeral("absent"), "a1 a2 b1 c1"),
        (ephemeral(None), "a1 a2 b1 c1"),
    ],
)
def test_the_nodes_that_storage_allows(spec, nodes):
    placer = unbound.placer_of(unbound.unbound_scene("ns"))
    assert allowed_by(placer, unbound.pod_in("ns", "new", spec)) == set(nodes.split())


def test_an_ephemeral_volume_without_a_class_gets_the_newest_default():
    world = world_of({"a1": 1, "b1": 1, "c1": 1})
    for zone, year in (("a", 2024), ("b", 2026), ("c", 2025)):
        each = objects.storage_class(zone, zones=[zone])
        each["metadata"]["creationTimestamp"] = f"{year}-01-01T00:00:00Z"
        each["metadata"]["annotations"] = {"storageclass.kubernetes.io/is-default-class": "true"}
        store(world, classes=[each])
    world.submit("job", gpu=1, spec=ephemeral(None))
    assert held(world, "job") == ["b1"]


def test_each_free_volume_is_promised_once_and_a_hold_follows_the_volumes():
    world = local_world("a1", "b1", "b1")
    world.submit("gang", pods=3, gpu=1, spec=ephemeral("local"))
    assert held(world, "gang") == ["a1", "b1", "b1"]
    world.submit("next", gpu=1, spec=ephemeral("local"))
    assert NO_VOLUME in waits(world, "next")
    taken = free_volume("v0", "local", "a1", claimRef={"namespace": "other", "name": "data"})
    store(world, volumes=[taken, free_volume("new", "local", "c1")])
    assert held(world, "gang") == ["b1", "b1", "c1"]


def test_volumes_that_all_nodes_reach_are_counted_in_all():
    world = local_world(None, None)
    world.submit("gang", pods=3, gpu=1, spec=ephemeral("local"))
    assert f"(room for 2 of 3 pods): node(s) {NO_VOLUME}" in waits(world, "gang")


def test_replicas_wait_for_as_many_volumes_as_they_have_unbound_claims():
    world = local_world("b1")
    store(world, claims=[objects.claim(f"data-{number}", storage_class="local") for number in range(2)])
    world.submit("web", pods=2, gpu=1, annotations=REPLICAS)
    assert f"{NO_VOLUME} (claim data-1)" in waits(world, "web")
    store(world, volumes=[free_volume("more", "local", "b1")])
    assert held(world, "web") == ["b1", "b1"]


@pytest.mark.parametrize("doubt", ["reserved by hand", "too many", "not listed"])
def test_where_the_volumes_are_in_doubt_a_workload_passes(doubt, monkeypatch):
    world = local_world("a1")
    if doubt == "reserved by hand":
        store(
            world, volumes=[free_volume("kept", "local", claimRef={"namespace": "ns", "name": "p-scratch"})]
        )
    elif doubt == "too many":
        monkeypatch.setattr(volumes_module, "MAX_OFFERS", 0)
    else:
        world.placer.checker.volumes.are_known = False
    world.submit("gang", pods=2, gpu=1, spec=ephemeral("local"))
    assert len(held(world, "gang")) == 2


@pytest.mark.parametrize(
    ("disk", "nodes"),
    [
        ({"gcePersistentDisk": {"pdName": "d"}}, 2),
        ({"gcePersistentDisk": {"pdName": "d", "readOnly": True}}, 1),
        ({"awsElasticBlockStore": {"volumeID": "d", "readOnly": True}}, 2),
    ],
)
def test_the_pods_of_a_gang_share_a_node_only_if_they_may_share_their_disk(disk, nodes):
    world = world_of({"a1": 2, "b1": 2})
    world.submit("gang", pods=2, gpu=1, spec={"volumes": [{"name": "disk", **disk}]})
    assert len(set(held(world, "gang"))) == nodes


@pytest.mark.parametrize(("phase", "is_admitted"), [("Bound", True), ("Released", False)])
def test_a_claim_that_a_volume_names_needs_no_free_one_unless_that_was_for_an_earlier_claim(
    phase, is_admitted
):
    world = local_world()
    named = free_volume("named", "local", "a1", claimRef={"namespace": "ns", "name": "data"})
    store(
        world,
        volumes=[named | {"status": {"phase": phase}}],
        claims=[objects.claim("data", storage_class="local")],
    )
    world.submit("job", gpu=1, spec=objects.mounting("data"))
    assert bool(held(world, "job")) == is_admitted


def test_only_the_first_kinds_of_unbound_claim_are_checked():
    world = local_world("b1")
    claims = [objects.claim(size, storage_class="local") for size in ("1", "2", "3", "4", "9Ti")]
    for each in claims:
        each["spec"]["resources"]["requests"]["storage"] = each["metadata"]["name"]
    store(world, claims=claims)
    world.submit("fourth", gpu=1, spec=objects.mounting("1", "2", "3", "9Ti"))
    world.submit("fifth", gpu=1, spec=objects.mounting("1", "2", "3", "4", "9Ti"))
    assert NO_VOLUME in waits(world, "fourth")
    assert held(world, "fifth") == ["b1"]


def test_one_members_disk_and_ephemeral_volume_are_not_taken_for_those_of_its_whole_group():
    world = local_world()
    volumes = [{"name": "disk", "gcePersistentDisk": {"pdName": "d"}}, *ephemeral("local")["volumes"]]
    world.submit("group", pods=4, gpu=1, labels={POD_GROUP_NAME: "group"}, spec={"volumes": volumes})
    assert len(held(world, "group")) == 4
