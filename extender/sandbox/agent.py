"""The kubelet of every node: admits the pods bound to it in order, then runs and ends them."""

import asyncio
import math
import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass

from extender.kube.client import Client
from extender.kube.errors import ApiError
from extender.kube.events import Recorder
from extender.kube.informer import Informer
from extender.kube.resources import NODES, PODS, RESOURCE_CLAIMS
from extender.kube.workqueue import WorkQueue
from extender.sandbox import hami, keys, pods
from extender.sandbox.heartbeat import Heartbeats
from extender.sandbox.plugins.calls import AllocateError, WrongPodError
from extender.sandbox.plugins.cambricon import CambriconPlugin
from extender.sandbox.plugins.node_lock import HamiPlugin
from extender.sandbox.pods import ADMISSION_ERROR, Rejection
from extender.values.conditions import is_true
from extender.values.objects import Json, Key, annotations_of, key_of
from extender.values.quantities import parse_amount
from extender.values.timestamps import parse_time

_EXIT_ON_SIGTERM = 143


@dataclass(eq=False)
class _Resident:
    """A pod bound to a node. It waits for admission until it is `admitted` or has a `rejection`."""

    node: str
    pod: Json  # as last seen
    requests: Counter[str]
    admitted: bool
    rejection: Rejection | None = None
    finished: bool = False
    gone: bool = False
    running_since: float | None = None


class Agent:
    """Plays the kubelet of every node.

    One work queue admits each node's pods in order of arrival. Another moves each pod through its life.
    Like a real kubelet, it goes through the admission of a pod even if that has been deleted meanwhile.
    """

    def __init__(self, client: Client) -> None:
        self.rejections: list[tuple[Key, Rejection]] = []  # These outlive their pods.
        self._client = client
        self._nodes = Informer(client, NODES, keep=True)
        self._pods = Informer(client, PODS, keep=True, fieldSelector="spec.nodeName!=")
        self._hami = HamiPlugin(client, self._pods_on)
        self._cambricon = CambriconPlugin(client, self._pods_on)
        self._residents: dict[Key, _Resident] = {}
        self._by_node: defaultdict[str, dict[Key, _Resident]] = defaultdict(dict)
        self._arrivals: defaultdict[str, deque[_Resident]] = defaultdict(deque)  # still to be admitted
        self._recorder = Recorder(client)
        self._heartbeats = Heartbeats(client, lambda node: node in self._awake and not self._arrivals[node])
        self._nodes.subscribe(self._heartbeats.on_node)
        self._admissions = WorkQueue("admit on", self._admit_waiting, workers=64)
        self._lives = WorkQueue("run", self._advance, workers=16)
        self._nodes.subscribe(self._on_node)
        self._pods.subscribe(self._on_pod)
        self._awake: set[str] = set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            queues = (self._admissions, self._lives, self._recorder, self._heartbeats, self._cambricon)
            for part in (*queues, self._nodes, self._pods):
                group.create_task(part.run())

    def _on_node(self, key: Key, node: Json | None) -> None:
        if node is None:
            self._forget_deleted_arrivals(key.name)
        if node is None or keys.PAUSED in annotations_of(node):
            self._awake.discard(key.name)
        elif key.name not in self._awake:
            self._awake.add(key.name)
            self._admissions.add(key.name)
            for pod in self._by_node.get(key.name, ()):
                self._lives.add(pod)

    def _on_pod(self, key: Key, pod: Json | None) -> None:
        if pod is None:
            if resident := self._residents.pop(key, None):
                del self._by_node[resident.node][key]
                resident.gone = True
                if resident.node in self._awake:
                    self._cambricon.on_deleted(resident.pod)
                if self._nodes.get(Key("", resident.node)) is None:
                    self._forget_deleted_arrivals(resident.node)
            self._lives.cancel_timer(key)
            return
        if key not in self._residents:
            admitted = "startTime" in pod["status"] or keys.ADMITTED in annotations_of(pod)
            resident = _Resident(pod["spec"]["nodeName"], pod, pods.pod_requests(pod), admitted)
            self._residents[key] = self._by_node[resident.node][key] = resident
            if not admitted and not pods.is_finished(pod):
                self._arrivals[resident.node].append(resident)
                self._admissions.add(resident.node)
        self._residents[key].pod = pod
        self._residents[key].finished = pods.is_finished(pod)
        self._lives.add(key)

    def _forget_deleted_arrivals(self, node: str) -> None:
        """Forget the deleted pods of a node that does not exist. A new node of its name never saw them."""
        self._arrivals[node] = deque(each for each in self._arrivals[node] if not each.gone)

    def _pods_on(self, node: str) -> list[Json]:
        return [pod for key in self._by_node[node] if (pod := self._pods.get(key))]

    async def _admit_waiting(self, name: str) -> None:
        """Admit or reject each pod that waits on a node."""
        while name in self._awake and (arrivals := self._arrivals[name]):
            resident = arrivals[0]
            await self._judge(resident)
            if resident in self._arrivals[name]:
                self._arrivals[name].remove(resident)
            self._lives.add(key_of(resident.pod))

    async def _judge(self, resident: _Resident) -> None:
        """Admit a pod, or record its rejection. A deleted pod's is a fault only if another loses by it."""
        try:
            resident.rejection = await self._admit(resident)
            is_fault = not resident.gone
        except (AllocateError, ApiError) as error:
            resident.rejection = Rejection(ADMISSION_ERROR, f"Allocate failed due to {error}")
            is_deleted = resident.gone or isinstance(error, ApiError)  # The watch may be behind.
            is_fault = isinstance(error, WrongPodError) or not is_deleted
        if resident.rejection and resident.node in self._awake:
            key, uid = key_of(resident.pod), resident.pod["metadata"]["uid"]
            self._recorder.record(PODS, key, uid, *resident.rejection, warning=True, source="kubelet")
            if is_fault:
                self.rejections.append((key, resident.rejection))

    async def _admit(self, resident: _Resident) -> Rejection | None:
        """Check one pod against its node, and call the plugins for its containers.

        It returns any rejection.
        """
        node = self._nodes.get(Key("", resident.node)) or {}
        shortage = self._shortage(node, resident)
        if shortage and shortage.reason == ADMISSION_ERROR:
            return shortage
        plugins = hami.plugins_on(node)
        calls = [
            (plugins[resource], count)
            for container in pods.containers_of(resident.pod)
            for resource, count in pods.container_requests(container).items()
            if resource in plugins and count
        ]
        if calls and (delay := _seconds(node, keys.ALLOCATE_SECONDS)):
            await asyncio.sleep(delay)
            if resident not in self._arrivals[resident.node]:
                return None
        pod = resident.pod
        for vendor, count in calls:
            if vendor == hami.CAMBRICON:
                pod = await self._cambricon.allocate(pod, is_deleted=resident.gone)
            elif resident.gone:
                await self._hami.allocate_for_deleted(resident.node, vendor, count)
            else:
                pod = await self._hami.allocate(pod, vendor, count)
            self._pods.observe(pod)
        # Kubelet counts cpu and memory only after the plugins have had their turn.
        resident.admitted = shortage is None
        return shortage

    def _shortage(self, node: Json, resident: _Resident) -> Rejection | None:
        """Return kubelet's rejection if the node has too little of some resource left for the pod."""
        allocatable = node["status"].get("allocatable", {})
        others = [
            each for each in self._by_node[resident.node].values() if each.admitted and not each.finished
        ]
        # Kubelet ignores resources that the node does not advertise. Devices come first.
        for resource in sorted(
            resident.requests.keys() & allocatable.keys(), key=lambda name: "/" not in name
        ):
            wanted = resident.requests[resource]
            free = parse_amount(resource, allocatable[resource]) - sum(
                each.requests[resource] for each in others
            )
            if wanted > free:
                reason = ADMISSION_ERROR if "/" in resource else f"OutOf{resource}"
                return Rejection(reason, f"not enough {resource}. Requested: {wanted}, Available: {free}")
        return None

    async def _advance(self, key: Key) -> None:
        """Take a pod one step further in its life."""
        pod, resident = self._pods.get(key), self._residents.get(key)
        if pod is None or resident is None or resident.node not in self._awake:
            return
        if resident in self._arrivals[resident.node]:
            return
        if "deletionTimestamp" in pod["metadata"]:
            await self._terminate(pod)
        elif resident.finished:
            return
        elif resident.rejection:
            await self._report(pod, pods.rejected_status(resident.rejection, time.time()))
        elif resident.admitted:
            if "startTime" in pod["status"] or await self._claims_allocated(pod):
                await self._run(pod, resident)
            else:
                self._lives.add_after(key, 0.25)

    async def _run(self, pod: Json, resident: _Resident) -> None:
        """Report an admitted pod as initializing, running or finished, as its annotations ask."""
        now, annotations = time.time(), annotations_of(pod)
        pending = pod["status"]["phase"] == "Pending"
        if pending and keys.STAY_IN_INIT in annotations:
            if "startTime" not in pod["status"]:
                await self._report(pod, pods.initializing_status(pod, now))
            return
        ready = keys.NEVER_READY not in annotations
        resident.running_since = resident.running_since or now
        if pending or is_true(pod, "Ready") != ready:
            await self._report(
                pod, pods.running_status(pod, resident.running_since if pending else now, ready=ready)
            )
        elif keys.RUN_SECONDS in annotations:
            seconds = _seconds(pod, keys.RUN_SECONDS)
            if seconds is None:
                message = (
                    f"{keys.RUN_SECONDS} must be a number of seconds, not {annotations[keys.RUN_SECONDS]!r}"
                )
                await self._report(pod, {**pods.finished_status(pod, 1, now), "message": message})
            elif (left := resident.running_since + seconds - now) > 0:
                self._lives.add_after(key_of(pod), left)
            else:
                await self._report(pod, pods.finished_status(pod, 0, now))

    async def _terminate(self, pod: Json) -> None:
        """End a pod that is being deleted, and then remove it."""
        metadata, now = pod["metadata"], time.time()
        if not pods.is_finished(pod):
            if (
                keys.LINGER in annotations_of(pod)
                and (left := parse_time(metadata["deletionTimestamp"]) - now) > 0
            ):
                self._lives.add_after(key_of(pod), left)
                return
            if metadata.get("finalizers"):  # Their owners wait for a final phase.
                await self._report(pod, pods.finished_status(pod, _EXIT_ON_SIGTERM, now))
                return
        # Without grace, a pod stays only for its finalizers, or because the API server stopped midway.
        if metadata.get("deletionGracePeriodSeconds") or not metadata.get("finalizers"):
            await self._client.delete(PODS, key_of(pod), metadata["uid"], gracePeriodSeconds=0)

    async def _claims_allocated(self, pod: Json) -> bool:
        generated = {each["name"]: each for each in pod["status"].get("resourceClaimStatuses", ())}
        for entry in pod["spec"].get("resourceClaims", ()):
            name = generated.get(entry["name"], entry).get("resourceClaimName")
            claim = name and await self._client.find(RESOURCE_CLAIMS, Key(pod["metadata"]["namespace"], name))
            if not claim or "allocation" not in claim.get("status", {}):
                return False
        return True

    async def _report(self, pod: Json, status: Json) -> None:
        # The precondition keeps us from overwriting a final phase that someone else has just set.
        patch = {"metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]}, "status": status}
        self._pods.observe(await self._client.patch(PODS, key_of(pod), patch, "status"))


def _seconds(obj: Json, annotation: str) -> float | None:
    """Read an annotation as a number of seconds, or return None if it is missing or invalid."""
    try:
        seconds = float(annotations_of(obj)[annotation])
    except (KeyError, ValueError):
        return None
    return seconds if 0 <= seconds < math.inf else None
