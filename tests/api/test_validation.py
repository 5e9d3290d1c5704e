"""The API server refuses bad objects and edits by itself, and names the field."""

import itertools
import socket

from extender.kube.resources import CRDS, MUTATING_WEBHOOKS
from extender.manifests.api_policies import api_policies
from extender.manifests.crds import workload_webhook
from extender.manifests.registration import WebhookTarget
from tests.api.objects import PLACES, admission, condition, group, make, pod_set, quota, refusal, workload
from tests.harness import until

_numbers = itertools.count()


def names(prefix, count):
    return [f"{prefix}{number}" for number in range(count)]


def fresh(obj):
    return obj | {"metadata": {"name": f"case-{next(_numbers)}"}}


def class_ref(name, kind="WorkloadPriorityClass"):
    group = "scheduling.k8s.io" if kind == "PriorityClass" else "kueue.x-k8s.io"
    return {"group": group, "kind": kind, "name": name}


def surprises(outcomes):
    """Of (expected, said) pairs, those that differ. Expecting "" means that the write is accepted."""
    return [(expected, said) for expected, said in outcomes if (expected not in said if expected else said)]


def topology(*labels, version="v1beta2"):
    return make("Topology", {"levels": [{"nodeLabel": label} for label in labels]}, version=version)


def asking_for(**request):
    return workload(pod_set(topologyRequest=request))


def provisioning(**spec):
    return make("ProvisioningRequestConfig", {"provisioningClassName": "a.example.com", **spec})


HOST = "kubernetes.io/hostname"
REQUEST = "spec.podSets[0].topologyRequest"
LAYER = {"topology": "rack", "size": 2}
GROUPS = "spec.resourceGroups"
QUOTA = f"{GROUPS}[0].flavors[0].resources[0]"
LIMITS = "spec.podSets[0].template.spec.containers[0].resources.limits"
NEW_OBJECTS = [
    (f"{QUOTA}.nominalQuota", quota(group(nominalQuota=-1))),
    (f"{QUOTA}.nominalQuota", quota(group(nominalQuota="-1Gi"))),
    (f"{QUOTA}.nominalQuota", quota(group(nominalQuota="8GB"))),
    (f"{GROUPS}[0].coveredResources[0]", quota(group(["not a name"]))),
    (f"{GROUPS}[0].flavors[1]: Duplicate", quota(group(flavors="ff"))),
    (f"{GROUPS}[0].flavors: ", quota(group(flavors=()))),
    ("must match the name in coveredResources", quota(group("ab") | {"coveredResources": ["b", "a"]})),
    ("must match the name in coveredResources", quota(group("a") | {"coveredResources": ["a", "a"]})),
    ("coveredResources of one group only", quota(group("ab", "f"), group("bc", "g"))),
    ("flavors of one group only", quota(group("a", "fg"), group("b", "gh"))),
    (f"{GROUPS}: Too many", quota(*(group([name], [name]) for name in names("n", 17)))),
    ("at most 512 pairs", quota(group(names("r", 9), names("f", 57)))),
    ("at most 256 flavors", quota(*(group(g, names(g, 52)) for g in "abcde"))),
    ("at most 256 covered resources", quota(*(group(names(g, 52), g) for g in "abcde"))),
    ("borrowingLimit must be nil when cohort is empty", quota(group(borrowingLimit=1))),
    ("lendingLimit must be nil when cohort is empty", quota(group(lendingLimit=1), version="v1beta1")),
    ("borrowingLimit must be nil when parent is empty", quota(group(borrowingLimit=1), kind="Cohort")),
    ("", quota(group(borrowingLimit=1), kind="Cohort", parentName="root")),
    ("", quota(group(borrowingLimit="1.5", lendingLimit=0), version="v1beta1", cohort="pool")),
    ("spec.queueingStrategy", make("ClusterQueue", "{queueingStrategy: LIFO}")),
    ("spec.cohortName", make("ClusterQueue", "{cohortName: Pool}")),
    ("whenCanBorrow", make("ClusterQueue", "{flavorFungibility: {whenCanBorrow: Borrow}}")),
    ("", make("ClusterQueue", "{flavorFungibility: {whenCanBorrow: Borrow}}", version="v1beta1")),
    ("Fungibility.preference", quota(flavorFungibility={"preference": "BorrowingOverPreemption"})),
    ("borrowWithinCohort.policy", quota(preemption={"borrowWithinCohort": {"policy": "LowerPriority"}})),
    ("", quota(preemption={"borrowWithinCohort": {"policy": "LowerPriority"}, "reclaimWithinCohort": "Any"})),
    ("spec.fairSharing.weight", quota(fairSharing={"weight": "1n"})),
    ("spec.admissionChecks", quota(version="v1beta1", admissionChecks=["a"], admissionChecksStrategy={})),
    ("spec.namespaceSelector.matchLabels", quota(namespaceSelector={"matchLabels": {"a b": "c"}})),
    ("[0].values", quota(namespaceSelector={"matchExpressions": [{"key": "a", "operator": "In"}]})),
    ("spec.stopPolicy", make("LocalQueue", "{clusterQueue: cq, stopPolicy: Pause}")),
    ("spec.nodeLabels: Too many", make("ResourceFlavor", {"nodeLabels": dict.fromkeys("abcdefghi", "x")})),
    ("spec.nodeLabels.model", make("ResourceFlavor", "{nodeLabels: {model: Tesla T4}}")),
    ("spec.nodeTaints[0].effect", make("ResourceFlavor", "{nodeTaints: [{key: a, effect: Never}]}")),
    ("unique by key", make("ResourceFlavor", {"nodeTaints": [{"key": "a", "effect": "NoExecute"}] * 2})),
    ("spec.tolerations[0].operator", make("ResourceFlavor", "{tolerations: [{value: a}]}")),
    ("spec.tolerations[0].value", make("ResourceFlavor", "{tolerations: [{operator: Exists, value: a}]}")),
    ("spec.tolerations[0].effect", make("ResourceFlavor", "{tolerations: [{key: a, tolerationSeconds: 1}]}")),
    ("value: Required", make("WorkloadPriorityClass", description="x")),
    ("spec.podSets", make("Workload", "{podSets: []}")),
    ("spec.podSets: Too many", workload(*map(pod_set, names("p", 19)))),
    ("spec.podSets[1]: Duplicate", workload(pod_set(), pod_set())),
    ("spec.podSets[0].count", workload(pod_set(count=-1))),
    ("", workload(pod_set(count=0))),
    ("spec.podSets[0].minCount", workload(pod_set(count=2, minCount=3))),
    ("one pod set can use minCount", workload(pod_set("a", minCount=1), pod_set("b", minCount=1))),
    (f"{LIMITS}: ", workload(pod_set(limits={"pods": 1}))),
    (f"{LIMITS}.cpu", workload(pod_set(limits={"cpu": "-1"}))),
    ("spec.priority: ", workload(priorityClassRef=class_ref("high"))),
    ("spec.priority: ", workload(version="v1beta1", priorityClassName="high")),
    ("Ref.kind", workload(priority=1, priorityClassRef=class_ref("a") | {"kind": "PriorityClass"})),
    ("spec.maximumExecutionTimeSeconds", workload(maximumExecutionTimeSeconds=0)),
    (f"{REQUEST}.required: Too long", asking_for(required="r" * 64)),
    (f"{REQUEST}.podSetSliceSize", asking_for(podSetSliceRequiredTopology="rack")),
    (f"{REQUEST}.podSetSliceSize", asking_for(podSetSliceSize=2)),
    (f"{REQUEST}.podSetSliceSize", asking_for(podSetSliceRequiredTopology="rack", podSetSliceSize=0)),
    ("", asking_for(required="block", podSetSliceRequiredTopology="rack", podSetSliceSize=2)),
    ("Constraints: Too many", asking_for(podsetSliceRequiredTopologyConstraints=[LAYER] * 4)),
    ("Constraints[0].size", asking_for(podsetSliceRequiredTopologyConstraints=[LAYER | {"size": 0}])),
    ("spec.nodeLabels", make("ResourceFlavor", "{topologyName: racks}")),
    ("spec.nodeLabels", make("ResourceFlavor", "{topologyName: racks, nodeLabels: {}}")),
    ("spec.levels", topology()),
    ("spec.levels: Too many", topology(*names("level", 17))),
    ("spec.levels[0].nodeLabel", topology("not a label")),
    ("must be unique", topology("rack", "rack", version="v1beta1")),
    ("can only be the last level", topology(HOST, "rack")),
    ("", topology(*names("level", 15), HOST)),
    ("spec.controllerName", make("AdmissionCheck", "{}")),
    ("parameters.name", make("AdmissionCheck", "{controllerName: c, parameters: {apiGroup: a, kind: B}}")),
    ("spec.provisioningClassName", provisioning(provisioningClassName="A b")),
    ("spec.parameters.a: Too long", provisioning(parameters={"a": "x" * 256})),
    ("spec.managedResources[1]: Duplicate", provisioning(managedResources=["cpu", "cpu"])),
    ("spec.podSetMergePolicy", provisioning(podSetMergePolicy="Always")),
]


def test_invalid_objects_are_refused_naming_the_field(kueue):
    assert not surprises((expected, refusal(kueue.create, fresh(obj))) for expected, obj in NEW_OBJECTS)


def test_a_local_queue_cannot_move_to_another_cluster_queue(kueue):
    queue = kueue.create(make("LocalQueue", "{clusterQueue: a}"))
    for value in ("b", None):
        assert "spec.clusterQueue" in refusal(kueue.patch, queue, {"spec": {"clusterQueue": value}})
    assert not refusal(kueue.patch, queue, {"spec": {"stopPolicy": "Hold"}})


def test_levels_a_checks_controller_and_a_flavor_with_a_topology_are_frozen(kueue):
    levels = kueue.create(topology("rack"))
    check = kueue.create(make("AdmissionCheck", "{controllerName: a}"))
    flavor = kueue.create(make("ResourceFlavor", "{nodeLabels: {a: b}}"))
    edits = [
        ("spec.levels", levels, {"levels": [{"nodeLabel": "rack"}, {"nodeLabel": HOST}]}),
        ("spec.controllerName", check, {"controllerName": "b"}),
        ("", check, {"parameters": {"apiGroup": "example.com", "kind": "Budget", "name": "b"}}),
        ("", flavor, {"nodeLabels": {"a": "c"}, "topologyName": "racks"}),
        ("spec.nodeLabels", flavor, {"nodeLabels": {"a": "d"}}),
        ("spec.tolerations", flavor, {"tolerations": [{"operator": "Exists"}]}),
        ("spec.topologyName", flavor, {"topologyName": "other"}),
        ("spec.topologyName", flavor, None),
        ("", flavor, {"tolerations": [], "nodeTaints": [{"key": "a", "effect": "NoSchedule"}]}),
    ]
    assert not surprises((said, refusal(kueue.patch, obj, {"spec": edit})) for said, obj, edit in edits)


def test_what_was_stored_before_the_topology_rules_can_still_be_edited(kueue):
    flavor, request = make("ResourceFlavor", "{topologyName: racks}"), asking_for(podSetSliceSize=0)
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    spec = "schema/openAPIV3Schema/properties/spec"
    in_pod_set = f"{spec}/properties/podSets/items/properties/topologyRequest"
    for plural, obj, loosening in (
        ("resourceflavors", flavor, {"op": "remove", "path": f"{spec}/x-kubernetes-validations"}),
        ("workloads", request, {"op": "replace", "path": in_pod_set, "value": anything}),
    ):
        crd = kueue.get(CRDS, f"{plural}.kueue.x-k8s.io")
        kueue.patch(crd, [loosening | {"path": f"/spec/versions/{n}/{loosening['path']}"} for n in (0, 1)])
        until(lambda obj=obj: not refusal(kueue.create, obj))
        kueue.patch(crd, {"spec": crd["spec"]})
        until(lambda obj=obj: refusal(kueue.create, fresh(obj)))

    kueue.patch(request, {"spec": {"active": False}})
    kueue.patch(request, {"status": {"conditions": [condition("Finished")]}}, "status")
    kueue.patch(flavor, {"spec": {"tolerations": [{"operator": "Exists"}]}})
    kueue.patch(flavor, {"spec": {"nodeLabels": {"a": "b"}}})


def reclaimable(count, name="main"):
    return {"reclaimablePods": [{"name": name, "count": count}]}


GO_CLIENTS_TEMPLATE = [
    {"op": "add", "path": "/spec/podSets/0/template/metadata/creationTimestamp", "value": None}
]
SPEC_EDITS = [
    ("spec.podSets", {"podSets": [pod_set(count=5)]}),
    ("spec.podSets", {"podSets": [pod_set(count=4, image="other")]}),
    ("spec.podSets", {"podSets": [pod_set(count=4, limits={"cpu": "2"})]}),
    ("spec.podSets", {"podSets": [pod_set(count=4, minCount=2)]}),
    ("spec.podSets", {"podSets": [pod_set(count=4), pod_set("more")]}),
    ("spec.queueName", {"queueName": "other"}),
    ("spec.queueName", {"queueName": None}),
    ("spec.maximumExecutionTimeSeconds", {"maximumExecutionTimeSeconds": 5}),
    ("spec.priorityClassRef", {"priorityClassRef": None}),
    ("spec.priorityClassRef", {"priorityClassRef": class_ref("low", "PriorityClass")}),
    ("", {"podSets": [pod_set(count=3)]}),
    ("", {"priority": 9, "priorityClassRef": class_ref("high"), "active": False}),
    ("", {"priorityClassName": "low", "priorityClassSource": "kueue.x-k8s.io/workloadpriorityclass"}),
]
STATUS_EDITS = [
    ("status.admission: ", {"admission": admission("other", count=4)}),
    ("status.admission: ", {"admission": admission(count=3)}),
    ("status.reclaimablePods", reclaimable(1)),
    ("status.reclaimablePods", {"reclaimablePods": None}),
    ("status.reclaimablePods", reclaimable(5)),
    ("", reclaimable(3)),
    ("", {"admission": admission(count=4, delayedTopologyRequest="Ready", topologyAssignment=PLACES)}),
    ("status.admission: ", {"admission": admission(count=3, topologyAssignment=PLACES)}),
    ("", {"heldCards": [{"podSet": "main", "node": "b", "devices": {}}]}),
    ("", {"admission": None, "reclaimablePods": None, "heldCards": None}),
]
RESERVED = {
    "admission": admission(count=4),
    "conditions": [condition("QuotaReserved"), condition("Admitted")],
    "heldCards": [{"podSet": "main", "node": "a", "devices": {"key": "value"}}],
    **reclaimable(2),
}


def test_what_was_admitted_is_frozen_only_while_quota_is_reserved(kueue):
    def create(status):
        obj = workload(pod_set(count=4), queueName="lq", priority=1, priorityClassRef=class_ref("low"))
        return kueue.replace(kueue.create(fresh(obj)) | {"status": status}, "status")

    kueue.apply(*api_policies())
    until(lambda: refusal(kueue.patch, create(RESERVED), {"spec": {"podSets": [pod_set(count=5)]}}))
    until(
        lambda: refusal(
            kueue.patch, create(RESERVED), {"status": {"admission": admission(count=3)}}, "status"
        )
    )
    assert not surprises(
        (expected, refusal(kueue.patch, create(RESERVED), {"spec": edit})) for expected, edit in SPEC_EDITS
    )
    assert not surprises(
        (expected, refusal(kueue.patch, create(RESERVED), {"status": edit}, "status"))
        for expected, edit in STATUS_EDITS
    )
    assert not surprises(("", refusal(kueue.patch, create({}), {"spec": edit})) for _, edit in SPEC_EDITS)
    wrong_pod_set = {"admission": admission(name="other")}
    assert "status.admission.podSetAssignments" in refusal(create, wrong_pod_set)


def test_an_elastic_workload_grows_only_from_a_size_that_it_is_charged_for(kueue):
    def resize(pods):
        return refusal(kueue.patch, obj, {"spec": {"podSets": [pod_set(count=pods)]}})

    def admit(pods, **fields):
        return refusal(kueue.patch, obj, {"status": {"admission": admission(count=pods, **fields)}}, "status")

    kueue.apply(*api_policies())
    obj = kueue.create(workload(pod_set(count=4)))
    kueue.annotate(obj, {"kueue.x-k8s.io/elastic-job": "true"})
    assert (admit(4), resize(2)) == ("", "")
    assert (admit(2), resize(6), resize(8), admit(8)) == ("", "", "", "")
    assert until(lambda: (resize(2), resize(3))[1]).count("once its admission has followed") == 1
    assert "immutable" in until(
        lambda: admit(8, flavors={"cpu": "one"}) or admit(8, flavors={"cpu": "other"})
    )


def test_the_null_timestamp_of_a_go_client_is_not_an_edit(kueue):
    obj = kueue.create(workload({"template": {"metadata": {}}}))
    kueue.patch(obj, {"status": {"admission": admission()}}, "status")
    assert not refusal(kueue.patch, obj, GO_CLIENTS_TEMPLATE)


def test_policies_check_the_arithmetic(kueue):
    def lend(limit, version="v1beta2", cohort="cohortName"):
        obj = quota(group(nominalQuota="1Ki", lendingLimit=limit), version=version, **{cohort: "pool"})
        return refusal(kueue.create, fresh(obj))

    def admit(usage):
        status = {"admission": admission(count=3, resourceUsage=usage)}
        return refusal(
            kueue.patch, kueue.create(fresh(workload(pod_set(count=3)))), {"status": status}, "status"
        )

    kueue.apply(*api_policies())
    until(lambda: lend(1025) and admit({"memory": "1Gi"}))
    assert not surprises(
        [
            ("lendingLimit must be less than or equal to the nominalQuota", lend("2k")),
            ("lendingLimit", lend(1025, "v1beta1", "cohort")),
            ("", lend(1024)),
            ("resourceUsage must be a multiple of the count", admit({"cpu": "1"})),
            ("resourceUsage", admit({"cpu": "3", "example.com/gpu": 4})),
            (
                "",
                admit(
                    {"cpu": "2100m", "memory": "1.5Gi", "example.com/gpumem": "12k", "pods": 3, "a": "6Ei"}
                ),
            ),
        ]
    )
    # The largest queue that is allowed must fit the budget that rules have at run time.
    groups = [group(names(g, 16), names(g, 32), lendingLimit="1", borrowingLimit=1) for g in "abcdefgh"]
    assert not refusal(kueue.create, fresh(quota(*groups, cohortName="pool")))


def test_the_workload_webhook_is_called_only_for_writes_that_need_mending(kueue):
    older = {"priorityClassName": "a", "priorityClassSource": "scheduling.k8s.io/priorityclass"}
    newer = {"priorityClassRef": class_ref("a", "PriorityClass")}
    seconds, misspelt = "accumulatedPastExecutionTimeSeconds", "accumulatedPastExexcutionTimeSeconds"
    unaligned = kueue.create(workload(priority=1, **newer))
    plain = kueue.replace(kueue.create(fresh(workload())) | {"status": {"admission": admission()}}, "status")

    def create(version="v1beta2", **spec):
        return refusal(kueue.create, fresh(workload(version=version, priority=1, **spec)))

    def report(**status):
        return refusal(kueue.patch, unaligned, {"status": status}, "status")

    # A port of ours on which nobody listens, and a hook that fails closed, make every call show.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hook = workload_webhook(WebhookTarget("kube-system", f"https://127.0.0.1:{closed.getsockname()[1]}"))
        assert hook["failurePolicy"] == "Ignore"
        configuration = {"metadata": {"name": "workloads"}, "webhooks": [hook | {"failurePolicy": "Fail"}]}
        kueue.create(MUTATING_WEBHOOKS, configuration)
        until(lambda: create(**newer))
        called = "failed calling webhook"
        assert not surprises(
            [
                ("", create()),
                ("", create(**older, **newer)),
                ("", create("v1beta1", priorityClassName="a", priorityClassSource="")),
                (called, create(**newer)),
                (called, create("v1beta1", **older)),
                (called, create(**older, priorityClassRef=class_ref("a"))),
                ("", report(conditions=[condition("Admitted")])),
                (called, report(**{seconds: 0})),
                ("", report(**{seconds: 2, misspelt: 2})),
                (called, report(**{misspelt: 3})),
                ("", report(admission=admission(), heldCards=RESERVED["heldCards"])),
                ("", report(conditions=[condition("Finished")])),
                ("", refusal(kueue.annotate, plain, {"note": "x"})),
                (called, refusal(kueue.patch, plain, {"spec": {"podSets": [pod_set(limits={"cpu": 1})]}})),
                (called, report(heldCards=None)),
                ("", report(admission=admission(topologyAssignment=PLACES))),
                (called, report(admission=admission(topologyAssignment=PLACES | {"slices": None}))),
                ("", report(admission=None, heldCards=None)),
            ]
        )
