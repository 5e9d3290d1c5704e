"""The kubelet of every node: admits the pods bound to it in order, then runs and ends them."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from dataclasses import dataclass

from extender.kube.client import Client
from extender.kube.errors import ApiError
from extender.kube.informer import Informer
from extender.kube.resources import NODES, PODS, RESOURCE_CLAIMS
from extender.kube.workqueue import WorkQueue
from extender.sandbox import hami, keys, pods
from extender.sandbox.plugin import AllocateError, Plugin
from extender.sandbox.pods import ADMISSION_ERROR, Rejection
from extender.values.conditions import is_true
from extender.values.objects import Json, Key, annotations_of, key_of
from extender.values.quantities import parse_amount
from extender.values.timestamps import parse_time

_EXIT_ON_SIGTERM = 143


@dataclass
class _Resident:
    """A pod bound to a node. It waits for admission until it is `admitted` or has a `rejection`."""

    node: str
    requests: Counter[str]
    admitted: bool
    rejection: Rejection | None = None
    finished: bool = False
    running_since: float | None = None


class Agent:
    """Plays the kubelet of every node.

    One work queue admits each node's pods in order of arrival. Another moves each pod through its life.
    """

    def __init__(self, client: Client) -> None:
        self.rejections: list[tuple[Key, Rejection]] = []  # These outlive their pods.
        self._client = client
        self._nodes = Informer(client, NODES, keep=True)
        self._pods = Informer(client, PODS, keep=True, fieldSelector="spec.nodeName!=")
        self._plugin = Plugin(client, self._pods_on)
        self._residents: dict[Key, _Resident] = {}
        self._by_node: defaultdict[str, dict[Key, _Resident]] = defaultdict(dict)  # In order of arrival.
        self._admissions = WorkQueue("admit on", self._admit_waiting, workers=64)
        self._lives = WorkQueue("run", self._advance, workers=16)
        self._nodes.subscribe(self._on_node)
        self._pods.subscribe(self._on_pod)
        self._awake: set[str] = set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for part in (self._admissions, self._lives, self._nodes, self._pods):
                group.create_task(part.run())

    def _on_node(self, key: Key, node: Json | None) -> None:
        if node is None or keys.PAUSED in annotations_of(node):
            self._awake.discard(key.name)
        elif key.name not in self._awake:
            self._awake.add(key.name)
            self._admissions.add(key.name)
            for pod in self._by_node.get(key.name, ()):
                self._lives.add(pod)

    def _on_pod(self, key: Key, pod: Json | None) -> None:
        if pod is None:
            if gone := self._residents.pop(key, None):
                del self._by_node[gone.node][key]
            self._lives.cancel_timer(key)
            return
        if key not in self._residents:
            admitted = "startTime" in pod["status"] or keys.ADMITTED in annotations_of(pod)
            resident = _Resident(pod["spec"]["nodeName"], pods.pod_requests(pod), admitted)
            self._residents[key] = self._by_node[resident.node][key] = resident
            self._admissions.add(resident.node)
        self._residents[key].finished = pods.is_finished(pod)
        self._lives.add(key)

    def _pods_on(self, node: str) -> list[Json]:
        return [pod for key in self._by_node[node] if (pod := self._pods.get(key))]

    async def _admit_waiting(self, name: str) -> None:
        """Admit or reject each pod that waits on a node."""
        for key, resident in list(self._by_node[name].items()):
            if resident.admitted or resident.rejection or name not in self._awake:
                continue
            try:
                resident.rejection = await self._admit(key, resident)
            except (AllocateError, ApiError) as error:
                resident.rejection = Rejection(ADMISSION_ERROR, f"Allocate failed due to {error}")
            if resident.rejection and self._starting(key, resident) and name in self._awake:
                self.rejections.append((key, resident.rejection))
            self._lives.add(key)

    def _starting(self, key: Key, resident: _Resident) -> Json | None:
        """Return the pod, unless it has been deleted, replaced or ended."""
        pod = self._pods.get(key) if self._residents.get(key) is resident else None
        return None if pod is None or resident.finished or "deletionTimestamp" in pod["metadata"] else pod

    async def _admit(self, key: Key, resident: _Resident) -> Rejection | None:
        """Check one pod against its node, and call the plugins for its containers.

        It returns any rejection.
        """
        node = self._nodes.get(Key("", resident.node))
        if node is None or (pod := self._starting(key, resident)) is None:
            return None
        shortage = self._shortage(node, resident)
        if shortage and shortage.reason == ADMISSION_ERROR:
            return shortage
        plugins = hami.plugins_on(node)
        calls = [
            (plugins[resource], count)
            for container in pods.containers_of(pod)
            for resource, count in pods.container_requests(container).items()
            if resource in plugins and count
        ]
        if calls and (delay := _seconds(node, keys.ALLOCATE_SECONDS)):
            await asyncio.sleep(delay)
            if (pod := self._starting(key, resident)) is None:
                return None
        for vendor, count in calls:
            pod = await self._plugin.allocate(pod, vendor, count)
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
        if metadata.get("deletionGracePeriodSeconds"):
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
