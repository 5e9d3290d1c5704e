"""The jobs of Kubeflow's training operator and MPI operator. They differ only in their replica types."""

from collections.abc import Iterator, Mapping

from extender.jobs.framework import topology_keys
from extender.jobs.framework.custom_kind import CustomKind
from extender.jobs.framework.pod_sets import FoundPodSet
from extender.jobs.framework.templates import Injection
from extender.jobs.framework.topology_requests import IndexLabels
from extender.jobs.framework.workloads import JobWorkload
from extender.queueing.kind_rows import HasCondition, InvalidJobError, KindRow, PodSetSource, Product
from extender.values.objects import Json
from extender.values.paths import value_at

INDEX_LABELS = IndexLabels(topology_keys.KUBEFLOW_REPLICA_INDEX)


class _Kubeflow(CustomKind):
    def find_pod_sets(self, obj: Json) -> list[FoundPodSet]:
        """Refuse a replica type that we do not read. The operator accepts any case, and would run it."""
        _, field, *_ = self.row.pod_sets[0].template
        known = [source.template[2] for source in self.row.pod_sets]
        for name in value_at(obj, ("spec", field)) or ():
            if name not in known:
                raise InvalidJobError(f"spec.{field}: {name!r:.70} is not one of {', '.join(known)}")
        return [each._replace(index_labels=INDEX_LABELS) for each in super().find_pod_sets(obj)]

    def inject(self, obj: Json, workload: JobWorkload, injections: Mapping[str, Injection]) -> None:
        """Count an MPIJob's workers from 1 if its launcher is worker 0."""
        if value_at(obj, ("spec", "runLauncherAsWorker")) and injections.keys() == {"launcher", "worker"}:
            injections = {**injections, "worker": injections["worker"]._replace(index_offset=1)}
        super().inject(obj, workload, injections)


def _has_active_replica(job: Json) -> bool:
    statuses = value_at(job, ("status", "replicaStatuses")) or {}
    return any(value_at(each, ("active",)) for each in statuses.values())


def _sources(field: str, replica_types: str) -> Iterator[PodSetSource]:
    for name in replica_types.split():
        replicas = Product((("spec", field, name, "replicas"),))
        yield PodSetSource(("spec", field, name, "template"), name, count=replicas)


def _kind(version: str, kind: str, field: str, replica_types: str) -> CustomKind:
    row = KindRow(
        f"kubeflow.org/{version}",
        kind,
        f"{kind.lower()}s",
        suspend=("spec", "runPolicy", "suspend"),
        pod_sets=tuple(_sources(field, replica_types)),
        succeeded=HasCondition("Succeeded"),
        failed=HasCondition("Failed"),
        active=_has_active_replica,
        ready=HasCondition("Running"),
        priority_class=("spec", "runPolicy", "schedulingPolicy", "priorityClass"),
        active_deadline=("spec", "runPolicy", "activeDeadlineSeconds"),
    )
    return _Kubeflow(row)


PYTORCH_JOB = _kind("v1", "PyTorchJob", "pytorchReplicaSpecs", "Master Worker")
ALL = (
    PYTORCH_JOB,
    _kind("v1", "TFJob", "tfReplicaSpecs", "Chief Master PS Worker Evaluator"),
    _kind("v1", "XGBoostJob", "xgbReplicaSpecs", "Master Worker"),
    _kind("v1", "PaddleJob", "paddleReplicaSpecs", "Master Worker"),
    _kind("v1", "JAXJob", "jaxReplicaSpecs", "Worker"),
    _kind("v2beta1", "MPIJob", "mpiReplicaSpecs", "Launcher Worker"),
)
KINDS = tuple(each.kind for each in ALL)
