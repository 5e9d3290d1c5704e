"""The objects that make up each job, kept up to date from the watches."""

from functools import partial
from typing import NamedTuple

from extender.controllers.jobs.feeder import Feeder
from extender.controllers.jobs.grouping import Grouping
from extender.jobs.framework.job import Job
from extender.jobs.framework.pod_index import PodIndex
from extender.jobs.framework.pods import GatedPod, read_pod
from extender.jobs.framework.scope import MAX_ANCESTORS, POD, JobKey, Scope
from extender.jobs.framework.workloads import JobWorkload, read_job_workload
from extender.kube.informer import Informer
from extender.kube.informers import Informers
from extender.kube.resources import NAMESPACES, PODS, WORKLOADS, Resource
from extender.queueing import keys
from extender.values.objects import Json, Key, annotations_of, labels_of
from extender.values.steps import Steps, in_batches, sort_in_steps


class UnreadablePodError(Exception):
    """A pod could not be decoded, so nothing can be decided about its job."""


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


class _UnreadablePod(NamedTuple):
    subject: Subject
    error: Exception


class _Arrival(NamedTuple):
    """Sorts jobs by when they came. Creation times have whole seconds, so versions break the ties."""

    created: str
    first_seen_version: int


class JobCache:
    """Files every watched object under its job, and passes the jobs that have changed to `changed`."""

    def __init__(self, informers: Informers, scope: Scope, changed: Feeder[JobKey]) -> None:
        self._scope = scope
        self._changed = changed
        self._pod_keys: Grouping[Key, JobKey] = Grouping()
        self._pods: dict[JobKey, PodIndex] = {}
        self._unreadable_pods: dict[JobKey, dict[Key, _UnreadablePod]] = {}
        self._workload_keys: Grouping[Key, JobKey] = Grouping()
        self._decoded_workloads: dict[Key, JobWorkload] = {}
        self._arrivals: dict[JobKey, _Arrival] = {}
        self._jobs_by_namespace: Grouping[JobKey, str] = Grouping()
        self._namespace_labels: dict[str, dict[str, str]] = {}

        self._owners = {
            name: informers.of(Resource(kind.api_version, name, kind.plural), keep=True)
            for name, kind in scope.kinds.items()
            if kind.load
        }
        for name, informer in self._owners.items():
            informer.subscribe(partial(self._on_owner, name))
        # Pods are watched even if their frameworks are off: some may still carry our gate or finalizer.
        # It is the watch of all pods, since no label tells those of an elastic job from any other job's.
        pods = informers.of(PODS)
        pods.subscribe(self._on_pod)
        self._workloads = informers.of(WORKLOADS, keep=True)
        self._workloads.subscribe(self._on_workload)
        self._informers = self._owners | {POD: pods, WORKLOADS.kind: self._workloads}
        if scope.selector:
            informers.of(NAMESPACES).subscribe(self._on_namespace)

    def informer(self, kind: str) -> Informer:
        return self._informers[kind]

    def has_object(self, job: JobKey) -> bool:
        """Whether the job's kind is one of an object beside its pods, such as a Job or a StatefulSet."""
        return job.kind in self._owners

    def has_pods(self, job: JobKey) -> bool:
        return bool(self._pod_keys.members_of(job))

    def workload_keys(self, job: JobKey) -> list[Key]:
        return sorted(self._workload_keys.members_of(job))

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
        for subject, error in self._unreadable_pods.get(job, {}).values():
            raise UnreadablePodError(f"cannot decode pod {subject.key}: {error!r}") from error
        owner = self._owners[job.kind].get(job.key) if self.has_object(job) else None
        pods = self._pods.get(job) or PodIndex()
        workloads = []
        for key in self.workload_keys(job):
            workload = self._decoded_workloads.get(key)
            if workload is None and (stored := self._workloads.get(key)):
                workload = read_job_workload(stored, self._scope.vendor_annotations)
                # Only a job with many pods changes far more often than its Workload. To keep the records
                # of all the others would cost much memory and save little.
                if len(pods) > 1:
                    self._decoded_workloads[key] = workload
            if workload is not None:
                workloads.append(workload)
        return JobObjects(self._scope.load(job, owner, pods), pods, workloads)

    def subject_of(self, job: JobKey) -> Subject | None:
        """Return the job's own object, else one of its pods, else its Workload. It decodes none of them."""
        if self.has_object(job) and (owner := self._owners[job.kind].get(job.key)):
            return Subject(self._owners[job.kind].resource, job.key, owner["metadata"]["uid"])
        for unreadable in self._unreadable_pods.get(job, {}).values():
            return unreadable.subject
        if pods := self._pods.get(job):
            eldest = pods.all().eldest()
            return Subject(PODS, eldest.key, eldest.uid)
        for key in self.workload_keys(job):
            if workload := self._workloads.get(key):
                return Subject(WORKLOADS, key, workload["metadata"]["uid"])
        return None

    def decode_pod(self, job: JobKey, pod: Json) -> GatedPod:
        """Decode a pod of the job, unless that version of it has been decoded already."""
        metadata = pod["metadata"]
        known = self._pods[job].get(metadata["name"]) if job in self._pods else None
        if known is not None and known.resource_version == metadata["resourceVersion"]:
            return known
        owner = None
        if self.has_object(job):
            owner = self._scope.gating_owner(pod) or self._scope.elastic_owner(pod)
        return read_pod(pod, owner["uid"] if owner else "", self._scope.vendor_annotations)

    def is_queued(self, job: Job) -> bool:
        """Whether the job's labels and namespace ask for a Workload, and no ancestor's Workload covers it."""
        scope, obj, namespace = self._scope, job.object, job.metadata.key.namespace
        if not scope.handles(job.kind, obj) or not scope.asks_for_queue(obj):
            return False
        if not scope.covers(namespace, self._namespace_labels.get(namespace, {})):
            return False
        if scope.external_parent(job.kind, obj) or self._runs_on_foreign_workload(job):
            return False
        for _ in range(MAX_ANCESTORS):
            if (parent := scope.covering_parent(obj)) is None:
                break
            kind, reference = parent
            owner = self._owners[kind.kind].get(Key(namespace, reference["name"]))
            if owner is None or scope.asks_for_queue(owner) or scope.external_parent(kind.kind, owner):
                return False
            obj = owner
        return True

    def _runs_on_foreign_workload(self, job: Job) -> bool:
        """Whether Kueue started the job as part of a kind that we lack, such as a JobSet."""
        template = job.object["spec"].get("template", job.object)
        name = annotations_of(template).get(keys.WORKLOAD, "")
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

    def _forget_arrival(self, job: JobKey) -> None:
        self._arrivals.pop(job, None)
        self._jobs_by_namespace.move(job, None)

    def _on_owner(self, kind: str, key: Key, obj: Json | None) -> None:
        """Note a change to a Job or the like. One that never had to do with a queue is passed over."""
        job = JobKey(kind, key)
        known = job in self._arrivals or job in self._workload_keys.groups() or self.has_pods(job)
        if obj is None:
            self._forget_arrival(job)
        elif known or self._scope.asks_for_queue(obj):
            self._note_arrival(job, obj)
        if known or job in self._arrivals:
            self._changed.add(job)

    def _on_pod(self, key: Key, pod: Json | None) -> None:
        job = self._scope.job_of_pod(pod) if pod else None
        former_job = self._pod_keys.move(key, job)
        if former_job is not None and former_job != job:
            self._remove_pod(former_job, key)
            self._changed.add(former_job)
        if pod is not None and job is not None:
            self._note_arrival(job, pod)
            self._put_pod(job, key, pod)
            self._changed.add(job)

    def _put_pod(self, job: JobKey, key: Key, pod: Json) -> None:
        """Decode the pod into its job's index. A failure is kept, and raised when the job is reconciled."""
        if job not in self._pods:
            self._pods[job] = PodIndex()
        self._forget_unreadable(job, key)
        try:
            self._pods[job].put(self.decode_pod(job, pod))
        except Exception as error:
            subject = Subject(PODS, key, pod["metadata"]["uid"])
            self._unreadable_pods.setdefault(job, {})[key] = _UnreadablePod(subject, error)

    def _forget_unreadable(self, job: JobKey, key: Key) -> None:
        unreadable = self._unreadable_pods.get(job, {})
        if unreadable.pop(key, None) and not unreadable:
            del self._unreadable_pods[job]

    def _remove_pod(self, job: JobKey, key: Key) -> None:
        self._pods[job].remove(key.name)
        self._forget_unreadable(job, key)
        if not self.has_pods(job):
            del self._pods[job]
            if not (self.has_object(job) and job.key in self._owners[job.kind]):
                self._forget_arrival(job)

    def _on_workload(self, key: Key, workload: Json | None) -> None:
        self._decoded_workloads.pop(key, None)
        job = self._scope.job_of_workload(workload) if workload else None
        former_job = self._workload_keys.move(key, job)
        if former_job is not None and former_job != job:
            self._changed.add(former_job)
        if job is not None:
            self._changed.add(job)

    def _on_namespace(self, key: Key, namespace: Json | None) -> None:
        """Look at the jobs of a namespace again if its labels have moved it into or out of the scope."""
        before = self._namespace_labels.pop(key.name, {})
        if namespace is None:
            return
        labels = self._namespace_labels[key.name] = dict(labels_of(namespace))
        if self._scope.covers(key.name, before) != self._scope.covers(key.name, labels):
            jobs = list(self._jobs_by_namespace.members_of(key.name))
            self._changed.add_found(self._in_order_of_arrival(jobs))
