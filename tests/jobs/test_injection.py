"""A start adds the topology gate and what the admission checks ask for, and a stop takes them off again."""

import pytest

from extender.jobs.framework import additions, templates
from extender.jobs.framework.metadata import mark
from extender.jobs.framework.topology_keys import INDEX_OFFSET, UNCONSTRAINED
from extender.jobs.kinds import pod as plain_pod
from extender.jobs.kinds.batch import BatchJob
from extender.jobs.kinds.leaderworkerset import GROUP_INDEX_LABEL, NAME_LABEL, WORKER_INDEX_LABEL
from extender.queueing import keys
from extender.values.conditions import find_condition
from extender.values.objects import annotations_of, labels_of
from extender.values.paths import values_at
from tests.harness import job
from tests.jobs.custom import Cluster
from tests.jobs.objects import admit, evict, gated, group, indexed, member, patched, plan, workload_for
from tests.jobs.topology import annotated, asking, with_checks, with_domains
from tests.kinds import objects as o

GATE = {"name": keys.TOPOLOGY_GATE}
BOOKING = "autoscaling.x-k8s.io/consume-provisioning-request"
UPDATE = {
    "labels": {"budget": "7"},
    "annotations": {BOOKING: "r-1"},
    "nodeSelector": {"booked": "r-1"},
    "tolerations": [{"key": "booked", "operator": "Exists"}],
}
OWN = {"labels": {"own": "1"}, "annotations": {"note": "1"}, "spec": {"nodeSelector": {"disk": "ssd"}}}


def started(obj, *others, domains=True, **updates):
    cluster = Cluster(obj, *others)
    cluster.settle()
    cluster.submitted = cluster.stored_job["spec"]
    workload = with_checks(admit(cluster.workload), **updates)
    cluster.put_workload(with_domains(workload, ("a", 4)) if domains else workload)
    cluster.settle()
    return cluster


def marked_templates(cluster):
    """List the templates that name the Workload, and whatever stands for them in this kind."""
    kind, found = cluster.kind, []
    for path in (*kind.template_paths, *kind.mark_paths):
        for _, each in values_at(cluster.stored_job, path):
            found.append(each if "spec" in each else {"metadata": each, "spec": each})
    return [each for each in found if keys.WORKLOAD in annotations_of(each)]


def assert_has_everything(template):
    spec = template["spec"]
    assert labels_of(template)["budget"] == "7"
    assert {BOOKING: "r-1", UNCONSTRAINED: "true"}.items() <= annotations_of(template).items()
    assert {"pool": "a", "booked": "r-1"}.items() <= spec["nodeSelector"].items()
    assert [each["key"] for each in spec["tolerations"]] == ["a", "booked"]
    assert GATE in spec["schedulingGates"]


@pytest.mark.parametrize(
    "objects",
    [
        [job("j", queue="q", gpu=1, annotations={"note": "1"})],
        [o.kubeflow_job("PyTorchJob", pods=OWN)],
        [o.job_set()],
        [o.ray_cluster(elastic=True)],
        [o.train_job(), o.runtime()],
        [o.app_wrapper(o.kubeflow_job("PyTorchJob", pods=OWN))],
        [o.declared_job()],
    ],
    ids=lambda objects: objects[0]["kind"],
)
def test_each_kind_gets_it_all_and_is_restored_after_the_check_has_been_reset(objects):
    cluster = started(*objects, budget=UPDATE)
    assert len(marked_templates(cluster)) == len(cluster.workload["spec"]["podSets"])
    for template in marked_templates(cluster):
        assert_has_everything(template)
    cluster.put_workload(with_checks(evict(cluster.workload), budget={}))
    cluster.settle()
    assert cluster.stored_job["spec"] == cluster.submitted
    assert cluster.events == ["CreatedWorkload", "Started", "Stopped"]


def test_a_job_without_domains_gets_no_gate_and_no_list():
    (template,) = marked_templates(started(job("j", queue="q", gpu=1), domains=False))
    assert "schedulingGates" not in template["spec"]
    assert annotations_of(template).keys() == {keys.WORKLOAD}


@pytest.mark.parametrize(
    ("updates", "cause"),
    [
        (
            {"c": {"nodeSelector": {"pool": "b"}}},
            "nodeSelector has pool=a, but admission check c needs pool=b",
        ),
        ({"c": {"nodeSelector": {"disk": "hdd"}}}, "nodeSelector has disk=ssd, but admission check c"),
        ({"c": {"labels": {"own": "2"}}}, "labels has own=1, but admission check c needs own=2"),
        (
            {"c": {"annotations": {"x": "1"}}, "d": {"annotations": {"x": "2"}}},
            "but admission check d needs x=2",
        ),
        ({"c": {"annotations": {keys.WORKLOAD: "other"}}}, "but admission check c needs"),
        ({"c": {"labels": {keys.MANAGED: "true"}}}, f"admission check c cannot set {keys.MANAGED}"),
    ],
)
@pytest.mark.parametrize("wrap", [lambda obj: obj, o.app_wrapper])
def test_a_clash_fails_the_workload_and_names_the_check(wrap, updates, cause):
    cluster = started(wrap(o.kubeflow_job("PyTorchJob", pods=OWN)), **updates)
    finished = find_condition(cluster.workload, "Finished")
    assert finished["reason"] == "FailedToStart"
    assert cause in finished["message"]


def test_a_value_that_the_user_wrote_too_stays_after_a_stop():
    cluster = started(o.kubeflow_job("PyTorchJob", pods=OWN), c={"labels": {"own": "1"}})
    cluster.put_workload(evict(cluster.workload))
    cluster.settle()
    assert cluster.stored_job["spec"] == cluster.submitted


def test_applying_a_running_job_again_keeps_it_all():
    cluster, applied = started(o.job_set(), budget=UPDATE), o.job_set()
    cluster.kind.keep_marks(applied, cluster.stored_job)
    assert applied["spec"] == cluster.stored_job["spec"]


def test_a_job_that_kueue_placed_runs_on_and_loses_kueues_additions_at_a_stop():
    cluster = started(
        job("j", queue="q", gpu=1, annotations={"note": "1"}), c={"annotations": {BOOKING: "r-1"}}
    )
    obj, workload = cluster.stored_job, cluster.workload
    mark(obj["spec"]["template"], "annotations", additions.ADDED, None)
    del workload["metadata"]["annotations"]
    assert plan(BatchJob(obj), workload) is None
    for _ in ("suspend", "restore"):
        obj = patched(obj, *plan(BatchJob(obj), evict(workload)).writes)
    assert obj["spec"] == cluster.submitted


@pytest.mark.parametrize("listed", ["{", "[]", '{"labels": 1}', f'{{"labels": [1, "{keys.QUEUE_NAME}"]}}'])
def test_a_tenants_own_list_takes_no_mark_off_a_pod(listed):
    assert labels_of(gated("p", annotations={additions.ADDED: listed}))[keys.QUEUE_NAME] == "q"


def test_started_pods_keep_the_topology_gate_and_are_no_edit_before_or_after_pinning():
    pods = [member(name) for name in "ab"]
    workload = with_domains(with_checks(admit(workload_for(group(pods))), budget=UPDATE), ("a", 2))
    writes = plan(group(pods), workload).writes
    pods = [patched(*each) for each in zip(pods, writes, strict=True)]
    for each in pods:
        assert_has_everything(each)
        assert not templates.is_gated(each)
    assert plan(group(pods), workload) is None
    pods[0]["spec"] |= {"schedulingGates": [], "nodeSelector": {"kubernetes.io/hostname": "a"}}
    assert plan(group(pods), workload) is None


def test_a_pod_that_is_older_than_the_topology_gate_starts_without_it():
    obj = gated("p")
    obj["spec"]["schedulingGates"].remove(GATE)
    single = plain_pod.SinglePod(indexed([obj]))
    (write,) = plan(single, with_domains(admit(workload_for(single)), ("a", 1))).writes
    assert write.body["spec"]["schedulingGates"] is None


def test_an_elastic_pod_that_is_admitted_still_waits_to_be_pinned():
    cluster = started(o.ray_cluster(elastic=True))
    cluster.add_pod("worker", cluster.stored_job["spec"]["workerGroupSpecs"][0]["template"], {})
    cluster.settle()
    assert cluster.all("Pod")[0]["spec"]["schedulingGates"] == [GATE]


@pytest.mark.parametrize(("as_worker", "offsets"), [(True, [None, "1"]), (False, [None, None])])
def test_the_workers_of_an_mpi_job_count_from_one_if_the_launcher_is_a_worker(as_worker, offsets):
    obj = annotated(o.kubeflow_job("MPIJob"), asking(required_topology="rack"))
    obj["spec"]["runLauncherAsWorker"] = as_worker
    assert [annotations_of(each).get(INDEX_OFFSET) for each in marked_templates(started(obj))] == offsets


@pytest.mark.parametrize(("annotations", "offset"), [({}, "1"), (asking(group_name="g"), None)])
def test_the_workers_of_a_leader_count_from_one_unless_their_group_says_so(annotations, offset):
    cluster = started(annotated(o.leader_worker_set(), asking(required_topology="rack") | annotations))
    worker = cluster.stored_job["spec"]["leaderWorkerTemplate"]["workerTemplate"]
    for label, value in ((NAME_LABEL, "j"), (GROUP_INDEX_LABEL, "0"), (WORKER_INDEX_LABEL, "1")):
        mark(worker, "labels", label, value)
    plain_pod.KIND.suspend(worker)
    cluster.add_pod("j-0-1", worker, {})
    cluster.settle()
    (worker,) = cluster.all("Pod")
    assert (worker["spec"]["schedulingGates"], annotations_of(worker).get(INDEX_OFFSET)) == ([GATE], offset)
