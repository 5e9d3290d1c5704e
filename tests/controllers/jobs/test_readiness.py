"""Only the pods that a job still needs decide whether it is evicted for not being ready."""

import pytest

from extender.jobs.framework.group_keys import RETRIABLE
from extender.kube.resources import JOBS
from extender.sandbox.keys import NEVER_READY
from extender.values.conditions import is_true
from tests.controllers.jobs import queues as q
from tests.harness import job, stays, until

pytestmark = pytest.mark.extender(kueue=q.CONFIGURED)


def test_pods_that_failed_for_good_do_not_get_the_others_evicted(cluster):
    q.add_queue(cluster, gpus=4)
    indexed = {"completionMode": "Indexed", "backoffLimitPerIndex": 0}
    cluster.create(job("j", parallelism=2, queue="q", gpu=1, job_spec=indexed))
    for name in "ab":
        cluster.create(q.member(name, 2, {RETRIABLE: "false"}))
    for name in "jg":
        q.condition(cluster, name, "PodsReady")
        cluster.finish(q.running_pods(cluster, name, 2)[0], exit_code=1)
    until(lambda: cluster.get(JOBS, "j")["status"]["failedIndexes"])

    stays(lambda: not any(is_true(q.workload_of(cluster, name), "Evicted") for name in "jg"), 3.5)
    for name in "jg":
        assert is_true(q.workload_of(cluster, name), "PodsReady")
        q.running_pods(cluster, name, 1)


def test_an_earlier_success_does_not_hide_a_pod_that_is_not_ready(cluster):
    q.add_queue(cluster, gpus=1)
    cluster.create(job("j", queue="q", gpu=1, annotations={NEVER_READY: "true"}, job_spec={"completions": 3}))
    (first,) = q.running_pods(cluster, "j", 1)
    cluster.annotate(first, {NEVER_READY: None})
    q.condition(cluster, "j", "PodsReady")
    cluster.finish(first)
    assert q.condition(cluster, "j", "Evicted")["reason"] == "PodsReadyTimeout"
