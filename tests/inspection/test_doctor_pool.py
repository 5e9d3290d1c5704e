"""`doctor` on a pool beside HAMi's scheduler."""

import pytest
import yaml

from extender.kube.resources import DEPLOYMENTS, NODES
from extender.sync.peers import HAMI, KUEUE
from tests.harness import deployment, job, pod
from tests.harness.device_config import ALL_VENDORS
from tests.inspection.clusters import add_config_map, add_crds, add_peer_webhook, as_kueue, doctor, start_peer
from tests.inspection.commands import add_queue
from tests.scheduler.test_pool import POOL, start_hami


def test_only_the_pool_and_its_boundary_are_judged(api, tmp_path):
    add_crds(api)
    api.add_node("theirs", cards=0, labels={"scheduler": "hami", "gpu": "on"})
    api.patch(NODES, "theirs", {"status": {"allocatable": {"cambricon.com/vmlu": "4"}}}, "status")
    api.create(pod("outside", scheduler="hami-scheduler", limits={"cambricon.com/vmlu": 1}))
    api.create(job("outside", queue="q"))
    add_peer_webhook(api, HAMI)
    config = (tmp_path, POOL | {"queueing": {"enabled": False}})
    doctor(api, config=config).has(warnings=["no node has the labels scheduler=new", "no namespace team"])

    api.control_plane.add_namespace("team")
    api.add_node("ours", labels={"scheduler": "new", "gpu": "on"})
    for flags, problem in [
        ((), "we see no --node-label-selector"),
        (("--node-label-selector=gpu=on",), "also manages the pool's nodes ours"),
    ]:
        hami = start_hami(api, "hami", *flags)
        doctor(api, "--plan", config=config).has(blocks=[problem])
        api.delete(hami, gracePeriodSeconds=0)
    start_hami(api, "hami", "--node-label-selector=scheduler=hami")
    doctor(api, config=config).has()

    add_config_map(
        api, "hami-system", "hami-scheduler-device", {"device-config.yaml": yaml.dump(ALL_VENDORS)}
    )
    for name, limits, scheduler in [
        ("pinned", {"nvidia.com/gpu": 1}, ""),
        ("without-cards", {}, ""),
        ("under-own-plugin", {"amd.com/gpu": 1}, ""),
        ("of-volcano", {"huawei.com/Ascend310P-memory": 3072}, "volcano"),
    ]:
        spec = {"nodeSelector": {"scheduler": "hami"}}
        work = deployment(name, replicas=0, limits=limits, scheduler=scheduler, spec=spec)
        api.create(DEPLOYMENTS, work | {"metadata": {"name": name, "namespace": "team"}})
    doctor(api, config=config).has(blocks=["the next pod of Deployment team/pinned could not be placed"])


def test_a_pool_cannot_take_the_queues_from_a_kueue_that_serves_others(api, tmp_path):
    add_crds(api)
    api.control_plane.add_namespace("team")
    api.add_node("ours", labels={"scheduler": "new"})
    add_queue(api, "q", 1000)
    start_peer(api, KUEUE)
    as_kueue(api, job("outside", queue="q", gpu=1, gpumem=1), admitted=False)
    doctor(api, "--plan", config=(tmp_path, POOL)).has(blocks=["That abandons Workloads"])


@pytest.mark.extender(config=POOL)
def test_an_installed_pool_is_proved_in_its_own_namespace(cluster, tmp_path):
    cluster.control_plane.add_namespace("team")
    cluster.add_node("ours", labels={"scheduler": "new"})
    cluster.add_node("theirs", labels={"scheduler": "hami"})
    start_hami(cluster, "hami", "--node-label-selector=scheduler=hami")
    doctor(cluster, config=(tmp_path, POOL)).has(notes=["in namespace team was routed to vgpu-extender"])
