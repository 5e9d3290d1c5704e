"""What happens when a replica, or its node, stops answering."""

from contextlib import ExitStack, suppress

from extender.kube.errors import ApiError
from extender.kube.resources import PODS
from tests.harness import stays
from tests.nodes.builders import container, pod
from tests.nodes.release import container_statuses
from tests.nodes.waiting import until


def test_doctor_passes_when_installed_and_blocks_while_the_servers_are_frozen(cluster, release, tenant):
    healthy = release.doctor()
    assert healthy.returncode == 0, healthy.stdout + healthy.stderr
    assert "Warning" not in healthy.stdout

    with ExitStack() as thaw:
        for replica in release.replicas().values():
            node = cluster.nodes[replica["spec"]["nodeName"]]
            thaw.enter_context(node.frozen(container_statuses(replica)["extender"]))
        frozen = release.doctor()

    assert frozen.returncode == 1, frozen.stdout + frozen.stderr
    assert any(line.startswith("BLOCKS") and "webhook" in line for line in frozen.stdout.splitlines())
    until(lambda: release.doctor().returncode == 0)


def test_the_other_replica_takes_over_when_the_leaders_node_is_lost(cluster, release, tenant):
    nodes = {name: replica["spec"]["nodeName"] for name, replica in release.replicas().items()}
    lost = nodes.pop(until(release.leader))
    ((standby, surviving),) = nodes.items()
    assert surviving != lost
    tenant.create(pod("before", container(gpu=1), node=surviving))
    tenant.started(["before"])

    def is_accepted():
        # Until Kubernetes gives the node up, the API server sends some webhook calls there.
        with suppress(ApiError):
            tenant.create(pod("during", container(gpu=1, gpumem=1001), node=surviving))
        return tenant.find(PODS, "during")

    with cluster.node_cut_off(lost):
        until(lambda: release.leader() == standby)
        until(is_accepted)
        tenant.assert_given_as_booked(["before", "during"])

        until(lambda: release.endpoints() == {standby})
        until(tenant.webhook_answers)
        stays(tenant.webhook_answers, seconds=2)

    release.wait_for_rollout()
    tenant.create(pod("after", container(gpu=1, gpumem=1002), node=lost))
    tenant.assert_given_as_booked(["after"])
