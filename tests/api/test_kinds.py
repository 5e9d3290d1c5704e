"""What a user sees of Kueue's kinds, on the real API server."""

from pathlib import Path

import yaml

from extender.jobs.framework.registry import CUSTOM_KINDS
from extender.kube.resources import CRDS, WORKLOADS
from extender.manifests.crds import custom_resource_definitions
from extender.manifests.registration import WebhookTarget
from tests.api.objects import NOW, admission, condition, group, make, pod_set, quota, workload

CUSTOM = {kind.kind for kind in CUSTOM_KINDS}
EXAMPLES = Path(__file__).parents[2] / "deploy" / "examples"


def test_only_the_queues_need_a_conversion_webhook(api):
    definitions = custom_resource_definitions(WebhookTarget("kube-system"))
    converted = {d["spec"]["names"]["kind"] for d in definitions if d["spec"]["conversion"]["webhook"]}
    assert converted == {"ClusterQueue", "LocalQueue"}
    flags = ("--server-side", "--force-conflicts", "--dry-run=server")
    assert (
        api.kubectl("apply", *flags, "-f", "-", stdin=yaml.safe_dump_all(definitions)).count("applied") == 9
    )


def test_kubectl_apply_takes_over_a_crd_that_has_a_conversion_webhook(kueue):
    ours = {d["spec"]["names"]["kind"]: d for d in custom_resource_definitions(WebhookTarget("kube-system"))}
    name = ours["Workload"]["metadata"]["name"]
    kueue.patch(CRDS, name, {"spec": {"conversion": ours["ClusterQueue"]["spec"]["conversion"]}})
    kueue.kubectl("apply", "-f", "-", stdin=yaml.safe_dump(ours["Workload"]))
    assert kueue.get(CRDS, name)["spec"]["conversion"] == {"strategy": "None"}


def test_defaults_are_written_into_stored_objects(kueue):
    assert kueue.create(make("ClusterQueue"))["spec"] == {
        "flavorFungibility": {"whenCanBorrow": "MayStopSearch", "whenCanPreempt": "TryNextFlavor"},
        "preemption": {
            "borrowWithinCohort": {"policy": "Never"},
            "reclaimWithinCohort": "Never",
            "withinClusterQueue": "Never",
        },
        "queueingStrategy": "BestEffortFIFO",
        "stopPolicy": "None",
    }
    assert kueue.create(make("LocalQueue", "{clusterQueue: cq}"))["spec"]["stopPolicy"] == "None"
    assert kueue.create(make("Cohort", "{fairSharing: {}}"))["spec"] == {"fairSharing": {"weight": 1}}
    config = kueue.create(make("ProvisioningRequestConfig", "{provisioningClassName: a}"))
    retries = {"backoffLimitCount": 3, "backoffBaseSeconds": 60, "backoffMaxSeconds": 1800}
    assert config["spec"]["retryStrategy"] == retries
    assert "spec" not in kueue.create(make("ResourceFlavor"))
    assert kueue.create(workload({"template": {}}))["spec"] == {
        "active": True,
        "podSets": [{"name": "main", "count": 1, "template": {}}],
    }


def test_kubectl_knows_the_short_names_and_columns(kueue):
    counts = {"status": {"pendingWorkloads": 1, "admittedWorkloads": 2}}
    admitted = {"status": {"admission": admission(), "conditions": [condition("Admitted")]}}
    kueue.patch(kueue.create(make("ClusterQueue", "{cohortName: pool}")), counts, "status")
    kueue.patch(kueue.create(make("LocalQueue", "{clusterQueue: cq}")), counts, "status")
    kueue.patch(kueue.create(workload(queueName="lq")), admitted, "status")
    for obj in (make("ResourceFlavor"), make("Cohort"), make("WorkloadPriorityClass", value=7)):
        kueue.create(obj)
    kueue.create(make("Topology", "{levels: [{nodeLabel: rack}]}"))
    kueue.create(make("AdmissionCheck", "{controllerName: c}"))
    kueue.create(make("ProvisioningRequestConfig", "{provisioningClassName: a}"))

    def rows(*arguments):
        return [" ".join(line.split()) for line in kueue.kubectl("get", *arguments).splitlines() if line]

    assert rows("cq,queue,wpc") == [
        "NAME COHORT PENDING WORKLOADS",
        "clusterqueue.kueue.x-k8s.io/it pool 1",
        "NAME CLUSTERQUEUE PENDING WORKLOADS ADMITTED WORKLOADS",
        "localqueue.kueue.x-k8s.io/it cq 1 2",
        "NAME VALUE",
        "workloadpriorityclass.kueue.x-k8s.io/it 7",
    ]
    assert rows("cq", "-o", "wide")[1] == "it pool BestEffortFIFO 1 2"
    header, row = rows("kwl")
    assert header == "NAME QUEUE RESERVED IN ADMITTED FINISHED AGE"
    assert row.startswith("it lq cq True ")
    others = "rf,flavor,flavors,lq,queues,kueueworkload,kueueworkloads,co"
    kinds = {row.partition(".")[0] for row in rows(others, "-o", "name")}
    assert kinds == {"resourceflavor", "localqueue", "workload", "cohort"}
    assert len(rows("topo,ac,prc", "-o", "name")) == 3


def test_workloads_can_be_selected_by_cluster_queue(kueue):
    for name in ("a", "b"):
        kueue.patch(kueue.create(workload(name=name)), {"status": {"admission": admission(name)}}, "status")
    found = kueue.items(WORKLOADS, fieldSelector="status.admission.clusterQueue=b")
    assert [each["metadata"]["name"] for each in found] == ["b"]


def test_kubectl_refuses_a_misspelt_field(kueue):
    objects = [
        quota(group(nominalQuotas=2)),
        make("ClusterQueue", "{cohort: pool}"),
        make("ClusterQueue", "{admissionScope: {admissionMode: NoAdmissionFairSharing, mode: x}}"),
        workload(pod_set(topologyRequest={"requird": "zone"})),
    ]
    said = kueue.kubectl("create", "-f", "-", stdin=yaml.safe_dump_all(objects), check=False)
    for field in (
        "spec.resourceGroups[0].flavors[0].resources[0].nominalQuotas",
        "spec.cohort",
        "spec.admissionScope.mode",
        "spec.podSets[0].topologyRequest.requird",
    ):
        assert f'unknown field "{field}"' in said


FAIR_SHARING = f"""
fairSharing:
  weightedShare: 3
  admissionFairSharingStatus: {{consumedResources: {{cpu: 5m}}, lastUpdate: "{NOW}"}}
"""
WORKLOAD_SPEC = """
priority: 1
priorityClassName: high
priorityClassSource: ""
preemptionGates: [{name: gate}]
podSets:
- name: main
  count: 2
  template:
    metadata: {labels: {a: b}}
    spec: {futureField: [1], containers: [{name: c, future: {x: 1}, resources: {claims: [{name: gpu}]}}]}
  topologyRequest:
    required: rack
    podIndexLabel: index
    podsetSliceRequiredTopologyConstraints: [{topology: host, size: 2}]
"""
WORKLOAD_STATUS = f"""
admission:
  clusterQueue: cq
  podSetAssignments:
  - name: main
    delayedTopologyRequest: Ready
    topologyAssignment:
      levels: [host]
      domains: [{{values: [a], count: 2}}]
      slices:
      - {{domainCount: 1, podCounts: {{universal: 2}}, valuesPerLevel: [{{individual: {{roots: [a]}}}}]}}
admissionChecks:
- name: provisioning
  state: Ready
  message: ""
  lastTransitionTime: "{NOW}"
  podSetUpdates: [{{name: main, nodeSelector: {{a: b}}, tolerations: [{{operator: Exists}}]}}]
preemptionGates: [{{name: gate, position: Open, lastTransitionTime: "{NOW}"}}]
unhealthyNodes: [{{name: a}}]
clusterName: east
accumulatedPastExexcutionTimeSeconds: 4
heldCards: [{{podSet: main, node: a, devices: {{key: value}}}}]
"""
RARE_FIELDS = [
    make("ResourceFlavor", "{nodeLabels: {a: b}, topologyName: racks}"),
    make("Cohort", "{fairSharing: {weight: 500m}}", status=FAIR_SHARING),
    make(
        "ClusterQueue",
        """
        admissionChecksStrategy: {admissionChecks: [{name: provisioning, onFlavors: [f]}]}
        admissionScope: {admissionMode: UsageBasedAdmissionFairSharing}
        concurrentAdmissionPolicy:
          migration: {mode: TryPreferredFlavors, constraints: {lastAcceptableFlavorName: f}}
        fairSharing: {weight: "0"}
        """,
        status=FAIR_SHARING
        + "pendingWorkloadsStatus: {clusterQueuePendingWorkload: [{name: a, namespace: b}]}",
    ),
    make(
        "LocalQueue",
        "{clusterQueue: cq, fairSharing: {weight: 2}}",
        status=FAIR_SHARING + "flavors: [{name: f, resources: [cpu], topology: {name: t, levels: [host]}}]",
    ),
    make("Workload", WORKLOAD_SPEC, "newer", status=WORKLOAD_STATUS),
    make("Workload", WORKLOAD_SPEC, "older", "v1beta1", status=WORKLOAD_STATUS),
]


def test_every_field_is_kept_whether_or_not_we_act_on_it(kueue):
    for obj in RARE_FIELDS:
        stored = kueue.create(obj)
        if "status" in obj:
            kueue.replace(stored | {"status": obj["status"]}, "status")
        stored = kueue.get(stored | {"apiVersion": "kueue.x-k8s.io/v1beta2"})
        assert {key: stored["spec"].get(key) for key in obj["spec"]} == obj["spec"]
        assert stored.get("status") == obj.get("status")


def test_the_examples_pass_a_server_side_dry_run(kueue):
    files = [path for path in sorted(EXAMPLES.rglob("*.yaml")) if path.parent.name != "config"]
    objects = [obj for path in files for obj in yaml.safe_load_all(path.read_text())]
    objects = [
        obj for obj in objects if obj["kind"] not in CUSTOM
    ]  # tests/kinds runs those, with their CRDs.
    namespaces = {obj["metadata"]["name"] for obj in objects if obj["kind"] == "Namespace"}
    for obj in objects:
        # A dry run creates no namespace to put things in.
        assert obj["metadata"].pop("namespace", None) in {None, *namespaces}
    said = kueue.kubectl("create", "--dry-run=server", "-f", "-", stdin=yaml.safe_dump_all(objects))
    assert said.count("created (server dry run)") == len(objects) > 50
