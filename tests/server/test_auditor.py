"""The fault run's auditor must be able to fail."""

import asyncio

import pytest

from bench.faults import work
from bench.faults.auditor import Auditor
from extender.kube.resources import CLUSTER_QUEUES, NODES, WORKLOADS
from extender.queueing import keys
from extender.sandbox import hami
from extender.sandbox.keys import ADMITTED
from tests.harness import pod, until


@pytest.mark.extender(audit=False)
def test_the_auditor_reports_each_kind_of_damage(cluster):
    plane, api = cluster.control_plane, cluster.control_plane.api
    plane.add_namespace(work.NAMESPACE)
    plane.apply(work.queues(), work.NAMESPACE)
    cluster.add_node("n", memory=work.CARD_MIB)
    cluster.namespace = work.NAMESPACE
    gated = cluster.create(pod("gated", queue="a", gpu=1, gpumem=9 * work.CARD_MIB))
    (workload,) = until(lambda: cluster.items(WORKLOADS))
    until(lambda: cluster.get(CLUSTER_QUEUES, "a")["status"]["pendingWorkloads"])
    until(lambda: cluster.get(CLUSTER_QUEUES, "b")["status"]["flavorsReservation"])
    cluster.extender.kill()

    usage = {"name": "main", "count": 1, "resourceUsage": {work.MEMORY: str(9 * work.CARD_MIB)}}
    admission = {"clusterQueue": "a", "podSetAssignments": [usage]}
    cluster.patch(WORKLOADS, workload, {"status": {"admission": admission}}, "status")
    annotations = {ADMITTED: "true", hami.NVIDIA.allocated: f"GPU-n-0,NVIDIA,{6 * work.CARD_MIB},0:;"}
    labels = {keys.CLUSTER_QUEUE_NAME: "b", "hami.io/webhook": "ignore"}
    cluster.create(pod("greedy", labels=labels, annotations=annotations, spec={"nodeName": "n"}))
    cluster.lock("n", gated)

    auditor = Auditor(api.client, api.items(NODES), api.items(CLUSTER_QUEUES))

    async def watch():
        return asyncio.create_task(auditor.run())

    watching = api.run(watch())
    try:
        for text in ("GPU-n-0 is overcommitted", "admissions in a take", "running pods in b take"):
            until(lambda text=text: any(text in problem for problem in list(auditor.problems)))
    finally:
        watching.get_loop().call_soon_threadsafe(watching.cancel)
    left = "\n".join(api.run(auditor.leftovers([gated])))
    for text in (
        "has not run",
        "is gated",
        "keeps a finalizer",
        "not finished",
        "is locked",
        "pendingWorkloads",
    ):
        assert text in left
