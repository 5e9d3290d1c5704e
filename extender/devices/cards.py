"""Cards, and the nodes that they are in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from extender.devices.vendors import Vendor
from extender.values.selectors import Taint

UNHEALTHY = "CardNotHealth: the cards are unhealthy"
CORDONED = "CardCordoned: the cards are listed in hami.io/device-cordon"
MIG_MODE = "CardMigMode: the cards are in MIG mode, which is not supported"


@dataclass(frozen=True, slots=True)
class CardKind:
    """The properties that equal cards have in common."""

    vendor: Vendor
    type: str
    memory_mib: int
    cores: int = 100
    slots: int = 10  # HAMi's `count`: how many containers may share the card
    mode: str = "hami-core"
    whole_only: bool = False  # served by the vendor's own plugin
    unusable: str = ""  # why it takes no new containers


@lru_cache(maxsize=1024)
def shared_kind(kind: CardKind) -> CardKind:
    """Return one object for all equal kinds, since a large cluster has tens of thousands of cards."""
    return kind


@dataclass(frozen=True, slots=True)
class Card:
    """One physical GPU or DCU."""

    uuid: str
    index: int
    kind: CardKind
    numa: int = 0


@dataclass(frozen=True, slots=True)
class Node:
    """The parts of a Kubernetes Node that placement reads, with its registered cards."""

    name: str
    cards: tuple[Card, ...] = ()
    allocatable: Mapping[str, int] = field(default_factory=dict)  # with the units of the vendors' plugins
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    soft_taints: tuple[Taint, ...] = ()
    links: Mapping[tuple[str, str], int] = field(default_factory=dict)  # topology score by pair of UUIDs
    problems: tuple[tuple[Vendor, str], ...] = ()  # why a vendor's cards, or their topology, are missing
