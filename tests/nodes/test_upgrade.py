"""An upgrade from the released commit, with its own chart and image."""

from extender.kube.resources import JOBS, WORKLOADS
from extender.values.conditions import is_true
from tests.harness import stays
from tests.nodes.builders import container, job, pod
from tests.nodes.prerequisites import RELEASED
from tests.nodes.release import container_statuses
from tests.nodes.waiting import until


def test_an_upgrade_restarts_no_work_and_keeps_the_queue(cluster, any_release, any_tenant):
    release, tenant = any_release, any_tenant
    release.remove()
    release.deploy(tag=RELEASED, chart=cluster.supplies.released_source / "deploy/chart")
    until(tenant.webhook_answers)
    tenant.add_queue("team", gpus=3)
    tenant.create_all(
        [
            pod("unqueued", container(gpu=1), init=[container("init", seconds=0, gpu=2, gpumem=1001)]),
            pod("queued", container(gpu=1, gpumem=1002), queue="team"),
            job("running", container(gpu=1, gpumem=1003), parallelism=2, queue="team"),
        ]
    )
    until(lambda: len(tenant.pods()) == 4)
    tenant.assert_given_as_booked(tenant.pods())
    tenant.create(job("waiting", container(gpu=1, gpumem=1004), parallelism=2, queue="team"))
    until(lambda: len(tenant.items(WORKLOADS)) == 3)

    def work():
        containers = {
            name: (container_statuses(each)["main"]["state"], each["metadata"].get("deletionTimestamp"))
            for name, each in tenant.pods().items()
        }
        workloads = {
            each["metadata"]["uid"]: (each.get("status", {}).get("admission"), is_true(each, "Evicted"))
            for each in tenant.items(WORKLOADS)
        }
        return containers, workloads

    before = work()

    release.deploy()

    until(tenant.webhook_answers)
    stays(lambda: work() == before, seconds=3)
    assert tenant.get(JOBS, "waiting")["spec"]["suspend"]

    tenant.delete(JOBS, "running")
    until(lambda: len(tenant.pods(labelSelector="app=waiting")) == 2)
    tenant.create(pod("new", container(gpu=1)))
    tenant.assert_given_as_booked(["unqueued", "queued", "new", *tenant.pods(labelSelector="app=waiting")])
