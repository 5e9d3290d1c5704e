"""What a tenant, a device plugin and a trusted account may write. Each is a real ServiceAccount."""

import json

import pytest

from extender.devices import keys as device_keys
from extender.devices.vendors.cambricon import CAMBRICON
from extender.devices.vendors.nvidia import NVIDIA
from extender.dra import pods as dra
from extender.kube.errors import ForbiddenError
from extender.kube.resources import JOBS, NODES, PODS, POLICIES
from extender.queueing import keys
from extender.sandbox.keys import PAUSED
from extender.values.objects import annotations_of
from tests.controllers.jobs.queues import add_queue, is_gated, running_pods, set_quota
from tests.harness import deployment, job, pod, until
from tests.harness.device_config import ALL_VENDORS
from tests.server.accounts import account, guarded_tenant, tenant_of

pytestmark = pytest.mark.extender(config={"trustedServiceAccounts": ["default/operator"]})

ALLOCATED, TO_ALLOCATE = NVIDIA.allocated_annotation, NVIDIA.to_allocate_annotation
FORGED = "GPU-a-0,NVIDIA,15000,100:;"
UNSEEN = [{"labels": {device_keys.WEBHOOK: "ignore"}}, {"scheduler": "another"}]  # by the webhook


def refused(text=""):
    return pytest.raises(ForbiddenError, match=f"vgpu-extender-guard.*{text}")


def metadata(**sections):
    return {"metadata": sections}


def test_a_tenant_cannot_forge_or_edit_an_allocation(cluster):
    cluster.add_node("a")
    tenant = guarded_tenant(cluster)
    for unseen in UNSEEN:
        for key in (ALLOCATED, TO_ALLOCATE, device_keys.NODE, device_keys.BIND_PHASE):
            with refused(key):
                tenant.create(pod("forged", gpu=1, annotations={key: FORGED}, **unseen))
        with refused("nodeName"):
            tenant.create(pod("placed", gpu=1, spec={"nodeName": "a"}, **unseen))

    running = cluster.running(tenant.create(pod("p", gpu=1, gpumem=1000)))
    edits = [
        {ALLOCATED: FORGED},
        {ALLOCATED: None},
        {TO_ALLOCATE: FORGED},
        {device_keys.BIND_PHASE: "failed"},
    ]
    for subresource in ("", "status"):
        for edit in edits:
            with refused():
                tenant.patch(running, metadata(annotations=edit), subresource)
    with refused():
        tenant.patch(running, [{"op": "remove", "path": "/metadata/annotations"}])
    with refused():
        tenant.patch(running, metadata(labels={device_keys.NODE: "b"}))
    tenant.create(pod("unbound", gpu=1, scheduler="none"))
    with refused("Binding"):
        tenant.bind("unbound", "a", FORGED, lock=False)

    tenant.patch(running, metadata(labels={"team": "x"}, annotations={"note": "y"}))
    assert cluster.slices("p") == [[("GPU-a-0", 1000, 0)]]
    tenant.delete(running)
    cluster.gone(running)


def test_a_controller_does_not_forge_on_a_tenants_behalf(cluster):
    tenant = guarded_tenant(cluster)
    tenant.create(job("cards", gpu=1, scheduler="another", annotations={ALLOCATED: FORGED}))
    tenant.create(job("node", gpu=1, scheduler="another", spec={"nodeName": "a"}))
    for name in ("cards", "node"):
        until(lambda name=name: any("vgpu-extender-guard" in e["message"] for e in cluster.events(name)))
    assert not cluster.items(PODS)


def test_a_device_plugin_of_any_name_may_consume_slices_but_not_add_them(cluster):
    cluster.add_node("a", annotations={PAUSED: "true"})
    tenant = guarded_tenant(cluster)
    plugin = account(cluster, "whatever", ["pods", "nodes"], kind="ClusterRole")
    tenant.create(pod("p", gpu=1, gpumem=1000))
    until(lambda: annotations_of(cluster.get(PODS, "p"))[TO_ALLOCATE])
    with refused():
        tenant.annotate(PODS, "p", {TO_ALLOCATE: ";"})
    for edit in ({TO_ALLOCATE: FORGED}, {ALLOCATED: FORGED}):
        with refused():
            plugin.annotate(PODS, "p", edit)
    plugin.annotate(PODS, "p", {TO_ALLOCATE: ";;"})
    served = plugin.annotate(PODS, "p", {device_keys.BIND_PHASE: "success"})
    plugin.annotate(NODES, "a", {device_keys.NODE_LOCK: None})
    assert annotations_of(served)[TO_ALLOCATE] == ";;"


def test_a_tenant_cannot_leave_the_queue(cluster):
    add_queue(cluster, 0)
    tenant = guarded_tenant(cluster)
    waiting = tenant.create(pod("p", queue="q", gpu=1))
    suspended = tenant.create(job("j", queue="q", gpu=1))
    with refused("gate"):
        tenant.patch(waiting, {"spec": {"schedulingGates": None}})
    with refused("suspend"):
        tenant.patch(suspended, {"spec": {"suspend": False}})
    for subresource in ("", "status"):
        for target, label in (
            (waiting, keys.QUEUE_NAME),
            (waiting, keys.MANAGED),
            (suspended, keys.QUEUE_NAME),
        ):
            with refused("leave its queue"):
                tenant.patch(target, metadata(labels={label: None}), subresource)
    child = pod("child", queue="q", gpu=1)
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": suspended["metadata"]["uid"]}
    child["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    with refused("gate"):
        tenant.create(child)
    for target in (waiting, suspended):
        for queue in ("other", "q"):
            tenant.patch(target, metadata(labels={keys.QUEUE_NAME: queue}))
    assert is_gated(cluster, "p")

    tenant.create(deployment("d", queue="q", gpu=1))
    set_quota(cluster, a=3)
    cluster.running("p")
    running_pods(cluster, "d", 1)
    (of_job,) = running_pods(cluster, "j", 1)
    for edit in (
        metadata(labels={"batch.kubernetes.io/controller-uid": None}),
        metadata(ownerReferences=None),
        metadata(annotations={keys.WORKLOAD: None}),
    ):
        with refused():
            tenant.patch(of_job, edit)
    with refused("leave its queue"):
        tenant.patch(suspended, metadata(labels={keys.QUEUE_NAME: "other"}), "status")
    tenant.delete(JOBS, "j", propagationPolicy="Orphan")  # The garbage collector edits the pod's owners.
    cluster.gone(JOBS, "j")


def test_a_tenant_cannot_pose_as_admitted(cluster):
    tenant = guarded_tenant(cluster)
    mark = {keys.WORKLOAD: "job-of-another"}
    with refused(keys.WORKLOAD):
        tenant.create(pod("p", gpu=1, annotations=mark, labels={keys.POD_SET: "main"}))
    with refused(keys.WORKLOAD):
        tenant.create(job("j", gpu=1, annotations=mark))
    tenant.create(pod("p", gpu=1))
    for subresource in ("", "status"):
        with refused(keys.WORKLOAD):
            tenant.patch(PODS, "p", metadata(annotations=mark), subresource)
    tenant.create(job("j", gpu=1, job_spec={"suspend": True}))
    with refused(keys.WORKLOAD):
        tenant.patch(JOBS, "j", {"spec": {"template": metadata(annotations=mark)}})


def test_work_without_cards_or_queues_is_left_alone(cluster):
    cluster.add_node("a", cards=0)
    tenant = guarded_tenant(cluster)
    bare = {"metadata": {"name": "bare"}, "spec": {"containers": [{"name": "c", "image": "app"}]}}
    tenant.create(PODS, bare)
    tenant.patch(PODS, "bare", metadata(labels={"a": "b"}, annotations={"c": "d"}))
    tenant.create(pod("placed", spec={"nodeName": "a"}))
    tenant.create(pod("gated", spec={"schedulingGates": [{"name": "example.com/own"}]}))
    tenant.patch(PODS, "gated", {"spec": {"schedulingGates": None}})
    tenant.bind(tenant.create(pod("bound", scheduler="none")), "a")
    tenant.create(job("j", job_spec={"suspend": True}))
    tenant.patch(JOBS, "j", {"spec": {"suspend": False}})
    for name in ("bare", "placed", "gated", "bound"):
        cluster.running(name)
    running_pods(cluster, "j", 1)
    assert cluster.type_errors(cluster.items(POLICIES, labelSelector="vgpu-extender/guard")) == {}


@pytest.mark.parametrize(("namespace", "name"), [("kube-system", "vgpu-extender"), ("default", "operator")])
def test_our_own_and_trusted_accounts_pass(cluster, namespace, name):
    guarded_tenant(cluster)
    edit = {ALLOCATED: FORGED, keys.WORKLOAD: "w"}
    cluster.create(pod("p", gpu=1, scheduler="none"))
    with refused():
        tenant_of(cluster, name).annotate(PODS, "p", edit)  # The same name, in the tenant's namespace.
    assert annotations_of(tenant_of(cluster, name, namespace).annotate(PODS, "p", edit)) == edit


@pytest.mark.extender(hami=ALL_VENDORS)
def test_the_further_vendors_keys_are_guarded_on_our_pods_and_left_alone_on_others(cluster):
    tenant = guarded_tenant(cluster)
    plugin = account(cluster, "whatever", ["pods", "pods/binding"], kind="ClusterRole")
    allocated, to_allocate = CAMBRICON.allocated_annotation, CAMBRICON.to_allocate_annotation
    sizes, given = "huawei.com/Ascend310P", "a-0,MLU,256,10:;"
    waits = {"schedulingGates": [{"name": "example.com/own"}]}
    unseen = {"scheduler": "hami-scheduler", "labels": {device_keys.WEBHOOK: "ignore"}, "spec": waits}
    many = {f"note-{number}": "" for number in range(100)}
    for annotations in ({allocated: given}, {to_allocate: given}, {sizes: "[]"}, many | {sizes: "[]"}):
        with refused("its cards"):
            tenant.create(pod("forged", annotations=annotations, **unseen))
    tenant.create(pod("wordy", annotations=many, **unseen))

    ours = cluster.create(pod("ours", annotations={allocated: given, to_allocate: given}, **unseen))
    for edit in ({to_allocate: ";"}, {"CAMBRICON_DSMLU_PROFILE_INSTANCE": "1_256_0_1"}):
        with refused("its cards"):
            tenant.annotate(ours, edit)
        plugin.annotate(ours, edit)
    for edit in ({allocated: None}, {to_allocate: given}):
        with refused("its cards"):
            plugin.annotate(ours, edit)
    with refused("its cards"):
        tenant.patch(ours, [{"op": "remove", "path": "/metadata/annotations"}])

    emptied_by_its_plugin = "hami.io/Biren-devices-allocated"
    cluster.annotate(ours, {emptied_by_its_plugin: "B0,Biren,0,0:;"})
    plugin.annotate(ours, {emptied_by_its_plugin: ";"})

    theirs = tenant.create(pod("theirs", scheduler="volcano", annotations={sizes: "Ascend310P-0"}))
    plugin.annotate(theirs, {sizes: "Ascend310P-1", allocated: given, to_allocate: given})
    binding = {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": "theirs", "annotations": {sizes: "Ascend310P-1"}},
        "target": {"name": "a"},
    }
    path = f"--raw=/api/v1/namespaces/{cluster.namespace}/pods/theirs/binding"
    assert "guard-bindings" in tenant.kubectl("create", path, "-f-", stdin=json.dumps(binding), check=False)
    plugin.kubectl("create", path, "-f-", stdin=json.dumps(binding))

    placed = {"scheduler": "another", "spec": {"nodeName": "a"}}
    tenant.create(pod("whole", limits={"amd.com/gpu": 1}, **placed))
    with refused("nodeName"):
        tenant.create(pod("slice", limits={"amd.com/gpu": 1, "amd.com/gpumem": 1000}, **placed))
    assert cluster.type_errors(cluster.items(POLICIES, labelSelector="vgpu-extender/guard")) == {}


FORCED = {
    "apiVersion": "config.kueue.x-k8s.io/v1beta2",
    "kind": "Configuration",
    "manageJobsWithoutQueueName": True,
}


@pytest.mark.extender(config={"mode": "dra"}, kueue=FORCED)
def test_jobs_without_a_queue_name_and_pods_with_claims_are_guarded_where_configured(cluster):
    tenant = guarded_tenant(cluster)
    with refused("suspend"):
        tenant.patch(tenant.create(job("j")), {"spec": {"suspend": False}})
    claiming = tenant.create(pod("p", gpu=1))
    with refused(dra.REQUESTS):
        tenant.annotate(claiming, {dra.REQUESTS: "{}"})
    with refused("gate"):
        tenant.patch(claiming, {"spec": {"schedulingGates": None}})
