"""What the commands and the metrics show of admission checks and topologies."""

from extender.queueing.keys import BRINGS_NODES
from tests.api.objects import NOW, PLACES, make
from tests.api.objects import condition as true_condition
from tests.controllers.admission import add_flavor, add_queue, pending
from tests.controllers.jobs.queues import condition, workload_of
from tests.harness import job, until
from tests.harness.chart import render
from tests.inspection.clusters import doctor
from tests.inspection.commands import explain, run
from tests.metrics.test_exported import Scrape

RACK = "example.com/rack"


def add_check(cluster, name, **annotations):
    check = make("AdmissionCheck", "{controllerName: example.com/test}", name)
    check["metadata"]["annotations"] = annotations
    cluster.patch(cluster.create(check), {"status": {"conditions": [true_condition("Active")]}}, "status")
    return {"admissionChecksStrategy": {"admissionChecks": [{"name": name}]}}


def add_racked_flavor(cluster):
    cluster.create(make("Topology", {"levels": [{"nodeLabel": RACK}]}, "racks"))
    add_flavor(cluster, nodeLabels={"pool": "gpu"}, topologyName="racks")


def answer(cluster, name, state, message):
    """Write the check's state as a v1beta2 Go client does: without the fields that its types lack."""

    def write():
        workload = workload_of(cluster, name)
        status = workload["status"]
        status["admissionChecks"][0] |= {"state": state, "message": message, "lastTransitionTime": NOW}
        status.pop("heldCards", None)
        status["admission"]["podSetAssignments"][0].get("topologyAssignment", {}).pop("domains", None)
        return cluster.replace(workload, "status")["status"]

    return until(write)


def test_the_wait_for_a_check_is_explained_and_counted_apart_from_the_wait_for_quota(cluster):
    def counts():
        names = [f"{each}_workloads_total" for each in ("quota_reserved", "admitted")]
        names += [
            f"{each}_wait_time_seconds_count" for each in ("quota_reserved", "admission", "admission_checks")
        ]
        samples = [s for s in Scrape(cluster.extender).samples if s.labels.get("cluster_queue") == "checked"]
        return [sum(s.value for s in samples if s.name == f"kueue_{name}") for name in names]

    cluster.add_node("a", labels={"pool": "gpu", RACK: "one"})
    add_racked_flavor(cluster)
    add_queue(cluster, "checked", **add_check(cluster, "budget"))
    cluster.create(job("j", queue="checked", gpu=1))
    condition(cluster, "j", "QuotaReserved")
    stored = answer(cluster, "j", "Pending", "asking finance")
    assert stored["heldCards"]
    assert stored["admission"]["podSetAssignments"][0]["topologyAssignment"].keys() == PLACES.keys()

    facts = explain(cluster, "j")
    assert facts["summary"] == "Has its quota, and waits for the admission check budget."
    assert facts["Check"] == f"budget is Pending since {NOW}: asking finance"
    assert "0 admitted, 1 with quota but not admitted, 0 waiting" in run(
        cluster.kubeconfig, "status", "--all"
    )
    until(lambda: counts() == [1, 0, 1, 0, 0])

    answer(cluster, "j", "Ready", "")
    until(lambda: counts() == [1, 1, 1, 1, 1])


def test_nodes_outside_the_topology_and_a_gang_that_no_rack_holds_are_named(cluster):
    for name in "ab":
        cluster.add_node(name, labels={"pool": "gpu", RACK: name})
    cluster.add_node("stray", labels={"pool": "gpu"})
    add_racked_flavor(cluster)
    add_queue(cluster)
    add_flavor(cluster, "cloud", nodeLabels={"pool": "cloud"})
    add_queue(cluster, "fixed", {"cloud": 1})
    add_queue(cluster, "growing", {"cloud": 1}, **add_check(cluster, "nodes", **{BRINGS_NODES: "true"}))
    one_rack = {"kueue.x-k8s.io/podset-required-topology": RACK}
    cluster.create(job("gang", parallelism=2, queue="q", gpu=1, annotations=one_rack))
    pending(cluster, "gang", "room for 1 of 2 pods")

    facts = explain(cluster, "gang")
    assert "room for 1 of 2 pods" in facts["summary"]
    assert facts["cause"] == "NeverFits"
    text = doctor(cluster).text
    assert "ClusterQueue q cannot use nodes stray in flavor any" in text
    assert "ClusterQueue fixed can admit nothing in flavor cloud" in text
    assert "ClusterQueue growing" not in text


def test_the_right_to_list_topologies_is_needed_only_once_a_flavor_names_one(cluster):
    _, role = render(None, "kube-system", "--show-only=templates/user-roles.yaml")
    role["metadata"]["name"] = name = cluster.namespace
    for rule in role["rules"]:
        rule["resources"] = [
            each for each in rule["resources"] if each not in ("admissionchecks", "topologies")
        ]
    cluster.create(role)
    try:
        cluster.kubectl(
            "create", "clusterrolebinding", name, f"--clusterrole={name}", f"--serviceaccount={name}:old"
        )
        account = cluster.kubeconfig_for("old")
        until(lambda: run(account, "status"))
        add_racked_flavor(cluster)
        assert "topologies.kueue.x-k8s.io is forbidden" in run(account, "status", code=1)
    finally:
        cluster.kubectl("delete", "clusterrole,clusterrolebinding", name, "--ignore-not-found")
