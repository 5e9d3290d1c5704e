"""Queued work runs in turn, with the slices that were held for it."""

from extender.kube.resources import JOBS
from tests.nodes.builders import container, job, pod
from tests.nodes.waiting import until


def test_queued_jobs_and_pods_run_in_turn_within_their_quota(tenant):
    tenant.add_queue("team", gpus=2)
    jobs = tenant.create_all(
        job(f"job-{index}", container(seconds=2, gpu=1, gpumem=4001 + index), parallelism=2, queue="team")
        for index in range(3)
    )
    tenant.create(pod("queued-pod", container(seconds=2, gpu=1, gpumem=4010), queue="team"))
    counts = set()

    def all_have_succeeded():
        pods = tenant.pods(fieldSelector="spec.nodeName!=").values()
        succeeded = sum(each["status"]["phase"] == "Succeeded" for each in pods)
        counts.add(len(pods) - succeeded)
        return succeeded == 7

    until(all_have_succeeded)

    assert max(counts) == 2
    tenant.assert_given_as_booked(tenant.pods())
    until(lambda: all(tenant.get(JOBS, name)["status"].get("succeeded") == 2 for name in jobs))
