"""Keeping the promise of a hold: moving those that are spoiled, and placing those that are missing."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from extender.devices.cards import UNHEALTHY
from extender.placement.ledger.bookings import Placement, cards_still_fit, host_left, rooms_left
from extender.placement.ledger.entries import Entry, HoldOwner, PodOwner, PodSetKey
from extender.placement.ledger.holds import Holds, Loss
from extender.placement.ledger.ledger import Ledger, RoomChanged
from extender.placement.ledger.pods import PodBound, PodLeaving
from extender.placement.ledger.simulation import Simulation
from extender.placement.placer import Placer
from extender.placement.search.gangs import SCORED_PODS, place_gang
from extender.placement.search.pod_sets import PodSet, Shortfall
from extender.placement.search.spoiled import holds_by_row, holds_to_move
from extender.placement.search.topology.repair import DomainRepair
from extender.values.bus import Bus
from extender.values.objects import Key
from extender.values.steps import Steps, run_to_end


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
        self._domains = DomainRepair(placer, holds, bus, self._place_on)
        self._changed_nodes: set[str] = set()
        self._has_new_room = False
        self._tried: set[PodSetKey] = set()  # the incomplete pod sets, as of the last run
        self._surroundings = self._revisions_of_surroundings()
        self._anti_affinity_seen: object = None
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
            self._update_constraints_on(name, spoiled)
            yield 1
            for owner in spoiled:
                yield from self._contained(owner.pod_set, self._move(owner))
        surroundings, self._surroundings = self._surroundings, self._revisions_of_surroundings()
        self._has_new_room |= surroundings != self._surroundings
        if nodes or surroundings != self._surroundings:
            yield from self._check_constraints()
        if self._has_new_room:
            self._tried, self._has_new_room = set(), False
        untried = [key for key in self._holds.incomplete if key not in self._tried]
        for key in sorted(untried, key=lambda key: order(key.workload)):
            if self._is_known(key):
                yield from self._contained(key, self.complete(key))
            self._tried.add(key)
        self._tried &= self._holds.incomplete.keys()
        for key in sorted(self._holds.unsettled):
            yield from self._contained(key, self._domains.settle(key))

    def complete(self, key: PodSetKey) -> Steps[None]:
        """Place the holds that a pod set is missing, for as long as there is room."""
        if key in self._holds.pod_sets and self._holds.pod_sets[key].domains is not None:
            yield from self._domains.complete(key)
            return
        placement, checker = None, self._placer.checker
        while self._holds.missing(key) > 0:
            held = self._holds.pod_sets[key]
            if held.request.pod_rules.affinity or held.request.pod_rules.replica_claims:
                yield from self._complete_as_a_gang(key)
                return
            if checker.applies_to(held.request):
                yield from checker.prepare(held.request, held.rules)
            placement = self._place_one(key, placement) if self._holds.missing(key) > 0 else None
            if placement is not None:
                self._holds.add(key, placement)
            yield 5 * self._ledger.scan_work
            if placement is None:
                return

    def _complete_as_a_gang(self, key: PodSetKey) -> Steps[None]:
        """Plan all the missing places first, for pods that cannot just take the best node in turn."""
        placer = self._placer.simulate()
        pod_set = self._missing_pods(placer, key)
        plan = yield from place_gang(placer, [pod_set], key.workload.namespace)
        for _, planned in () if isinstance(plan, Shortfall) else plan:
            yield from self._placer.checker.prepare(pod_set.request, pod_set.rules)
            placement = self._place_on(key, planned.booking.node) if self._holds.missing(key) > 0 else None
            if placement is not None:
                self._holds.add(key, placement)

    def _missing_pods(self, placer: Placer[Simulation], key: PodSetKey) -> PodSet:
        held = self._holds.pod_sets[key]
        allowed = placer.eligibility.nodes(held.rules)
        return PodSet(key.pod_set, held.request, self._holds.missing(key), allowed, held.rules)

    def _revisions_of_surroundings(self) -> tuple[int, int]:
        """Return what tells of changes that constraints depend on, and that belong to no node."""
        return self._placer.checker.volumes.revision, self._ledger.namespaces.revision

    def _check_constraints(self) -> Steps[None]:
        """Give up the holds that break a hard constraint, which a change on any node can bring about."""
        for key in self._tried & self._holds.incomplete.keys():
            if self._holds.pod_sets[key].request.pod_rules.depend_on_order:
                self._tried.discard(key)  # A pod that has come may be what its pods need.
        placer = None
        for key in self._pod_sets_to_check():
            if self._is_known(key) and self._ledger.constrains(self._holds.pod_sets[key].request):
                if placer is None or placer.ledger.taken_at != self._ledger.revision:
                    placer = self._placer.simulate()
                yield from self._contained(key, self._give_up_broken_holds(placer, key))
            yield 1

    def _pod_sets_to_check(self) -> list[PodSetKey]:
        """List those with rules, and the others too if an anti-affinity may newly reach their holds."""
        ledger = self._ledger
        now = ledger.anti_affinity.arrivals, ledger.table.revision, ledger.namespaces.revision
        seen, self._anti_affinity_seen = self._anti_affinity_seen, now
        concerns_all = ledger.anti_affinity.bookings and seen != now
        return list(self._holds.waiting if concerns_all else self._holds.waiting_with_rules)

    def _give_up_broken_holds(self, placer: Placer[Simulation], key: PodSetKey) -> Steps[None]:
        holds = holds_by_row(placer.ledger, self._holds.by_node(key))
        to_move = yield from holds_to_move(placer, self._missing_pods(placer, key), holds)
        for row in np.flatnonzero(to_move).tolist():
            on_node = self._holds.by_node(key).get(placer.ledger.node_at(row).name, ())
            for owner in list(on_node)[-to_move[row] :]:
                if isinstance(owner, HoldOwner):
                    self._holds.remove(owner)
            yield int(to_move[row])

    def _update_constraints_on(self, name: str, spoiled: list[HoldOwner]) -> None:
        """Give the node's sound holds the labels and rules that their pods are now known to have."""
        for owner, entry in self._ledger.entries_on(name).items():
            if isinstance(owner, HoldOwner) and self._holds.is_current(owner):
                held = self._holds.pod_sets[owner.pod_set]
                is_outdated = entry.booking.constraints != held.request.constraints
                if is_outdated and not held.provisional and owner not in spoiled:
                    self._holds.add(owner.pod_set, entry.placement, replacing=owner)
                    self._anti_affinity_seen = None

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
        unusable = {card.uuid: card.kind.unusable for card in node.cards}
        faults = [unusable.get(use.uuid, UNHEALTHY) for use in entry.booking.usage]
        if not entry.leaving_until:  # A card that is merely cordoned lets its pods run on.
            return Loss.EXPECTED if UNHEALTHY in faults else None
        if any(faults):
            return Loss.CERTAIN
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
        key = owner.pod_set
        held = self._holds.pod_sets[key]
        if held.domains is not None or self._placer.checker.applies_to(held.request):
            self._holds.remove(owner)  # Its new place may take many steps to find, which `complete` has.
            yield 1
            return
        placer = self._placer.simulate()
        placer.ledger.release(owner, held.holds[owner])
        placement = placer.place(held.request, held.rules, key.workload.namespace)
        if placement is not None:
            self._holds.add(key, placement, replacing=owner)
        else:
            self._holds.remove(owner)
        yield 10 * self._ledger.scan_work

    def _place_one(self, key: PodSetKey, previous: Placement | None) -> Placement | None:
        """Find a place. While many are missing, the last one's node is filled before others are scored."""
        held, placement = self._holds.pod_sets[key], None
        if previous is not None and self._holds.missing(key) > SCORED_PODS:
            placement = self._place_on(key, previous.booking.node)
        return placement or self._placer.place(held.request, held.rules, key.workload.namespace)

    def _place_on(self, key: PodSetKey, name: str) -> Placement | None:
        held, row, checker = self._holds.pod_sets[key], self._ledger.rows.get(name), self._placer.checker
        if row is None or not self._placer.eligibility.nodes(held.rules)[row]:
            return None
        if not self._ledger.host_has_room(row, held.request.host):
            return None
        if (
            checker.applies_to(held.request)
            and not run_to_end(checker.open_rows(held.request, held.rules))[row]
        ):
            return None
        return self._placer.place_on(row, held.request, key.workload.namespace)
