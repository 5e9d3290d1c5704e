"""A Job that is admitted again after some of its pods have succeeded."""

from extender.kube.resources import JOBS
from extender.values.conditions import is_true
from tests.controllers.jobs.queues import add_queue, condition, running_pods, set_active, wait_for_usage
from tests.harness import job, stays, until


def test_a_half_done_job_runs_its_last_pod_undisturbed_after_an_eviction(cluster):
    add_queue(cluster, 2)
    cluster.create(job("j", parallelism=2, queue="q", gpu=1))
    cluster.finish(running_pods(cluster, "j", 2)[0])
    wait_for_usage(cluster, 1)
    set_active(cluster, "j", False)
    condition(cluster, "j", "QuotaReserved", "False")
    set_active(cluster, "j", True)
    (last,) = running_pods(cluster, "j", 1)
    stays(lambda: "deletionTimestamp" not in cluster.get(last)["metadata"], 0.5)
    cluster.finish(last)
    until(lambda: is_true(cluster.get(JOBS, "j"), "Complete"))
