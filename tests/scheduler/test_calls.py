"""Calls other than kube-scheduler's usual ones: whole Node objects, huge ones, and broken ones."""

from contextlib import closing
from http.client import HTTPConnection

import orjson

from extender.sandbox.description import NodeGroup
from extender.sandbox.nodes import node_object
from extender.scheduler.calls import MAX_BODY_BYTES, MAX_NODES, SMALL_CALL
from tests.harness import container, pod, until
from tests.scheduler.calls import filter_, has_room, known_node, unscheduled
from tests.scheduler.mutations import NOT_CALLS, mutations, rich_pod


def template(name, **card):
    return node_object(NodeGroup(name=name, cards=[card], topology=[[0]], taints=[{"key": "k"}]))


def test_whole_nodes_are_answered_from_the_ledger_if_known_and_else_from_their_annotations(cluster):
    free, full = known_node(cluster, "free"), known_node(cluster, "full")
    cluster.bind(unscheduled(cluster, "holder", gpu=1), "full", "GPU-full-0,NVIDIA,15360,100:;")
    until(lambda: not has_room(cluster, "full", gpu=1))
    new, small = template("new"), template("small", memory=4000)
    for name in ("p", "q"):  # Neither call holds anything.
        call = {"Pod": pod(name, gpu=1, gpumem=12000), "Nodes": {"items": [new, full, small, free]}}
        reply = cluster.extender.call("/filter", call)
        assert reply["Nodes"]["items"] == [new, free]
        assert (list(reply["FailedNodes"]), list(reply["FailedAndUnresolvableNodes"])) == (
            ["full"],
            ["small"],
        )

    call["Nodes"]["items"] = [full, free]
    assert cluster.extender.call("/filter", call)["Nodes"]["items"] == [free]
    assert not has_room(cluster, "free", gpu=1)
    assert cluster.extender.call("/prioritize", call) == [
        {"Host": "full", "Score": 0},
        {"Host": "free", "Score": 10},
    ]


def test_calls_with_5000_nodes_are_answered(cluster):
    known_node(cluster, "a")
    names = [f"node-{n}" for n in range(4999)]
    reply = filter_(cluster, unscheduled(cluster, "p", gpu=1, gpumem=1), *names, "a")
    assert (reply["NodeNames"], len(reply["FailedNodes"])) == (["a"], 4999)
    call = {"Pod": pod("q", gpu=1), "Nodes": {"items": [template(name) for name in [*names, "last"]]}}
    assert len(cluster.extender.call("/filter", call)["Nodes"]["items"]) == 5000


def test_a_pod_for_another_vendors_card_is_refused_by_name_even_without_the_webhook(cluster):
    node = cluster.add_node("a")
    units = {"huawei.com/Ascend910B": "8"}
    cluster.patch(node, {"status": {"capacity": units, "allocatable": units}}, "status")
    unseen = {"scheduler": "hami-scheduler", "labels": {"hami.io/webhook": "ignore"}}
    cluster.create(pod("ascend", limits={"huawei.com/Ascend910B": 1}, **unseen))
    cluster.create(pod("uncounted", gpumem=1000, **unseen))
    cluster.unschedulable("ascend", "asks for Ascend cards")
    cluster.unschedulable("uncounted", "without nvidia.com/gpu")


def test_a_broken_call_gets_a_clear_error_and_never_a_crash(cluster):
    known_node(cluster, "a", cards=2, labels={"rack": "2"})
    known_node(cluster, "b", cards=2)
    small = pod("p", gpu=1)
    plain = pod("plain", containers=[container(cpu=1)], scheduler="hami-scheduler")
    victims = {"a": {"Pods": [{"UID": "x"}], "NumPDBViolations": 0}}
    valid = [
        ("/filter", {"Pod": rich_pod(), "NodeNames": ["a", "b"]}),
        ("/filter", {"Pod": small, "Nodes": {"items": [template("new"), template("other")]}}),
        ("/prioritize", {"Pod": rich_pod(), "NodeNames": ["a", "b"]}),
        ("/cpu/prioritize", {"Pod": plain, "NodeNames": ["a", "b"]}),
        ("/preempt", {"Pod": rich_pod(), "NodeNameToMetaVictims": victims}),
        ("/bind", {"PodNamespace": cluster.namespace, "PodName": "p", "PodUID": "u", "Node": "a"}),
    ]
    faults = []
    for path, call in valid:
        cluster.extender.call(path, call)
        for body in NOT_CALLS:
            reply = cluster.extender.post(path, body)
            assert reply.status == 400
            assert orjson.loads(reply.text)["Error"]
        for change, body in mutations(call):
            if (status := cluster.extender.post(path, body).status) not in (200, 400):
                faults.append(f"{path}: {change}: {status}")
    assert not faults, "\n".join(faults)


def test_an_oversized_call_is_refused_with_the_limit(cluster):
    reply = cluster.extender.post("/filter", {"Pod": pod("p", gpu=1), "NodeNames": ["a"] * (MAX_NODES + 1)})
    assert (reply.status, f"at most {MAX_NODES} nodes" in reply.text) == (400, True)
    with closing(HTTPConnection("127.0.0.1", cluster.extender.port, timeout=10)) as connection:
        connection.request("POST", "/filter", headers={"Content-Length": str(MAX_BODY_BYTES + 1)})
        response = connection.getresponse()
        assert (response.status, str(MAX_BODY_BYTES) in response.read().decode()) == (413, True)


def test_a_large_call_holds_and_scores_the_same_node_as_a_small_one(cluster):
    for name in ("idle", "used", "full"):
        known_node(cluster, name)
    cluster.bind(unscheduled(cluster, "some", gpu=1, gpumem=9000), "used", "GPU-used-0,NVIDIA,9000,0:;")
    cluster.bind(unscheduled(cluster, "all", gpu=1), "full", "GPU-full-0,NVIDIA,15360,100:;")
    until(lambda: not has_room(cluster, "full", gpu=1) and not has_room(cluster, "used", gpu=1))
    names = [*(f"node-{n}" for n in range(SMALL_CALL)), "idle", "used", "full"]
    first, second = (unscheduled(cluster, name, gpu=1, gpumem=6000) for name in ("first", "second"))
    assert filter_(cluster, first, *names)["NodeNames"] == ["idle", "used"]
    assert filter_(cluster, second, *names)["NodeNames"] == ["idle"]
    call = {"Pod": first, "NodeNames": names}
    assert cluster.extender.call("/prioritize", call) == [{"Host": "used", "Score": 10}]
    assert cluster.extender.call("/cpu/prioritize", call) == []
    assert filter_(cluster, first, "idle", "used", "full")["NodeNames"] == ["idle", "used"]
    scores = cluster.extender.call("/prioritize", {"Pod": first, "NodeNames": ["idle", "used"]})
    assert max(scores, key=lambda each: each["Score"])["Host"] == "used"
