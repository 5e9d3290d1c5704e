"""A plain whole-card pod has all the cores, and has them written only where somebody counts what is."""

import pytest

from extender.jobs.framework.group_keys import TOTAL_COUNT
from extender.kube.errors import ForbiddenError
from extender.kube.resources import RESOURCE_QUOTAS
from extender.queueing.keys import POD_GROUP_NAME
from tests.controllers.admission import add_queue, pending, start
from tests.controllers.jobs.queues import running_pods
from tests.harness import job, pod, until

CORES = "nvidia.com/gpucores"


def written_cores(obj):
    return obj["spec"]["containers"][0]["resources"]["limits"].get(CORES)


def add_quota(cluster, hard):
    cluster.create(RESOURCE_QUOTAS, {"metadata": {"name": "cores"}, "spec": {"hard": hard}})
    until(lambda: cluster.get(RESOURCE_QUOTAS, "cores")["status"]["hard"])


def test_our_quota_on_cores_counts_a_pod_that_has_none_written(cluster):
    cluster.add_node("a", cards=2)
    first = cluster.running(cluster.create(pod("first", gpu=1)))
    assert (written_cores(first), cluster.slices(first)) == (None, [[("GPU-a-0", 15360, 100)]])
    add_quota(cluster, {f"limits.{CORES}": "100"})
    second = cluster.create(pod("second", gpu=1))
    assert written_cores(second) is None
    cluster.unschedulable(second, "ResourceQuotaNotFit")


def test_the_api_servers_quota_on_cores_counts_the_pods_that_come_after_it(cluster):
    cluster.add_node("a", cards=3)
    add_queue(cluster)
    assert written_cores(start(cluster, "before", gpu=1)) is None
    cluster.create(job("gang", parallelism=3, queue="q", gpu=1))
    pending(cluster, "gang", "")

    add_quota(cluster, {f"requests.{CORES}": "100"})
    assert written_cores(cluster.running(cluster.create(pod("after", gpu=1)))) == "100"
    with pytest.raises(ForbiddenError, match="exceeded quota"):
        cluster.create(pod("one-too-many", gpu=1))
    # The Workload's dry run was made before the quota, and showed no cores.
    cluster.add_node("c", cards=3)
    pending(cluster, "gang", CORES)

    cluster.delete(RESOURCE_QUOTAS, "cores")
    assert [written_cores(each) for each in running_pods(cluster, "gang", 3)] == [None] * 3


def test_members_of_a_pod_group_are_written_as_the_first_release_wrote_them(cluster):
    member = pod("member", queue="q", gpu=1, labels={POD_GROUP_NAME: "g"}, annotations={TOTAL_COUNT: "2"})
    assert written_cores(cluster.create(member)) == "100"
