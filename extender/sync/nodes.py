"""Nodes, from their watch into the ledger, without the cards that are not ours to hand out."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import orjson

from extender.config.settings import Settings
from extender.devices.cards import Node
from extender.devices.inventory import read_node
from extender.devices.locks import NodeLock
from extender.devices.registration import UNREGISTERED
from extender.engine import Engine
from extender.kube.informers import Informers
from extender.kube.resources import NODES, PODS
from extender.sync.mode import Mode
from extender.sync.peers import PEER_NAMESPACES
from extender.sync.pool import OUTSIDE_POOL, PoolBoundary
from extender.values.objects import Json, Key, annotations_of, labels_of

log = logging.getLogger(__name__)

_PLUGIN_LABEL = ("app.kubernetes.io/component", "hami-device-plugin")


class LockState(NamedTuple):
    version: str  # of the node
    values: Mapping[NodeLock, str]  # of the locks that are taken


class NodeSeen(NamedTuple):
    """A node has been written or deleted, so its lock may have changed."""

    name: str


class WithheldNode(NamedTuple):
    """A node as it was read, of which the ledger has no cards."""

    node: Node
    lock: LockState
    reason: str


class NodeSync:
    """Keeps the ledger's nodes and their locks current."""

    def __init__(
        self, informers: Informers, engine: Engine, mode: Mode, settings: Settings, own_namespace: str
    ) -> None:
        self.locks: dict[str, LockState] = {}  # for every node that is not withheld
        self.withheld: dict[str, WithheldNode] = {}
        self.pool: PoolBoundary | None = None
        self._engine = engine
        self._mode = mode
        self._devices = settings.devices
        self._peer_namespaces = {*PEER_NAMESPACES, own_namespace}
        self._plugin_pods: dict[str, set[Key]] = {}  # of HAMi's device plugin, by node
        self._digests: dict[str, int] = {}  # of what each node was last read from
        self._node_of_plugin: dict[Key, str] = {}
        informers.of(NODES).subscribe(self._on_node)
        informers.of(PODS).subscribe(self._on_pod)
        if settings.pool is not None:
            self.pool = PoolBoundary(settings.pool, own_namespace, self._judge_all_again)
            informers.of(PODS).subscribe(self.pool.on_pod)

    def _on_node(self, key: Key, obj: Json | None) -> None:
        if obj is not None:
            taken = {each: value for each in self._devices.locks if (value := each.read(annotations_of(obj)))}
            lock = LockState(obj["metadata"]["resourceVersion"], taken)
            self._update(key.name, obj, lock)
            return
        self._digests.pop(key.name, None)
        self.locks.pop(key.name, None)
        self.withheld.pop(key.name, None)
        if self.pool is not None:
            self.pool.forget_node(key.name)
        self._engine.ledger.remove_node(key.name)
        self._engine.bus.publish(NodeSeen(key.name))

    def _update(self, name: str, obj: Json, lock: LockState) -> None:
        """Take in a Node. Most writes change only its lock or its heartbeat, which need no reading."""
        digest = self._digest_of(obj)
        if self._digests.pop(name, None) == digest and name in self.locks:
            self.locks[name] = lock
            self._engine.bus.publish(NodeSeen(name))
        else:
            node = self._mode.complete_node(read_node(obj, self._devices))
            self._put(node, lock, self._why_withheld(node))
        self._digests[name] = digest

    def _digest_of(self, obj: Json) -> int:
        """Hash all that `read_node` looks at."""
        annotations, status = dict(annotations_of(obj)), obj.get("status") or {}
        for lock in self._devices.locks:
            annotations.pop(lock.key, None)
            annotations.pop(lock.owner_key, None)
        resources = status.get("allocatable"), status.get("capacity")
        return hash(orjson.dumps([annotations, labels_of(obj), obj.get("spec"), resources]))

    def _on_pod(self, key: Key, pod: Json | None) -> None:
        """Follow the pods of HAMi's plugin, which advertises a node's slots before it registers the cards."""
        if key.namespace not in self._peer_namespaces:
            return
        is_plugin = pod is not None and _PLUGIN_LABEL in labels_of(pod).items()
        before, now = (
            self._node_of_plugin.get(key),
            pod["spec"].get("nodeName") if pod and is_plugin else None,
        )
        if before == now:
            return
        if before:
            del self._node_of_plugin[key]
            self._plugin_pods[before].discard(key)
            if not self._plugin_pods[before]:
                del self._plugin_pods[before]
            self._judge_again(before)
        if now:
            self._node_of_plugin[key] = now
            self._plugin_pods.setdefault(now, set()).add(key)
            self._judge_again(now)

    def _why_withheld(self, node: Node) -> str:
        if self.pool is not None and (reason := self.pool.why_not_ours(node.name, node.labels)):
            return reason
        # The further vendors have plugins of their own, of which this plugin's pod says nothing.
        is_taken_for_plain = any(
            card.kind.whole_only and not card.kind.vendor.is_further for card in node.cards
        )
        return UNREGISTERED if node.name in self._plugin_pods and is_taken_for_plain else ""

    def _judge_all_again(self) -> None:
        for name in list(self._engine.ledger.rows):
            self._judge_again(name)

    def _judge_again(self, name: str) -> None:
        """Withhold a node's cards or give them back, if that has changed while the node has not."""
        if name in self.withheld:
            node, lock, before = self.withheld[name]
        elif (known := self._engine.ledger.node(name)) is not None:
            node, lock, before = known, self.locks[name], ""
        else:
            return
        if (reason := self._why_withheld(node)) != before:
            self._put(node, lock, reason)

    def _put(self, node: Node, lock: LockState, why_withheld: str) -> None:
        ledger = self._engine.ledger
        if why_withheld:
            self.withheld[node.name] = WithheldNode(node, lock, why_withheld)
            self.locks.pop(node.name, None)
            vendors = {card.kind.vendor for card in node.cards} | {vendor for vendor, _ in node.problems}
            problems = tuple((vendor, why_withheld) for vendor in self._devices.vendors if vendor in vendors)
            node = replace(node, cards=(), links={}, problems=problems)
        else:
            self.withheld.pop(node.name, None)
            self.locks[node.name] = lock
        before = ledger.node(node.name)
        if node.problems != (before.problems if before else ()) and why_withheld != OUTSIDE_POOL:
            for _, problem in node.problems:
                log.warning("node %s: %s", node.name, problem)
        ledger.set_node(node)
        self._engine.bus.publish(NodeSeen(node.name))
