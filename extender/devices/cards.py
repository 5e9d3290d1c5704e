"""Cards, and the nodes that they are in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from extender.devices.mig import Geometry
from extender.devices.vendors.protocol import Vendor
from extender.values.selectors import Taint

MAX_CARDS = 128
MAX_FIGURE = 2**24  # Keeps the ledger's arithmetic within 32 bits.

UNHEALTHY = "CardNotHealth: the cards are unhealthy"
CORDONED = "CardCordoned: the cards are listed in hami.io/device-cordon"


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
    geometry: Geometry | None = None  # In MIG mode it gives only these instances.
    makes_templates: bool = False
    compute_units: int = 0  # Set if the plugin is told a number of these in place of `cores`.
    # Whether its users must agree on how it is divided. The fit rule asks that very often.
    has_instances: bool = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "has_instances", self.makes_templates or self.geometry is not None)

    @property
    def is_chosen_by_plugin(self) -> bool:
        """Whether a pod can have one of these without an allocation that says which."""
        return self.whole_only or self.vendor.plugin_chooses_cards

    @property
    def least_cores(self) -> int:
        """What a slice takes however little it asks for, since it gets at least one compute unit."""
        return -(-self.cores // self.compute_units) if self.compute_units else 0


@lru_cache(maxsize=1024)
def shared_kind(kind: CardKind) -> CardKind:
    """Return one object for all equal kinds, since a large cluster has tens of thousands of cards."""
    return kind


@dataclass(frozen=True, slots=True)
class Card:
    """One physical GPU or other accelerator."""

    uuid: str
    index: int
    kind: CardKind
    numa: int = 0
    group: int = 0  # from 1: the network, board or module whose cards work best together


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
