"""RayClusters, and the RayJobs and RayServices that each make a RayCluster of their own."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from extender.jobs.framework import elastic
from extender.jobs.framework.custom_kind import CustomKind, is_marked
from extender.jobs.framework.job import JobResult
from extender.jobs.framework.kind import Kind, Related
from extender.jobs.framework.metadata import is_deleting, mark, read_job_metadata
from extender.jobs.framework.pod_sets import FoundPodSet, checked, find_pod_sets
from extender.jobs.framework.templates import Injection, PodSetRequest, copy_json
from extender.jobs.framework.workloads import JobWorkload
from extender.jobs.framework.writes import Write, patch
from extender.queueing import keys
from extender.queueing.kind_rows import FieldIn, HasCondition, KindRow, PodSetSource, count_at
from extender.values.objects import Json, annotations_of
from extender.values.paths import EACH, FieldPath, format_location, value_at, values_at
from extender.values.quantities import parse_nanos

_API_VERSION = "ray.io/v1"
_HEAD, _SUBMITTER = "head", "submitter"
_DEPLOYMENT_STATUS = ("status", "jobDeploymentStatus")
_SUBMITTER_TEMPLATE = "submitterPodTemplate"

# KubeRay's defaults for the containers that it adds.
_AUTOSCALER_AMOUNTS = {"cpu": "500m", "memory": "512Mi"}
_AUTOSCALER_RESOURCES = {"requests": _AUTOSCALER_AMOUNTS, "limits": _AUTOSCALER_AMOUNTS}
_SUBMITTER_RESOURCES = {
    "requests": {"cpu": "500m", "memory": "200Mi"},
    "limits": {"cpu": "1", "memory": "1Gi"},
}
_REDIS_CLEANUP_AMOUNTS = {"cpu": "200m", "memory": "256Mi"}


def _count_workers(group: Json) -> int:
    """Count a worker group's pods as KubeRay does, which keeps its replicas within their bounds."""
    if group.get("suspend"):
        return 0
    replicas = count_at(group, ("replicas",))
    replicas = min(replicas, count_at(group, ("maxReplicas",), replicas))
    return max(replicas, count_at(group, ("minReplicas",), 0)) * max(1, count_at(group, ("numOfHosts",)))


def cluster_sources(cluster: FieldPath) -> tuple[PodSetSource, ...]:
    return (
        PodSetSource((*cluster, "headGroupSpec", "template"), _HEAD),
        PodSetSource(
            ("template",),
            for_each=(*cluster, "workerGroupSpecs"),
            name_field=("groupName",),
            count=_count_workers,
        ),
    )


class _Ray(CustomKind):
    """What the three kinds share. `cluster` is the path of the RayCluster's spec."""

    can_be_elastic = True

    def __init__(self, row: KindRow, cluster: FieldPath) -> None:
        super().__init__(row)
        self._cluster = cluster

    def pod_sets(self, obj: Json, related: Related) -> list[PodSetRequest]:
        pod_sets = super().pod_sets(obj, related)
        if pod_sets[0].name == _HEAD:
            self._complete_head(obj, pod_sets[0].template["spec"]["containers"])
        clusters = [] if self.is_suspended(obj) else self._running_clusters(obj, related)
        if not clusters:
            return pod_sets
        # The autoscaler edits the RayCluster and not its owner, and a RayService has two while it upgrades.
        counts: Counter[str] = Counter()
        for cluster in clusters:
            counts.update({each.name: each.pods for each in RAY_CLUSTER.find_pod_sets(cluster)})
        return [replace(each, count=counts.get(each.name, each.count)) for each in pod_sets]

    def faults(self, obj: Json) -> Iterator[str]:
        yield from super().faults(obj)
        autoscaling = (*self._cluster, "enableInTreeAutoscaling")
        if value_at(obj, autoscaling) and not elastic.is_annotated_elastic(obj):
            yield (
                f"{format_location(autoscaling)}: a queued {self.row.kind} can autoscale only with the "
                f'annotation {keys.ELASTIC_JOB}: "true"'
            )

    def is_elastic(self, obj: Json) -> bool:
        """Whether it is resized in place. One that was started without the gate is not, until it stops."""
        if not elastic.is_annotated_elastic(obj):
            return False
        return self.is_suspended(obj) or all(map(elastic.has_gate, self._worker_templates(obj)))

    def inject(self, obj: Json, workload: JobWorkload, injections: Mapping[str, Injection]) -> None:
        """Also gate the pods of an elastic job whose number can change."""
        super().inject(obj, workload, injections)
        if elastic.is_annotated_elastic(obj):
            for each in self.find_pod_sets(obj):
                mark(each.template, "annotations", elastic.SLICE_NAME, elastic.slice_name(workload.stored))
            for template in self._resizable_templates(obj):
                elastic.add_gate(template)

    def _worker_templates(self, obj: Json) -> list[Json]:
        return [each for _, each in values_at(obj, (*self._cluster, "workerGroupSpecs", EACH, "template"))]

    def _resizable_templates(self, obj: Json) -> list[Json]:
        return self._worker_templates(obj)

    def _is_fault_tolerant(self, obj: Json) -> bool:
        """Whether KubeRay will copy the head's template for a Job that cleans up Redis after the cluster."""
        is_annotated = annotations_of(obj).get("ray.io/ft-enabled", "").lower() == "true"
        return is_annotated or value_at(obj, (*self._cluster, "gcsFaultToleranceOptions")) is not None

    def _running_clusters(self, obj: Json, related: Related) -> list[Json]:
        clusters = related.children(RAY_CLUSTER.kind.name, obj)
        return [each for each in clusters if not RAY_CLUSTER.is_suspended(each) and not is_deleting(each)]

    def _suspend_clusters(self, obj: Json, related: Related) -> list[Write]:
        return [
            patch(RAY_CLUSTER.kind.name, read_job_metadata(cluster), {"spec": {"suspend": True}})
            for cluster in self._running_clusters(obj, related)
        ]

    def _complete_head(self, obj: Json, containers: list[Json]) -> None:
        """Add to the head's containers, in place, what KubeRay will run there."""
        cluster, first = value_at(obj, self._cluster), containers[0]
        if self._is_fault_tolerant(obj):
            _raise_requests(first, _REDIS_CLEANUP_AMOUNTS)  # The clean-up Job runs in the head's place.
        if cluster.get("enableInTreeAutoscaling"):
            resources = value_at(cluster, ("autoscalerOptions", "resources")) or _AUTOSCALER_RESOURCES
            containers.append(_container("autoscaler", first, resources))


class _RayJob(_Ray):
    def complete(self, kind: Kind) -> Kind:
        return replace(kind, uses=(RAY_CLUSTER.kind, *kind.uses), exempt_path=("spec", "clusterSelector"))

    def find_pod_sets(self, obj: Json) -> list[FoundPodSet]:
        """Add the submitter, if it is a pod of its own. Its default template is not part of the object."""
        found = checked(find_pod_sets(obj, cluster_sources(self._cluster)))
        if _submission_mode(obj) != "K8sJobMode":
            return found
        template = obj["spec"].get(_SUBMITTER_TEMPLATE) or _default_submitter(found[0].template)
        return checked([*found, FoundPodSet(_SUBMITTER, 1, ("spec", _SUBMITTER_TEMPLATE), template)])

    def faults(self, obj: Json) -> Iterator[str]:
        yield from super().faults(obj)
        if value_at(obj, ("spec", "clusterSelector")):
            yield "spec.clusterSelector: a RayJob with a rayClusterSpec cannot also select a cluster"
        if not value_at(obj, ("spec", "shutdownAfterJobFinishes")):
            yield "spec.shutdownAfterJobFinishes: must be true, or KubeRay cannot suspend the RayJob"

    def result(self, obj: Json) -> JobResult | None:
        if value_at(obj, _DEPLOYMENT_STATUS) not in ("Complete", "Failed"):
            return None
        status = obj["status"]
        reason = "Succeeded" if status.get("jobStatus") == "SUCCEEDED" else "Failed"
        return JobResult(reason, status.get("message", "")[:1024])

    def why_rejected(self, obj: Json) -> str:
        if value_at(obj, _DEPLOYMENT_STATUS) != "ValidationFailed":
            return ""
        return f"KubeRay has rejected the RayJob: {obj['status'].get('message', '')[:1024]}"

    def is_injected(self, obj: Json) -> bool:
        return all(is_marked(each.template) for each in self.find_pod_sets(obj))

    def inject(self, obj: Json, workload: JobWorkload, injections: Mapping[str, Injection]) -> None:
        self._write_submitter(obj)
        super().inject(obj, workload, injections)

    def carry_over(self, obj: Json, old: Json) -> None:
        self._write_submitter(obj)
        super().carry_over(obj, old)

    def stop_children(self, obj: Json, related: Related) -> Sequence[Write]:
        """Suspend the cluster that an ended job keeps for `ttlSecondsAfterFinished`."""
        return self._suspend_clusters(obj, related) if self.result(obj) else ()

    def _write_submitter(self, obj: Json) -> None:
        if _submission_mode(obj) == "K8sJobMode":
            obj["spec"][_SUBMITTER_TEMPLATE] = self.find_pod_sets(obj)[-1].template

    def _complete_head(self, obj: Json, containers: list[Json]) -> None:
        super()._complete_head(obj, containers)
        if _submission_mode(obj) == "SidecarMode":
            containers.append(_container("ray-job-submitter", containers[0], _SUBMITTER_RESOURCES))


class _RayService(_Ray):
    def complete(self, kind: Kind) -> Kind:
        return replace(kind, uses=(RAY_CLUSTER.kind, *kind.uses))

    def warnings(self, obj: Json) -> Iterator[str]:
        upgrades = value_at(obj, ("spec", "upgradeStrategy", "type")) != "None"
        if upgrades and not elastic.is_annotated_elastic(obj):
            yield (
                "an upgrade will stop this RayService and start it again; to keep it serving, create it with "
                f'the annotation {keys.ELASTIC_JOB}: "true"'
            )

    def stop_children(self, obj: Json, related: Related) -> Sequence[Write]:
        """Suspend its clusters. While it upgrades, KubeRay suspends only the new one."""
        return self._suspend_clusters(obj, related)

    def _resizable_templates(self, obj: Json) -> list[Json]:
        """Add the head, of which an upgrade needs a second. Nobody would ungate a clean-up Job's pod."""
        heads = [] if self._is_fault_tolerant(obj) else [self.find_pod_sets(obj)[0].template]
        return heads + self._worker_templates(obj)


def _submission_mode(job: Json) -> str:
    return str(value_at(job, ("spec", "submissionMode")) or "K8sJobMode")


def _container(name: str, head: Json, resources: Json) -> Json:
    return {"name": name, "image": head.get("image", ""), "resources": copy_json(resources)}


def _default_submitter(head: Json) -> Json:
    container = _container("ray-job-submitter", head["spec"]["containers"][0], _SUBMITTER_RESOURCES)
    return {"spec": {"containers": [container], "restartPolicy": "Never"}}


def _raise_requests(container: Json, floors: Mapping[str, str]) -> None:
    resources = container["resources"] = container.get("resources") or {}
    limits, requests = resources.get("limits") or {}, resources.get("requests") or {}
    for name, floor in floors.items():
        if parse_nanos(requests.get(name, limits.get(name, "0"))) < parse_nanos(floor):
            resources["requests"] = requests = requests | {name: floor}
            if name in limits and parse_nanos(limits[name]) < parse_nanos(floor):
                limits[name] = floor


_IN_JOB, _IN_SERVICE = ("spec", "rayClusterSpec"), ("spec", "rayClusterConfig")
_CLUSTER_IS_READY = FieldIn(("status", "state"), ("ready",))
# A job in one of these states has no cluster yet, or none any more.
_JOB_IS_IDLE = (None, "", "Suspended", "ValidationFailed")

RAY_CLUSTER: _Ray = _Ray(
    KindRow(
        _API_VERSION,
        "RayCluster",
        "rayclusters",
        suspend=("spec", "suspend"),
        pod_sets=cluster_sources(("spec",)),
        active=_CLUSTER_IS_READY,
        ready=_CLUSTER_IS_READY,
    ),
    ("spec",),
)
RAY_JOB = _RayJob(
    KindRow(
        _API_VERSION,
        "RayJob",
        "rayjobs",
        suspend=("spec", "suspend"),
        pod_sets=(*cluster_sources(_IN_JOB), PodSetSource(("spec", _SUBMITTER_TEMPLATE), _SUBMITTER)),
        active=lambda job: value_at(job, _DEPLOYMENT_STATUS) not in _JOB_IS_IDLE,
        ready=FieldIn(("status", "rayClusterStatus", "state"), ("ready",)),
    ),
    _IN_JOB,
)
RAY_SERVICE = _RayService(
    KindRow(
        _API_VERSION,
        "RayService",
        "rayservices",
        suspend=(*_IN_SERVICE, "suspend"),
        pod_sets=cluster_sources(_IN_SERVICE),
        active=HasCondition("Ready"),
        ready=HasCondition("Ready"),
    ),
    _IN_SERVICE,
)
