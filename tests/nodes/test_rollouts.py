"""Changes to an installed release."""

from extender.kube.resources import NODES, PODS
from tests.harness.chart import NAME
from tests.nodes.builders import container, pod
from tests.nodes.cluster import FIRST, SECOND
from tests.nodes.release import NAMESPACE, container_statuses
from tests.nodes.waiting import until


def nodes_of(release):
    return sorted(replica["spec"]["nodeName"] for replica in release.replicas().values())


def test_a_replica_with_a_missing_image_never_leads_and_binds_go_on(release, tenant):
    good = release.replicas()
    release.deploy({"extender": {"image": {"pullPolicy": "Never"}}}, tag="missing", wait=False)
    (broken,) = until(lambda: release.replicas().keys() - good.keys())

    def status_of(name):
        return container_statuses(release.replicas()[broken])[name]

    until(lambda: status_of("extender")["state"]["waiting"]["reason"] == "ErrImageNeverPull")
    tenant.create(pod("first", container(gpu=1, gpumem=1001)))
    tenant.assert_given_as_booked(["first"])

    # Until the good replicas are replaced, the broken one has no rival for the Lease.
    for replica in good.values():
        tenant.delete(PODS, replica)
    successor = until(lambda: (leader := release.leader()) not in good and leader)

    assert successor != broken
    until(lambda: release.endpoints().isdisjoint(good))
    until(tenant.webhook_answers)
    tenant.create(pod("second", container(gpu=1, gpumem=1002)))
    tenant.assert_given_as_booked(["first", "second"])
    assert "containerID" not in status_of("kube-scheduler")


def test_replicas_that_share_a_node_part_at_the_next_rollout(release, tenant):
    tenant.patch(NODES, SECOND, {"spec": {"unschedulable": True}})
    try:
        for replica in release.replicas().values():
            if replica["spec"]["nodeName"] == SECOND:
                tenant.delete(PODS, replica)
        release.wait_for_rollout()
    finally:
        tenant.patch(NODES, SECOND, {"spec": {"unschedulable": False}})
    assert nodes_of(release) == [FIRST, FIRST]
    until(lambda: not tenant.get(NODES, SECOND)["spec"].get("taints"))

    tenant.kubectl("rollout", "restart", f"deployment/{NAME}", f"--namespace={NAMESPACE}")
    release.wait_for_rollout()

    assert nodes_of(release) == [FIRST, SECOND]


def test_the_replicas_serve_on_the_nodes_network_and_another_webhook_port(cluster, release, tenant):
    release.deploy({"hostNetwork": True, "ports": {"webhook": 8443}})

    for replica in release.replicas().values():
        node = cluster.nodes[replica["spec"]["nodeName"]]
        assert replica["status"]["podIP"] == node.link.address
        assert node.namespaces.run("ss", "--no-header", "--listening", "--tcp", "sport = 8443")
    until(tenant.webhook_answers)
    tenant.create(pod("p", container(gpu=1, gpumem=1001)))
    tenant.assert_given_as_booked(["p"])
    checked = release.doctor()
    assert checked.returncode == 0, checked.stdout + checked.stderr
