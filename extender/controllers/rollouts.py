"""Telling a Deployment that a replica waits in its queue. Kubernetes shows only that the pod is gated."""

from collections import OrderedDict

from extender.engine import Engine
from extender.jobs.framework.metadata import controller_of
from extender.jobs.kinds.deployment import TEMPLATE_HASH, deployment_of
from extender.kube.client import Client
from extender.kube.events import Recorder
from extender.kube.resources import DEPLOYMENTS, PODS
from extender.kube.workqueue import WorkQueue
from extender.queueing.notices import WaitChanged
from extender.sync.queues import QueueSync
from extender.values.objects import Json, Key

_PATIENCE_SECONDS = 2  # A replica often starts within it.
_REPEAT_SECONDS = 1800  # Kubernetes keeps an event for an hour.
_REMEMBERED = 4096
_SURGE_ADVICE = (
    "The old replicas keep their quota and cards until it is ready; with maxSurge: 0 and maxUnavailable: 1, "
    "one of them goes first. "
)

_Revision = tuple[str, str]  # a namespace, and the hash of a pod template


class RolloutWarnings:
    """Records one event for each revision of a Deployment that has a waiting pod."""

    def __init__(self, client: Client, engine: Engine, sync: QueueSync, recorder: Recorder) -> None:
        self._client = client
        self._engine = engine
        self._sync = sync
        self._recorder = recorder
        self._latest: OrderedDict[_Revision, Key] = OrderedDict()  # the Workload last heard to wait
        self._queue: WorkQueue[_Revision] = WorkQueue("rollout", self._warn, workers=1)
        self._warned_at: dict[_Revision, float] = {}
        engine.bus.subscribe(WaitChanged, self._on_wait)

    async def run(self) -> None:
        await self._queue.run()

    def _on_wait(self, notice: WaitChanged) -> None:
        entry = self._engine.queues.entries.get(notice.key)
        pod_sets = entry.workload.pod_sets if entry else ()
        constraints = pod_sets[0].template.request.constraints if pod_sets else None
        if constraints is None or not (template_hash := dict(constraints.labels).get(TEMPLATE_HASH)):
            return
        revision = notice.key.namespace, template_hash
        self._latest[revision] = notice.key
        if len(self._latest) > _REMEMBERED:
            self._warned_at.pop(self._latest.popitem(last=False)[0], None)
        if self._engine.clock() > self._warned_at.get(revision, 0) + _REPEAT_SECONDS:
            self._queue.add_after(revision, _PATIENCE_SECONDS)

    async def _warn(self, revision: _Revision) -> None:
        key = self._latest.get(revision)
        entry = self._engine.queues.entries.get(key) if key else None
        if key is None or entry is None or not entry.workload.waiting:
            return
        owner = controller_of(self._sync.workloads.get(key) or {"metadata": {}})
        pod = owner and await self._client.find(PODS, Key(key.namespace, owner["name"]))
        name = Key(key.namespace, deployment_of(pod) if pod else "")
        deployment = await self._client.find(DEPLOYMENTS, name) if name.name else None
        if revision in self._latest:
            self._warned_at[revision] = self._engine.clock()
        if deployment is not None:
            advice = _SURGE_ADVICE if _keeps_old_replicas(deployment) else ""
            reason = self._sync.reason_written_on(key)
            message = (
                f"A replica waits in LocalQueue {entry.workload.queue.name}. {advice}The queue says: {reason}"
            )
            uid = deployment["metadata"]["uid"]
            self._recorder.record(DEPLOYMENTS, name, uid, "ReplicaWaiting", message, warning=True)


def _keeps_old_replicas(deployment: Json) -> bool:
    """Whether a rollout is under way that starts new replicas before it stops old ones."""
    status, strategy = deployment.get("status") or {}, deployment["spec"]["strategy"]
    surges = (strategy.get("rollingUpdate") or {}).get("maxSurge", 0) not in (0, "0%")
    return surges and bool(status.get("replicas", 0) > status.get("updatedReplicas", 0))
