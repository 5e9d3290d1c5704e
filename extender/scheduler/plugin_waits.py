"""The pods on a node that would make its device plugin fail the next pod, whoever holds the lock."""

import time

from extender.devices.allocations import Allocation, by_vendor
from extender.devices.locks import NodeLock
from extender.placement.ledger.bookings import rooms_left
from extender.placement.ledger.view import LedgerView
from extender.sync.cluster import PodChanged
from extender.sync.pods import Pod
from extender.values.bus import Bus
from extender.values.objects import Key


class PluginWaits:
    """Follows the bound pods with cards that are Pending, which a plugin searches, or have left something."""

    def __init__(self, bus: Bus, ledger: LedgerView) -> None:
        self._ledger = ledger
        self._pods: dict[str, dict[str, Pod]] = {}  # by node, and then by UID
        bus.subscribe(PodChanged, lambda notice: self._on_pod(*notice))

    def why_wait(self, node: str, pod: Key, allocation: Allocation) -> str:
        """Say why a pod with this allocation must not be bound to the node yet, or return ""."""
        has_instances = any(given.instance for container in allocation for given in container.slices)
        if has_instances and self._ledger.instances_leaving_until(node) > time.time():
            return "a terminating pod still has a MIG instance there"
        if self._is_in_leftovers(node, allocation):
            return "the plugin has yet to free what a finished pod had of the card"
        locks = {lock for container in allocation if (lock := container.vendor.behaviour.lock)}
        for lock in locks:
            if not outlasts_lock(lock, allocation):
                continue
            for other in self._pods.get(node, {}).values():
                if other.is_pending and _would_be_found(other, lock, pod):
                    return f"the plugin would take the pending pod {other.key} for this one"
        return ""

    def _is_in_leftovers(self, name: str, allocation: Allocation) -> bool:
        """Whether one of the pod's cards, which it has booked, is too full with what finished pods left."""
        now, node = time.time(), self._ledger.node(name)
        leftovers = [pod.leftover for pod in self._pods.get(name, {}).values() if pod.leftover]
        bookings = [leftover.booking for leftover in leftovers if leftover.until > now]
        if node is None or not bookings:
            return False
        bookings += [entry.booking for entry in self._ledger.entries_on(name).values() if entry.state.is_firm]
        own = {given.uuid for container in allocation for given in container.slices}
        rooms = zip(node.cards, rooms_left(node, bookings), strict=True)
        return any(card.uuid in own and min(room) < 0 for card, room in rooms)

    def _on_pod(self, before: Pod | None, pod: Pod | None) -> None:
        if before is not None and before.uid in (on_node := self._pods.get(before.node, {})):
            del on_node[before.uid]
            if not on_node:
                del self._pods[before.node]
        if pod is not None and (pod.leftover or (pod.is_pending and pod.booking and pod.booking.usage)):
            self._pods.setdefault(pod.node, {})[pod.uid] = pod


def outlasts_lock(lock: NodeLock, allocation: Allocation) -> bool:
    """Whether the lock may be cleared before all of the pod is served, so that the rest is found by search.

    The first of two vendors' plugins clears it, and some do after a pod's first container. A plugin that
    always searches clears it whoever holds it.
    """
    if not lock.names_its_pod:
        return True
    parts = {vendor: own for vendor, own in by_vendor(allocation).items() if vendor.behaviour.lock == lock}
    return len(parts) > 1 or any(vendor.unlocks_early and len(own) > 1 for vendor, own in parts.items())


def _would_be_found(other: Pod, lock: NodeLock, pod: Key) -> bool:
    """Whether a plugin that searches the node's pending pods would find the other, and not only this one."""
    if lock.names_its_pod:  # It takes the first in the API server's order, served or not.
        return str(other.key) < str(pod)
    return not other.served
