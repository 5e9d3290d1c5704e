"""The `pool` section: the part of a cluster that is ours while HAMi's scheduler keeps the rest."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from extender.config.model import Section

HAMI_PROFILE = "hami-scheduler"
POOL_PROFILE = "vgpu-extender"  # Two schedulers that served one name would both bind its pods.

_Namespace = Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")]
_LabelValue = Annotated[str, Field(pattern=r"^([A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?)?$")]


@dataclass(frozen=True)
class Pool:
    """We hand out only the cards of nodes with these labels, and only to the pods of these namespaces."""

    node_labels: Mapping[str, str]
    namespaces: tuple[str, ...]


class PoolSection(Section):
    node_selector: dict[str, _LabelValue] = Field(min_length=1)
    namespaces: tuple[_Namespace, ...] = Field(min_length=1)

    def pool(self) -> Pool:
        return Pool(self.node_selector, tuple(sorted(set(self.namespaces))))
