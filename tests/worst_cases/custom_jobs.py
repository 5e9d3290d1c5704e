"""The worst cases of custom jobs in the job cache and the reconciler."""

from extender.jobs.framework.pod_sets import MAX_CONTAINERS
from extender.jobs.framework.templates import MAX_POD_SETS, is_gated
from extender.jobs.kinds.leaderworkerset import MAX_GROUPS_WITHOUT_PODS
from extender.values.conditions import is_true
from extender.values.objects import key_of
from extender.values.steps import run_to_end
from tests.harness import container
from tests.jobs.custom import Cluster
from tests.jobs.objects import admit, evict
from tests.kinds import objects as o


def _start(cluster):
    cluster.settle()
    cluster.put_workload(admit(cluster.workload))
    cluster.settle()


def elastic_cluster_of_500_workers(scale, step):
    """Each pod comes, is ungated, and goes again after an eviction. Each change is reconciled by itself."""
    workers, spec = round(500 * scale), o.ray_spec()
    spec["workerGroupSpecs"][0] |= {"replicas": workers, "maxReplicas": workers}
    cluster = Cluster(o.ray_cluster(cluster=spec, elastic=True), step=step)
    _start(cluster)
    template = cluster.stored_job["spec"]["workerGroupSpecs"][0]["template"]
    for number in range(workers):
        cluster.add_pod(f"worker-{number}", template)
        cluster.settle()
    pods = cluster.all("Pod")
    assert not any(map(is_gated, pods))
    cluster.put_workload(evict(cluster.workload))
    for pod in pods:
        cluster.remove("Pod", key_of(pod).name)
        cluster.settle()
    assert not is_true(cluster.workload, "QuotaReserved")


def job_set_of_the_most_containers(scale, step):
    jobs = [o.replicated_job(f"part-{number}") for number in range(MAX_POD_SETS)]
    each = max(1, round(MAX_CONTAINERS * scale) // MAX_POD_SETS)
    for job in jobs:
        containers = [container(f"c{n}", gpu=1, gpumem=1000 + n, cpu=1, memory="1Gi") for n in range(each)]
        for resources in (each["resources"] for each in containers):
            resources["requests"] = resources["limits"]
        job["template"]["spec"]["template"]["spec"]["containers"] = containers
    cluster = Cluster(o.job_set(jobs=jobs), step=step)
    _start(cluster)
    assert not cluster.stored_job["spec"]["suspend"]


def leader_worker_set_of_a_million_groups(scale, step):
    """Its status changes once for each group that is queued."""
    groups = round(MAX_GROUPS_WITHOUT_PODS * scale)
    cluster = Cluster(o.leader_worker_set(replicas=10**6 if scale == 1 else groups), step=step)
    assert len(run_to_end(cluster.cache.all_jobs())) == groups
    for ready in range(groups):
        cluster.put(cluster.stored_job | {"status": {"readyReplicas": ready}})


CASES = {
    "the life of an elastic RayCluster of 500 workers": elastic_cluster_of_500_workers,
    "a JobSet of 18 pod sets and the most containers": job_set_of_the_most_containers,
    "a LeaderWorkerSet of a million groups": leader_worker_set_of_a_million_groups,
}
