"""What the user says about the simulated nodes."""

from collections import Counter
from typing import Annotated, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from extender.sandbox.catalogue import ASCEND_CHIPS, DEFAULT_CHIP
from extender.values.quantities import parse_quantity

MAX_FILE_BYTES = 2**20
MAX_GROUPS = 1000
MAX_NODES = 10_000
MAX_CARDS = 100_000  # on all nodes together
MAX_CARDS_PER_NODE = 256
MAX_SLOTS = 10_000
_MAX_FIGURE = 2**24  # The extender reads no card with more MiB or cores.
_MAX_MIG_PARTS = 16  # Real cards have at most 8 slices.

# The keys of a node that only some kinds have.
_KINDS_BY_KEY = {
    "encoding": ("hami", "mig-layouts"),
    "topology": ("hami", "mig", "mig-layouts"),
    "soft_split": ("ascend",),
}


def _quantity(value: object) -> str:
    if parse_quantity(value) < 0:
        raise ValueError("must not be negative")
    return str(value)


Quantity = Annotated[str, BeforeValidator(_quantity)]
Word = Annotated[str, Field(pattern=r"^[^,:;]+$", max_length=128)]  # These would break the comma encodings.
_Item = TypeVar("_Item")
_OnePerCard = Annotated[list[_Item], Field(max_length=MAX_CARDS_PER_NODE)]
_MigParts = Annotated[list[_Item], Field(min_length=1, max_length=_MAX_MIG_PARTS)]


class _Model(BaseModel):
    """The base of all parts of a description: camelCase keys, and no unknown ones."""

    model_config = ConfigDict(extra="forbid", frozen=True, alias_generator=to_camel, populate_by_name=True)


class MigPlacement(_Model):
    """The slices of a card's memory that an instance may cover."""

    start: int = Field(ge=0, lt=_MAX_MIG_PARTS)
    size: int = Field(ge=1, le=_MAX_MIG_PARTS)


class MigProfile(_Model):
    """A size of MIG instance, as HAMi 2.10's plugin registers it."""

    name: Word
    memory_mib: int = Field(gt=0, le=_MAX_FIGURE, alias="memoryMB")
    core: int = Field(ge=0, le=100)
    slice_count: int = Field(ge=1, le=_MAX_MIG_PARTS)
    placements: _MigParts[MigPlacement]


class MigLayoutEntry(_Model):
    """`count` equal instances in a layout, as in HAMi's `allowedGeometries`."""

    name: Word
    memory: int = Field(gt=0, le=_MAX_FIGURE)  # MiB
    core: int = Field(default=0, ge=0, le=100)
    count: int = Field(default=1, ge=1, le=_MAX_MIG_PARTS)


class Card(_Model):
    """`count` equal cards. What is left out depends on the node's kind: see `extender.sandbox.cards`."""

    model: Word | None = None
    memory: int | None = Field(default=None, gt=0, le=_MAX_FIGURE)  # MiB
    count: int = Field(default=1, ge=1, le=64)
    slots: int | None = Field(default=None, ge=1, le=MAX_SLOTS)
    cores: int | None = Field(default=None, ge=0, le=_MAX_FIGURE)
    numa: int = Field(default=0, ge=0, le=_MAX_FIGURE)
    health: bool = True
    mode: Word | None = None
    mig_profiles: _MigParts[MigProfile] | None = None
    mig_layouts: _MigParts[_MigParts[MigLayoutEntry]] | None = None


class Taint(_Model):
    """A taint to put on the nodes."""

    key: str
    value: str = ""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] = "NoSchedule"


class NodeGroup(_Model):
    """One node called `name` or, with `replicas`, that many called `name-0` and so on."""

    name: str = Field(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=240)
    replicas: int | None = Field(default=None, ge=0, le=MAX_NODES)
    kind: Literal["hami", "dcu", "hcu", "nvidia", "dra", "mig", "mig-layouts", "ascend", "cambricon"] = "hami"
    encoding: Literal["json", "comma9", "comma7"] | None = None
    count_resource: str | None = Field(default=None, pattern=r"^[^/\s]+/[^/\s]+$")
    cards: list[Card] = Field(default=[], max_length=MAX_CARDS_PER_NODE)
    topology: _OnePerCard[_OnePerCard[int]] | None = None  # The score of each pair of cards, by index.
    soft_split: bool = False
    cpu: Quantity = "64"
    memory: Quantity = "256Gi"
    pods: int = Field(default=110, ge=0)
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    taints: list[Taint] = []
    allocate_seconds: float = Field(default=0, ge=0, allow_inf_nan=False)

    @property
    def node_count(self) -> int:
        return 1 if self.replicas is None else self.replicas

    @property
    def cards_per_node(self) -> int:
        return sum(card.count for card in self.cards)

    @property
    def names(self) -> list[str]:
        return [self.name] if self.replicas is None else [f"{self.name}-{n}" for n in range(self.replicas)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key, kinds in _KINDS_BY_KEY.items():
            if getattr(self, key) not in (None, False) and self.kind not in kinds:
                raise ValueError(f"{to_camel(key)} is only for kind {' or '.join(kinds)}, not {self.kind}")
        if self.count_resource and self.kind in ("dra", "cambricon"):
            raise ValueError(f"countResource is not for kind {self.kind}, which advertises no such resource")
        size = self.cards_per_node
        if size > MAX_CARDS_PER_NODE:
            raise ValueError(f"a node may have at most {MAX_CARDS_PER_NODE} cards, not {size}")
        if self.topology is not None and [len(row) for row in self.topology] != [size] * size:
            raise ValueError(f"topology needs {size} rows of {size} scores, one for each card")
        if self.encoding == "comma7" and (self.kind != "hami" or any(card.mode for card in self.cards)):
            raise ValueError("encoding comma7 cannot carry a card's mode")
        return self

    @model_validator(mode="after")
    def _check_cards(self) -> Self:
        for card in self.cards:
            if card.mode and self.kind in ("mig", "mig-layouts", "ascend", "cambricon"):
                raise ValueError(f"a card of kind {self.kind} cannot set its mode")
            if card.mig_profiles and self.kind != "mig":
                raise ValueError(f"migProfiles is only for kind mig, not {self.kind}")
            if card.mig_layouts and self.kind != "mig-layouts" and (self.kind, card.mode) != ("hami", "mig"):
                raise ValueError("migLayouts is only for kind mig-layouts, or kind hami with mode mig")
        if self.kind == "ascend":
            chips = {card.model or DEFAULT_CHIP for card in self.cards}
            if len(chips) > 1 or not chips <= ASCEND_CHIPS.keys():
                raise ValueError(f"an Ascend node has one model, out of {', '.join(ASCEND_CHIPS)}")
        if self.kind == "cambricon" and len({card.memory for card in self.cards}) > 1:
            raise ValueError("the cards of a Cambricon node must all have the same memory")
        return self


class Description(_Model):
    """The content of the file that `--nodes` names."""

    nodes: list[NodeGroup] = Field(max_length=MAX_GROUPS)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (nodes := sum(group.node_count for group in self.nodes)) > MAX_NODES:
            raise ValueError(f"a sandbox may have at most {MAX_NODES} nodes, not {nodes}")
        if (cards := sum(group.node_count * group.cards_per_node for group in self.nodes)) > MAX_CARDS:
            raise ValueError(f"a sandbox may have at most {MAX_CARDS} cards, not {cards}")
        names = Counter(name for group in self.nodes for name in group.names)
        if repeated := [name for name, times in names.items() if times > 1]:
            raise ValueError(f"more than one node is called {', '.join(repeated[:5])}")
        return self


DEFAULT_DESCRIPTION = Description(
    nodes=[
        NodeGroup(name="t4", cards=[Card(model="Tesla T4", memory=15360, count=2)]),
        NodeGroup(
            name="mixed",
            cards=[
                Card(model="NVIDIA A10", memory=23028),
                Card(model="NVIDIA A100-SXM4-40GB", memory=40960, numa=1),
            ],
        ),
        NodeGroup(name="dcu", kind="dcu", cards=[Card(model="K100_AI", memory=65520, count=2)]),
        NodeGroup(name="cpu"),
    ]
)
