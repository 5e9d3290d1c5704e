"""Which job an object belongs to: the pod of an orphaned StatefulSet, or an external framework's child."""

import pytest

from extender.jobs.framework.metadata import workload_name
from extender.jobs.framework.scope import ORPHAN, POD, POD_GROUP, Scope
from extender.queueing import keys
from extender.queueing.settings import QueueingSettings
from tests.jobs.objects import gated

OWN_WORKLOAD = workload_name("v1", "Pod", gated("s-0"))


def former_replica(workload, pod_set, group):
    labels = {keys.POD_GROUP_NAME: group} if group else {}
    pod = gated("s-0", labels=labels, annotations={keys.SUSPENDING_PARENT: "statefulset"})
    if workload:
        del pod["spec"]["schedulingGates"]
        pod["metadata"]["annotations"][keys.WORKLOAD] = workload
        pod["metadata"]["labels"][keys.POD_SET] = pod_set
    return pod


@pytest.mark.parametrize(
    ("workload", "pod_set", "group", "kind"),
    [
        pytest.param("statefulset-s-1a2b3", "main", "", ORPHAN, id="started by the set"),
        pytest.param("any-name", "main", "", ORPHAN, id="whatever the Workload was called"),
        pytest.param("statefulset-s-1a2b3", "main", "statefulset-s-1a2b3", ORPHAN, id="started by Kueue"),
        pytest.param("", "", "", POD, id="still gated"),
        pytest.param(OWN_WORKLOAD, "main", "", POD, id="started alone"),
        pytest.param("statefulset-g", "0a1b2c3d", "statefulset-g", POD_GROUP, id="started in a group"),
    ],
)
def test_only_a_pod_that_its_stateful_set_started_is_left_alone(workload, pod_set, group, kind):
    scope = Scope(QueueingSettings(), "ours")
    assert scope.job_of_pod(former_replica(workload, pod_set, group)).kind == kind


@pytest.mark.parametrize(
    ("kind", "api_version", "is_controller", "is_external"),
    [
        ("Job", "example.com/v1", True, True),
        ("Pod", "example.com/v1", True, True),
        ("Deployment", "example.com/v1", True, False),
        ("Job", "example.com/v2", True, False),
        ("Job", "example.com/v1", False, False),
    ],
)
def test_which_objects_run_on_an_external_frameworks_workload(kind, api_version, is_controller, is_external):
    scope = Scope(QueueingSettings(external_frameworks=frozenset({("example.com/v1", "Run")})), "ours")
    owner = {"apiVersion": api_version, "kind": "Run", "controller": is_controller}
    found = scope.external_parent(kind, {"metadata": {"ownerReferences": [owner]}})
    assert found == (owner if is_external else None)
