"""MIG, Ascend and Cambricon nodes from a queued Job to running pods, under the sandbox's plugins."""

import time

import orjson
import pytest

from extender.kube.resources import CLUSTER_QUEUES, JOBS, LOCAL_QUEUES, NODES, PODS, RESOURCE_FLAVORS
from extender.sandbox import hami, keys
from extender.sandbox.pods import finished_status
from extender.values.objects import annotations_of
from extender.values.timestamps import format_time
from tests.controllers.admission import pending
from tests.controllers.jobs import queues as q
from tests.harness import container, job, pod, stays, until
from tests.harness.device_config import ALL_VENDORS
from tests.inspection.commands import run

pytestmark = pytest.mark.extender(hami=ALL_VENDORS)

NPU, NPU_MEMORY = "huawei.com/Ascend910B3", "huawei.com/Ascend910B3-memory"
MLU, MLU_MEMORY = "cambricon.com/vmlu", "cambricon.com/mlu.smlu.vmemory"
ONE_MLU = {MLU: 1, MLU_MEMORY: 32, "cambricon.com/mlu.smlu.vcore": 30}
CARDS = "vgpu-extender/cards"
# By kind of node: a pod's limits, the resource that it is charged in, how much, and how many fit a card.
CASES = {
    "mig": ({"nvidia.com/gpumem": 8000}, "nvidia.com/total-gpumem", 9984, 3),
    "mig-layouts": ({"nvidia.com/gpumem": 8000}, "nvidia.com/total-gpumem", 10240, 3),
    "ascend": ({NPU: 1, NPU_MEMORY: 10000}, "huawei.com/total-Ascend910B3-memory", 16384, 4),
    "cambricon": (ONE_MLU, "cambricon.com/total-mlu.smlu.vmemory", 32, 3),
}


def add_pool(cluster, kind, total, **spec):
    """Add a node with one card, and a flavor and queues of its name whose quota is no limit."""
    cluster.add_node(kind, kind=kind, labels={"pool": kind})
    quotas = {total: 10**6, CARDS: 10}
    flavor = {"name": kind, "resources": [{"name": name, "nominalQuota": n} for name, n in quotas.items()]}
    spec |= {
        "namespaceSelector": {},
        "resourceGroups": [{"coveredResources": [*quotas], "flavors": [flavor]}],
    }
    cluster.create(RESOURCE_FLAVORS, {"metadata": {"name": kind}, "spec": {"nodeLabels": {"pool": kind}}})
    cluster.create(CLUSTER_QUEUES, {"metadata": {"name": kind}, "spec": spec})
    cluster.create(LOCAL_QUEUES, {"metadata": {"name": kind}, "spec": {"clusterQueue": kind}})


def charged(cluster, name, resource):
    [assignment] = q.workload_of(cluster, name)["status"]["admission"]["podSetAssignments"]
    return int(assignment["resourceUsage"][resource])


def waits_to_be_bound(cluster, obj):
    """Check that bind has labelled the pod, and goes no further."""
    until(lambda: hami.ASSIGNED_NODE in cluster.get(obj)["metadata"]["labels"])
    stays(lambda: "nodeName" not in cluster.get(obj)["spec"], seconds=0.3)


def test_queued_jobs_are_charged_what_they_get_and_a_restart_loses_neither_pods_nor_holds(cluster):
    """Each card is filled by a running Job and one whose pod is kept from binding. A third must wait."""
    gate = {"schedulingGates": [{"name": "example.com/later"}]}
    for kind, (limits, total, _, fit) in CASES.items():
        add_pool(cluster, kind, total)
        cluster.create(job(f"{kind}-running", parallelism=fit - 1, queue=kind, limits=limits))
        cluster.create(job(f"{kind}-held", queue=kind, limits=limits, spec=gate))
    running = {}
    for kind, (_, total, each, fit) in CASES.items():
        running[kind] = q.running_pods(cluster, f"{kind}-running", fit - 1)
        q.gated_pods(cluster, f"{kind}-held", 1)
        assert charged(cluster, f"{kind}-running", total) == each * (fit - 1)

    cluster.extender.restart()
    for kind, (limits, *_) in CASES.items():
        cluster.create(job(f"{kind}-waiting", queue=kind, limits=limits))
    for kind in CASES:
        pending(cluster, f"{kind}-waiting", "insufficient free cards")
        [held] = q.gated_pods(cluster, f"{kind}-held", 1)
        cluster.patch(held, {"spec": {"schedulingGates": None}})
    for kind in CASES:
        q.running_pods(cluster, f"{kind}-held", 1)
        assert q.is_suspended(cluster, f"{kind}-waiting")

    explained = run(
        cluster.kubeconfig, "explain", f"{cluster.namespace}/mig-waiting", *cluster.extender.config
    )
    assert "largest free MIG instance is 1g.5gb (4864 MiB)" in explained
    shown = run(cluster.kubeconfig, "status", "--all", *cluster.extender.config)
    for part in (
        "2g.10gb at 4",
        "2g.10gb at 3 of layout 1",
        "MIG, room for: 1g.5gb",
        "vir05_1c_16g",
        "8192 MiB",
    ):
        assert part in shown
    [made] = orjson.loads(annotations_of(running["mig"][0])["hami.io/vgpu-mig-allocations"])
    assert f'mig_uuid="{made["migUUID"]}",profile="2g.10gb"' in cluster.extender.get("/metrics").text

    for kind in CASES:
        cluster.delete(JOBS, f"{kind}-running", propagationPolicy="Background")
    for kind in CASES:
        q.running_pods(cluster, f"{kind}-waiting", 1)


def test_no_mig_card_is_touched_while_a_pod_that_would_suffer_is_terminating(cluster):
    """A new layout would cut it off. And 2.10's plugin fails any pod while it cannot destroy an instance."""
    lingering = {"annotations": {keys.LINGER: "yes"}, "gpumem": 4000}
    for kind in ("mig", "mig-layouts"):
        cluster.add_node(kind, kind=kind, labels={"pool": kind})
        on_node = {"nodeSelector": {"pool": kind}, "terminationGracePeriodSeconds": 60}
        cluster.delete(cluster.running(cluster.create(pod(f"old-{kind}", spec=on_node, **lingering))))
        cluster.create(pod(f"new-{kind}", gpumem=19000, spec=on_node))
    cluster.unschedulable("new-mig-layouts", "CardMigTopologyInfeasible")
    waits_to_be_bound(cluster, cluster.get(PODS, "new-mig"))

    for kind in ("mig", "mig-layouts"):
        cluster.annotate(PODS, f"old-{kind}", {keys.LINGER: None})
    assert cluster.instances(cluster.running("new-mig"))[0][1] == "3g.20gb"
    assert cluster.slices(cluster.running("new-mig-layouts")) == [[("GPU-mig-layouts-0[2-0]", 20480, 42)]]


def test_ascend_pods_of_several_containers_keep_the_node_though_the_plugin_unlocks_it_after_one(cluster):
    cluster.add_node("a", cards=8, kind="ascend", allocate_seconds=0.02)
    containers = [container(f"c{mib}", limits={NPU: 1, NPU_MEMORY: mib}) for mib in (10000, 20000)]
    for created in [cluster.create(pod(f"p{n}", containers=containers)) for n in (3, 1, 2, 0)]:
        assert [slot[0][1] for slot in cluster.slices(cluster.running(created))] == [16384, 32768]
    # A whole card is ours without a word from the operator, as all of the chip's nodes run HAMi's plugin.
    assert cluster.slices(cluster.running(cluster.create(pod("whole", limits={NPU: 1}))))[0][0][1] == 65536


def test_cambricons_lock_is_left_for_two_minutes_and_never_taken_while_a_pod_awaits_the_plugin(cluster):
    cluster.add_node("a", kind="cambricon", annotations={hami.MLU_LOCK: format_time(time.time())})
    cluster.create(pod("first", limits=ONE_MLU))
    waits_to_be_bound(cluster, cluster.get(PODS, "first"))

    cluster.annotate(NODES, "a", {hami.MLU_LOCK: format_time(time.time() - 121), keys.PAUSED: "yes"})
    until(lambda: cluster.get(PODS, "first")["spec"]["nodeName"])
    locked = annotations_of(cluster.get(NODES, "a"))
    assert "," not in locked[hami.MLU_LOCK]
    assert hami.LOCK not in locked

    cluster.annotate(NODES, "a", {hami.MLU_LOCK: None})  # as the plugin does when it starts
    cluster.create(pod("second", limits=ONE_MLU))
    waits_to_be_bound(cluster, cluster.get(PODS, "second"))
    cluster.annotate(NODES, "a", {keys.PAUSED: None})
    cluster.running("first")
    cluster.running("second")


def test_a_pod_waits_for_the_mlu_that_a_finished_pod_keeps_until_it_is_deleted_or_swept(cluster):
    cluster.add_node("a", kind="cambricon")
    whole = {MLU: 1, MLU_MEMORY: 96}
    cluster.finish(cluster.running(cluster.create(pod("first", limits=whole))))
    waits_to_be_bound(cluster, cluster.create(pod("second", limits=whole)))
    cluster.delete(PODS, "first")
    second = cluster.running("second")

    cluster.patch(second, {"status": finished_status(second, 0, time.time() - 66)}, "status")
    cluster.running(cluster.create(pod("third", limits=whole)))


def test_a_vendor_without_a_lock_is_bound_at_once_and_whole_cards_stay_with_the_default_scheduler(cluster):
    cluster.add_node("a", cards=0)
    cards = {"metax-tech.com/gpu": "2"}
    cluster.patch(NODES, "a", {"status": {"capacity": cards, "allocatable": cards}}, "status")
    one = {"metax-tech.com/gpu": 1}
    assert (
        cluster.running(cluster.create(pod("own", limits=one)))["spec"]["schedulerName"]
        == "default-scheduler"
    )
    written = annotations_of(
        cluster.running(cluster.create(pod("ours", limits=one, scheduler="hami-scheduler")))
    )
    assert written["hami.io/metax-gpu-devices-allocated"] == "a-metax-1,Metax-GPU,65536,100:;"
    assert hami.LOCK not in annotations_of(cluster.get(NODES, "a"))


def test_a_new_leader_stops_a_late_binding_that_no_lock_points_to(cluster):
    """The pod is as an earlier leader leaves it just before the Binding, which names its version."""
    late = cluster.create(pod("late", limits={"metax-tech.com/gpu": 1}, scheduler="none"))
    version = cluster.patch(late, {"metadata": {"labels": {hami.ASSIGNED_NODE: "a"}}})["metadata"][
        "resourceVersion"
    ]
    cluster.extender.restart()
    until(lambda: cluster.get(PODS, "late")["metadata"]["resourceVersion"] != version)
