"""The bookings of pods, from filter until they end."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from extender.devices.requests import PodRequest
from extender.placement.ledger.bookings import Booking, Placement
from extender.placement.ledger.entries import BookingState, Entry, HoldOwner, Owner, PodOwner, PodSetKey
from extender.placement.ledger.holds import Holds
from extender.placement.ledger.ledger import BOOKINGS_PER_STEP, Ledger
from extender.placement.ledger.nominations import Nominations
from extender.placement.search.replacements import same_cards
from extender.values.bus import Bus
from extender.values.steps import Steps, in_batches

ASSUME_SECONDS = 10.0


class PodBound(NamedTuple):
    """The API server shows a new pod on a node, or one that other pods' constraints now count differently.

    It may have taken what a hold needs, or be what a waiting Workload needs.
    """

    node: str


class PodLeaving(NamedTuple):
    """A pod of an admitted Workload is terminating or gone. Its node may not take its replacement."""

    node: str


class PodBookings:
    """Moves each pod's booking through its states. Pods are known by their UIDs.

    A pod takes over a hold of its Workload, or its own nomination. When it ends, its room becomes a hold
    again if the Workload still needs it.
    """

    def __init__(self, ledger: Ledger, holds: Holds, nominations: Nominations, bus: Bus) -> None:
        self.leaving: dict[PodOwner, str] = {}  # the pods that have a `leaving_until`, and their nodes
        self.nominations = nominations
        self._ledger = ledger
        self._holds = holds
        self._bus = bus
        self._expiries: dict[str, float] = {}  # of assumed bookings, oldest first

    def entry(self, uid: str) -> Entry | None:
        return self._ledger.entries.get(PodOwner(uid))

    def state(self, uid: str) -> BookingState | None:
        entry = self.entry(uid)
        return None if entry is None else entry.state

    def is_firm(self, uid: str) -> bool:
        entry = self.entry(uid)
        return entry is not None and entry.state.is_firm

    def kept_for(self, uid: str, pod_set: PodSetKey | None) -> Mapping[str, Collection[Owner]]:
        """Return by node what the pod may take over: its own booking, else its nomination, else holds."""
        entry = self.entry(uid)
        if entry is not None and entry.state is BookingState.ASSUMED:
            return {entry.booking.node: [PodOwner(uid)]}
        if nominated := self.nominations.of(uid):
            return {owner.node: [owner] for owner in nominated}
        return self._holds.by_node(pod_set) if pod_set else {}

    def assume(
        self,
        uid: str,
        request: PodRequest,
        placement: Placement,
        pod_set: PodSetKey | None,
        replacing: Owner | None,
        now: float,
    ) -> None:
        """Keep the place that filter expects the pod to get, for a few seconds."""
        entry = Entry(placement.booking, BookingState.ASSUMED, pod_set, request, placement.allocation)
        self._book(uid, entry, replacing)
        self._expiries[uid] = now + ASSUME_SECONDS

    def commit(self, uid: str, booking: Booking, pod_set: PodSetKey | None, replacing: Owner | None) -> None:
        """Make the pod's booking firm, before its Binding is written."""
        self._book(uid, Entry(booking, BookingState.COMMITTED, pod_set), replacing)

    def bound(self, uid: str, booking: Booking, pod_set: PodSetKey | None, leaving_until: float = 0) -> None:
        """Record that the API server shows the pod with this room, whoever bound it."""
        before = self.entry(uid)
        replacing = None if before else self._closest(self.kept_for(uid, pod_set), booking)
        self._book(uid, Entry(booking, BookingState.BOUND, pod_set, leaving_until=leaving_until), replacing)
        if (
            before is None
            or before.state is not BookingState.BOUND
            or before.booking.constraints != booking.constraints
            or bool(before.leaving_until) != bool(leaving_until)
        ):
            self._bus.publish(PodBound(booking.node))
        if pod_set is not None and leaving_until:
            self._bus.publish(PodLeaving(booking.node))

    def withdraw(self, uid: str) -> None:
        """Undo a booking whose pod was not bound after all. One that the API server has confirmed stays."""
        if self.state(uid) in (BookingState.ASSUMED, BookingState.COMMITTED):
            self.release(uid)

    def release(self, uid: str) -> None:
        """End the pod's booking and its nomination."""
        owner, entry = PodOwner(uid), self.entry(uid)
        self.nominations.drop(uid)
        self.nominations.backfill.work_ended(uid)
        self._expiries.pop(uid, None)
        self.leaving.pop(owner, None)
        if entry is None:
            return
        is_lost = entry.pod_set is not None and self._holds.is_lost(entry.pod_set, owner)
        if entry.pod_set is not None:
            self._holds.pod_left(entry.pod_set, owner)
        if entry.pod_set is None or is_lost or self._holds.missing(entry.pod_set) <= 0:
            self._ledger.release(owner)
            return
        # The pod's replacement gets the room before anyone else can.
        placement = entry.placement
        if entry.state.is_firm:
            request = self._holds.pod_sets[entry.pod_set].request
            placement = same_cards(self._ledger.node(entry.booking.node), request, entry.booking)
        self._holds.add(entry.pod_set, placement, replacing=owner)
        self._bus.publish(PodLeaving(entry.booking.node))

    def expire(self, now: float) -> Steps[None]:
        """Release the assumed bookings whose bind has not come."""
        while self._expiries:
            uid, expiry = next(iter(self._expiries.items()))
            if expiry > now:
                return
            self.release(uid)
            yield 1

    def withdraw_all(self) -> Steps[None]:
        """Undo every booking of a pod that the API server has not confirmed."""
        for batch in in_batches(list(self._ledger.entries), BOOKINGS_PER_STEP):
            for owner in batch:
                if isinstance(owner, PodOwner):
                    self.withdraw(owner.uid)
            yield 1

    def disown(self, pods: Iterable[PodOwner], leaving_until: float = 0) -> Steps[None]:
        """Stop counting pods for their pod sets, so that their room will not pass to a replacement."""
        for owner in list(pods):
            entry = self._ledger.entries.get(owner)
            if entry is not None and entry.pod_set is not None:
                until = max(entry.leaving_until, leaving_until)
                self._record(owner, entry._replace(pod_set=None, disowned=True, leaving_until=until), None)
                self._holds.pod_left(entry.pod_set, owner)
            yield 1

    def _book(self, uid: str, entry: Entry, replacing: Owner | None) -> None:
        owner, before = PodOwner(uid), self.entry(uid)
        if before is not None and before.disowned:
            until = entry.leaving_until or before.leaving_until
            entry = entry._replace(pod_set=None, disowned=True, leaving_until=until)
        self._record(owner, entry, replacing)
        self._expiries.pop(uid, None)
        self.nominations.drop(uid)
        if before is not None and before.pod_set is not None and before.pod_set != entry.pod_set:
            self._holds.pod_left(before.pod_set, owner)
        if isinstance(replacing, HoldOwner):
            self._holds.remove(replacing)
        if entry.pod_set is not None:
            self._holds.pod_booked(entry.pod_set, owner, entry.booking.node)

    def _record(self, owner: PodOwner, entry: Entry, replacing: Owner | None) -> None:
        self._ledger.book(owner, entry, replacing)
        if entry.leaving_until:
            self.leaving[owner] = entry.booking.node

    def _closest(self, kept: Mapping[str, Collection[Owner]], booking: Booking) -> Owner | None:
        """Choose what a pod takes over that was bound without us: the same cards, else node, else any."""
        on_node = kept.get(booking.node) or next(iter(kept.values()), ())
        for owner in kept.get(booking.node, ()):
            if set(self._ledger.entries[owner].booking.usage) == set(booking.usage):
                return owner
        return next(iter(on_node), None)
