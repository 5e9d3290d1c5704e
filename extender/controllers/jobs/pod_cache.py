"""The pods that jobs need to know of, each filed under its job."""

from typing import NamedTuple

from extender.jobs.framework.pod_index import PodIndex
from extender.jobs.framework.pods import LEADER, WORKER, GatedPod, read_pod
from extender.jobs.framework.scope import PODS_OF_WORKLOAD, JobKey, Scope
from extender.jobs.framework.templates import MAIN
from extender.queueing import keys
from extender.values.grouping import Grouping
from extender.values.objects import Json, Key, labels_of


class UnreadablePodError(Exception):
    """A pod could not be decoded, so nothing can be decided about its job."""


class _UnreadablePod(NamedTuple):
    uid: str
    error: Exception


class PodCache:
    """Keeps a `PodIndex` for each job that has pods."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._keys: Grouping[Key, JobKey] = Grouping()
        self._indexes: dict[JobKey, PodIndex] = {}
        self._unreadable: dict[JobKey, dict[Key, _UnreadablePod]] = {}

    def has_pods(self, job: JobKey) -> bool:
        return bool(self._keys.members_of(job))

    def index_of(self, job: JobKey) -> PodIndex:
        """Return the job's pods, or raise `UnreadablePodError`."""
        for key, (_, error) in self._unreadable.get(job, {}).items():
            raise UnreadablePodError(f"cannot decode pod {key}: {error!r}") from error
        return self._indexes.get(job) or PodIndex()

    def any_pod(self, job: JobKey) -> tuple[Key, str] | None:
        """Return the key and the UID of a pod that cannot be read, or else of the eldest."""
        for key, unreadable in self._unreadable.get(job, {}).items():
            return key, unreadable.uid
        if pods := self._indexes.get(job):
            eldest = pods.all().eldest()
            return eldest.key, eldest.uid
        return None

    def update(self, key: Key, job: JobKey | None, pod: Json | None) -> JobKey | None:
        """File the pod under this job, or under none. Return the job that it has left, if any."""
        former_job = self._keys.move(key, job)
        if former_job is not None and former_job != job:
            self._remove(former_job, key)
        if pod is not None and job is not None:
            self._put(job, key, pod)
        return former_job if former_job != job else None

    def decode(self, job: JobKey, pod: Json) -> GatedPod:
        """Decode a pod of the job, unless that version of it has been decoded already."""
        metadata, scope = pod["metadata"], self._scope
        known = self._indexes[job].get(metadata["name"]) if job in self._indexes else None
        if known is not None and known.resource_version == metadata["resourceVersion"]:
            return known
        if job.kind == PODS_OF_WORKLOAD:
            return read_pod(pod, pod_set=labels_of(pod).get(keys.POD_SET) or MAIN)
        if in_group := scope.place_in_group(pod):
            return read_pod(pod, pod_set=LEADER if in_group[1].is_leader else WORKER)
        has_owner = job.kind in scope.kinds and scope.kinds[job.kind].load is not None
        owner = (scope.gating_owner(pod) or scope.elastic_owner(pod)) if has_owner else None
        return read_pod(pod, owner["uid"] if owner else "", scope.vendor_annotations)

    def _put(self, job: JobKey, key: Key, pod: Json) -> None:
        """Decode the pod into its job's index. A failure is kept, and raised when the job is reconciled."""
        if job not in self._indexes:
            self._indexes[job] = PodIndex()
        self._forget_unreadable(job, key)
        try:
            self._indexes[job].put(self.decode(job, pod))
        except Exception as error:
            self._unreadable.setdefault(job, {})[key] = _UnreadablePod(pod["metadata"]["uid"], error)

    def _forget_unreadable(self, job: JobKey, key: Key) -> None:
        unreadable = self._unreadable.get(job, {})
        if unreadable.pop(key, None) and not unreadable:
            del self._unreadable[job]

    def _remove(self, job: JobKey, key: Key) -> None:
        self._indexes[job].remove(key.name)
        self._forget_unreadable(job, key)
        if not self.has_pods(job):
            del self._indexes[job]
