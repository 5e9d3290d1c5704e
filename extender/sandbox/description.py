"""What the user says about the simulated nodes."""

from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from extender.values.quantities import parse_quantity


def _quantity(value: object) -> str:
    if parse_quantity(value) < 0:
        raise ValueError("must not be negative")
    return str(value)


Quantity = Annotated[str, BeforeValidator(_quantity)]
Word = Annotated[str, Field(pattern=r"^[^,:;]+$")]  # These would break the comma encodings.


class _Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, alias_generator=to_camel, populate_by_name=True)


class Card(_Model):
    """`count` equal cards. What is left out is that of a Tesla T4 or, on a Hygon node, a K100_AI."""

    model: Word | None = None
    memory: int | None = Field(default=None, gt=0)  # MiB
    count: int = Field(default=1, ge=1, le=64)
    slots: int | None = Field(default=None, ge=1)
    cores: int = Field(default=100, ge=0)
    numa: int = Field(default=0, ge=0)
    health: bool = True
    mode: Word | None = None


class Taint(_Model):
    key: str
    value: str = ""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] = "NoSchedule"


class NodeGroup(_Model):
    """One node called `name` or, with `replicas`, that many called `name-0` and so on."""

    name: str = Field(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=240)
    replicas: int | None = Field(default=None, ge=0)
    kind: Literal["hami", "dcu", "hcu", "nvidia", "dra"] = "hami"
    encoding: Literal["json", "comma9", "comma7"] | None = None
    count_resource: str | None = Field(default=None, pattern=r"^[^/\s]+/[^/\s]+$")
    cards: list[Card] = []
    topology: list[list[int]] | None = None  # The score of each pair of cards, by index.
    cpu: Quantity = "64"
    memory: Quantity = "256Gi"
    pods: int = Field(default=110, ge=0)
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    taints: list[Taint] = []
    allocate_seconds: float = Field(default=0, ge=0, allow_inf_nan=False)

    @property
    def names(self) -> list[str]:
        return [self.name] if self.replicas is None else [f"{self.name}-{n}" for n in range(self.replicas)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in ("encoding", "topology"):
            if getattr(self, key) is not None and self.kind != "hami":
                raise ValueError(f"{key} is only for kind hami, not {self.kind}")
        if self.count_resource and self.kind == "dra":
            raise ValueError("countResource is not for kind dra, which advertises no resource")
        size = sum(card.count for card in self.cards)
        if self.topology is not None and [len(row) for row in self.topology] != [size] * size:
            raise ValueError(f"topology needs {size} rows of {size} scores, one for each card")
        if self.encoding == "comma7" and any(card.mode for card in self.cards):
            raise ValueError("encoding comma7 cannot carry a card's mode")
        return self


class Description(_Model):
    nodes: list[NodeGroup]

    @model_validator(mode="after")
    def _check(self) -> Self:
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
