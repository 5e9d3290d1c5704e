"""Pods and ResourceQuotas, from their watches into the engine, beside the nodes."""

from typing import NamedTuple

from extender.config.settings import Settings
from extender.devices.slices import is_in_bytes
from extender.engine import Engine
from extender.kube.informers import Informers
from extender.kube.resources import NODES, PODS, RESOURCE_QUOTAS
from extender.placement.resource_quotas import read_enforced_limits, requested
from extender.placement.unplaced_pods import PodKind, UnplacedPod
from extender.queueing.admission.reasons import Wake
from extender.queueing.keys import ADMISSION_GATE
from extender.sync.card_pods import as_card_pod
from extender.sync.mode import Mode
from extender.sync.nodes import NodeSync
from extender.sync.pods import Pod, read_pod
from extender.sync.volumes import VolumeSync
from extender.values.objects import Json, Key
from extender.values.quantities import MIB, parse_amount


class PodChanged(NamedTuple):
    """A pod's record has changed, and the ledger has taken that in. None is a pod that does not exist."""

    before: Pod | None
    after: Pod | None


class ResourceQuotaChanged(NamedTuple):
    namespace: str


class Cluster:
    """Keeps a record of every pod, and keeps the engine's ledger current."""

    def __init__(
        self, informers: Informers, engine: Engine, mode: Mode, settings: Settings, own_namespace: str
    ) -> None:
        self.engine = engine
        self.mode = mode
        self.devices = settings.devices
        self.profiles = settings.profiles
        self.pods: dict[Key, Pod] = {}
        self.pool = settings.pool
        self.nodes = NodeSync(informers, engine, mode, settings, own_namespace)
        self.node_informer = informers.of(NODES)
        self.pod_informer = informers.of(PODS)
        self.pod_informer.subscribe(self._on_pod)
        informers.of(RESOURCE_QUOTAS).subscribe(self._on_quota)
        if engine.charges.settings.enabled:  # Without queueing, kube-scheduler alone judges constraints.
            VolumeSync(informers, engine)
            engine.placer.quotas.unplaced.has_strict_queue = self._has_strict_queue
        mode.watch(informers, self)

    def update_pod(self, before: Pod | None, pod: Pod) -> None:
        """Record a pod, and bring its booking up to date."""
        self.pods[pod.key] = pod
        if pod.finished:
            self.engine.pods.release(pod.uid)
            return
        self.engine.nominations.backfill.declare_end(pod.uid, pod.declared_end)
        if pod.booking is not None and (before is None or _as_booked(before) != _as_booked(pod)):
            self.engine.pods.bound(pod.uid, pod.booking, pod.pod_set, pod.leaving_until)

    def _on_pod(self, key: Key, obj: Json | None) -> None:
        before, pod = self.pods.get(key), None
        if obj is not None:
            pod = self.mode.complete_pod(read_pod(key, obj, self.devices, self.profiles), obj)
            if before is None and not pod.finished and pod.request is not None:
                self.engine.placer.learn(pod.request)
            self.update_pod(before, pod)
        elif before is not None:
            del self.pods[key]
            self.engine.pods.release(before.uid)
        if self.engine.charges.settings.enabled:
            self._count_if_unplaced(key, pod, obj)
        if self.engine.consolidator.settings.enabled and (latest := pod or before):
            self._tell_consolidator(latest, obj)
        self.mode.pod_changed(before, pod)
        self.engine.bus.publish(PodChanged(before, pod))

    def _tell_consolidator(self, pod: Pod, obj: Json | None) -> None:
        volumes_known = self.engine.placer.checker.volumes.are_known
        record = as_card_pod(pod, obj, self.mode.gates, volumes_known=volumes_known) if obj else None
        self.engine.consolidator.set_pod(pod.uid, record)

    def _count_if_unplaced(self, key: Key, pod: Pod | None, obj: Json | None) -> None:
        quotas, queues = self.engine.placer.quotas, self.engine.queues
        changed = quotas.unplaced.set(key, _as_unplaced(pod, obj) if pod and obj else None)
        if changed and key.namespace in quotas.enforced:
            queues.wake(queues.pending, Wake.POD_BOUND)

    def _has_strict_queue(self, namespace: str) -> bool:
        catalog = self.engine.queues.catalog
        names = {catalog.cluster_queue_of(key) for key in catalog.local_queues if key.namespace == namespace}
        return any(catalog.cluster_queues[name].strict_fifo for name in names & catalog.cluster_queues.keys())

    def _on_quota(self, key: Key, obj: Json | None) -> None:
        hard = ((obj or {}).get("spec") or {}).get("hard") or {}
        limits = {}
        for vendor in self.devices.vendors:
            if (cores := hard.get(f"limits.{vendor.cores_resource}")) is not None:
                limits[vendor.cores_resource] = parse_amount("", cores)
            if (memory := hard.get(f"limits.{vendor.memory_resource}")) is not None:
                amount = parse_amount("", memory)
                limits[vendor.memory_resource] = (
                    amount // MIB if is_in_bytes(memory) else amount * vendor.memory_factor
                )
        enforced = read_enforced_limits(obj or {})
        if self.mode.why_not_at_filter():  # Its pods are stored without the vendors' resources.
            enforced = {
                each: limit for each, limit in enforced.items() if each.resource not in self.devices.resources
            }
        if self.engine.placer.quotas.set_enforced(key, enforced):
            self.engine.queues.wake_namespace(key.namespace)
        if self.engine.placer.quotas.set(key, limits):
            self.engine.queues.wake_namespace(key.namespace)
            self.engine.bus.publish(ResourceQuotaChanged(key.namespace))


def _as_unplaced(pod: Pod, obj: Json) -> UnplacedPod | None:
    """Return what a pod uses of ResourceQuotas, unless a booking or a hold stands for it."""
    if pod.node or pod.booking or pod.pod_set or pod.deletion_deadline is not None:
        return None
    if pod.request is None or pod.constraints is None or pod.constraints.quota_use is None:
        return None
    kind = PodKind(pod.constraints.quota_use.scopes)
    if any(gate["name"] == ADMISSION_GATE for gate in obj["spec"].get("schedulingGates") or ()):
        is_replica = any(
            each["kind"] == "StatefulSet" for each in obj["metadata"].get("ownerReferences") or ()
        )
        kind = PodKind(kind.scopes, is_gated=True, is_replica=is_replica)
    return UnplacedPod(kind, requested(pod.request.with_constraints(pod.constraints)))


def _as_booked(pod: Pod) -> object:
    """Return all that the ledger keeps of a bound pod."""
    return pod.booking, pod.pod_set, pod.leaving_until, pod.constraints
