"""Kubeflow Trainer's TrainJobs. One has no template: Trainer builds a JobSet from it and from a runtime."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from extender.jobs.framework import templates
from extender.jobs.framework.custom_kind import CustomKind, is_marked
from extender.jobs.framework.kind import Kind, Reference, Related
from extender.jobs.framework.pod_sets import topology_faults
from extender.jobs.framework.templates import Injection, PodSetRequest
from extender.jobs.framework.workloads import JobWorkload
from extender.jobs.kinds import jobset
from extender.jobs.kinds.jobset import JOB_SET
from extender.queueing.kind_rows import HasCondition, InvalidJobError, KindRow, count_at
from extender.values.objects import Json, Key
from extender.values.paths import EACH, set_at, value_at, values_at

_API_VERSION = "trainer.kubeflow.org/v1alpha1"
_MANAGER = "kueue.x-k8s.io/manager"  # of the entry in `runtimePatches` that carries the admission
_ANCESTOR = ("template", "metadata", "labels", "trainer.kubeflow.org/trainjob-ancestor-step")
_NODE = "node"  # the name of the trainer's container and, under MPI, of the workers' replicated job
_STATUSES = ("status", "jobsStatus")
_PATCHES = ("spec", "runtimePatches")
_PATCHED_JOBS = ("trainingRuntimeSpec", "template", "spec", "replicatedJobs")
_POD_TEMPLATE = ("template", "spec", "template")  # in a replicated job

_RUNTIME = Kind(
    "",
    _API_VERSION,
    "TrainingRuntime",
    "trainingruntimes",
    template_paths=(("spec", "template", "spec", "replicatedJobs", EACH, *_POD_TEMPLATE),),
)
_CLUSTER_RUNTIME = Kind("", _API_VERSION, "ClusterTrainingRuntime", "clustertrainingruntimes")


class _TrainJob(CustomKind):
    takes_admission_apart = True

    def complete(self, kind: Kind) -> Kind:
        return replace(
            kind,
            uses=(JOB_SET.kind, _RUNTIME, _CLUSTER_RUNTIME),
            mark_paths=((*_PATCHES, EACH, *_PATCHED_JOBS, EACH, *_POD_TEMPLATE),),
        )

    def reference(self, obj: Json) -> Reference:
        runtime = value_at(obj, ("spec", "runtimeRef")) or {}
        name = runtime.get("name", "")
        if runtime.get("kind") == _RUNTIME.kind:
            return Reference(_RUNTIME.name, Key(obj["metadata"]["namespace"], name))
        return Reference(_CLUSTER_RUNTIME.name, Key("", name))

    def pod_sets(self, obj: Json, related: Related) -> list[PodSetRequest]:
        job_set = self._job_set(obj, related)
        # Trainer has yet to take the last admission out of the JobSet.
        is_outdated = job_set is not None and JOB_SET.is_marked(job_set) and not self.is_marked(obj)
        if job_set is None or (is_outdated and self.is_suspended(obj)):
            return []
        if self.is_suspended(obj) and not self.is_marked(obj):
            # The webhook cannot judge these, since the templates are the runtime's.
            for fault in topology_faults(JOB_SET.find_pod_sets(job_set)):
                raise InvalidJobError(f"in its JobSet, {fault}")
        return JOB_SET.pod_sets(job_set, related)

    def faults(self, obj: Json) -> Iterator[str]:
        """Check only the CRD, since the runtime may be created later."""
        if _own_patch(obj) is None:
            yield (
                f"spec.runtimePatches: a queued TrainJob needs the entry of {_MANAGER}, "
                "which Kubeflow Trainer can store from version 2.2 on"
            )

    def is_ready(self, obj: Json, related: Related) -> bool:
        job_sets = related.children(JOB_SET.kind.name, obj)
        return bool(job_sets) and jobset.are_all_jobs_ready(job_sets[0], obj, _STATUSES)

    def reclaimable(self, obj: Json, related: Related) -> dict[str, int]:
        job_sets = related.children(JOB_SET.kind.name, obj)
        return jobset.pods_of_succeeded_jobs(job_sets[0], obj, _STATUSES) if job_sets else {}

    def suspend(self, obj: Json) -> None:
        """Also add our entry, without which Kueue could not start the job if it took over."""
        super().suspend(obj)
        if _own_patch(obj) is None:
            _set_own_patch(obj, [])

    def is_marked(self, obj: Json) -> bool:
        return any(is_marked(value_at(each, _POD_TEMPLATE)) for each in _patched_jobs(_own_patch(obj)))

    def is_injected(self, obj: Json) -> bool:
        return self.is_marked(obj)

    def inject(self, obj: Json, workload: JobWorkload, injections: Mapping[str, Injection]) -> None:
        jobs = []
        for pod_set in workload.pod_sets:
            # A patch replaces the list of tolerations, so it must repeat those that the pods have.
            kept = ("nodeSelector", "tolerations")
            template = templates.injected_parts(pod_set.template, injections[pod_set.name], kept)
            jobs.append({"name": pod_set.name, "template": {"spec": {"template": template}}})
        _set_own_patch(obj, jobs)

    def restore(self, obj: Json, workload: JobWorkload | None) -> None:
        if self.is_marked(obj):
            _set_own_patch(obj, [])

    def carry_over(self, obj: Json, old: Json) -> None:
        if _own_patch(obj) is None:
            set_at(obj, _PATCHES, [*(value_at(obj, _PATCHES) or ()), _own_patch(old)])

    def _keep_marks(self, obj: Json, old: Json) -> None:
        """Keep our entry also while it is empty."""
        if _own_patch(old) is not None:
            self.carry_over(obj, old)

    def _job_set(self, obj: Json, related: Related) -> Json | None:
        """Return the JobSet that Trainer has made, which never changes its pods, or else predict it."""
        for job_set in related.children(JOB_SET.kind.name, obj):
            return job_set
        if not self.is_suspended(obj):
            return None  # The runtime may have been edited since the start.
        reference = self.reference(obj)
        runtime = related.find(reference)
        if runtime is None:
            raise InvalidJobError(f'spec.runtimeRef: {reference.kind} "{reference.key.name}" not found')
        return _predict_job_set(obj, runtime["spec"])


def _own_patch(job: Json) -> Json | None:
    entries = value_at(job, _PATCHES) or ()
    return next((each for each in entries if each.get("manager") == _MANAGER), None)


def _patched_jobs(entry: Json | None) -> list[Json]:
    return value_at(entry, _PATCHED_JOBS) or []


def _set_own_patch(job: Json, replicated_jobs: list[Json]) -> None:
    """Write our entry. It goes last, since a later one would override it."""
    entry = _own_patch(job) or {"manager": _MANAGER}
    set_at(entry, _PATCHED_JOBS[:-1], {_PATCHED_JOBS[-1]: replicated_jobs} if replicated_jobs else {})
    others = [each for each in value_at(job, _PATCHES) or () if each is not entry]
    set_at(job, _PATCHES, [*others, entry])


def _predict_job_set(job: Json, runtime: Json) -> Json:
    """Build from a private copy of the runtime's spec what matters to admission of the job's JobSet."""
    job_set: Json = {"spec": value_at(runtime, ("template", "spec")) or {}}
    by_name = {each.get("name"): each for _, each in values_at(job_set, ("spec", "replicatedJobs", EACH))}
    for entry in value_at(job, _PATCHES) or ():
        for patch in _patched_jobs(entry) if entry.get("manager") != _MANAGER else ():
            if template := value_at(by_name.get(patch.get("name")), _POD_TEMPLATE):
                _apply_patch(template, value_at(patch, _POD_TEMPLATE) or {})

    nodes = count_at(job, ("spec", "trainer", "numNodes"), 0)
    resources = value_at(job, ("spec", "trainer", "resourcesPerNode"))
    mpi = value_at(runtime, ("mlPolicy", "mpi"))
    launcher_is_node = bool(value_at(mpi, ("runLauncherAsNode",)))
    for name, replicated in by_name.items():
        is_trainer, is_mpi_worker = (
            value_at(replicated, _ANCESTOR) == "trainer",
            mpi is not None and name == _NODE,
        )
        pods = count_at(replicated, ("template", "spec", "parallelism"))
        if is_trainer:
            replicated["replicas"] = 1
            pods = count_at(runtime, ("mlPolicy", "numNodes"), pods)
        if nodes and is_mpi_worker:
            pods = max(nodes - 1, 1) if launcher_is_node else nodes
        elif nodes and is_trainer and mpi is None:
            pods = nodes
        for field in ("parallelism", "completions"):
            set_at(replicated, ("template", "spec", field), pods)
        if resources and (is_trainer or (is_mpi_worker and launcher_is_node)):
            _set_resources(replicated, resources)
    return job_set


def _apply_patch(template: Json, patch: Json) -> None:
    """Merge into a pod template, in place, the parts of a patch that decide where its pods can run."""
    for path in (("metadata", "labels"), ("metadata", "annotations"), ("spec", "nodeSelector")):
        if added := value_at(patch, path):
            set_at(template, path, (value_at(template, path) or {}) | added)
    for path in (("spec", "affinity"), ("spec", "tolerations")):
        if replacement := value_at(patch, path):
            set_at(template, path, replacement)
    if added := value_at(patch, ("spec", "volumes")):
        volumes = {each["name"]: each for each in (*(value_at(template, ("spec", "volumes")) or ()), *added)}
        set_at(template, ("spec", "volumes"), list(volumes.values()))


def _set_resources(replicated_job: Json, resources: Json) -> None:
    for _, container in values_at(replicated_job, (*_POD_TEMPLATE, "spec", "containers", EACH)):
        if container.get("name") == _NODE:
            container["resources"] = resources


TRAIN_JOB = _TrainJob(
    KindRow(
        _API_VERSION,
        "TrainJob",
        "trainjobs",
        suspend=("spec", "suspend"),
        pod_sets=(),
        succeeded=HasCondition("Complete"),
        failed=HasCondition("Failed"),
        active=lambda job: jobset.count_jobs(job, _STATUSES, "active") > 0,
    )
)
