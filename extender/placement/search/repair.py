"""Keeping the promise of a hold: moving those that are spoiled, and placing those that are missing."""

from collections.abc import Callable
from typing import Any, NamedTuple

from extender.placement.ledger.bookings import Placement, cards_still_fit, host_left, rooms_left
from extender.placement.ledger.entries import Entry, HoldOwner, PodOwner, PodSetKey
from extender.placement.ledger.holds import Holds, Loss
from extender.placement.ledger.ledger import Ledger, RoomChanged
from extender.placement.ledger.pods import PodBound, PodLeaving
from extender.placement.placer import Placer
from extender.placement.search.gangs import SCORED_PODS
from extender.values.bus import Bus
from extender.values.objects import Key
from extender.values.steps import Steps


class HoldsFailed(NamedTuple):
    """Our own code raised an exception over a Workload's holds, which have been given up."""

    workload: Key
    error: Exception


class HoldRepair:
    """Mends the holds on nodes that have changed.

    It works on the live ledger, one hold in each step, so it has nothing to check again afterwards.
    """

    def __init__(self, placer: Placer[Ledger], holds: Holds, bus: Bus) -> None:
        self._placer = placer
        self._ledger = placer.ledger
        self._holds = holds
        self._bus = bus
        self._changed_nodes: set[str] = set()
        self._has_new_room = False
        self._tried: set[PodSetKey] = set()  # the incomplete pod sets, as of the last run
        bus.subscribe(RoomChanged, self._on_room)
        bus.subscribe(PodBound, lambda notice: self._changed_nodes.add(notice.node))
        bus.subscribe(PodLeaving, lambda notice: self._changed_nodes.add(notice.node))

    def run(self, order: Callable[[Key], Any]) -> Steps[None]:
        """Move the holds that have been spoiled since the last run, and place those that are missing.

        `order` gives the key by which Workloads that are missing holds get their turn.
        """
        while self._holds.revised:
            key = self._holds.revised.pop()
            self._changed_nodes |= self._holds.nodes_of(key)
            self._tried.discard(key)
        nodes, self._changed_nodes = self._changed_nodes, set()
        for name in sorted(nodes):
            self._note_losses_on(name)
            spoiled = self._spoiled_on(name)
            yield 1
            for owner in spoiled:
                yield from self._contained(owner.pod_set, self._move(owner))
        if self._has_new_room:
            self._tried, self._has_new_room = set(), False
        untried = [key for key in self._holds.incomplete if key not in self._tried]
        for key in sorted(untried, key=lambda key: order(key.workload)):
            if self._is_known(key):
                yield from self._contained(key, self.complete(key))
            self._tried.add(key)
        self._tried &= self._holds.incomplete.keys()

    def complete(self, key: PodSetKey) -> Steps[None]:
        """Place the holds that a pod set is missing, for as long as there is room."""
        placement = None
        while self._holds.missing(key) > 0:
            placement = self._place_one(key, placement)
            if placement is not None:
                self._holds.add(key, placement)
            yield 5 * self._ledger.scan_work
            if placement is None:
                return

    def _on_room(self, notice: RoomChanged) -> None:
        self._changed_nodes.add(notice.node)
        self._has_new_room = True

    def _contained(self, key: PodSetKey, steps: Steps[None]) -> Steps[None]:
        """Run steps for one pod set. If they fail, its pods are left to find their places at filter."""
        try:
            yield from steps
        except Exception as error:
            self._holds.close(key)
            self._bus.publish(HoldsFailed(key.workload, error))

    def _is_known(self, key: PodSetKey) -> bool:
        """Whether places are kept for a pod set, and we know what its pods need."""
        return key in self._holds.pod_sets and not self._holds.pod_sets[key].provisional

    def _note_losses_on(self, name: str) -> None:
        """Find the node's pods whose places will not pass to their replacements, before they are gone."""
        for owner, entry in self._ledger.entries_on(name).items():
            if isinstance(owner, PodOwner) and entry.pod_set is not None and self._is_known(entry.pod_set):
                self._holds.set_loss(entry.pod_set, owner, self._loss_of(entry.pod_set, entry))

    def _loss_of(self, key: PodSetKey, entry: Entry) -> Loss | None:
        node = self._ledger.node(entry.booking.node)
        if node is None:
            return Loss.CERTAIN
        usable = {card.uuid for card in node.cards if not card.kind.unusable}
        if any(use.uuid not in usable for use in entry.booking.usage):
            return Loss.CERTAIN if entry.leaving_until else Loss.EXPECTED
        if not entry.leaving_until:
            return None
        allowed = self._placer.eligibility.nodes(self._holds.pod_sets[key].rules)
        return None if allowed[self._ledger.rows[node.name]] else Loss.CERTAIN

    def _spoiled_on(self, name: str) -> list[HoldOwner]:
        """List the node's holds that have lost their cards, their cpu or memory, or the node itself."""
        entries = self._ledger.entries_on(name)
        holds = [owner for owner in entries if isinstance(owner, HoldOwner) and self._holds.is_current(owner)]
        holds = [owner for owner in holds if self._is_known(owner.pod_set)]
        node = self._ledger.node(name)
        if node is None or not holds:
            return holds
        rooms = rooms_left(node, [entry.booking for entry in entries.values() if entry.state.is_firm])
        # For cpu and memory, pods come before holds, and older holds before newer ones.
        pods = [
            e.booking
            for owner, e in entries.items()
            if e.state.is_firm or (e.pod_set and isinstance(owner, PodOwner))
        ]
        left = host_left(node, pods)
        allowed = {
            key: self._placer.eligibility.nodes(self._holds.pod_sets[key].rules)[self._ledger.rows[name]]
            for key in {owner.pod_set for owner in holds}
        }
        spoiled = []
        for owner in holds:
            booking = entries[owner].booking
            for resource, amount in booking.host:
                left[resource] = left.get(resource, 0) - amount
            has_host = all(left[resource] >= 0 for resource, _ in booking.host)
            is_outdated = entries[owner].request != self._holds.pod_sets[owner.pod_set].request
            has_cards = not is_outdated and cards_still_fit(node, rooms, booking)
            if not (has_host and has_cards and allowed[owner.pod_set]):
                spoiled.append(owner)
        return spoiled

    def _move(self, owner: HoldOwner) -> Steps[None]:
        """Move a spoiled hold to the best place. Without one, it is missing from now on."""
        if not self._holds.is_current(owner):
            return
        key, placer = owner.pod_set, self._placer.simulate()
        held = self._holds.pod_sets[key]
        placer.ledger.release(owner, held.holds[owner])
        placement = placer.place(held.request, held.rules, key.workload.namespace)
        if placement is not None:
            self._holds.add(key, placement, replacing=owner)
        else:
            self._holds.remove(owner)
        yield 10 * self._ledger.scan_work

    def _place_one(self, key: PodSetKey, previous: Placement | None) -> Placement | None:
        """Find a place. While many are missing, the last one's node is filled before others are scored."""
        held, namespace = self._holds.pod_sets[key], key.workload.namespace
        row = self._ledger.rows.get(previous.booking.node) if previous else None
        placement = None
        if (
            row is not None
            and self._holds.missing(key) > SCORED_PODS
            and self._placer.eligibility.nodes(held.rules)[row]
            and self._ledger.host_has_room(row, held.request.host)
        ):
            placement = self._placer.place_on(row, held.request, namespace)
        return placement or self._placer.place(held.request, held.rules, namespace)
