"""The objects that make up each job: indexed from the watches, read afresh on demand, and written."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import NamedTuple

from extender.jobs.framework.job import Job
from extender.jobs.framework.scope import MAX_ANCESTORS, ORPHAN, POD, POD_GROUP, JobKey, Scope
from extender.jobs.framework.writes import Write
from extender.kube.client import Client
from extender.kube.informer import Informer
from extender.kube.informers import Informers
from extender.kube.resources import NAMESPACES, PODS, WORKLOADS, Resource
from extender.queueing import keys
from extender.values.objects import Json, Key, labels_of

_MANAGED = f"{keys.MANAGED}=true"


class JobObjects(NamedTuple):
    job: Job | None
    pods: list[Json]
    workloads: list[Json]


class _Index:
    """Which job each pod, or each Workload, belongs to."""

    def __init__(self) -> None:
        self.members: dict[JobKey, set[Key]] = {}
        self._jobs: dict[Key, JobKey] = {}

    def move(self, key: Key, job: JobKey | None) -> list[JobKey]:
        """Returns the jobs that this touches."""
        before = self._jobs.pop(key, None)
        if before is not None:
            self.members[before].discard(key)
            if not self.members[before]:
                del self.members[before]
        if job is not None:
            self._jobs[key] = job
            self.members.setdefault(job, set()).add(key)
        return [each for each in dict.fromkeys((before, job)) if each is not None]

    def of(self, job: JobKey) -> list[Key]:
        return sorted(self.members.get(job, ()))


class JobCache:
    def __init__(
        self, client: Client, informers: Informers, scope: Scope, changed: Callable[[JobKey], None]
    ) -> None:
        self._client = client
        self._scope = scope
        self._changed = changed
        self._pods, self._workloads = _Index(), _Index()
        self._arrivals: dict[JobKey, tuple[str, int]] = {}
        self._namespaces: dict[str, dict[str, str]] = {}
        self._owners = {
            name: informers.of(Resource(kind.api_version, name, kind.plural), keep=True)
            for name, kind in scope.kinds.items()
            if kind.load
        }
        # Pods are watched even if their frameworks are off: some may still carry our gate or finalizer.
        self._informers: dict[str, Informer] = self._owners | {
            POD: informers.of(PODS, keep=True, labelSelector=_MANAGED),
            WORKLOADS.kind: informers.of(WORKLOADS, keep=True),
        }
        for name, informer in self._owners.items():
            informer.subscribe(partial(self._on_owner, name))
        self._informers[POD].subscribe(self._on_pod)
        self._informers[WORKLOADS.kind].subscribe(self._on_workload)
        if scope.selector:
            informers.of(NAMESPACES).subscribe(self._on_namespace)

    def jobs(self) -> list[JobKey]:
        """Every job, in order of arrival, and then those of which only a Workload is left."""
        gone = [job for job in self._workloads.members if job not in self._arrivals]
        return sorted(self._arrivals, key=self._arrivals.__getitem__) + gone

    def withholding(self, workload: Key) -> AbstractContextManager[None]:
        return self._informers[WORKLOADS.kind].withholding(workload)

    def resource(self, kind: str) -> Resource:
        return self._informers[kind].resource

    def is_queued(self, job: Job) -> bool:
        obj = job.object
        if not self._scope.handles(job.kind, obj):
            return False
        namespace = obj["metadata"]["namespace"]
        if not self._scope.asks(obj) or not self._scope.covers(
            namespace, self._namespaces.get(namespace, {})
        ):
            return False
        for _ in range(MAX_ANCESTORS):
            if (parent := self._scope.parent(obj)) is None:
                break
            kind, reference = parent
            owner = self._owners[kind.kind].get(Key(namespace, reference["name"]))
            if owner is None or self._scope.asks(owner):
                return False
            obj = owner
        return True

    def cached(self, job: JobKey) -> JobObjects:
        owner = self._owners[job.kind].get(job.key) if job.kind in self._owners else None
        pods = [pod for key in self._pods.of(job) if (pod := self._informers[POD].get(key))]
        found = [
            each for key in self._workloads.of(job) if (each := self._informers[WORKLOADS.kind].get(key))
        ]
        return JobObjects(self._scope.load(job, owner, pods), pods, found)

    async def fresh(self, job: JobKey) -> JobObjects:
        """The same from the API server. Watches have no mutual order, so a cache proves no absence."""
        owner = (
            await self._client.find(self.resource(job.kind), job.key) if job.kind in self._owners else None
        )
        pods = []
        if job.kind == POD:
            pods = list(filter(None, [await self._client.find(PODS, job.key)]))
        elif job.kind == POD_GROUP or (job.kind != ORPHAN and job in self._pods.members):
            pods = await self._client.items(PODS, job.key.namespace, labelSelector=_MANAGED)
        pods = [pod for pod in pods if self._scope.job_of_pod(pod) == job]
        loaded = self._scope.load(job, owner, pods)
        names = set(self._workloads.of(job))
        if loaded is not None:
            names.add(Key(job.key.namespace, loaded.workload_metadata()["name"]))
        found = [await self._client.find(WORKLOADS, name) for name in sorted(names)]
        return JobObjects(loaded, pods, [w for w in found if w and self._scope.job_of_workload(w) == job])

    async def look_up_workload(self, key: Key) -> Json | None:
        if workload := await self._client.find(WORKLOADS, key):
            self._informers[WORKLOADS.kind].observe(workload)
        return workload

    async def write(self, write: Write) -> None:
        informer = self._informers[write.kind]
        resource = informer.resource
        match write.verb:
            case "create":
                answer = await self._client.create(resource, write.body)
            case "replace":
                answer = await self._client.replace(resource, write.body, write.subresource)
            case "patch":
                answer = await self._client.patch(resource, write.key, write.body, write.subresource)
            case "delete":  # Called directly for the answer: a pod stays through its grace period.
                answer = await self._client.call("DELETE", resource.path(write.key), write.body)
        if answer.get("kind") == resource.kind:
            informer.observe(answer)

    def _arrive(self, job: JobKey, obj: Json) -> None:
        metadata = obj["metadata"]
        self._arrivals.setdefault(job, (metadata["creationTimestamp"], int(metadata["resourceVersion"])))

    def _on_owner(self, kind: str, key: Key, obj: Json | None) -> None:
        job = JobKey(kind, key)
        known = job in self._arrivals or job in self._workloads.members or job in self._pods.members
        if obj is None:
            self._arrivals.pop(job, None)
        elif known or self._scope.asks(obj):
            self._arrive(job, obj)
        if known or job in self._arrivals:
            self._changed(job)

    def _on_pod(self, key: Key, pod: Json | None) -> None:
        current = self._scope.job_of_pod(pod) if pod else None
        if pod and current:
            self._arrive(current, pod)
        for job in self._pods.move(key, current):
            owned = job.kind in self._owners and job.key in self._owners[job.kind]
            if job not in self._pods.members and not owned:
                self._arrivals.pop(job, None)
            self._changed(job)

    def _on_workload(self, key: Key, workload: Json | None) -> None:
        for job in self._workloads.move(key, self._scope.job_of_workload(workload) if workload else None):
            self._changed(job)

    def _on_namespace(self, key: Key, namespace: Json | None) -> None:
        before = self._namespaces.pop(key.name, {})
        if namespace is not None:
            labels = self._namespaces[key.name] = dict(labels_of(namespace))
            if self._scope.covers(key.name, before) != self._scope.covers(key.name, labels):
                for job in self.jobs():
                    if job.key.namespace == key.name:
                        self._changed(job)
