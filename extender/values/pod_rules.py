"""A pod's hard constraints on other pods, host ports and volumes, as hashable values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from extender.values.quota_use import QuotaUse
from extender.values.selectors import Requirement, Selector, matches
from extender.values.storage import Disks, EphemeralVolume

Labels = tuple[tuple[str, str], ...]  # sorted by key
NamespaceLabels = Mapping[str, Mapping[str, str]]

ANY_ADDRESS = "0.0.0.0"


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class PodTerm:
    """Some pods, and the label of nodes by which they are counted: one term of an affinity or a spread.

    The reader gives equal terms one object, so they are compared by identity, however long they are.
    """

    topology_key: str
    selector: Selector | None  # None matches no pod, and an empty one every pod.
    namespaces: frozenset[str]
    namespace_selector: Selector | None = None  # for further namespaces

    @property
    def size(self) -> int:
        """The most comparisons that `matches` makes."""
        return 1 + len(self.selector or ()) + len(self.namespace_selector or ())

    @property
    def required_label(self) -> Requirement | None:
        """A label that every matching pod has, by which to look them up. The last is often the rarest."""
        return next((each for each in reversed(self.selector or ()) if each.operator == "In"), None)

    def matches(self, pod: "PodConstraints", namespace_labels: NamespaceLabels) -> bool:
        in_namespace = pod.namespace in self.namespaces or (
            self.namespace_selector is not None
            and matches(self.namespace_selector, namespace_labels.get(pod.namespace, {}))
        )
        return in_namespace and self.selector is not None and matches(self.selector, dict(pod.labels))


class Spread(NamedTuple):
    """A topology spread constraint with `whenUnsatisfiable: DoNotSchedule`."""

    term: PodTerm
    max_skew: int
    min_domains: int
    honours_node_affinity: bool
    honours_taints: bool


class HostPort(NamedTuple):
    protocol: str
    port: int
    address: str = ANY_ADDRESS


class ReplicaClaims(NamedTuple):
    """A StatefulSet's volumeClaimTemplates. Each replica has one PersistentVolumeClaim for each prefix."""

    prefixes: tuple[str, ...]
    start: int  # the ordinal of the first replica

    def of_replica(self, position: int) -> list[str]:
        return [f"{prefix}{self.start + position}" for prefix in self.prefixes]


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class PodRules:
    """What a pod demands. Like terms, equal rules are one object."""

    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spreads: tuple[Spread, ...] = ()
    ports: frozenset[HostPort] = frozenset()
    volume_claims: tuple[str, ...] = ()  # the names of PersistentVolumeClaims
    replica_claims: ReplicaClaims | None = None
    ephemeral_volumes: tuple[EphemeralVolume, ...] = ()  # only of a template, whose claims are yet to come
    disks: Disks | None = None

    @property
    def depend_on_order(self) -> bool:
        """Whether placing another pod first can make a node acceptable that was not."""
        return bool(self.affinity or self.spreads)


NO_RULES = PodRules()


@dataclass(frozen=True, slots=True)
class PodConstraints:
    """What a pod demands of the other pods around it, and what they can see of it."""

    namespace: str = ""
    labels: Labels = ()
    rules: PodRules = NO_RULES
    quota_use: QuotaUse | None = None  # Filter does not read it.
