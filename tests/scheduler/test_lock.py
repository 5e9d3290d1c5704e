"""The node lock, by which a device plugin learns which pod it is serving."""

import pytest

from extender.kube.errors import ConflictError
from extender.kube.resources import NODES, PODS
from extender.sandbox import keys
from tests.harness import container, pod, stays, until
from tests.scheduler.calls import LOCK, lock_of, unscheduled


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
