"""Descriptions become the Nodes that HAMi's plugins would publish, or a clear error."""

import orjson
import pytest

from extender.config.files import ConfigError, read_mapping, validate
from extender.sandbox import hami
from extender.sandbox.description import MAX_FILE_BYTES, Card, Description, NodeGroup
from extender.sandbox.nodes import node_object, objects_of

CARDS = [Card(), Card(model="NVIDIA A10", memory=23028, numa=1, slots=4, health=False)]


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [
        (
            "json",
            (
                '[{"id":"GPU-a-0","count":10,"devmem":15360,"devcore":100,"type":"NVIDIA-Tesla T4",'
                '"mode":"hami-core","health":true},{"id":"GPU-a-1","index":1,"count":4,"devmem":23028,'
                '"devcore":100,"type":"NVIDIA A10","numa":1,"mode":"hami-core"}]'
            ),
        ),
        (
            "comma9",
            (
                "GPU-a-0,10,15360,100,NVIDIA-Tesla T4,0,true,0,hami-core:"
                "GPU-a-1,4,23028,100,NVIDIA-NVIDIA A10,1,false,1,hami-core:"
            ),
        ),
        (
            "comma7",
            "GPU-a-0,10,15360,100,NVIDIA-Tesla T4,0,true:GPU-a-1,4,23028,100,NVIDIA-NVIDIA A10,1,false:",
        ),
    ],
)
def test_cards_are_registered_in_each_encoding(encoding, expected):
    node = node_object(NodeGroup(name="a", cards=CARDS, encoding=encoding))
    assert node["metadata"]["annotations"] == {"hami.io/node-nvidia-register": expected}
    assert node["metadata"]["labels"]["nvidia.com/gpu.product"] == "Tesla-T4"
    assert node["status"]["allocatable"]["nvidia.com/gpu"] == "14"


def test_hygon_replicas_are_numbered():
    nodes = objects_of(NodeGroup(name="d", replicas=2, kind="dcu", cards=[Card()]))
    assert [node["metadata"]["annotations"]["hami.io/node-dcu-register"] for node in nodes] == [
        f"DCU-d-{number}-0,4,65520,100,DCU-K100_AI,0,true,0,hami:" for number in (0, 1)
    ]


def test_nvidias_own_plugin_advertises_whole_cards_and_registers_nothing():
    node = node_object(NodeGroup(name="a", kind="nvidia", cards=[Card(count=2)]))
    assert node["status"]["allocatable"]["nvidia.com/gpu"] == "2"
    assert node["metadata"]["annotations"] == {}


def registered(key, **group):
    node = node_object(NodeGroup(name="a", **group))
    return node, orjson.loads(node["metadata"]["annotations"][key])


def test_only_a_card_of_kind_mig_registers_profiles():
    a100 = {"id": "GPU-a-0", "devmem": 40960, "devcore": 100, "type": "NVIDIA A100-SXM4-40GB", "mode": "mig"}
    _, (card,) = registered(hami.NVIDIA.register, kind="mig-layouts", cards=[{}])
    assert card == a100 | {"count": 10, "health": True}

    _, (card,) = registered(hami.NVIDIA.register, kind="mig", cards=[{}])
    placements = [{"start": 0, "size": 2}, {"start": 2, "size": 2}, {"start": 4, "size": 2}]
    profile = {"name": "2g.10gb", "memoryMB": 9984, "core": 29, "sliceCount": 2, "placements": placements}
    assert card.pop("migProfiles")[1] == profile
    assert card == a100 | {"count": 7, "health": True}

    _, (card,) = registered(hami.NVIDIA.register, kind="mig", cards=[{"migProfiles": [profile]}])
    assert (card["migProfiles"], card["count"]) == ([profile], 3)


@pytest.mark.parametrize(
    ("word", "soft_split", "slots", "memory", "cores", "network"),
    [
        ("Ascend910A", False, 15, 32768, 30, {"NetworkID": 1}),
        ("Ascend910B2", False, 8, 65536, 24, {"NetworkID": 1}),
        ("Ascend910B3", True, 4, 65536, 100, {"NetworkID": 1}),
        ("Ascend910B4", False, 4, 32768, 20, {"NetworkID": 1}),
        ("Ascend910C", False, 4, 65536, 20, {"NetworkID": 0}),
        ("Ascend310P", False, 7, 21527, 8, None),
    ],
)
def test_an_ascend_chip_sets_the_figures_of_its_cards(word, soft_split, slots, memory, cores, network):
    group = {"kind": "ascend", "softSplit": soft_split, "cards": [{"model": word, "count": 5}]}
    node, cards = registered(f"hami.io/node-register-{word}", **group)
    assert cards[4].pop("custominfo", None) == network
    figures = {"count": slots, "devmem": memory, "devcore": cores}
    assert cards[4] == {"id": "NPU-a-4", "index": 4, "type": word, "health": True, **figures}
    assert node["metadata"]["annotations"]["hami-vnpu-core"] == str(soft_split).lower()
    assert node["status"]["allocatable"][f"huawei.com/{word}"] == str(5 * slots)


def test_cambricon_advertises_cores_and_memory_but_no_vmlu():
    node = node_object(NodeGroup(name="a", kind="cambricon", cards=[Card(count=2)]))
    assert {name: value for name, value in node["status"]["capacity"].items() if "/" in name} == {
        "cambricon.com/mlu.smlu.vcore": "200",
        "cambricon.com/mlu.smlu.vmemory": "192",
        "cambricon.com/real-mlu-counts": "2",
    }
    assert node["metadata"]["annotations"] == {}


def test_topology_becomes_pair_scores():
    node = node_object(NodeGroup(name="a", cards=CARDS, topology=[[0, 40], [40, 0]]))
    assert orjson.loads(node["metadata"]["annotations"][hami.TOPOLOGY_SCORES]) == [
        {"uuid": "GPU-a-0", "score": {"GPU-a-1": 40}},
        {"uuid": "GPU-a-1", "score": {"GPU-a-0": 40}},
    ]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("{name: a, gpus: 2}", "nodes.0.gpus: unknown key; allowed here: name, replicas, kind"),
        ("{name: a, kind: tpu}", "nodes.0.kind: Input should be 'hami', 'dcu'"),
        ("{name: a, cards: [{memory: 16Gi}]}", "nodes.0.cards.0.memory: Input should be a valid integer"),
        ("{name: a, cpu: lots}", "nodes.0.cpu: 'lots' is not a quantity"),
        ("{name: a, kind: dcu, encoding: json}", "encoding is only for kind hami"),
        ("{name: a, cards: [{count: 2}], topology: [[0]]}", "topology needs 2 rows of 2 scores"),
        ("{name: a, replicas: 2}, {name: a-1}", "more than one node is called a-1"),
        ("{name: a, replicas: 1000000000}", "replicas: Input should be less than or equal to 10000"),
        ("{name: a, replicas: 6000}, {name: b, replicas: 6000}", "at most 10000 nodes, not 12000"),
        ("{name: a, replicas: 2000, cards: [{count: 64}]}", "at most 100000 cards, not 128000"),
        ("{name: a, cards: [&c {count: 64}, *c, *c, *c, *c]}", "at most 256 cards, not 320"),
        ("{name: a, cards: [{slots: 1000000000}]}", "slots: Input should be less than or equal to 10000"),
        ("{name: a, softSplit: true}", "softSplit is only for kind ascend, not hami"),
        ("{name: a, kind: mig, encoding: comma9}", "encoding is only for kind hami or mig-layouts"),
        ("{name: a, kind: mig-layouts, encoding: comma7}", "comma7 cannot carry a card's mode"),
        ("{name: a, kind: mig, cards: [{mode: mps}]}", "a card of kind mig cannot set its mode"),
        ("{name: a, kind: mig, cards: [{migProfiles: []}]}", "at least 1 item"),
        ("{name: a, cards: [{migLayouts: [[{name: x, memory: 1}]]}]}", "migLayouts is only for kind"),
        ("{name: a, kind: ascend, cards: [{model: Ascend1}]}", "has one model, out of Ascend910A"),
        ("{name: a, kind: ascend, cards: [{}, {model: Ascend310P}]}", "has one model"),
        ("{name: a, kind: cambricon, cards: [{}, {memory: 256}]}", "must all have the same memory"),
        pytest.param("&a {name: a}" + ", *a" * 1000, "at most 1000 items", id="groups"),
    ],
)
def test_a_mistake_is_named(tmp_path, nodes, message):
    path = tmp_path / "nodes.yaml"
    path.write_text(f"nodes: [{nodes}]")
    with pytest.raises(ConfigError, match=message):
        validate(Description, read_mapping(path), path)


def test_a_large_file_is_refused_unread(tmp_path):
    path = tmp_path / "nodes.yaml"
    path.write_text("[" * (MAX_FILE_BYTES + 1))
    with pytest.raises(ConfigError, match="at most 1 MiB"):
        read_mapping(path, MAX_FILE_BYTES)
