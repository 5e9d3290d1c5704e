"""Who may book room, and for how long.

    a Workload's hold --filter--> a pod's hold --bind--> committed --watch--> bound --end--> released
            ^                       |  expires             | Binding failed                    |
            '-----------------------'----------------------'-----------------------------------'
                                     while the Workload still needs the room

A hold is soft: it keeps others out, but can be moved. A committed or bound booking is firm. A claim is a soft
booking laid over the pods that a preemptor waits for. Only a check against the firm bookings, at commit,
lets a pod through, so whatever becomes of soft ones, no card is given out twice.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from extender.devices.requests import PodRequest
from extender.placement.bookings import Booking, Placement, cards_hold, host_fits
from extender.placement.placer import Placer
from extender.placement.replacements import same_cards
from extender.values.selectors import NodeRules

HOLD_SECONDS = 10.0


class PodSetKey(NamedTuple):
    namespace: str
    workload: str
    pod_set: str


class Hold(NamedTuple):
    owner: str
    request: PodRequest
    placement: Placement


@dataclass
class _Admitted:
    request: PodRequest
    rules: NodeRules
    pods: int
    holds: list[str] = field(default_factory=list)  # those that no pod has taken over


class Holds:
    def __init__(self, placer: Placer) -> None:
        self._placer = placer
        self._ledger = placer.ledger
        self._soft: dict[str, Hold] = {}
        self._expiries: dict[str, float] = {}  # of pods' holds, oldest first
        self._committed: set[str] = set()
        self._claims: dict[str, list[str]] = {}
        self._admitted: dict[PodSetKey, _Admitted] = {}
        self._pod_set_of: dict[str, PodSetKey] = {}  # by pod or by hold
        self._members: dict[PodSetKey, set[str]] = {}  # the pods that have a booking
        self._disowned: set[str] = set()  # pods of an earlier admission, on their way out
        self._short: dict[PodSetKey, None] = {}  # admitted, but lacking holds
        self._numbers = count()

    def is_firm(self, owner: str) -> bool:
        return owner in self._ledger.bookings and owner not in self._soft

    def is_committed(self, owner: str) -> bool:
        return owner in self._committed

    def is_admitted_work(self, owner: str) -> bool:
        return owner in self._pod_set_of or owner in self._disowned

    def is_needed(self, owner: str) -> bool:
        """Whether the booking belongs to a Workload that still has its reservation."""
        return self._pod_set_of.get(owner) in self._admitted

    def is_sound(self, owner: str) -> bool:
        """Whether the owner's cards are still there, and free of firm bookings that would overlap."""
        booking = self._ledger.bookings.get(owner)
        node = None if booking is None else self._ledger.node(booking.node)
        return (
            booking is not None and node is not None and cards_hold(node, self._firm_beside(owner), booking)
        )

    def available_to(self, pod: str, pod_set: PodSetKey | None) -> Iterator[Hold]:
        """What the pod may take over: its own hold, else its claim, else its Workload's holds."""
        admitted = self._admitted.get(pod_set) if pod_set else None
        owners = [pod] if pod in self._soft else self._claims.get(pod) or (admitted.holds if admitted else [])
        return (self._soft[owner] for owner in owners)

    def hold(self, hold: Hold, pod_set: PodSetKey | None, now: float, replacing: str = "") -> None:
        self._take(hold.owner, hold.placement.booking, pod_set, replacing)
        self._soft[hold.owner] = hold
        self._expiries[hold.owner] = now + HOLD_SECONDS

    def commit(self, pod: str, booking: Booking, pod_set: PodSetKey | None, replacing: str = "") -> None:
        self._take(pod, booking, pod_set, replacing)
        self._committed.add(pod)

    def bound(self, pod: str, booking: Booking, pod_set: PodSetKey | None) -> None:
        """The API server says that the pod has this room, whoever bound it."""
        holds = [] if pod in self._ledger.bookings else list(self.available_to(pod, pod_set))
        closest = min(holds, key=lambda hold: _distance(hold.placement.booking, booking), default=None)
        self._take(pod, booking, pod_set, closest.owner if closest else "")

    def withdraw(self, pod: str) -> None:
        """The pod was not bound after all. A booking that the API server has confirmed stays."""
        if pod in self._soft or pod in self._committed:
            self.release(pod)

    def release(self, pod: str) -> None:
        hold, booking, key = self._soft.get(pod), self._ledger.bookings.get(pod), self._pod_set_of.get(pod)
        self._forget(pod)
        self._disowned.discard(pod)
        self.unclaim(pod)
        if key is None or booking is None or self._lacking(key) <= 0:
            self._ledger.release(pod)
            return
        # The pod's replacement gets the room before anyone else can.
        node, request = self._ledger.node(booking.node), self._admitted[key].request
        placement = hold.placement if hold else same_cards(node, request, booking)
        self._add_hold(key, placement, replacing=pod)

    def expire(self, now: float) -> None:
        while self._expiries and next(iter(self._expiries.values())) <= now:
            self.release(next(iter(self._expiries)))

    def claim(self, name: str, plan: Iterable[tuple[PodRequest, Placement]]) -> None:
        holds = list(plan)
        if holds == [self._soft[owner][1:] for owner in self._claims.get(name, ())]:
            return
        self.unclaim(name)
        self._claims[name] = [self._book_soft(request, placement) for request, placement in holds]

    def claimed(self, name: str) -> list[str]:
        return self._claims.get(name, [])

    def unclaim(self, name: str) -> None:
        for owner in self._claims.pop(name, ()):
            if self._soft.pop(owner, None):
                self._ledger.release(owner)

    def admit(
        self,
        key: PodSetKey,
        request: PodRequest,
        rules: NodeRules,
        pods: int,
        placements: Iterable[Placement],
    ) -> None:
        """Hold room for a pod set. Placements that are no longer free or needed are skipped."""
        self.dismiss(key)
        self._admitted[key] = _Admitted(request, rules, pods)
        taken = [self._ledger.bookings[pod] for pod in self._members.get(key, ())]
        for placement in placements:
            booking = placement.booking
            node = self._ledger.node(booking.node)
            if same := next((other for other in taken if _distance(other, booking) == 0), None):
                taken.remove(same)
            elif node and self._lacking(key) > 0 and cards_hold(node, self._unclaimed_on(node.name), booking):
                self._add_hold(key, placement)
        self._balance(key)

    def shrink(self, key: PodSetKey, pods: int) -> None:
        if key in self._admitted and pods < self._admitted[key].pods:
            self._admitted[key].pods = pods
            self._balance(key)

    def dismiss(self, key: PodSetKey) -> None:
        """End a pod set's holds. Its pods keep their room until they are gone."""
        self.shrink(key, 0)
        self._admitted.pop(key, None)

    def disown(self, pods: Iterable[str]) -> None:
        """These no longer count for their pod set, and their room will not pass to a replacement."""
        for pod in list(pods):
            if (key := self._pod_set_of.get(pod)) is not None and pod in self._members.get(key, ()):
                self._leave(pod)
                self._disowned.add(pod)
                self._balance(key)

    def owners_of(self, key: PodSetKey) -> list[str]:
        """Every booking of a pod set, by its pods or still held for them."""
        return [*self._members.get(key, ()), *(self._admitted[key].holds if key in self._admitted else ())]

    def repair(self, nodes: Iterable[str]) -> None:
        """Move the Workloads' holds that were spoiled on these nodes, and place those that are lacking."""
        for name in nodes:
            for owner in list(self._ledger.bookings_on(name)):
                key = self._pod_set_of.get(owner)
                if (
                    key
                    and owner in self._soft
                    and owner not in self._expiries
                    and self._is_spoiled(owner, key)
                ):
                    self._move(owner, key)
        for key in list(self._short):
            admitted = self._admitted[key]
            while self._lacking(key) > 0 and (
                found := self._placer.place(admitted.request, admitted.rules, key.namespace)
            ):
                self._add_hold(key, found)
            self._balance(key)

    def drop_all(self) -> None:
        """Forget everything that the API server has not confirmed, on ceasing to lead."""
        for key in list(self._admitted):
            self.dismiss(key)
        for name in [*self._claims, *self._expiries, *self._committed]:
            self.unclaim(name)
            self.withdraw(name)

    def _take(self, pod: str, booking: Booking, pod_set: PodSetKey | None, replacing: str) -> None:
        if replacing == pod:
            replacing = ""
        self._forget(pod)
        self._forget(replacing)
        self._ledger.book(pod, booking, replacing)
        self.unclaim(pod)
        if pod_set is not None and pod not in self._disowned:
            self._pod_set_of[pod] = pod_set
            self._members.setdefault(pod_set, set()).add(pod)
            self._balance(pod_set)

    def _forget(self, owner: str) -> None:
        self._soft.pop(owner, None)
        self._expiries.pop(owner, None)
        self._committed.discard(owner)
        self._leave(owner)

    def _leave(self, owner: str) -> None:
        if (key := self._pod_set_of.pop(owner, None)) is None:
            return
        if owner in self._members.get(key, ()):
            self._members[key].remove(owner)
            if not self._members[key]:
                del self._members[key]
        else:
            self._admitted[key].holds.remove(owner)

    def _lacking(self, key: PodSetKey) -> int:
        admitted = self._admitted.get(key)
        return (
            0 if admitted is None else admitted.pods - len(admitted.holds) - len(self._members.get(key, ()))
        )

    def _balance(self, key: PodSetKey) -> None:
        while self._lacking(key) < 0 and self._admitted[key].holds:
            owner = self._admitted[key].holds[-1]
            self._forget(owner)
            self._ledger.release(owner)
        if self._lacking(key) > 0:
            self._short[key] = None
        else:
            self._short.pop(key, None)

    def _book_soft(self, request: PodRequest, placement: Placement, replacing: str = "") -> str:
        owner = f"hold/{next(self._numbers)}"
        self._soft[owner] = Hold(owner, request, placement)
        self._ledger.book(owner, placement.booking, replacing)
        return owner

    def _add_hold(self, key: PodSetKey, placement: Placement, replacing: str = "") -> None:
        owner = self._book_soft(self._admitted[key].request, placement, replacing)
        self._admitted[key].holds.append(owner)
        self._pod_set_of[owner] = key

    def _unclaimed_on(self, node: str) -> list[Booking]:
        """All bookings but claims."""
        return [
            booking
            for owner, booking in self._ledger.bookings_on(node).items()
            if owner not in self._soft or owner in self._pod_set_of or owner in self._expiries
        ]

    def _firm_beside(self, owner: str) -> list[Booking]:
        others = self._ledger.bookings_on(self._ledger.bookings[owner].node)
        return [booking for other, booking in others.items() if other != owner and other not in self._soft]

    def _is_spoiled(self, owner: str, key: PodSetKey) -> bool:
        if not self.is_sound(owner):
            return True
        booking = self._ledger.bookings[owner]
        row = self._ledger.rows[booking.node]
        # Pods come before holds for cpu and memory, and older holds before newer ones.
        earlier = self._firm_beside(owner)
        for other, held in self._ledger.bookings_on(booking.node).items():
            if other == owner:
                break
            if other in self._soft and other in self._pod_set_of:
                earlier.append(held)
        allowed = self._placer.eligibility.nodes(self._admitted[key].rules)[row]
        return not (allowed and host_fits(self._ledger.node_at(row), earlier, booking.host))

    def _move(self, owner: str, key: PodSetKey) -> None:
        admitted = self._admitted[key]
        with self._ledger.trial():
            self._ledger.release(owner)
            found = self._placer.place(admitted.request, admitted.rules, key.namespace)
        # With nowhere to go, a hold that only lacks cpu keeps its cards.
        if found is None and self.is_sound(owner):
            return
        self._forget(owner)
        if found is None:
            self._ledger.release(owner)
        else:
            self._add_hold(key, found, replacing=owner)
        self._balance(key)


def _distance(held: Booking, actual: Booking) -> int:
    return 2 if held.node != actual.node else int(set(held.usage) != set(actual.usage))
