"""What one container asks of one vendor: as it is written, and as it will be given."""

import math
from collections.abc import KeysView
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from extender.devices.cards import MAX_FIGURE
from extender.devices.filters import CardFilter
from extender.devices.vendors.protocol import Vendor
from extender.values.objects import Json
from extender.values.quantities import MIB, QuantityError, parse_quantity
from extender.values.requests import ContainerPhase, overlay

Size = TypeVar("Size", int, NDArray[np.int32])

# With these, a card's figures stay within 32 bits.
MAX_CARD_COUNT = 10_000
MAX_MEMORY_MIB = MAX_FIGURE
# No card has this many MiB, so from here on the user meant bytes.
_BYTES_FROM = 10**8


class RequestError(ValueError):
    """The request is invalid or past a limit, so no cluster could serve it."""


@dataclass(frozen=True, slots=True)
class SliceRequest:
    """One container's request of one vendor: `count` distinct cards or MIG instances, and this of each."""

    vendor: Vendor
    count: int = 1
    memory_mib: int = 0  # 0: `percentage` of the card's
    percentage: int = 100
    cores: int = 0
    position: int = 0  # of the container, init containers first
    phase: ContainerPhase = ContainerPhase.APP
    filter: CardFilter = CardFilter()
    template: str = ""  # the name under which the driver makes a slice of this size

    @property
    def whole(self) -> bool:
        """Whether the container asks for entire cards, which a vendor's own plugin can serve too."""
        return not self.memory_mib and self.percentage == 100 and (not self.cores or self.has_all_cores)

    @property
    def has_all_cores(self) -> bool:
        return self.cores == self.vendor.cores_per_card

    @property
    def takes_modules(self) -> bool:
        """Whether its cards must make up whole modules."""
        return self.count > 1 and self.vendor.module_size > 1

    def memory_on(self, card_mib: Size) -> Size | int:
        """Return the MiB that the slice takes of a card of this size, or of each card in a column."""
        return self.memory_mib or (card_mib * self.percentage // 100)


@dataclass(slots=True)
class WrittenRequest:
    """A container's resources of one vendor, before the vendor's defaults and rounding."""

    where: str  # how a message names the container
    count: int
    memory_mib: int  # 0 if it is left out
    percentage: int  # likewise
    cores: int | None
    position: int
    phase: ContainerPhase
    filter: CardFilter
    warnings: list[str]  # the pod's, to which corrections are added

    def error(self, text: str) -> RequestError:
        return RequestError(f"{self.where}: {text}")


def read_written(
    vendor: Vendor,
    container: Json,
    position: int,
    phase: ContainerPhase,
    accepted: CardFilter,
    warnings: list[str],
) -> WrittenRequest | None:
    """Read one container's resources of one vendor, or return None if it asks for no card."""
    written = written_resources(container)
    where = f"container {container.get('name', '')!s:.63}"
    count, memory, percentage, cores = (
        _number(written, name, where)
        for name in (
            vendor.count_resource,
            vendor.memory_resource,
            vendor.percentage_resource,
            vendor.cores_resource,
        )
    )
    if percentage is not None and percentage > 100:
        raise RequestError(f"{where}: {vendor.percentage_resource} must be from 0 to 100, not {percentage}")
    if count is None and (memory, percentage, cores) != (None, None, None):
        count = vendor.default_count
        if not count and (memory or percentage or cores):
            sizing = " or ".join(name for name in vendor.sizing_resources if name in written)
            raise RequestError(f"{where}: {sizing} needs {vendor.count_resource}, the number of cards")
    if not count:
        return None
    if count > MAX_CARD_COUNT:
        raise RequestError(f"{where}: {vendor.count_resource} may be at most {MAX_CARD_COUNT}")
    memory_mib = (memory or 0) * vendor.memory_factor
    if memory and is_in_bytes(given := written[vendor.memory_resource]):
        memory_mib = math.ceil(memory / MIB)
        unit = "MiB" if vendor.memory_factor == 1 else f"units of {vendor.memory_factor} MiB"
        taken = memory_mib if vendor.memory_factor == 1 else f"{memory_mib} MiB"
        warnings.append(
            f"{where}: {vendor.memory_resource} counts {unit}, so {given!s:.60} is taken as {taken}"
        )
    if memory_mib > MAX_MEMORY_MIB:
        raise RequestError(f"{where}: {vendor.memory_resource} may come to at most {MAX_MEMORY_MIB} MiB")
    return WrittenRequest(
        where, count, memory_mib, percentage or 0, cores, position, phase, accepted, warnings
    )


def written_resources(container: Json) -> Json:
    """Return a container's resources as text. Limits win over requests, as in HAMi."""
    resources = container.get("resources") or {}
    return overlay(resources.get("requests"), resources.get("limits"))


def written_resource(container: Json, name: str) -> object | None:
    """Return one entry of `written_resources`, at a cost that does not grow with the number of the others."""
    resources = container.get("resources") or {}
    limits = resources.get("limits") or {}
    value: object = limits[name] if name in limits else (resources.get("requests") or {}).get(name)
    return value


def named_resources(container: Json, names: KeysView[str]) -> set[str]:
    """Return those of these resources that a container names, even with an amount of 0."""
    resources = container.get("resources") or {}
    named = set()
    for written in (resources.get("limits"), resources.get("requests")):
        if written and not names.isdisjoint(written.keys()):
            named |= names & written.keys()
    return named


def is_in_bytes(memory: object) -> bool:
    """Whether the user wrote card memory in bytes, as in 4Gi, where HAMi expects a number of MiB."""
    return str(memory).endswith(("Mi", "Gi")) or parse_quantity(memory) >= _BYTES_FROM


def _number(written: Json, name: str, where: str) -> int | None:
    """Read one resource as a whole number, or return None if the container does not name it."""
    if not name or name not in written:
        return None
    try:
        quantity = parse_quantity(written[name])
    except QuantityError as error:
        raise RequestError(f"{where}: {name}: {error}") from error
    if quantity.numerator < 0 or quantity.denominator != 1:
        raise RequestError(f"{where}: {name} must be a whole number, 0 or more, not {written[name]!s:.60}")
    return quantity.numerator
