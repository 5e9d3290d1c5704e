"""A move, from the holding of its new place until a replacement has taken that over.

    HELD --evict--> EVICTED --a replacement appears--> REPLACED

Until the last state the place is a nomination under a name of its own, and then it is the replacement's.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

from extender.consolidation.limits import Limits
from extender.consolidation.pods import CardPod
from extender.consolidation.queued_pods import QueuedPods
from extender.devices.requests import PodRequest
from extender.placement.ledger.bookings import Booking, Placement, cards_still_fit, host_fits, rooms_left
from extender.placement.ledger.entries import HoldOwner, Owner, PodOwner, PodSetKey, Preemptor
from extender.placement.ledger.ledger import Ledger
from extender.placement.ledger.pods import PodBookings
from extender.placement.search.replacements import same_cards
from extender.queueing.manager import QueueManager
from extender.queueing.model.phases import Phase
from extender.queueing.model.status import Admission
from extender.values.objects import Key


class MoveState(StrEnum):
    HELD = "Held"
    EVICTED = "Evicted"  # or its eviction is on its way
    REPLACED = "Replaced"


@dataclass(eq=False)
class Move:
    pod: Key
    uid: str
    controller: str
    old_node: str
    place: Booking  # the new one
    admission: Admission | None = None  # that the replacement will need, if it is queued on its own
    pod_set: PodSetKey | None = None  # None unless the pod is queued
    planned_at: float = 0
    state: MoveState = MoveState.HELD
    replacement: Preemptor | None = None  # the pod or the Workload that has been handed the place

    @property
    def name(self) -> Key:
        """What the place and the quota are kept under. No object can have such a name."""
        return Key(self.pod.namespace, f"{self.uid}/move")


class NewPlaces:
    """Holds the new place of each pod that moves, with any quota that it needs, and hands them over."""

    def __init__(
        self, ledger: Ledger, bookings: PodBookings, manager: QueueManager, queued: QueuedPods, limits: Limits
    ) -> None:
        self._ledger = ledger
        self._bookings = bookings
        self._nominations = bookings.nominations
        self._manager = manager
        self._queued = queued
        self._limits = limits
        self._evicted: dict[str, list[Move]] = {}  # by controller, those that wait for a replacement
        self._replacements: set[Preemptor] = set()  # Each gets one place, even if it loses that.

    def awaits_replacement(self) -> bool:
        return bool(self._evicted)

    def hold(self, move: Move) -> bool:
        """Hold a move's place, and say whether it was free."""
        node, others = self._ledger.node(move.place.node), self._ledger.bookings_on(move.place.node)
        if node is None or not host_fits(node, others, move.place.host):
            return False
        if not cards_still_fit(node, rooms_left(node, others), move.place):
            return False
        self._nominations.add(move.name, PodRequest(), Placement(move.place, ()))
        if move.state is MoveState.EVICTED:
            self.expect_replacement(move)
        return True

    def is_held(self, move: Move) -> bool:
        """Whether the place is still kept, on cards that no other pod has got."""
        name = move.name if move.replacement is None else move.replacement
        return any(map(self._ledger.is_sound, self._nominations.of(name)))

    def expect_replacement(self, move: Move) -> None:
        """Note that the pod is evicted. Its quota is kept from now on, since its Workload is about to end."""
        move.state = MoveState.EVICTED
        self._evicted.setdefault(move.controller, []).append(move)
        if move.admission is not None:
            self._manager.keep_quota(move.name, move.admission)

    def offer_to_pod(self, uid: str, controller: str, request: PodRequest) -> None:
        """Hand a place to a pod that may be scheduled, if it replaces one that was evicted."""
        if uid in self._replacements or self._nominations.of(uid):
            return
        for move in self._evicted.get(controller, ()):
            if move.admission is None and (placement := self._as_place_for(request, move)):
                self._hand_over(move, uid, uid)
                if self._bookings.entry(uid) is None:  # Otherwise it has found a place already.
                    self._nominations.add(uid, request, placement)
                return

    def offer_to_workload(self, key: Key, controller: str) -> None:
        """Hand a place and its quota to the Workload of a pod, if that replaces one that was evicted."""
        entry = self._manager.entries[key]
        if entry.phase is not Phase.PENDING or len(entry.workload.pod_sets) != 1 or key in self._replacements:
            return
        request = entry.workload.pod_sets[0].template.request
        for move in self._evicted.get(controller, ()):
            if move.admission is None or move.admission.cluster_queue != entry.pending_in:
                continue
            if placement := self._as_place_for(request, move):
                self._hand_over(move, key, entry.workload.job_uid)
                self._queued.nominate(key, move.admission, awaited=())
                self._nominations.add(key, request, placement)
                return

    def find_replacement(self, move: Move, pods: Mapping[str, CardPod]) -> bool:
        """Say whether a new pod of the same controller has room on the new node, and if so end the move.

        An earlier leader may have handed the place over without having stored that.
        """
        since = math.floor(move.planned_at)  # A pod's times are in whole seconds.
        for owner in self._ledger.entries_on(move.place.node):
            pod = pods.get(self._pod_uid_of(owner))
            if pod is None or pod.uid in self._replacements:
                continue
            if pod.controller == move.controller and pod.since >= since:
                self._hand_over(move, pod.uid, pod.uid)
                return True
        return False

    def release(self, move: Move) -> None:
        """Give up whatever is still kept for a move."""
        self._stop_keeping(move)
        if move.replacement is None:
            return
        self._replacements.discard(move.replacement)
        if isinstance(move.replacement, Key):
            self._queued.release(move.replacement)
        else:
            self._nominations.drop(move.replacement)

    def _pod_uid_of(self, owner: Owner) -> str:
        """Return the UID of the pod that a booking is for. For a hold, that is its Workload's owner."""
        if isinstance(owner, HoldOwner) and (entry := self._manager.entries.get(owner.pod_set.workload)):
            return entry.workload.job_uid
        return owner.uid if isinstance(owner, PodOwner) else ""

    def _as_place_for(self, request: PodRequest, move: Move) -> Placement | None:
        """Return the move's place as a pod with this request would take it, if it is such a pod's."""
        booking = replace(move.place, host=request.host, constraints=request.constraints)
        placement = same_cards(self._ledger.node(booking.node), request, booking)
        return placement if placement.allocation or not booking.usage else None

    def _hand_over(self, move: Move, replacement: Preemptor, pod_uid: str) -> None:
        self._stop_keeping(move)
        move.state, move.replacement = MoveState.REPLACED, replacement
        self._replacements.add(replacement)
        self._limits.rest(pod_uid)

    def _stop_keeping(self, move: Move) -> None:
        self._nominations.drop(move.name)
        if move not in self._evicted.get(move.controller, ()):
            return
        self._evicted[move.controller].remove(move)
        if not self._evicted[move.controller]:
            del self._evicted[move.controller]
        if move.admission is not None:
            self._manager.keep_quota(move.name, None)
