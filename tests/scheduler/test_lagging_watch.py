"""kube-scheduler has seen a change to a pod that our own watch has yet to show."""

from extender.kube.resources import PODS
from extender.placement.ledger.entries import PodSetKey
from extender.queueing.keys import ADMISSION_GATE, POD_SET, WORKLOAD
from extender.sandbox import keys
from tests.scheduler.binders import running_binder
from tests.scheduler.calls import unscheduled


async def test_a_pod_that_was_just_ungated_is_booked_for_its_workload(api, client):
    api.add_node("a", annotations={keys.PAUSED: "true"})
    gated = unscheduled(api, "p", gpu=1, spec={"schedulingGates": [{"name": ADMISSION_GATE}]})
    uid = gated["metadata"]["uid"]
    async with running_binder(client) as (binder, cluster):
        membership = {"annotations": {WORKLOAD: "w"}, "labels": {POD_SET: "main"}}
        api.patch(PODS, "p", {"metadata": membership, "spec": {"schedulingGates": None}})
        await binder.bind(api.key("p"), uid, "a")
        assert cluster.engine.pods.entry(uid).pod_set == PodSetKey(api.key("w"), "main")
