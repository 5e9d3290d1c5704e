"""Holds: the places that are kept for the pods of admitted Workloads."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import chain, count, islice
from typing import NamedTuple

from extender.devices.requests import PodRequest
from extender.placement.ledger.bookings import Placement
from extender.placement.ledger.entries import BookingState, Entry, HoldOwner, Owner, PodOwner, PodSetKey
from extender.placement.ledger.held_domains import HeldDomains
from extender.placement.ledger.ledger import Ledger
from extender.values.objects import Key
from extender.values.pod_rules import NO_RULES
from extender.values.selectors import NodeRules
from extender.values.topology import Domain, domain_of


class DomainsChanged(NamedTuple):
    """A pod set has new places in its domains, or new domains."""

    key: PodSetKey


class Loss(Enum):
    """Why a pod's replacement will need another place than the pod has."""

    EXPECTED = auto()  # The pod still runs, on a card that has failed.
    CERTAIN = auto()  # Its node is gone, or it is leaving a node or card that takes no new pod.


@dataclass
class HeldPodSet:
    """A pod set that has been promised a place for each of its pods."""

    request: PodRequest
    rules: NodeRules
    pods: int
    holds: dict[HoldOwner, str] = field(default_factory=dict)  # their nodes, oldest first
    by_node: dict[str, dict[HoldOwner, None]] = field(default_factory=dict)
    losses: dict[PodOwner, Loss] = field(default_factory=dict)  # These pods need a hold as well.
    provisional: bool = False  # Its request and rules are a guess, on which no hold should be moved.
    domains: HeldDomains | None = None  # if it is placed by topology


class Holds:
    """Keeps one hold for each pod of an admitted pod set that has no booking of its own.

    It drops the holds that are too many. Finding places for those that are missing is `search.repair`'s job.
    """

    def __init__(self, ledger: Ledger) -> None:
        self.pod_sets: dict[PodSetKey, HeldPodSet] = {}
        self.incomplete: dict[PodSetKey, None] = {}  # the pod sets that are missing holds, oldest first
        self.changed: set[Key] = set()  # Workloads that are or were incomplete. Whoever acts on it clears it.
        self.revised: set[PodSetKey] = set()  # for `search.repair`, which clears it
        self.unsettled: set[PodSetKey] = set()  # Their places may differ from their domains. Likewise.
        self.waiting: dict[PodSetKey, None] = {}  # the pod sets that have holds
        self.waiting_with_rules: dict[PodSetKey, None] = {}  # those of them that have hard constraints
        self._ledger = ledger
        self._pods: dict[PodSetKey, dict[PodOwner, str]] = {}  # those with a booking, and their nodes
        self._numbers = count()

    def any_open(self, keys: Iterable[PodSetKey]) -> bool:
        """Whether places are kept for any of these pod sets, even if they are all missing."""
        return any(key in self.pod_sets for key in keys)

    def missing(self, key: PodSetKey) -> int:
        """Count the pods of a pod set that have neither a hold nor a booking that will last."""
        held = self.pod_sets.get(key)
        return 0 if held is None else held.pods - len(held.holds) - len(self.pods_of(key)) + len(held.losses)

    def stranded(self, key: PodSetKey) -> int:
        """Count the missing places that a pod needs now, and not only once its card's failure ends it."""
        held = self.pod_sets.get(key)
        if held is None or held.provisional:
            return 0
        return max(0, self.missing(key) - list(held.losses.values()).count(Loss.EXPECTED))

    def pods_of(self, key: PodSetKey) -> Mapping[PodOwner, str]:
        return self._pods.get(key, {})

    def by_node(self, key: PodSetKey) -> Mapping[str, Collection[Owner]]:
        return self.pod_sets[key].by_node if key in self.pod_sets else {}

    def nodes_of(self, key: PodSetKey) -> set[str]:
        """Return the nodes on which the pod set has a hold or a pod."""
        return {*self.by_node(key), *self.pods_of(key).values()}

    def places_by_domain(self, key: PodSetKey) -> Counter[Domain] | None:
        """Count a pod set's holds, and its pods whose places will last. None: it keeps to no domains."""
        held = self.pod_sets.get(key)
        if held is None or held.domains is None:
            return None
        places: Counter[Domain] = Counter()
        for domain, _, pods in self._places_in_domains(key):
            places[domain] += pods
        return places

    def labels_by_domain(self, key: PodSetKey) -> dict[Domain, Mapping[str, str]]:
        """Return the labels of one node for each domain that the pod set has a place in."""
        return {domain: labels for domain, labels, _ in self._places_in_domains(key)}

    def is_current(self, owner: HoldOwner) -> bool:
        """Whether the hold is still wanted. One that is not can stay in the ledger for a moment."""
        return owner.pod_set in self.pod_sets and owner in self.pod_sets[owner.pod_set].holds

    def open(
        self,
        key: PodSetKey,
        request: PodRequest,
        rules: NodeRules,
        pods: int,
        domains: HeldDomains | None = None,
    ) -> None:
        """Begin to keep places for a pod set. They are all missing until they are added."""
        self.close(key)
        self.pod_sets[key] = HeldPodSet(request, rules, pods, domains=domains)
        self._mark_unsettled(key)
        self._balance(key)

    def shrink(self, key: PodSetKey, pods: int) -> None:
        held = self.pod_sets.get(key)
        if held is None or pods >= held.pods:
            return
        held.pods = pods
        if held.domains is not None and held.domains.elastic:
            held.domains.assignment = held.domains.assignment.limited_to(pods)
        self._mark_unsettled(key)
        self._balance(key)

    def grow(self, key: PodSetKey, pods: int) -> None:
        """Promise places to this many more pods. They are missing until they are added."""
        self.pod_sets[key].pods += pods
        self._balance(key)

    def revise(self, key: PodSetKey, request: PodRequest, rules: NodeRules, *, provisional: bool) -> None:
        """Take in better knowledge of a pod set's pods, and have its holds checked against that."""
        held = self.pod_sets.get(key)
        if held is None:
            return
        known = held.request, held.request.constraints, held.rules, held.provisional
        if known != (request, request.constraints, rules, provisional):
            held.request, held.rules, held.provisional = request, rules, provisional
            self.revised.add(key)
            self._balance(key)

    def set_loss(self, key: PodSetKey, pod: PodOwner, loss: Loss | None) -> None:
        losses = self.pod_sets[key].losses
        if losses.get(pod) is loss:
            return
        if loss is None:
            del losses[pod]
        else:
            losses[pod] = loss
        self._balance(key)

    def is_lost(self, key: PodSetKey, pod: PodOwner) -> bool:
        return key in self.pod_sets and pod in self.pod_sets[key].losses

    def close(self, key: PodSetKey) -> None:
        """Drop a pod set's holds. Its pods keep their room until they are gone."""
        self._mark_complete(key)
        self.revised.discard(key)
        self.unsettled.discard(key)
        self._mark_not_waiting(key)
        if (held := self.pod_sets.pop(key, None)) is not None:
            self._ledger.release_gradually(held.holds)

    def add(self, key: PodSetKey, placement: Placement, replacing: Owner | None = None) -> HoldOwner:
        held, node = self.pod_sets[key], placement.booking.node
        owner = HoldOwner(key, next(self._numbers))
        booking = placement.booking
        if booking.constraints != held.request.constraints:  # It may be that of the pod before.
            booking = replace(booking, constraints=held.request.constraints)
        entry = Entry(booking, BookingState.HELD, key, held.request, placement.allocation)
        self._ledger.book(owner, entry, replacing)
        if isinstance(replacing, HoldOwner):
            self._unlist(replacing)
        self.waiting[key] = None
        if held.request.pod_rules is not NO_RULES:
            self.waiting_with_rules[key] = None
        held.holds[owner] = node
        held.by_node.setdefault(node, {})[owner] = None
        self._mark_unsettled(key)
        self._balance(key)
        return owner

    def remove(self, owner: HoldOwner) -> None:
        """Give up one hold, or forget one that a pod has taken over."""
        self._unlist(owner)
        self._ledger.release(owner)
        self._balance(owner.pod_set)

    def pod_booked(self, key: PodSetKey, pod: PodOwner, node: str) -> None:
        """Count a pod that has a booking of its own, and so needs no hold."""
        self._pods.setdefault(key, {})[pod] = node
        self._balance(key)

    def pod_left(self, key: PodSetKey, pod: PodOwner) -> None:
        del self._pods[key][pod]
        if key in self.pod_sets:
            self.pod_sets[key].losses.pop(pod, None)
        if not self._pods[key]:
            del self._pods[key]
        self._balance(key)

    def _places_in_domains(self, key: PodSetKey) -> Iterator[tuple[Domain, Mapping[str, str], int]]:
        """Yield the domain, the labels and the number of places for each node that a pod set is on."""
        held, pods = self.pod_sets.get(key), self.pods_of(key)
        if held is None or held.domains is None:
            return
        by_node = Counter(chain(pods.values(), held.holds.values()))
        by_node.subtract(pods[pod] for pod in held.losses)
        for name, places in by_node.items():
            node = self._ledger.node(name)
            if places and node and (domain := domain_of(node.labels, held.domains.assignment.levels)):
                yield domain, node.labels, places

    def _unlist(self, owner: HoldOwner) -> None:
        held = self.pod_sets[owner.pod_set]
        node = held.holds.pop(owner)
        del held.by_node[node][owner]
        if not held.by_node[node]:
            del held.by_node[node]
        if not held.holds:
            self._mark_not_waiting(owner.pod_set)

    def _mark_not_waiting(self, key: PodSetKey) -> None:
        self.waiting.pop(key, None)
        self.waiting_with_rules.pop(key, None)

    def _mark_unsettled(self, key: PodSetKey) -> None:
        if self.pod_sets[key].domains is not None:
            self.unsettled.add(key)

    def _mark_complete(self, key: PodSetKey) -> None:
        if key in self.incomplete:
            del self.incomplete[key]
            self.changed.add(key.workload)

    def _balance(self, key: PodSetKey) -> None:
        """Drop the newest holds if there are too many, and note whether there are too few."""
        missing = self.missing(key)
        if missing > 0:
            self.incomplete[key] = None
            self.changed.add(key.workload)
            return
        self._mark_complete(key)
        if missing < 0:
            self._mark_unsettled(key)
            surplus = list(islice(reversed(self.pod_sets[key].holds), -missing))
            for owner in surplus:
                self._unlist(owner)
            self._ledger.release_gradually(surplus)
