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
