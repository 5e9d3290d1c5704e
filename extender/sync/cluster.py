"""Nodes, pods and ResourceQuotas, from their watches into the ledger."""

import logging
from collections.abc import Callable
from typing import NamedTuple

from extender.devices import keys
from extender.devices.cards import Node
from extender.devices.inventory import read_node
from extender.devices.requests import is_in_bytes
from extender.devices.vendors import DeviceSettings
from extender.kube.informers import Informers
from extender.kube.resources import NODES, PODS, RESOURCE_QUOTAS
from extender.placement.decisions import Decider
from extender.placement.holds import Holds
from extender.placement.ledger import Ledger
from extender.placement.placer import Placer
from extender.placement.settings import PlacementSettings
from extender.sync.pods import Pod, read_pod
from extender.values.objects import Json, Key, annotations_of
from extender.values.quantities import MIB, parse_amount

log = logging.getLogger(__name__)


class LockState(NamedTuple):
    version: str  # of the node
    value: str


class Cluster:
    """Listeners run inside the watch, so they only take note."""

    binds_cards = True  # Whether cards are given at bind, or else beforehand.

    def __init__(
        self, informers: Informers, devices: DeviceSettings, placement: PlacementSettings, scheduler_name: str
    ) -> None:
        self.devices = devices
        self.scheduler_name = scheduler_name
        self.ledger = Ledger()
        self.placer = Placer(self.ledger, placement)
        self.holds = Holds(self.placer)
        self.decider = Decider(self.placer, self.holds)
        self.pods: dict[Key, Pod] = {}
        self.locks: dict[str, LockState] = {}  # for every node
        self.pod_listeners: list[Callable[[Pod | None, Pod | None], None]] = []  # before and after
        self.lock_listeners: list[Callable[[str], None]] = []
        self.quota_listeners: list[Callable[[str], None]] = []  # a namespace's limits changed
        self.node_informer = informers.of(NODES)
        self.pod_informer = informers.of(PODS)
        self.node_informer.subscribe(self._on_node)
        self.pod_informer.subscribe(self._on_pod)
        informers.of(RESOURCE_QUOTAS).subscribe(self._on_quota)

    def as_written(self, pod: Json) -> Json:
        """A pod or a pod template with the resources that its author gave it."""
        return pod

    def _read_node(self, obj: Json) -> Node:
        return read_node(obj, self.devices)

    def _read_pod(self, key: Key, obj: Json) -> Pod:
        return read_pod(key, obj, self.devices, self.scheduler_name)

    def _on_node(self, key: Key, obj: Json | None) -> None:
        if obj is None:
            self.locks.pop(key.name, None)
            self.ledger.remove_node(key.name)
        else:
            lock = annotations_of(obj).get(keys.NODE_LOCK, "")
            self.locks[key.name] = LockState(obj["metadata"]["resourceVersion"], lock)
            before, node = self.ledger.node(key.name), self._read_node(obj)
            if node.problems != (before.problems if before else ()):
                for _, problem in node.problems:
                    log.warning("node %s: %s", node.name, problem)
            self.ledger.set_node(node)
        for listener in self.lock_listeners:
            listener(key.name)

    def _on_pod(self, key: Key, obj: Json | None) -> None:
        pod = None if obj is None else self._read_pod(key, obj)
        before = self.pods.pop(key, None)
        if pod is not None:
            self.pods[key] = pod
            self._account(pod, before)
        elif before is not None:
            self.holds.release(before.uid)
        for listener in self.pod_listeners:
            listener(before, pod)

    def _account(self, pod: Pod, before: Pod | None) -> None:
        if pod.finished:
            self.holds.release(pod.uid)
            return
        if before is None and pod.request is not None and (pod.request.slices or pod.ours):
            self.placer.learn(pod.request)
        if pod.booking is not None and (before is None or before.booking != pod.booking):
            self.holds.bound(pod.uid, pod.booking, pod.pod_set)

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
        if self.placer.quotas.set(key, limits):
            for listener in self.quota_listeners:
                listener(key.namespace)
