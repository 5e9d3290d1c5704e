"""The kinds of booking that constraints count. Each is a hashable value, so that its counts can be kept."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass
from enum import Enum, auto
from operator import attrgetter
from typing import NamedTuple, Protocol

from extender.placement.ledger.bookings import Booking
from extender.placement.ledger.entries import (
    BookingState,
    Entry,
    HoldOwner,
    NominationOwner,
    Owner,
    PlannedOwner,
    PodSetKey,
)
from extender.values.objects import Key
from extender.values.pod_rules import (
    ANY_ADDRESS,
    NO_RULES,
    HostPort,
    NamespaceLabels,
    PodConstraints,
    PodTerm,
    ReplicaClaims,
)
from extender.values.selectors import Selector
from extender.values.storage import Disks, VolumeRequest

_PROTOCOL_AND_PORT = attrgetter("protocol", "port")


class Index(Enum):
    NAMESPACE = auto()
    RULES = auto()  # anti-affinity terms, host ports, PersistentVolumeClaims, disks and ephemeral volumes


class Lookup(NamedTuple):
    """Where to look: only the nodes on which a booking has one of these features can count."""

    by: Index | str  # A string is the key of a label, whose values are the features.
    features: Collection[Hashable]


def features_of(booking: Booking, index: Index | str) -> Collection[Hashable]:
    pod = booking.constraints
    if index is Index.NAMESPACE:
        return (booking.namespace,)
    if pod is None:
        return ()
    if index is not Index.RULES:
        return [value for key, value in pod.labels if key == index]
    if pod.rules is NO_RULES:
        return ()
    rules = pod.rules
    return (
        *rules.anti_affinity,
        *map(_PROTOCOL_AND_PORT, rules.ports),
        *rules.volume_claims,
        *(rules.disks.named if rules.disks else ()),
        *(each.request for each in rules.ephemeral_volumes),
    )


class Query(Protocol):
    def __hash__(self) -> int: ...

    @property
    def size(self) -> int:
        """The comparisons that one booking costs."""

    @property
    def lookup(self) -> Lookup | None:
        """None if any node can count."""

    def amount(self, booking: Booking, namespaces: NamespaceLabels) -> int:
        """Return what one booking adds to its node's count."""


@dataclass(frozen=True)
class MatchingAll:
    """The pods that every one of some terms matches."""

    terms: tuple[PodTerm, ...]

    @property
    def size(self) -> int:
        return sum(term.size for term in self.terms)

    @property
    def lookup(self) -> Lookup | None:
        for term in self.terms:
            if label := term.required_label:
                return Lookup(label.key, label.values)
        named = (term.namespaces for term in self.terms if term.namespace_selector is None)
        return next((Lookup(Index.NAMESPACE, namespaces) for namespaces in named), None)

    def amount(self, booking: Booking, namespaces: NamespaceLabels) -> int:
        pod = booking.constraints
        return pod is not None and all(term.matches(pod, namespaces) for term in self.terms)


@dataclass(frozen=True)
class WithAntiAffinity:
    """The pods that have one of some anti-affinity terms."""

    terms: frozenset[PodTerm]
    size = 2

    @property
    def lookup(self) -> Lookup:
        return Lookup(Index.RULES, self.terms)

    def amount(self, booking: Booking, namespaces: NamespaceLabels) -> int:
        pod = booking.constraints
        return pod is not None and not self.terms.isdisjoint(pod.rules.anti_affinity)


@dataclass(frozen=True)
class UsingPorts:
    """The pods whose host ports conflict with some. A port on all addresses conflicts with it on any."""

    on_any_address: frozenset[tuple[str, int]]
    on_one_address: frozenset[HostPort]  # each also as it would be on all addresses
    size = 2

    @classmethod
    def of(cls, ports: frozenset[HostPort]) -> "UsingPorts":
        narrow = [port for port in ports if port.address != ANY_ADDRESS]
        return cls(
            frozenset(map(_PROTOCOL_AND_PORT, ports.difference(narrow))),
            frozenset(narrow + [HostPort(port.protocol, port.port) for port in narrow]),
        )

    @property
    def lookup(self) -> Lookup:
        return Lookup(Index.RULES, self.on_any_address.union(map(_PROTOCOL_AND_PORT, self.on_one_address)))

    def amount(self, booking: Booking, namespaces: NamespaceLabels) -> int:
        ports = booking.constraints.rules.ports if booking.constraints else ()
        return bool(ports) and not (
            self.on_one_address.isdisjoint(ports)
            and self.on_any_address.isdisjoint(map(_PROTOCOL_AND_PORT, ports))
        )


@dataclass(frozen=True)
class UsingVolumeClaim:
    key: Key
    size = 1

    @property
    def lookup(self) -> Lookup:
        return Lookup(Index.RULES, (self.key.name,))

    def amount(self, booking: Booking, namespaces: NamespaceLabels) -> int:
        pod = booking.constraints
        if pod is None or pod.namespace != self.key.namespace:
            return 0
        return self.key.name in pod.rules.volume_claims


@dataclass(frozen=True)
class UsingDisks:
    """The pods whose disks conflict with some."""

    disks: Disks
    size = 2

    @property
    def lookup(self) -> Lookup:
        return Lookup(Index.RULES, self.disks.named)

    def amount(self, booking: Booking, namespaces: NamespaceLabels) -> int:
        theirs = booking.constraints.rules.disks if booking.constraints else None
        return theirs is not None and not (
            self.disks.named.isdisjoint(theirs.written) and self.disks.written.isdisjoint(theirs.named)
        )


@dataclass(frozen=True)
class AwaitingVolumes:
    """The ephemeral volumes of one kind that the places without a pod will need."""

    request: VolumeRequest
    size = 2

    @property
    def lookup(self) -> Lookup:
        return Lookup(Index.RULES, (self.request,))

    def amount(self, booking: Booking, namespaces: NamespaceLabels) -> int:
        volumes = booking.constraints.rules.ephemeral_volumes if booking.constraints else ()
        return sum(each.request == self.request for each in volumes)


@dataclass(frozen=True)
class UsingReplicaClaims:
    """The pods that may be replicas of one StatefulSet, by the names of their claims."""

    namespace: str
    claims: ReplicaClaims
    size = 2

    @property
    def lookup(self) -> Lookup:
        return Lookup(Index.NAMESPACE, (self.namespace,))

    def amount(self, booking: Booking, namespaces: NamespaceLabels) -> int:
        pod = booking.constraints
        if pod is None or pod.namespace != self.namespace:
            return 0
        return any(name.startswith(self.claims.prefixes) for name in pod.rules.volume_claims)


@dataclass(frozen=True)
class Requesting:
    """What the pods of a namespace use of one resource, as a ResourceQuota with these scopes counts it."""

    namespace: str
    resource: str
    scopes: Selector = ()
    size = 4

    @property
    def lookup(self) -> Lookup:
        return Lookup(Index.NAMESPACE, (self.namespace,))

    def amount(self, booking: Booking, namespaces: NamespaceLabels) -> int:
        if booking.namespace != self.namespace:
            return 0
        quota_use = booking.constraints.quota_use if booking.constraints else None
        if self.scopes and not (quota_use and quota_use.scopes.match(self.scopes)):
            return 0
        if quota_use and (written := dict(quota_use.amounts).get(self.resource)):
            return written
        return dict(booking.host).get(self.resource, 0)


@dataclass(frozen=True)
class Like:
    """The bookings with these very labels and rules, as the places of one pod set have."""

    pod: PodConstraints
    size = 1
    lookup = None

    def amount(self, booking: Booking, namespaces: NamespaceLabels) -> int:
        return booking.constraints == self.pod


class Among(Enum):
    """Which entries a query is put to."""

    ALL = auto()
    EXPECTED = auto()  # all but nominations, which may never become pods
    STAYING = auto()  # the same, without the pods that are on their way out
    HELD = auto()
    PLANNED = auto()  # by the search that is under way


@dataclass(frozen=True)
class KeptForOthers:
    """The holds and Workloads' nominations, none of which kube-scheduler can see, but for one pod set's."""

    pod_set: PodSetKey | None


Scope = Among | KeptForOthers


def includes(scope: Scope, owner: Owner, entry: Entry) -> bool:
    if isinstance(scope, KeptForOthers):
        if isinstance(owner, NominationOwner):
            return isinstance(owner.preemptor, Key)
        return isinstance(owner, HoldOwner) and owner.pod_set != scope.pod_set
    if scope is Among.ALL:
        return True
    if scope is Among.HELD:
        return isinstance(owner, HoldOwner)
    if scope is Among.PLANNED:
        return isinstance(owner, PlannedOwner)
    return entry.state is not BookingState.NOMINATED and not (scope is Among.STAYING and entry.leaving_until)
