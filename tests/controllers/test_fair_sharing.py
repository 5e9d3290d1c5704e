"""Both kinds of fair sharing on the real control plane."""

import pytest
import yaml

from extender.kube.resources import CLUSTER_QUEUES, COHORTS, LOCAL_QUEUES
from tests.controllers.admission import add_flavor, add_queue, pending, start
from tests.controllers.jobs.queues import running_pods
from tests.harness import job, until
from tests.inspection.commands import run
from tests.queueing.fair_world import BY_USAGE
from tests.queueing.objects import GPU, resource_groups

CONFIGURATION = {
    "apiVersion": "config.kueue.x-k8s.io/v1beta2",
    "kind": "Configuration",
    "fairSharing": {"preemptionStrategies": ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]},
    "admissionFairSharing": {"usageHalfLifeTime": "1h", "usageSamplingInterval": "1h"},
}
pytestmark = pytest.mark.extender(kueue=CONFIGURATION)


def test_a_team_gets_its_share_of_the_cards_and_usage_outlives_a_restart(cluster, tmp_path):
    def status(resource, name):
        return cluster.get(resource, name)["status"]["fairSharing"]

    def shares():
        named = ((CLUSTER_QUEUES, "a"), (CLUSTER_QUEUES, "b"), (COHORTS, "lab"))
        return [status(*each)["weightedShare"] for each in named]

    def consumed():
        stored = status(LOCAL_QUEUES, "a")["admissionFairSharingStatus"]
        return float(stored["consumedResources"][GPU]), stored["lastUpdate"]

    cluster.add_node("n", cards=2)
    add_flavor(cluster)
    cohorts = {"all": {"resourceGroups": resource_groups({"any": 4})}, "lab": {"parentName": "all"}}
    for name, spec in cohorts.items():
        cluster.create(COHORTS, {"metadata": {"name": name}, "spec": spec})
    for name, cohort in (("a", "lab"), ("b", "all")):
        reclaims = {"reclaimWithinCohort": "Any"}
        add_queue(cluster, name, {"any": 0}, cohortName=cohort, preemption=reclaims, **BY_USAGE)
    for name in ("a0", "a1"):
        start(cluster, name, "a", gpu=1)
    until(lambda: shares() == [500, 0, 500])

    cluster.create(job("b0", queue="b", gpu=1))
    running_pods(cluster, "b0", 1)
    pending(cluster, "a1", "insufficient free cards")
    cluster.patch(COHORTS, "lab", {"spec": {"fairSharing": {"weight": 2}}})
    until(lambda: shares() == [250, 250, 125])
    metrics = cluster.extender.get("/metrics").text
    assert 'preempting_cluster_queue="b",reason="InCohortFairSharing",replica_role="leader"} 1.0' in metrics

    until(lambda: consumed()[0] == pytest.approx(1, abs=0.05))  # two entries, each of half a GPU
    before = consumed()
    cluster.extender.restart()
    until(lambda: consumed() != before)
    assert consumed()[0] == pytest.approx(1, abs=0.05)

    (path := tmp_path / "kueue.yaml").write_text(yaml.safe_dump(CONFIGURATION))
    text = run(cluster.kubeconfig, "explain", f"{cluster.namespace}/a1", "--kueue-config", path)
    assert "125 for cohort lab, of weight 2; the highest beside it is 250, for b" in text
    assert "for LocalQueue a; lower usage goes before priority" in text
