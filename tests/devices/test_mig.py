"""Dynamic MIG in both of HAMi's protocols. The figures and formats are HAMi's, for an A100 of 40 GB."""

import orjson
import pytest

from bench.mig.streams import HAMI_BINPACK, HAMI_DEFAULT, OURS, PROTOCOLS, Setting, compare
from extender.devices.allocations import decode_allocation, encode_allocation
from extender.devices.inventory import read_node
from extender.queueing.keys import POD_SET, WORKLOAD
from extender.sync.pods import read_pending_pod
from tests.devices.rig import NOW, SETTINGS, RefusedError, Rig, pair, simulated_node
from tests.harness import container
from tests.harness.device_config import settings_with

RECORDS = "hami.io/vgpu-mig-allocations"
REGISTER = "hami.io/node-nvidia-register"
QUEUED = {"labels": {POD_SET: "main"}, "annotations": {WORKLOAD: "w"}}


def placements(name="a", cards=1):
    return simulated_node(name, cards, kind="mig")


def layouts(name="a", cards=1):
    return simulated_node(name, cards, kind="mig-layouts")


def record(profile, start, size, container=0, device=0, node="a", **more):
    where = {"containerIndex": container, "deviceIndex": device, "gpuUUID": f"GPU-{node}-0"}
    return where | {"profile": profile, "placement": {"start": start, "size": size}} | more


def instances(written):
    return [(each["profile"], each["placement"]["start"]) for each in orjson.loads(written[RECORDS])]


def devices(written):
    return written["hami.io/vgpu-devices-allocated"]


def adopt(rig, records, node="a", leaving_until=0):
    annotations = pair("vgpu", f"GPU-{node}-0,NVIDIA,4864,15:;")
    annotations |= {} if records is None else {RECORDS: orjson.dumps(records).decode()}
    return rig.adopt(rig.admit(gpumem=100), node, annotations, leaving_until)


def test_the_exact_annotations_of_two_instances_of_one_card():
    written = Rig(placements()).bind(gpu=2, gpumem=8000, init=[container("plain")])
    records = orjson.loads(written.pop(RECORDS))
    assert written == pair("vgpu", ";GPU-a-0,NVIDIA,9984,29:GPU-a-0,NVIDIA,9984,29:;")
    assert [each | {"placement": None} for each in records] == [
        record("2g.10gb", 0, 2, 1, device) | {"placement": None} for device in (0, 1)
    ]
    starts = {each["placement"]["start"] for each in records if each["placement"]["size"] == 2}
    assert starts in ({0, 2}, {0, 4}, {2, 4})


@pytest.mark.parametrize(
    ("size", "profile"),
    [
        ({"gpumem": 4864}, "1g.5gb"),
        ({"gpumem": 4865}, "2g.10gb"),
        ({"gpumem": 10240}, "3g.20gb"),  # The name says 10gb, but the instance has 9984 MiB.
        ({"gpumem": 100, "gpucores": 100}, "1g.5gb"),
        ({"gpumem_percentage": 20}, "2g.10gb"),
        ({"gpu": 1}, "7g.40gb"),  # HAMi fits this nowhere, as the card has more memory than the instance.
    ],
)
def test_memory_alone_chooses_the_profile(size, profile):
    assert [name for name, _ in instances(Rig(placements()).bind(**size))] == [profile]


@pytest.mark.parametrize(
    "sizes", [(4000,) * 7, (9000, 9000, 19000), (19000, 9000, 4000, 4000), (19000, 4000, 4000, 9000)]
)
def test_a_card_is_filled_with_all_that_it_can_hold_though_the_cores_pass_100(sizes):
    rig = Rig(placements())
    for memory in sizes:
        rig.bind(gpumem=memory)
    with pytest.raises(RefusedError, match="CardMigTopologyInfeasible: no MIG instance for 100 MiB can be"):
        rig.bind(gpumem=100)


def test_an_instance_goes_where_it_closes_the_fewest_others():
    """HAMi would take the highest start, 6, and leave no place for the 3g."""
    rig = Rig(placements())
    adopt(rig, [record("1g.5gb", 0, 1)])
    assert instances(rig.bind(gpumem=4000)) == [("1g.5gb", 1)]
    assert instances(rig.bind(gpumem=19000)) == [("3g.20gb", 4)]


def test_an_init_containers_instance_is_its_own_and_lasts_as_long_as_the_pod():
    rig = Rig(placements())
    template = {"init": [container("init", gpumem=19000)], "gpumem": 19000}
    written = rig.bind(**template)
    assert sorted(instances(written)) == [("3g.20gb", 0), ("3g.20gb", 4)]
    rig.end(1)
    initialized = {"status": {"phase": "Running", "conditions": [{"type": "Initialized", "status": "True"}]}}
    rig.adopt(rig.admit(**template) | initialized, "a", written)
    with pytest.raises(RefusedError):
        rig.bind(gpumem=100)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ({"gpumem": 40960}, "needs 40960 MiB, the node's largest MIG instance has 40320 MiB"),
        ({"gpu": 4, "gpumem": 9000}, "needs 4 MIG instances of that size, the node can make 3"),
        ({"gpumem": 100, "annotations": {"nvidia.com/vgpu-mode": "hami-core"}}, "exclude this type or mode"),
    ],
)
def test_what_an_empty_node_could_not_give(template, message):
    with pytest.raises(RefusedError, match=message):
        Rig(placements()).bind(**template)


_MADE = {"migUUID": "MIG-1", "gpuInstanceID": 0, "computeInstanceID": 0}


@pytest.mark.parametrize(
    ("records", "cards_left"),
    [
        pytest.param([record("1g.5gb", 6, 1, **_MADE)], 2, id="made"),
        pytest.param([record("1g.5gb", 6, 1, container=3)], 2, id="its container's position is lost"),
        pytest.param(None, 1, id="a plain slice"),
        pytest.param([record("1g.5gb", 6, 1, migUUID="MIG-1")], 0, id="incomplete"),
        pytest.param([record("1g.5gb", 6, 1)] * 2, 0, id="repeated"),
        pytest.param([record("1g.5gb", 6, 1), record("1g.5gb", 5, 1, device=1)], 0, id="one too many"),
        pytest.param([record("1g.5gb", 2**20, 1)], 0, id="off the card"),
        pytest.param({"a": 1}, 0, id="no list"),
    ],
)
def test_a_running_pod_closes_its_instance_or_whatever_it_might_have(records, cards_left):
    rig = Rig(placements(cards=2))
    adopt(rig, records)
    wanted = read_pending_pod(rig.admit(gpumem=100), rig.devices).request.slices[0]
    assert rig.engine.ledger.cards.with_room(wanted).sum() == cards_left


def test_a_node_where_an_instance_is_terminating_is_the_last_choice():
    rig = Rig(placements("a"), placements("b"))
    adopt(rig, [record("1g.5gb", 6, 1)], leaving_until=NOW + 30)
    assert devices(rig.bind(gpumem=100)).startswith("GPU-b-0,")


def test_the_exact_annotations_of_layouts():
    rig = Rig(layouts())
    assert rig.bind(gpumem=8000) == pair("vgpu", "GPU-a-0[1-1],NVIDIA,10240,28:;")
    assert rig.bind(gpumem=3000) == pair("vgpu", "GPU-a-0[1-0],NVIDIA,5120,14:;")


def test_a_layouts_first_instance_is_named_by_its_position_and_not_by_its_entry():
    entries = [{"name": "1g", "memory": 5120, "count": 3}, {"name": "4g", "memory": 20480, "count": 1}]
    known = [{"models": ["A100"], "allowedGeometries": [entries]}]
    rig = Rig(layouts(), settings=settings_with({"nvidia": {"knownMigGeometries": known}}))
    assert devices(rig.bind(gpumem=8000)) == "GPU-a-0[0-3],NVIDIA,20480,0:;"


def test_a_layout_stays_until_its_last_pod_is_gone_even_if_that_is_terminating():
    rig = Rig(layouts())
    rig.adopt(rig.admit(gpumem=100), "a", pair("vgpu", "GPU-a-0[0-4],NVIDIA,5120,14:;"), NOW + 30)
    with pytest.raises(RefusedError, match="CardMigTopologyInfeasible"):
        rig.bind(gpumem=19000)
    rig.end(1)
    assert devices(rig.bind(gpumem=19000)) == "GPU-a-0[2-0],NVIDIA,20480,42:;"


def test_only_a_pod_outside_queues_takes_a_larger_instance_than_it_would_be_charged_for():
    rig = Rig(layouts())
    rig.bind(gpumem=19000)
    with pytest.raises(RefusedError, match="no MIG instance of the smallest size for 100 MiB"):
        rig.bind(gpumem=100, **QUEUED)
    assert devices(rig.bind(gpumem=100)) == "GPU-a-0[2-1],NVIDIA,20480,42:;"


def test_a_card_with_neither_profiles_nor_known_layouts_takes_no_pod():
    with pytest.raises(RefusedError, match=r"CardMigMode: .*knownMigGeometries"):
        Rig(layouts(), settings=settings_with({"nvidia": {}})).bind(gpumem=100)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "1g,5gb"}, "is not the name of a MIG profile"),
        ({"placements": [{"start": 9, "size": 2}]}, "end by position 10"),
        ({"placements": "all"}, "placements is not a list"),
        ({"memoryMB": -1}, "memoryMB is not a whole number"),
    ],
)
def test_a_broken_profile_is_that_nodes_problem(change, message):
    node = placements()
    [card] = orjson.loads(node["metadata"]["annotations"][REGISTER])
    card["migProfiles"][0] |= change
    node["metadata"]["annotations"][REGISTER] = orjson.dumps([card]).decode()
    [(_, problem)] = read_node(node, SETTINGS.devices).problems
    assert message in problem


@pytest.mark.parametrize(
    ("node", "template"),
    [
        (placements(), {"gpu": 2, "gpumem": 100}),
        (layouts(), {"gpu": 2, "gpumem": 100}),
        (
            simulated_node("a", kind="ascend"),
            {"limits": {"huawei.com/Ascend910B3": 1, "huawei.com/Ascend910B3-memory": 1}},
        ),
    ],
    ids=["placements", "layouts", "a template"],
)
def test_a_workloads_held_cards_keep_their_instances(node, template):
    rig = Rig(node)
    request = read_pending_pod(rig.admit(**template), rig.devices).request
    allocation = rig.engine.placer.place_on(rig.engine.ledger.rows["a"], request).allocation
    [(vendor, text)] = encode_allocation(allocation, 1).items()
    assert all(given.instance for given in allocation[0].slices)
    assert decode_allocation(vendor, text, [(0, allocation[0].phase)]) == allocation


@pytest.mark.usefixtures("untraced")
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_more_is_placed_than_by_hamis_rule(protocol):
    placed = compare(Setting(protocol, "even", nodes=4, pods=800), seed=0)
    assert placed[OURS].pods > placed[HAMI_DEFAULT].pods
    assert placed[OURS].work > max(placed[HAMI_DEFAULT].work, placed[HAMI_BINPACK].work)
