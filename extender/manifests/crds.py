"""The CRDs of kueue.x-k8s.io, and the policies and the webhook that go with them."""

from collections.abc import Sequence
from dataclasses import dataclass

from extender.api.admission_checks import AdmissionCheck, ProvisioningRequestConfig
from extender.api.cluster_queues import ClusterQueue, ClusterQueueV1Beta1
from extender.api.flavors import ResourceFlavor
from extender.api.local_queues import LocalQueue, LocalQueueV1Beta1
from extender.api.quotas import Cohort
from extender.api.schema import Model, structural_schema
from extender.api.topology import Topology
from extender.api.workloads import Workload, WorkloadPriorityClass
from extender.kube import resources
from extender.kube.resources import Resource
from extender.manifests.registration import WebhookTarget, rule, webhook
from extender.queueing.keys import RESOURCE_IN_USE
from extender.queueing.model.coverage import LABELS_AND_ANNOTATIONS, Support
from extender.values.objects import Json
from extender.webhooks.queue_objects import FINALIZER_PATH, WARNINGS_PATH

_OLDER, _STORED = VERSIONS = ("v1beta1", "v1beta2")


@dataclass(frozen=True)
class _Kind:
    """What is needed to write the CRD of one kind."""

    resource: Resource
    model: type[Model]
    short_names: Sequence[str]
    columns: Sequence[Json] = ()
    namespaced: bool = False
    selectable: Sequence[str] = ()
    # Set where v1beta1 differs, which takes a conversion webhook.
    older_model: type[Model] | None = None
    older_columns: Sequence[Json] = ()


def _column(name: str, path: str, type_: str = "string", *, wide: bool = False) -> Json:
    return {"name": name, "jsonPath": path, "type": type_} | ({"priority": 1} if wide else {})


_PENDING = _column("Pending Workloads", ".status.pendingWorkloads", "integer")
_ADMITTED = _column("Admitted Workloads", ".status.admittedWorkloads", "integer")
_AFTER_COHORT = (
    _column("Strategy", ".spec.queueingStrategy", wide=True),
    _PENDING,
    _ADMITTED | {"priority": 1},
)
_KINDS = (
    _Kind(resources.RESOURCE_FLAVORS, ResourceFlavor, ("flavor", "flavors", "rf")),
    _Kind(
        resources.CLUSTER_QUEUES,
        ClusterQueue,
        ("cq",),
        (_column("Cohort", ".spec.cohortName"), *_AFTER_COHORT),
        older_model=ClusterQueueV1Beta1,
        older_columns=(_column("Cohort", ".spec.cohort"), *_AFTER_COHORT),
    ),
    _Kind(
        resources.LOCAL_QUEUES,
        LocalQueue,
        ("queue", "queues", "lq"),
        (_column("ClusterQueue", ".spec.clusterQueue"), _PENDING, _ADMITTED),
        namespaced=True,
        older_model=LocalQueueV1Beta1,
    ),
    _Kind(
        resources.WORKLOADS,
        Workload,
        ("kwl", "kueueworkload", "kueueworkloads"),
        (
            _column("Queue", ".spec.queueName"),
            _column("Reserved in", ".status.admission.clusterQueue"),
            _column("Admitted", ".status.conditions[?(@.type=='Admitted')].status"),
            _column("Finished", ".status.conditions[?(@.type=='Finished')].status"),
            _column("Age", ".metadata.creationTimestamp", "date"),
        ),
        namespaced=True,
        selectable=(".status.admission.clusterQueue",),
    ),
    _Kind(resources.COHORTS, Cohort, ("co",)),
    _Kind(
        resources.WORKLOAD_PRIORITY_CLASSES,
        WorkloadPriorityClass,
        ("wpc",),
        (_column("Value", ".value", "integer"),),
    ),
    _Kind(resources.TOPOLOGIES, Topology, ("topo",)),
    _Kind(resources.ADMISSION_CHECKS, AdmissionCheck, ("ac",)),
    _Kind(resources.PROVISIONING_REQUEST_CONFIGS, ProvisioningRequestConfig, ("prc",)),
)


def custom_resource_definitions(target: WebhookTarget) -> list[Json]:
    return [_definition(kind, target) for kind in _KINDS]


def _definition(kind: _Kind, target: WebhookTarget) -> Json:
    """Build the CRD of one kind, with both of its versions."""
    # The null makes `kubectl apply` remove the webhook that Kueue's CRD has.
    conversion: Json = {"strategy": "None", "webhook": None}
    if kind.older_model:
        conversion = {
            "strategy": "Webhook",
            "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": target.client_config("/convert")},
        }
    definition = definition_without_versions(kind.resource, namespaced=kind.namespaced)
    spec = definition["spec"]
    spec["names"]["shortNames"] = [*kind.short_names]
    spec["conversion"] = conversion
    spec["versions"] = [
        _version(kind, _OLDER, kind.older_model or kind.model, kind.older_columns or kind.columns),
        _version(kind, _STORED, kind.model, kind.columns),
    ]
    return definition


def definition_without_versions(resource: Resource, *, namespaced: bool) -> Json:
    """Build the part of a CRD that names a kind."""
    group = resource.api_version.partition("/")[0]
    return {
        "apiVersion": resources.CRDS.api_version,
        "kind": resources.CRDS.kind,
        "metadata": {"name": f"{resource.plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced" if namespaced else "Cluster",
            "names": {
                "kind": resource.kind,
                "listKind": f"{resource.kind}List",
                "plural": resource.plural,
                "singular": resource.kind.lower(),
            },
        },
    }


def _version(kind: _Kind, name: str, model: type[Model], columns: Sequence[Json]) -> Json:
    schema = structural_schema(model)
    schema["properties"] |= {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
    }
    version: Json = {
        "name": name,
        "served": True,
        "storage": name == _STORED,
        "schema": {"openAPIV3Schema": schema},
    }
    if "status" in schema["properties"]:
        version["subresources"] = {"status": {}}
    if columns:
        version["additionalPrinterColumns"] = [dict(column) for column in columns]
    if kind.selectable:
        version["selectableFields"] = [{"jsonPath": path} for path in kind.selectable]
    return version


def workload_webhook(target: WebhookTarget) -> Json:
    """Register the webhook for the few writes to a Workload that need mending or a warning.

    They would leave the two spellings of a field different, or may be a Go client's round trip. None of our
    own writes is among them, unless it resizes a Workload.
    """
    ref, name, source = (f"object.spec.priorityClass{part}" for part in ("Ref", "Name", "Source"))
    classes_differ = (
        f"(has({ref}) ? {ref}.group + '/' + {ref}.kind.lowerAscii() + '/' + {ref}.name : '')"
        f" != (has({name}) && has({source}) && {source} != '' ? {source} + '/' + {name} : '')"
    )
    times_differ = (
        "object.?status.?accumulatedPastExecutionTimeSeconds.orValue(-1)"
        " != object.?status.?accumulatedPastExexcutionTimeSeconds.orValue(-1)"
    )
    drops_held_cards = (
        "!object.?status.?heldCards.hasValue() && oldObject.?status.?heldCards.hasValue()"
        " && object.?status.?admission.hasValue()"
    )
    lacks_topology_spelling = (
        "object.?status.?admission.?podSetAssignments.orValue([]).exists(a, has(a.topologyAssignment)"
        " && !(has(a.topologyAssignment.domains) && has(a.topologyAssignment.slices)))"
    )
    touches_frozen_pod_sets = (
        "oldObject != null && oldObject.?status.?admission.hasValue()"
        " && object.?spec.?podSets != oldObject.?spec.?podSets"
    )
    of_status = f"{times_differ} || {drops_held_cards} || {lacks_topology_spelling}"
    of_spec = f"{classes_differ} || {touches_frozen_pod_sets} || {_asks_in_vain()}"
    to_status = "request.?subResource.orValue('') == 'status'"
    # Both versions are listed so that the hook sees which one the client speaks.
    writes = rule(resources.WORKLOADS.api_version, ["workloads", "workloads/status"], ["CREATE", "UPDATE"])
    return webhook(
        "workloads",
        target,
        "/mutate-workload",
        [writes | {"apiVersions": [*VERSIONS]}],
        fail_closed=False,
        when={"needs-mending": f"{to_status} ? ({of_status}) : ({of_spec})"},
    )


def _asks_in_vain() -> str:
    """Write the CEL for whether a Workload gains a field or an annotation that has no effect."""
    keys = [key for key, each in LABELS_AND_ANNOTATIONS.items() if each.support is Support.WARNING]
    gains_key = (
        f"object.metadata.?annotations.orValue({{}}).exists(key, {keys}.exists(start, key.startsWith(start))"
        " && (oldObject == null || !oldObject.metadata.?annotations[?key].hasValue()))"
    )
    return f"{gains_key} || oldObject == null && object.?spec.?preemptionGates.hasValue()"


def queue_warnings_webhook(target: WebhookTarget) -> Json:
    """Register the webhook that warns whoever writes a queue or a cohort. It validates nothing."""
    plurals = ["clusterqueues", "cohorts", "localqueues"]
    writes = rule(resources.CLUSTER_QUEUES.api_version, plurals, ["CREATE", "UPDATE"])
    return webhook(
        "warnings",
        target,
        WARNINGS_PATH,
        [writes | {"apiVersions": [*VERSIONS]}],
        fail_closed=False,
        when={"new-spec": "oldObject == null || object.metadata.generation != oldObject.metadata.generation"},
    )


def finalizer_webhook(target: WebhookTarget) -> Json:
    """Register the webhook for new objects that get our finalizer. The controller makes up for misses."""
    plurals = ["admissionchecks", "clusterqueues", "resourceflavors", "topologies"]
    creations = rule(resources.CLUSTER_QUEUES.api_version, plurals)
    return webhook(
        "finalizers",
        target,
        FINALIZER_PATH,
        [creations | {"apiVersions": [*VERSIONS]}],
        fail_closed=False,
        when={"lacks-it": f"!('{RESOURCE_IN_USE}' in object.metadata.?finalizers.orValue([]))"},
    )
