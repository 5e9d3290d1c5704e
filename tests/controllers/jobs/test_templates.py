"""Work whose pods the pod webhook would refuse is turned away before it holds anything."""

import pytest

from extender.devices.keys import WEBHOOK
from extender.kube.errors import ForbiddenError
from extender.kube.resources import DEPLOYMENTS, JOBS, NAMESPACES, WORKLOADS
from extender.values.objects import labels_of
from tests.controllers.jobs import queues as q
from tests.harness import container, deployment, job, pod, stateful_set, until

PRIVILEGED = {"containers": [container(gpu=1) | {"securityContext": {"privileged": True}}]}


def refusal(cluster, obj):
    with pytest.raises(ForbiddenError) as caught:
        cluster.create(obj)
    return str(caught.value).partition("denied the request: ")[2]


def test_queued_work_is_refused_in_the_words_that_its_pods_would_be(cluster):
    for fault in (PRIVILEGED, {"gpu": 1, "gpumem_percentage": 150}):
        words = refusal(cluster, pod("p", **fault))
        assert words
        for build in (job, deployment, stateful_set):
            said = refusal(cluster, build("x", queue="q", **fault))
            assert said == f"spec.template: its pods would be refused: {words}"
    assert not cluster.items(WORKLOADS)


def test_what_the_pod_webhook_never_sees_is_not_refused(cluster):
    cluster.create(job("unqueued", parallelism=0, **PRIVILEGED))
    cluster.create(job("elsewhere", queue="q", scheduler="another", **PRIVILEGED))
    opted_out = job("opted-out", queue="q", **PRIVILEGED)
    labels_of(opted_out["spec"]["template"])[WEBHOOK] = "ignore"
    cluster.create(opted_out)


def test_an_edit_is_refused_only_if_it_brings_the_fault(cluster):
    def edit(resource, name, template):
        return cluster.patch(resource, name, {"spec": {"template": template}})

    def opt_out(value):
        cluster.patch(NAMESPACES, cluster.namespace, {"metadata": {"labels": {WEBHOOK: value}}})

    opt_out("ignore")
    cluster.create(deployment("already", queue="q", replicas=0, **PRIVILEGED))
    opt_out(None)
    edit(DEPLOYMENTS, "already", {"metadata": {"labels": {"version": "2"}}})

    cluster.create(deployment("d", queue="q", replicas=0, gpu=1))
    with pytest.raises(ForbiddenError, match="privileged"):
        edit(DEPLOYMENTS, "d", {"spec": PRIVILEGED})
    opted_out = job("j", queue="q", **PRIVILEGED)
    labels_of(opted_out["spec"]["template"])[WEBHOOK] = "ignore"
    cluster.create(opted_out)
    with pytest.raises(ForbiddenError, match="privileged"):
        edit(JOBS, "j", {"metadata": {"labels": {WEBHOOK: None}}})


def test_a_waiting_jobs_workload_follows_the_labels_of_its_template(cluster):
    cluster.create(job("j", queue="missing"))
    before = q.workload_of(cluster, "j")
    cluster.patch(JOBS, "j", {"spec": {"template": {"metadata": {"labels": {"tier": "web"}}}}})
    until(lambda: labels_of(q.workload_of(cluster, "j")["spec"]["podSets"][0]["template"])["tier"] == "web")
    assert q.uids(q.workloads_of(cluster, "j")) == q.uids([before])


def test_the_write_that_starts_a_job_is_not_sent_to_be_checked(cluster):
    def calls(operation):
        lines = cluster.kubectl("get", "--raw", "/metrics").splitlines()
        wanted = ("apiserver_admission_webhook_request_total{", "-jobs.queues.", f'operation="{operation}"')
        return sum(int(line.split()[-1]) for line in lines if all(part in line for part in wanted))

    q.add_queue(cluster, gpus=1)
    before = calls("CREATE"), calls("UPDATE")
    cluster.create(job("j", queue="q", gpu=1))
    cluster.finish(q.running_pods(cluster, "j", 1)[0])
    q.condition(cluster, "j", "Finished")
    assert (calls("CREATE"), calls("UPDATE")) == (before[0] + 2, before[1])
