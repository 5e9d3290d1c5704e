"""The objects that make up each job, kept up to date from the watches."""

from collections.abc import Iterable
from typing import NamedTuple

from extender.controllers.jobs.feeder import Feeder
from extender.controllers.jobs.group_jobs import GroupJobs
from extender.controllers.jobs.owners import Owners
from extender.controllers.jobs.pod_cache import PodCache
from extender.jobs.framework.elastic import slice_name
from extender.jobs.framework.job import Job
from extender.jobs.framework.kind import Kind, Reference
from extender.jobs.framework.metadata import prebuilt_workload_of
from extender.jobs.framework.pod_index import PodIndex
from extender.jobs.framework.resizing import has_running_pods
from extender.jobs.framework.scope import MAX_ANCESTORS, POD, PODS_OF_WORKLOAD, JobKey, Scope
from extender.jobs.framework.workloads import JobWorkload, is_unclaimed, read_job_workload
from extender.kube.informer import Informer
from extender.kube.informers import Informers
from extender.kube.resources import NAMESPACES, PODS, WORKLOADS, Resource
from extender.queueing import keys
from extender.values.grouping import Grouping
from extender.values.objects import Json, Key, annotations_of, labels_of
from extender.values.paths import value_at
from extender.values.steps import Steps, in_batches, sort_in_steps


class Subject(NamedTuple):
    """The object that stands for a job, and that news about the job is attached to."""

    resource: Resource
    key: Key
    uid: str


class JobObjects(NamedTuple):
    """Everything that is stored about one job. Its pods and Workloads can outlast the job itself."""

    job: Job | None
    pods: PodIndex
    workloads: list[JobWorkload]


class _Arrival(NamedTuple):
    """Sorts jobs by when they came. Creation times have whole seconds, so versions break the ties."""

    created: str
    first_seen_version: int


class JobCache:
    """Files every watched object under its job, and passes the jobs that have changed to `changed`."""

    def __init__(self, informers: Informers, scope: Scope, changed: Feeder[JobKey]) -> None:
        self._scope = scope
        self._changed = changed
        self.pods = PodCache(scope)
        self._workload_keys: Grouping[Key, JobKey] = Grouping()
        self._decoded_workloads: dict[Key, JobWorkload] = {}
        # The Workloads of custom jobs, by the key under which their pods are filed.
        self._workloads_by_pods: Grouping[Key, JobKey] = Grouping()
        self._naming_prebuilt: Grouping[JobKey, Key] = Grouping()
        self._arrivals: dict[JobKey, _Arrival] = {}
        self._jobs_by_namespace: Grouping[JobKey, str] = Grouping()
        self._groups = GroupJobs()
        self._namespace_labels: dict[str, dict[str, str]] = {}

        self.owners = Owners(informers, scope, self._on_owner, self._on_related)
        # Pods are watched even if their frameworks are off: some may still carry our gate or finalizer.
        # It is the watch of all pods, since no label tells those of an elastic job from any other job's.
        pods = informers.of(PODS)
        pods.subscribe(self._on_pod)
        self._workloads = informers.of(WORKLOADS, keep=True)
        self._workloads.subscribe(self._on_workload)
        self._informers = self.owners.informers | {POD: pods, WORKLOADS.kind: self._workloads}
        if scope.selector:
            informers.of(NAMESPACES).subscribe(self._on_namespace)

    def informer(self, kind: str) -> Informer:
        return self._informers[kind]

    def has_object(self, job: JobKey) -> bool:
        """Whether the job's kind is one of an object beside its pods, such as a Job or a StatefulSet."""
        return job.kind in self.owners.informers

    def workload_keys(self, job: JobKey) -> list[Key]:
        return sorted(self._workload_keys.members_of(job))

    def pods_key(self, job: JobKey, workloads: Iterable[JobWorkload]) -> JobKey:
        """Return the key under which the job's pods are filed. A custom job's know only their Workload."""
        kind = self._scope.kinds.get(job.kind)
        unfinished = [each for each in workloads if not each.is_finished]
        if kind is None or not _has_pods_by_workload(kind) or not unfinished:
            return job
        return _pods_key(max(unfinished, key=lambda each: each.has_quota).stored)

    def have_pods_remaining(self, job: JobKey, pods: PodIndex, now: float) -> bool:
        """Whether these are a custom job's pods, and some of them run."""
        kind = self._scope.kinds.get(job.kind)
        return kind is not None and kind.is_custom and has_running_pods(pods.all(), now)

    def may_adopt(self, workload: Json) -> bool:
        return self._scope.job_of_workload(workload) is None and is_unclaimed(workload)

    def all_jobs(self) -> Steps[list[JobKey]]:
        """List every job in order of arrival, and then those of which only a Workload is left."""
        with_workload = list(self._workload_keys.groups())
        jobs = yield from self._in_order_of_arrival(list(self._arrivals))
        for batch in in_batches(with_workload):
            jobs += [job for job in batch if job not in self._arrivals]
            yield 1
        return jobs

    def objects_of(self, job: JobKey) -> JobObjects:
        """Return the job as the watches last saw it. The result is valid until the next `await`."""
        workloads = []
        for key in self.workload_keys(job):
            workload = self._decoded_workloads.get(key)
            if workload is None and (stored := self._workloads.get(key)):
                workload = read_job_workload(stored, self._scope.vendor_annotations)
            if workload is not None:
                workloads.append(workload)
        pods = self.pods.index_of(self.pods_key(job, workloads))
        # Only a job with many pods changes far more often than its Workload. To keep the records of all the
        # others would cost much memory and save little.
        if len(pods) > 1:
            self._decoded_workloads.update((each.key, each) for each in workloads)
        owner = self.informer(job.kind).get(job.key) if self.has_object(job) else None
        loaded = self._scope.load(job, owner, pods, self.owners)
        if loaded is not None and (name := loaded.metadata.prebuilt_workload):
            prebuilt = self._workloads.get(Key(job.key.namespace, name))
            if prebuilt is not None and self.may_adopt(prebuilt):
                workloads.append(read_job_workload(prebuilt, self._scope.vendor_annotations))
        return JobObjects(loaded, pods, workloads)

    def subject_of(self, job: JobKey) -> Subject | None:
        """Return the job's own object, else one of its pods, else its Workload. It decodes none of them."""
        if self.has_object(job) and (owner := self.informer(job.kind).get(job.key)):
            return Subject(self.informer(job.kind).resource, job.key, owner["metadata"]["uid"])
        if pod := self.pods.any_pod(job):
            return Subject(PODS, *pod)
        for key in self.workload_keys(job):
            if workload := self._workloads.get(key):
                return Subject(WORKLOADS, key, workload["metadata"]["uid"])
        return None

    def is_queued(self, job: Job) -> bool:
        """Whether the job's labels and namespace ask for a Workload, and no ancestor's Workload covers it."""
        scope, obj, namespace = self._scope, job.object, job.metadata.key.namespace
        kind = self.kind_name(job)
        if not scope.handles(kind, obj) or not scope.asks_for_queue(obj):
            return False
        if not scope.covers(namespace, self._namespace_labels.get(namespace, {})):
            return False
        return not self.runs_on_others_workload(kind, obj) and not self._runs_on_foreign_workload(job)

    def kind_name(self, job: Job) -> str:
        """Return the `Kind.name` of the job's own object."""
        kind = self._scope.kind_of({"apiVersion": job.api_version, "kind": job.kind})
        return kind.name if kind else job.kind

    def runs_on_others_workload(self, kind: str, obj: Json) -> bool:
        """Whether an ancestor's Workload covers the object. One that is not known yet is taken to."""
        scope, namespace = self._scope, obj["metadata"]["namespace"]
        if scope.external_parent(kind, obj) or scope.makes_pods_of_groups(kind, obj):
            return True
        for _ in range(MAX_ANCESTORS):
            if (parent := scope.covering_parent(obj)) is None:
                break
            parent_kind, reference = parent
            owner = self.informer(parent_kind.name).get(Key(namespace, reference["name"]))
            if owner is None or scope.covers_child(kind, parent_kind, owner, self._workloads):
                return True
            obj = owner
        return False

    def _runs_on_foreign_workload(self, job: Job) -> bool:
        """Whether Kueue started the job as part of a kind that we lack, such as a SparkApplication."""
        name = value_at(job.object, ("spec", "template", "metadata", "annotations", keys.WORKLOAD))
        name = name or annotations_of(job.object).get(keys.WORKLOAD, "")
        key = Key(job.metadata.key.namespace, name)
        return key in self._workloads and self._workload_keys.group_of(key) is None and job.is_running()

    def _in_order_of_arrival(self, jobs: list[JobKey]) -> Steps[list[JobKey]]:
        arrivals: list[tuple[_Arrival, JobKey]] = []
        for batch in in_batches(jobs):
            arrivals += [(self._arrivals[job], job) for job in batch if job in self._arrivals]
            yield 1
        arrivals = yield from sort_in_steps(arrivals, key=lambda each: each[0])
        return [job for _, job in arrivals]

    def _note_arrival(self, job: JobKey, obj: Json) -> None:
        if job not in self._arrivals:
            metadata = obj["metadata"]
            self._arrivals[job] = _Arrival(metadata["creationTimestamp"], int(metadata["resourceVersion"]))
            self._jobs_by_namespace.move(job, job.key.namespace)
            self._groups.add(job)
        name = prebuilt_workload_of(obj)
        self._naming_prebuilt.move(job, Key(job.key.namespace, name) if name else None)

    def _forget_arrival(self, job: JobKey) -> None:
        self._arrivals.pop(job, None)
        self._jobs_by_namespace.move(job, None)
        self._naming_prebuilt.move(job, None)
        self._groups.discard(job)

    def _on_owner(self, kind: Kind, key: Key, obj: Json | None) -> None:
        """Note a change to a Job or the like. One that never had to do with a queue is passed over."""
        if kind.name not in self._scope.kinds:
            return
        if kind.groups is not None:
            self._on_owner_of_groups(kind, key, obj)
            return
        job = JobKey(kind.name, key)
        known = job in self._arrivals or job in self._workload_keys.groups() or self.pods.has_pods(job)
        if obj is None:
            self._forget_arrival(job)
        elif known or self._scope.asks_for_queue(obj):
            self._note_arrival(job, obj)
        if known or job in self._arrivals:
            self._changed.add(job)

    def _on_owner_of_groups(self, kind: Kind, key: Key, obj: Json | None) -> None:
        if not self._groups.is_news(JobKey(kind.name, key), obj):
            return
        known = self._groups.of(JobKey(kind.name, key))
        indexes = kind.groups.indexes(obj) if kind.groups and obj and self._scope.asks_for_queue(obj) else ()
        wanted = [JobKey(kind.name, key, index) for index in indexes]
        for job in wanted:
            self._note_arrival(job, obj or {})
        for job in set(known).difference(wanted):
            if not self.pods.has_pods(job):
                self._forget_arrival(job)
        self._changed.add_all(dict.fromkeys((*wanted, *known)))

    def _on_related(self, references: list[Reference]) -> None:
        jobs = (JobKey(*each) for each in references)
        self._changed.add_all(job for job in jobs if job in self._arrivals)

    def _on_pod(self, key: Key, pod: Json | None) -> None:
        job = self._scope.job_of_pod(pod) if pod else None
        if former_job := self.pods.update(key, job, pod):
            if not self.pods.has_pods(former_job) and not self._is_wanted_by_object(former_job):
                self._forget_arrival(former_job)
            self._pods_changed(former_job)
        if pod is not None and job is not None:
            # The pods of a Job do not say what the Job does, such as whether it names a prebuilt Workload.
            if job.kind != PODS_OF_WORKLOAD and not (self.has_object(job) and job in self._arrivals):
                self._note_arrival(job, pod)
            self._pods_changed(job)

    def _is_wanted_by_object(self, job: JobKey) -> bool:
        return self.has_object(job) and job.key in self.informer(job.kind)

    def _pods_changed(self, filed_under: JobKey) -> None:
        if filed_under.kind != PODS_OF_WORKLOAD:
            self._changed.add(filed_under)
        for workload in self._workloads_by_pods.members_of(filed_under):
            if job := self._workload_keys.group_of(workload):
                self._changed.add(job)

    def _on_workload(self, key: Key, workload: Json | None) -> None:
        self._decoded_workloads.pop(key, None)
        job = self._scope.job_of_workload(workload) if workload else None
        former_job = self._workload_keys.move(key, job)
        kind = self._scope.kinds.get(job.kind) if job else None
        by_workload = workload is not None and kind is not None and _has_pods_by_workload(kind)
        self._workloads_by_pods.move(key, _pods_key(workload) if workload and by_workload else None)
        if former_job is not None and former_job != job:
            self._changed.add(former_job)
        if job is not None:
            self._changed.add(job)
        elif waiting := self._naming_prebuilt.members_of(key):
            self._changed.add_all(waiting)

    def _on_namespace(self, key: Key, namespace: Json | None) -> None:
        """Look at the jobs of a namespace again if its labels have moved it into or out of the scope."""
        before = self._namespace_labels.pop(key.name, {})
        if namespace is None:
            return
        labels = self._namespace_labels[key.name] = dict(labels_of(namespace))
        if self._scope.covers(key.name, before) != self._scope.covers(key.name, labels):
            jobs = list(self._jobs_by_namespace.members_of(key.name))
            self._changed.add_found(self._in_order_of_arrival(jobs))


def _has_pods_by_workload(kind: Kind) -> bool:
    return kind.is_custom and not kind.gates_pods


def _pods_key(workload: Json) -> JobKey:
    return JobKey(PODS_OF_WORKLOAD, Key(workload["metadata"]["namespace"], slice_name(workload)))
