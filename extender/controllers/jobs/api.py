"""The job controller's calls to the API server: reading a job afresh, and making the reconciler's writes."""

from extender.controllers.jobs.cache import JobCache, JobObjects
from extender.jobs.framework.job import Job
from extender.jobs.framework.metadata import is_label_value
from extender.jobs.framework.pod_index import PodIndex
from extender.jobs.framework.scope import ORPHAN, POD, POD_GROUP, PODS_OF_WORKLOAD, JobKey, Scope
from extender.jobs.framework.workloads import read_job_workload
from extender.jobs.framework.writes import Write
from extender.kube.client import Client
from extender.kube.informer import Informer
from extender.kube.pacing import Pacer
from extender.kube.resources import PODS, WORKLOADS
from extender.queueing import keys
from extender.values.objects import Json, Key

EVENT_SOURCE = "kueue-job-controller"
REFUSED = (400, 403, 422)  # the statuses with which webhooks and admission policies say no

_MANAGED_PODS = f"{keys.MANAGED}=true"  # a label selector


async def send(client: Client, informer: Informer, write: Write) -> None:
    """Make a write, and pass its answer to the informer of its kind."""
    resource = informer.resource
    match write.verb:
        case "create":
            answer = await client.create(resource, write.body)
        case "replace":
            answer = await client.replace(resource, write.body, write.subresource)
        case "patch":
            answer = await client.patch(resource, write.key, write.body, write.subresource)
        case "delete":  # `Client.delete` drops the answer, but a pod stays through its grace period.
            answer = await client.call("DELETE", resource.path(write.key), write.body)
    if answer.get("kind") == resource.kind:
        informer.observe(answer)


class JobApi:
    """Reads and writes the objects of jobs. The answers to writes reach the cache ahead of the watches."""

    def __init__(self, client: Client, cache: JobCache, scope: Scope) -> None:
        self._client = client
        self._cache = cache
        self._scope = scope

    async def read_afresh(self, key: JobKey) -> JobObjects:
        """Read a job from the API server. Watches have no mutual order, so a cache proves no absence."""
        owner = None
        if self._cache.has_object(key):
            owner = await self._client.find(self._cache.informer(key.kind).resource, key.key)
        pods = await self._read_pods(key)
        job = self._scope.load(key, owner, pods, self._cache.owners)

        workload_keys = set(self._cache.workload_keys(key))
        if job is not None:
            workload_keys.add(Key(key.key.namespace, job.workload_name()))
        workloads = []
        for workload_key in sorted(workload_keys):
            workload = await self._client.find(WORKLOADS, workload_key)
            if workload is not None and self._is_of(workload, key, job):
                workloads.append(read_job_workload(workload, self._scope.vendor_annotations))

        if (pods_key := self._cache.pods_key(key, workloads)) != key:
            pods = await self._read_pods(pods_key)
            job = self._scope.load(key, owner, pods, self._cache.owners)
        return JobObjects(job, pods, workloads)

    async def is_name_taken(self, workload_key: Key, job: JobKey) -> bool:
        """Whether a Workload of this name exists and is not the job's. The cache learns of it either way."""
        workload = await self._client.find(WORKLOADS, workload_key)
        if workload is None:
            return False
        self._cache.informer(WORKLOADS.kind).observe(workload)
        return self._scope.job_of_workload(workload) != job

    async def write(self, write: Write) -> None:
        await send(self._client, self._cache.informer(write.kind), write)

    def _is_of(self, workload: Json, key: JobKey, job: Job | None) -> bool:
        is_named = job is not None and job.metadata.prebuilt_workload == workload["metadata"]["name"]
        return self._scope.job_of_workload(workload) == key or (is_named and self._cache.may_adopt(workload))

    async def _read_pods(self, job: JobKey) -> PodIndex:
        pods = PodIndex()
        if job.kind == POD:
            if pod := await self._client.find(PODS, job.key):
                self._add_if_own(pods, job, pod)
            return pods
        for selector in self._selectors_for_pods(job):
            async for page in self._client.pages(PODS, job.key.namespace, labelSelector=selector):
                pacer = Pacer()
                await pacer.pause()  # Parsing the page was work enough for one step.
                for pod in page["items"]:
                    self._add_if_own(pods, job, pod)
                    if pacer.is_due():
                        await pacer.pause()
        return pods

    def _selectors_for_pods(self, job: JobKey) -> list[str]:
        """Return label selectors that between them find all the job's gated pods, and few others."""
        if job.kind == POD_GROUP:
            # A pod can name its group in an annotation instead, and may then have the label with no value.
            values = f"{job.key.name}," if is_label_value(job.key.name) else ""
            label = keys.POD_GROUP_NAME
            return [f"{_MANAGED_PODS},{label} in ({values})", f"{_MANAGED_PODS},!{label}"]
        if job.kind == PODS_OF_WORKLOAD:
            return [f"{keys.POD_SET},{keys.MANAGED}!=true"]
        if job.kind == ORPHAN or not self._cache.pods.has_pods(job):
            return []
        kind = self._scope.kinds.get(job.kind)
        if kind and kind.groups and job.group_index is not None:
            return [f"{_MANAGED_PODS},{kind.groups.selector(job.key.name)}"]
        return [keys.POD_SET if kind and kind.covers_children else _MANAGED_PODS]

    def _add_if_own(self, pods: PodIndex, job: JobKey, pod: Json) -> None:
        if self._scope.job_of_pod(pod) == job:
            pods.put(self._cache.pods.decode(job, pod))
