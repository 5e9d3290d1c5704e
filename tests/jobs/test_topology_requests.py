"""A template's annotations become the `topologyRequest` that Kueue would write, or are refused by name."""

import json

import pytest

from extender.jobs.framework import validation
from extender.jobs.framework.metadata import mark
from extender.jobs.kinds import deployment as deployments
from extender.jobs.kinds import pod as plain_pod
from extender.jobs.kinds.batch import BatchJob
from extender.queueing import keys
from extender.values.objects import annotations_of, labels_of
from tests.harness import deployment, job, pod, stateful_set
from tests.jobs.custom import Cluster, kind_of
from tests.jobs.objects import admit, gated, group, indexed, member, plan, stored, workload_for
from tests.jobs.topology import annotated, asking
from tests.kinds import objects as o

RACK = asking(required_topology="rack")
GROUPED = RACK | asking(group_name="g")
SLICED = asking(slice_required_topology="host", slice_size="2")
COMPLETION = {"podIndexLabel": "batch.kubernetes.io/job-completion-index"}
REPLICA = {"podIndexLabel": "training.kubeflow.org/replica-index"}
WORKER = {"podIndexLabel": "leaderworkerset.sigs.k8s.io/worker-index"}
IN_JOBS = COMPLETION | {"subGroupIndexLabel": "jobset.sigs.k8s.io/job-index"}
LAYERS = [{"topology": "rack", "size": 4}, {"topology": "host", "size": 2}]


def layers(*sizes, levels="abcd"):
    entries = [{"topology": level, "size": size} for level, size in zip(levels, sizes, strict=False)]
    return asking(slice_required_topology_constraints=json.dumps(entries))


def requests_in(workload):
    return [each.get("topologyRequest", {}) for each in workload["spec"]["podSets"]]


def queued(obj, *others):
    cluster = Cluster(obj, *others)
    cluster.settle()
    return cluster


def batch_job(annotations=None, **options):
    return job("j", parallelism=4, queue="q", gpu=1, annotations=annotations, **options)


@pytest.mark.parametrize(
    ("annotations", "request_"),
    [
        ({}, {}),
        (RACK, {"required": "rack"}),
        (asking(preferred_topology="a.io/block"), {"preferred": "a.io/block"}),
        (asking(unconstrained_topology="true"), {"unconstrained": True}),
        (asking(unconstrained_topology="False"), {"unconstrained": False}),
        (GROUPED, {"required": "rack", "podSetGroupName": "g"}),
        (SLICED, {"podSetSliceRequiredTopology": "host", "podSetSliceSize": 2}),
        (
            RACK | layers(4, 2, levels=("rack", "host")),
            {"required": "rack", "podsetSliceRequiredTopologyConstraints": LAYERS},
        ),
        # The webhook refuses these, but they may be older than that rule.
        (asking(group_name="g", slice_size="2", unconstrained_topology="perhaps"), {}),
    ],
)
def test_the_annotations_give_the_request(annotations, request_):
    assert requests_in(queued(batch_job(annotations)).workload) == [request_ | COMPLETION]


DECLARED_INDEX = {
    "path": "template.spec.template",
    "annotations": {"workload.codeflare.dev.appwrapper/tas-pod-index-label": "rank"},
}
KINDS = [
    (batch_job(), [COMPLETION]),
    (stateful_set("s", replicas=2, queue="q", gpu=1), [{"podIndexLabel": "apps.kubernetes.io/pod-index"}]),
    (o.kubeflow_job("PyTorchJob"), [REPLICA, REPLICA]),
    (o.kubeflow_job("MPIJob"), [REPLICA, REPLICA]),
    (o.job_set(), [IN_JOBS | {"subGroupCount": 1}, IN_JOBS | {"subGroupCount": 2}]),
    (o.ray_cluster(), [{}, {}]),
    (o.ray_service(), [{}, {}]),
    (o.leader_worker_set(), [{}, WORKER]),
    (o.leader_worker_set(leader=False), [WORKER]),
    (
        o.app_wrapper(job("a"), o.kubeflow_job("PyTorchJob"), deployment("d")),
        [COMPLETION, REPLICA, REPLICA, {}],
    ),
    (o.app_wrapper(o.job_set()), [IN_JOBS | {"subGroupCount": 1}, IN_JOBS | {"subGroupCount": 2}]),
    (o.app_wrapper({"template": job("a"), "podSets": [DECLARED_INDEX]}), [{"podIndexLabel": "rank"}]),
    (o.declared_job(), [{}, {}]),
]


@pytest.mark.parametrize(("obj", "indexes"), KINDS)
def test_each_kind_names_its_index_labels_and_follows_an_edit_while_it_waits(obj, indexes):
    cluster = queued(obj)
    assert requests_in(cluster.workload) == indexes
    cluster.put(annotated(cluster.stored_job, RACK))
    cluster.settle()
    assert requests_in(cluster.workload) == [each | {"required": "rack"} for each in indexes]
    assert cluster.events == ["CreatedWorkload", "UpdatedWorkload"]


def test_a_train_job_asks_for_what_its_runtime_does():
    def runtime(annotations):
        return o.runtime(jobs=[o.replicated_job("node", pods={"annotations": annotations})])

    (request,) = requests_in(queued(o.train_job(), runtime(RACK)).workload)
    assert request == IN_JOBS | {"subGroupCount": 1, "required": "rack"}
    assert queued(o.train_job(), runtime(GROUPED)).events == ["ErrWorkloadCompose"]


@pytest.mark.parametrize(
    "load",
    [
        lambda annotations: plain_pod.SinglePod(indexed([gated("p", annotations=annotations)])),
        lambda annotations: group([member(name, annotations=annotations) for name in "ab"]),
    ],
)
def test_pods_are_numbered_by_kueues_label_and_can_be_edited_while_they_wait(load):
    (update,) = plan(load(RACK), workload_for(load({}))).writes
    assert requests_in(update.body) == [
        {"required": "rack", "podIndexLabel": f"{keys.GROUP}/pod-group-pod-index"}
    ]
    assert plan(load(RACK), update.body) is None


def test_a_pod_can_name_the_label_that_has_its_index():
    obj = gated("p", labels={"rank": "3"}, annotations={f"{keys.GROUP}/pod-group-pod-index-label": "rank"})
    assert labels_of(obj)[f"{keys.GROUP}/pod-group-pod-index"] == "3"


def test_a_workload_that_has_no_request_keeps_its_quota_unless_its_job_is_edited():
    obj = stored(batch_job(asking(preferred_topology="rack"), job_spec={"suspend": True}))
    workload = workload_for(BatchJob(obj))
    del workload["spec"]["podSets"][0]["topologyRequest"]
    assert plan(BatchJob(obj), workload).event.reason == "UpdatedWorkload"
    assert plan(BatchJob(obj), admit(workload)).event.reason == "Started"
    edited = annotated(obj, asking(preferred_topology="block"))
    assert plan(BatchJob(edited), workload).event.reason == "DeletedWorkload"


def test_the_parameters_of_a_provisioning_request_are_copied_to_the_workload():
    obj = batch_job()
    for key in (f"provreq.{keys.GROUP}/maxRunDurationSeconds", "other"):
        mark(obj, "annotations", key, "600")
    copied = {key for key, value in annotations_of(queued(obj).workload).items() if value == "600"}
    assert copied == {f"provreq.{keys.GROUP}/maxRunDurationSeconds"}


def faults(obj, old=None):
    kind = {"Pod": plain_pod.KIND, "Deployment": deployments.KIND}.get(obj["kind"]) or kind_of(obj)
    kind.suspend(obj)
    return "; ".join(validation.validate(kind, obj, old))


@pytest.mark.parametrize(
    ("annotations", "fault"),
    [
        (RACK | asking(preferred_topology="rack"), "preferred-topology]: cannot be set together with"),
        (RACK | asking(unconstrained_topology="true"), "unconstrained-topology]: cannot be set together"),
        (asking(required_topology=""), "must be the key of a node label"),
        (asking(preferred_topology="A.io/rack"), "must be the key of a node label"),
        (asking(unconstrained_topology="yes"), "must be true or false"),
        (asking(slice_size="2"), "slice-size]: must be set together with"),
        (asking(slice_required_topology="host"), "slice-required-topology]: must be set together with"),
        (SLICED | asking(slice_size="0"), "must be a whole number above 0"),
        (SLICED | asking(slice_size="5"), "a slice of 5 pods is larger than the pod set of 4"),
        (SLICED | layers(2), "constraints]: cannot be set together with"),
        (asking(slice_required_topology_constraints="[{"), "must be a JSON list of 1 to 3"),
        (layers(), "must be a JSON list of 1 to 3"),
        (layers(1, 1, 1, 1), "must be a JSON list of 1 to 3"),
        (layers(2, 0), "with sizes above 0"),
        (layers(4, 3), "3 does not divide 4"),
        (layers(4, 2, levels="aa"), "cannot name a level twice"),
        (layers(4, levels="?"), "must be the key of a node label"),
        (layers(8, 2), "a slice of 8 pods is larger"),
        (RACK | asking(group_name="7"), "cannot be a number"),
        (asking(group_name="g"), "group-name]: needs"),
        (GROUPED | SLICED, "group-name]: cannot be set together with"),
    ],
)
def test_a_wrong_annotation_is_refused_by_name(annotations, fault):
    assert fault in faults(batch_job(annotations))


@pytest.mark.parametrize(
    ("obj", "fault"),
    [
        (batch_job(RACK | SLICED), ""),
        (annotated(o.leader_worker_set(), GROUPED), ""),
        (annotated(o.ray_cluster(elastic=True), RACK), ""),
        (annotated(o.job_set(), GROUPED, RACK), "exactly 2 pod sets, not 1"),
        (annotated(o.job_set(jobs=[o.replicated_job(n, 2) for n in "ab"]), GROUPED), "they have 2 and 2"),
        (
            annotated(o.leader_worker_set(), GROUPED, GROUPED | asking(required_topology="b")),
            "the same required",
        ),
        (annotated(o.ray_cluster(elastic=True), GROUPED), "a job that is resized while it runs"),
        (stateful_set("s", replicas=2, queue="q", annotations=SLICED), "a job that is resized while it runs"),
        (deployment("d", queue="q", annotations=asking(slice_size="2")), "must be set together"),
        (pod("p", queue="q", annotations=asking(slice_size="2")), "must be set together"),
        (
            pod("p", queue="q", annotations=asking(slice_size="2") | {keys.SUSPENDING_PARENT: "deployment"}),
            "",
        ),
    ],
)
def test_each_kind_is_judged_as_a_whole_and_an_old_fault_blocks_no_edit(obj, fault):
    assert fault in faults(obj) if fault else not faults(obj)
    assert not faults(obj, obj)
