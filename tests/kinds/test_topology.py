"""A leader and its workers share a domain, and the workers are pinned in the order of their indexes."""

import pytest

from extender.jobs.framework import topology_keys
from extender.kube.resources import PODS
from extender.values.objects import labels_of
from extender.values.topology import HOSTNAME
from tests.controllers.jobs.racks import RACK, add_racks, pinned_nodes
from tests.jobs.topology import annotated
from tests.kinds import objects as o
from tests.kinds import queues as k
from tests.kinds.operators.training import JobSets

pytestmark = [pytest.mark.extender(config=k.CONFIG), pytest.mark.usefixtures("custom_crds")]


def test_a_job_set_of_a_driver_and_workers_in_a_group(cluster, operate):
    operate(JobSets)
    add_racks(cluster, small="abc", large="defg")
    jobs = [o.replicated_job("driver"), o.replicated_job("workers", parallelism=3)]
    for each in jobs:
        each["template"]["spec"]["completionMode"] = "Indexed"
        each["template"]["spec"]["template"]["metadata"] = {"labels": {topology_keys.JOB_SET_JOB_INDEX: "0"}}
    cluster.create(
        annotated(o.job_set(jobs=jobs), {topology_keys.REQUIRED: RACK, topology_keys.GROUP_NAME: "g"})
    )
    assert sorted(pinned_nodes(cluster, topology_keys.COMPLETION_INDEX, 4)) == ["d", "e", "f", "g"]
    workers = cluster.items(PODS, labelSelector="kueue.x-k8s.io/podset=workers")
    workers.sort(key=lambda each: labels_of(each)[topology_keys.COMPLETION_INDEX])
    nodes = [each["spec"]["nodeSelector"][HOSTNAME] for each in workers]
    assert nodes == sorted(nodes)
