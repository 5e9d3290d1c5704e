"""The node lock, by which a device plugin learns which pod it is serving."""

import http.client
import json
from contextlib import closing

import pytest

from extender.kube.errors import ConflictError
from extender.kube.resources import LEASES, NODES, PODS
from extender.sandbox import keys
from extender.sandbox.processes import HOST
from extender.values.objects import Key
from tests.harness import container, pod, stays, until
from tests.scheduler.calls import LOCK, has_room, known_node, lock_of, unscheduled


def test_a_lock_that_no_plugin_will_clear_is_taken_over(cluster):
    owners = ("failed", "gone", "served", "unbound", "malformed")
    for name in owners:
        cluster.add_node(name)
    for name in ("failed", "served"):
        cluster.bind(unscheduled(cluster, name, gpu=1, gpumem=100), name, f"GPU-{name}-0,NVIDIA,100,0:;")
        cluster.running(name)
    cluster.finish("failed", exit_code=1)
    unbound = unscheduled(cluster, "unbound", gpu=1)
    for name in owners:
        cluster.lock(name, name)
    cluster.annotate(NODES, "malformed", {LOCK: "what,ever"})
    for name in owners:
        on_node = {"nodeSelector": {"kubernetes.io/hostname": name}}
        cluster.create(pod(f"after-{name}", gpu=1, gpumem=100, spec=on_node))
    for name in owners:
        cluster.running(f"after-{name}")
        assert "FailedScheduling" not in {event["reason"] for event in cluster.events(f"after-{name}")}

    metadata = {"name": "unbound", "resourceVersion": unbound["metadata"]["resourceVersion"]}
    late_binding = {"metadata": metadata, "target": {"name": "unbound"}}
    api = cluster.control_plane.api
    with pytest.raises(ConflictError):
        api.run(api.client.call("POST", PODS.path(cluster.key("unbound"), "binding"), late_binding))


def test_a_pod_with_cards_only_in_an_init_container_keeps_the_lock_until_it_is_served(cluster):
    cluster.add_node("a", annotations={keys.PAUSED: "true"})
    cluster.create(pod("init", init=[container("load", gpu=1, gpumem=1000)]))
    until(lambda: cluster.get(PODS, "init")["spec"]["nodeName"])
    cluster.create(pod("next", gpu=1, gpumem=1000))
    stays(
        lambda: lock_of(cluster, "a") == "init" and "nodeName" not in cluster.get(PODS, "next")["spec"], 0.7
    )
    cluster.annotate(NODES, "a", {keys.PAUSED: None})
    assert cluster.slices(cluster.running("init")) == [[("GPU-a-0", 1000, 0)], []]
    cluster.running("next")


def test_pods_with_two_vendors_cards_are_served_by_both_plugins(cluster):
    dcu = {"hami.io/node-dcu-register": "DCU-a-0,4,65520,100,DCU-K100_AI,0,true,0,hami:"}
    node = cluster.add_node("a", annotations=dcu)
    units = {"hygon.com/dcunum": "4"}
    cluster.patch(node, {"status": {"capacity": units, "allocatable": units}}, "status")
    # The second plugin has to find the pod without the lock, which only NVIDIA's can.
    both = [container("one", dcu=1, dcumem=2000, dcucores=20), container("two", gpu=1, gpumem=1000)]
    for created in [cluster.create(pod(f"p{n}", containers=both)) for n in range(3)]:
        assert cluster.slices(cluster.running(created)) == [[("DCU-a-0", 2000, 20)], [("GPU-a-0", 1000, 0)]]


def bound_while_paused(cluster, name):
    """A pod on node `a`, whose kubelet has not got to it."""
    cluster.add_node("a", annotations={keys.PAUSED: "true"})
    cluster.create(pod(name, gpu=1, gpumem=999))
    until(lambda: cluster.get(PODS, name)["spec"]["nodeName"])


def is_unbound(cluster, name):
    return "nodeName" not in cluster.get(PODS, name)["spec"]


@pytest.mark.parametrize(
    "how", ["deleted", "replaced", "failed by a controller", "deleted while we are down"]
)
def test_the_lock_of_a_lost_pod_stays_until_the_kubelet_is_past_it(cluster, how):
    bound_while_paused(cluster, "lost")
    sizes = {"next-0": 1001, "next-1": 1002}
    if how == "failed by a controller":
        cluster.patch(PODS, "lost", {"status": {"phase": "Failed"}}, "status")
    elif how == "deleted while we are down":
        cluster.extender.kill()
        cluster.delete(PODS, "lost", gracePeriodSeconds=0)
        cluster.extender.start()
    else:
        cluster.delete(PODS, "lost", gracePeriodSeconds=0)
    if how == "replaced":
        sizes = {"lost": 1000} | sizes
    for name, size in sizes.items():
        cluster.create(pod(name, gpu=1, gpumem=size))

    stays(lambda: all(is_unbound(cluster, name) for name in sizes), 0.8)
    cluster.annotate(NODES, "a", {keys.PAUSED: None})

    for name, size in sizes.items():
        assert cluster.slices(cluster.running(name)) == [[("GPU-a-0", size, 0)]]


def test_one_renewal_of_the_nodes_lease_is_no_evidence_but_two_are(cluster):
    bound_while_paused(cluster, "lost")
    key = Key("kube-node-lease", "a")

    def renewed(second):
        return {"spec": {"renewTime": f"2026-01-01T00:00:{second}.000000Z"}}

    cluster.create(LEASES, {"metadata": key._asdict(), **renewed(10)})
    cluster.delete(PODS, "lost", gracePeriodSeconds=0)
    cluster.create(pod("next", gpu=1, gpumem=1000))
    stays(lambda: is_unbound(cluster, "next"), 1)
    cluster.patch(LEASES, key, renewed(20))
    stays(lambda: is_unbound(cluster, "next"), 1.2)

    seconds = iter(range(30, 60))
    until(lambda: cluster.patch(LEASES, key, renewed(next(seconds, 30))) and not is_unbound(cluster, "next"))


def test_a_bind_stops_waiting_when_its_caller_hangs_up(cluster):
    """kube-scheduler has then forgotten the pod, and may give its cpu to another."""
    known_node(cluster, "a", cards=2, annotations={keys.PAUSED: "true"})
    cluster.bind(unscheduled(cluster, "first", gpu=1), "a", "GPU-a-0,NVIDIA,15360,100:;")
    uid = unscheduled(cluster, "p", gpu=1)["metadata"]["uid"]
    call = {"PodNamespace": cluster.namespace, "PodName": "p", "PodUID": uid, "Node": "a"}
    with closing(http.client.HTTPConnection(HOST, cluster.extender.port)) as connection:
        connection.request("POST", "/bind", json.dumps(call))
        until(lambda: not has_room(cluster, "a", gpu=1))

    until(lambda: has_room(cluster, "a", gpu=1))
    assert (lock_of(cluster, "a"), is_unbound(cluster, "p")) == ("first", True)
