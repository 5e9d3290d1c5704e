"""Kueue's elastic Jobs, whose parallelism changes while they run."""

from copy import deepcopy

import pytest

from extender.jobs.framework import elastic
from extender.kube.errors import ApiError, ForbiddenError
from extender.kube.resources import JOBS, WORKLOADS
from extender.queueing import keys
from extender.sandbox.keys import LINGER
from extender.values.conditions import is_true, set_condition
from extender.values.objects import annotations_of, key_of
from tests.controllers.jobs import queues as q
from tests.harness import job, until
from tests.harness.replicas import LEASE
from tests.inspection.commands import run
from tests.server.accounts import guarded_tenant
from tests.server.leases import holding


def elastic_job(parallelism, completions=20):
    made = job("j", queue="q", gpu=1, parallelism=parallelism, job_spec={"completions": completions})
    made["metadata"]["annotations"] = {keys.ELASTIC_JOB: "true"}
    return made


def scale(cluster, parallelism):
    cluster.patch(JOBS, "j", {"spec": {"parallelism": parallelism}})


def test_new_pods_wait_for_quota_while_the_others_run_and_are_replaced(cluster):
    q.add_queue(cluster, gpus=2)
    tenant = guarded_tenant(cluster)
    created = tenant.create(elastic_job(2))
    assert created["spec"]["template"]["spec"]["schedulingGates"] == [{"name": "kueue.x-k8s.io/elastic-job"}]
    kept, ending = q.running_pods(cluster, "j", 2)
    workload = q.workload_of(cluster, "j")

    scale(tenant, 4)
    assert "2 new pod(s)" in q.condition(cluster, "j", "ScaleUpPending")["message"]
    assert "2 new pod(s)" in run(cluster.kubeconfig, "explain", f"{cluster.namespace}/j")
    waiting, _ = q.gated_pods(cluster, "j", 2)
    q.condition(cluster, "j", "PodsReady")
    with pytest.raises(ForbiddenError, match="not by hand"):
        tenant.patch(waiting, {"spec": {"schedulingGates": None}})
    with pytest.raises(ForbiddenError, match="admitted pod keeps"):
        tenant.annotate(kept, {elastic.SLICE_NAME: None})
    for sender, subresource in ((tenant, ""), (tenant, "status"), (cluster, "")):
        with pytest.raises(ApiError, match=r"elastic-job.* cannot change"):
            sender.patch(JOBS, "j", {"metadata": {"annotations": {keys.ELASTIC_JOB: None}}}, subresource)

    cluster.finish(ending)
    q.running_pods(cluster, "j", 2)
    q.gated_pods(cluster, "j", 2)
    q.set_quota(cluster, a=4)
    assert kept["metadata"]["uid"] in q.uids(q.running_pods(cluster, "j", 4))
    assert q.uids(q.workloads_of(cluster, "j")) == q.uids([workload])


def test_quota_follows_the_pods_down_to_none_and_up_again(cluster):
    q.add_queue(cluster, gpus=3)
    cluster.create(elastic_job(3, completions=3))
    done, *others = q.running_pods(cluster, "j", 3)
    cluster.finish(done)
    q.wait_for_usage(cluster, 2)

    cluster.annotate(others[0], {LINGER: "true"})
    scale(cluster, 0)
    q.wait_for_usage(cluster, 1)
    assert "deletionTimestamp" in cluster.get(others[0])["metadata"]
    cluster.annotate(others[0], {LINGER: None})
    q.wait_for_usage(cluster, 0)

    scale(cluster, 3)
    for pod in q.running_pods(cluster, "j", 2):
        cluster.finish(pod)
    assert q.condition(cluster, "j", "Finished")["reason"] == "Succeeded"


def test_an_evicted_job_comes_back_at_its_new_size_and_can_start_from_no_pod(cluster):
    q.add_queue(cluster, gpus=2)
    cluster.create(elastic_job(0))
    q.condition(cluster, "j", "Admitted")
    scale(cluster, 1)
    (first,) = q.running_pods(cluster, "j", 1)
    assert first["spec"]["nodeSelector"] == {"pool-a": "yes"}
    q.set_active(cluster, "j", False)
    q.condition(cluster, "j", "Admitted", "False")
    scale(cluster, 2)
    q.set_active(cluster, "j", True)
    q.running_pods(cluster, "j", 2)
    q.wait_for_usage(cluster, 2)


def add_slice(cluster, replaced, name, count):
    """Create the Workload with which Kueue would make a Job larger."""
    metadata = {field: replaced["metadata"][field] for field in ("labels", "ownerReferences", "finalizers")}
    metadata["annotations"] = {keys.ELASTIC_JOB: "true", keys.REPLACES_SLICE: str(key_of(replaced))}
    spec = deepcopy(replaced["spec"])
    spec["podSets"][0]["count"] = count
    return cluster.create(WORKLOADS, {"metadata": metadata | {"name": name}, "spec": spec})


def test_the_slices_that_kueue_left_are_taken_over_and_no_pod_stops(cluster):
    q.add_queue(cluster, gpus=4)
    cluster.create(elastic_job(3))
    running = q.running_pods(cluster, "j", 3)
    q.condition(cluster, "j", "PodsReady")
    q.set_quota(cluster, a=3)
    cluster.extender.restart("--lease", LEASE.name, "--lease-identity", "me")  # It stands by.

    # The pods name the first slice. The second has replaced it, and a third waits for quota.
    first = q.workload_of(cluster, "j")
    second = add_slice(cluster, first, "job-j-second", 3)
    second["status"] = {field: first["status"][field] for field in ("admission", "conditions")}
    cluster.replace(second, "status")
    set_condition(first, "Finished", True, "WorkloadSliceReplaced", "", 0)
    cluster.replace(first, "status")
    add_slice(cluster, second, "job-j-third", 4)
    scale(cluster, 4)

    with holding(cluster, LEASE, "me_1"):
        until(lambda: [key_of(each).name for each in cluster.items(WORKLOADS)] == ["job-j-second"])
        until(lambda: "quota" in q.condition(cluster, "j", "ScaleUpPending")["message"])
        q.gated_pods(cluster, "j", 1)
        q.set_quota(cluster, a=4)
        pods = q.running_pods(cluster, "j", 4)
    assert q.uids(running) < q.uids(pods)
    assert {annotations_of(each)[keys.WORKLOAD] for each in pods} == {"job-j-second"}
    assert not is_true(q.workload_of(cluster, "j"), "Evicted")
