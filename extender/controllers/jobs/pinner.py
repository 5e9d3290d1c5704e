"""Carries out the plans of `extender.jobs.pinning`."""

import asyncio
import math
import time
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import NamedTuple

from extender.controllers.jobs.api import EVENT_SOURCE, REFUSED, send
from extender.controllers.jobs.topology_pods import PodSetPods, TopologyPods
from extender.engine import Engine
from extender.jobs.framework.workloads import JobWorkload, read_job_workload
from extender.jobs.pinning import writes
from extender.jobs.pinning.plan import PodSetState, plan_pod_set
from extender.jobs.pinning.pods import TopologyPod
from extender.jobs.pinning.ranks import numbering_of
from extender.kube.client import Client
from extender.kube.errors import ApiError, ConflictError, NotFoundError
from extender.kube.events import Recorder
from extender.kube.informers import Informers
from extender.kube.pacing import run_paced
from extender.kube.resources import PODS, WORKLOADS
from extender.kube.workqueue import WorkQueue
from extender.placement.ledger.entries import PodSetKey
from extender.placement.ledger.holds import DomainsChanged
from extender.values.bus import SetAside
from extender.values.events import Event
from extender.values.objects import Json, Key
from extender.values.steps import in_batches
from extender.values.topology import Domain, Levels

_WRITES_AT_ONCE = 8
# A plan looks at every pod of its pod set. So news is collected for a time that grows with the pod set, and
# pods that come one by one keep us busy for only a small part of the time.
_SECONDS_PER_POD = 0.0001


class _Step(NamedTuple):
    """What to do with one pod. With no domain, it is ended."""

    pod: TopologyPod
    levels: Levels
    domain: Domain | None


class Pinner:
    """Pins the pods that wait behind the topology gate, whatever their kind of job.

    Only this controller fills a domain, and only one worker has a pod set at a time. The answer to each
    write reaches the cache before the next plan is made, so no plan overlooks a place that we have given out.
    """

    def __init__(self, client: Client, informers: Informers, engine: Engine, recorder: Recorder) -> None:
        self._client = client
        self._engine = engine
        self._recorder = recorder
        self._queue = WorkQueue("pods of", self._try_to_reconcile)
        self._pods = TopologyPods()
        self._outdated: dict[PodSetKey, bool] = {}  # for each plan under way: has its Workload changed?
        self._pod_informer = informers.of(PODS)
        self._pod_informer.subscribe(self._on_pod)
        self._workloads = informers.of(WORKLOADS, keep=True)
        self._workloads.subscribe(self._on_workload)
        engine.bus.subscribe(DomainsChanged, lambda notice: self._look_at(notice.key))

    async def run(self) -> None:
        """Work until cancelled. It is called once for each spell as leader."""
        await self._queue.run(self._unsettled_pod_sets)

    def _unsettled_pod_sets(self) -> list[PodSetKey]:
        found = []
        for workload in self._pods.workloads():
            pod_sets = self._pods.pod_sets_of(workload)
            found += [PodSetKey(workload, name) for name, pods in pod_sets.items() if pods.without_node]
        return found

    def _unsettled_pods(self, key: PodSetKey) -> PodSetPods | None:
        """Return the pods of a pod set, unless all of them have a node."""
        pods = self._pods.pod_sets_of(key.workload).get(key.pod_set)
        return pods if pods and pods.without_node else None

    def _look_at(self, key: PodSetKey) -> None:
        if pods := self._unsettled_pods(key):
            self._queue.add_after(key, len(pods.pods) * _SECONDS_PER_POD)

    def _on_pod(self, key: Key, obj: Json | None) -> None:
        for pod in self._pods.update(key, obj):
            self._look_at(PodSetKey(pod.workload, pod.pod_set))

    def _on_workload(self, key: Key, _workload: Json | None) -> None:
        for name in self._pods.pod_sets_of(key):
            if (pod_set := PodSetKey(key, name)) in self._outdated:
                self._outdated[pod_set] = True
            self._look_at(pod_set)

    async def _try_to_reconcile(self, key: PodSetKey) -> None:
        stored = self._workloads.get(key.workload) if self._unsettled_pods(key) else None
        if stored is None:
            return
        self._outdated[key] = False
        try:
            await self._carry_out(key, await self._plan(key, read_job_workload(stored)))
        except Exception as error:
            if not isinstance(error, ApiError) and not self._queue.failures(key):
                uid = stored["metadata"]["uid"]
                self._engine.bus.publish(
                    SetAside(WORKLOADS.api_version, WORKLOADS.kind, key.workload, uid, error)
                )
            raise
        finally:
            del self._outdated[key]

    async def _plan(self, key: PodSetKey, workload: JobWorkload) -> Iterable[_Step]:
        members, admission = self._unsettled_pods(key), workload.status.admission
        pod_set = next((each for each in workload.pod_sets if each.name == key.pod_set), None)
        if not (members and admission and pod_set and workload.may_run) or workload.is_finished:
            return ()
        pods = list(members.pods.values())
        assigned = admission.assignment_of(key.pod_set)
        if assigned.topology is None:
            # An operator may have kept the gate from an earlier admission, which had domains.
            return () if assigned.has_topology else (_Step(pod, (), ()) for pod in pods if pod.is_waiting)

        held = self._engine.holds.places_by_domain(key)
        numbering = numbering_of(workload, pod_set)
        state = PodSetState(assigned.topology, numbering, pods, held, dict(members.in_doubt))
        plan = await run_paced(plan_pod_set(state, self._labels_of_node, time.time()))
        if plan.look_again_at < math.inf:
            self._queue.add_after(key, plan.look_again_at - time.time())
        levels = assigned.topology.levels
        return chain(
            (_Step(pod, levels, None) for pod in plan.strays),
            (_Step(pod, levels, domain) for pod, domain in plan.pins),
        )

    def _labels_of_node(self, name: str) -> Mapping[str, str]:
        node = self._engine.ledger.node(name)
        return node.labels if node else {}

    async def _carry_out(self, key: PodSetKey, steps: Iterable[_Step]) -> None:
        """Take the steps, a few at a time. A pod whose write is refused holds up no other."""
        refusal = None
        for batch in in_batches(steps, _WRITES_AT_ONCE):
            if self._outdated[key]:
                return  # That news has queued the pod set again.
            for error in await asyncio.gather(*map(self._take, batch), return_exceptions=True):
                if isinstance(error, ApiError) and error.status in REFUSED:
                    refusal = error
                elif error is not None:
                    raise error
        if refusal is not None:
            raise refusal

    async def _take(self, step: _Step) -> None:
        pod, levels, domain = step
        if not self._pods.is_current(pod):
            return
        try:
            if domain is None:
                for write in writes.end_stray(pod, time.time()):
                    await send(self._client, self._pod_informer, write)
                self._record(pod, writes.STRAY)
            else:
                self._pods.note_sending(pod, domain)
                labels = dict(zip(levels, domain, strict=True))
                await send(self._client, self._pod_informer, writes.pin(pod, labels))
        except (ConflictError, NotFoundError):
            return  # The watch will bring what has changed.
        except ApiError as error:
            if error.status in REFUSED and not self._queue.failures(PodSetKey(pod.workload, pod.pod_set)):
                self._record(pod, Event("FailedToPin", f"Will be retried: {error}", warning=True))
            raise

    def _record(self, pod: TopologyPod, event: Event) -> None:
        self._recorder.record(
            PODS, pod.key, pod.uid, event.reason, event.message, warning=event.warning, source=EVENT_SOURCE
        )
