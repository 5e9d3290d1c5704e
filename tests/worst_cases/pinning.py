"""The worst cases of pinning pods to their domains."""

from extender.controllers.jobs.topology_pods import TopologyPods
from extender.jobs.framework.workloads import read_job_workload
from extender.jobs.pinning.plan import PodSetState, plan_pod_set
from extender.jobs.pinning.ranks import numbering_of
from extender.values.objects import Key, key_of
from tests.jobs.objects import NOW, admit, stored
from tests.jobs.topology import INDEX, started_pod, with_domains


def _pin(scale, step, index_of):
    """Plan for 5,000 pods over 2,000 domains, which have two and three places in turn."""
    domains = [(f"node-{number}", 2 + number % 2) for number in range(round(2000 * scale))]
    count = sum(pods for _, pods in domains)
    pod_set = {"name": "main", "count": count, "topologyRequest": {"podIndexLabel": INDEX}}
    obj = with_domains(admit(stored({"metadata": {"name": "w"}, "spec": {"podSets": [pod_set]}})), *domains)
    cache = TopologyPods()
    for number in range(count):
        pod = started_pod(f"p-{number}", index_of(number, count))
        with step():
            cache.update(key_of(pod), pod)
    with step():
        workload = read_job_workload(obj)
        assignment = workload.status.admission.assignments[0].topology
        pods = list(cache.pod_sets_of(Key("ns", "w"))["main"].pods.values())
        numbering = numbering_of(workload, workload.pod_sets[0])
        state = PodSetState(assignment, numbering, pods, assignment.pods_by_domain(), {})
    steps = plan_pod_set(state, lambda _: {}, NOW)
    try:
        while True:
            with step():
                next(steps)
    except StopIteration as end:
        pinned = [domain for _, domain in end.value.pins]
    assert sorted(pinned) == sorted(assignment.by_rank())
    return pinned, assignment


def pods_with_ranks(scale, step):
    pinned, assignment = _pin(scale, step, lambda number, count: count - 1 - number)
    assert pinned == assignment.by_rank()


def pods_that_all_claim_one_rank(scale, step):
    _pin(scale, step, lambda _, count: count // 2)


CASES = {
    "pinning 5,000 pods to 2,000 domains": pods_with_ranks,
    "pinning 5,000 pods that all have one rank": pods_that_all_claim_one_rank,
}
