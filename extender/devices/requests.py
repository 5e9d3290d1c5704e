"""What a pod asks for, after HAMi's defaults."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from extender.devices.filters import CardFilter, read_filter
from extender.devices.preferences import Preferences, read_preferences
from extender.devices.vendors import DeviceSettings, Vendor
from extender.values.objects import Json
from extender.values.quantities import MIB, QuantityError, parse_quantity, to_amount
from extender.values.requests import Phase, containers_of, pod_requests

Size = TypeVar("Size", int, NDArray[np.int32])
HostRequest = tuple[tuple[str, int], ...]

MAX_DEVICE_CONTAINERS = 64
# No card has this many MiB, so from here on the user meant bytes.
_BYTES_FROM = 10**8


class RequestError(ValueError):
    """A request that can never be valid."""


@dataclass(frozen=True, slots=True)
class SliceRequest:
    """One container's request of one vendor: `count` distinct cards, and this much of each."""

    vendor: Vendor
    count: int = 1
    memory_mib: int = 0  # 0: `percentage` of the card's
    percentage: int = 100
    cores: int = 0
    position: int = 0  # of the container, init containers first
    phase: Phase = Phase.APP
    filter: CardFilter = CardFilter()

    @property
    def whole(self) -> bool:
        return not self.memory_mib and self.percentage == 100 and self.cores in (0, 100)

    def memory_on(self, card_mib: Size) -> Size | int:
        """MiB taken of a card of this size, or of a column of cards."""
        return self.memory_mib or (card_mib * self.percentage // 100)


@dataclass(frozen=True, slots=True)
class PodRequest:
    slices: tuple[SliceRequest, ...] = ()
    host: HostRequest = ()  # cpu in thousandths, memory in bytes, `pods`, and other plain resources
    container_count: int = 1
    preferences: Preferences = Preferences()

    def amount(self, resource: str) -> int:
        return next((amount for name, amount in self.host if name == resource), 0)


def read_request(
    spec: Json, annotations: Mapping[str, str], settings: DeviceSettings, warnings: list[str] | None = None
) -> PodRequest:
    """Read a pod or a pod template. Whatever HAMi would let run with a correction adds to `warnings`."""
    warnings = [] if warnings is None else warnings
    containers = list(containers_of(spec))
    asking = [vendor for vendor in settings.vendors if any(asks_for(vendor, c) for _, c in containers)]
    preferences = read_preferences(annotations, warnings) if asking else Preferences()
    mutex = "mutex" in preferences.gpu_policies
    slices = []
    for vendor in asking:
        accepted = read_filter(vendor, annotations, mutex=mutex, plain_substrings=settings.plain_substrings)
        for position, (phase, container) in enumerate(containers):
            if size := read_size(vendor, container, warnings, phase):
                slices.append(SliceRequest(vendor, *size, position, phase, accepted))
    if len(slices) > MAX_DEVICE_CONTAINERS:
        raise RequestError(f"at most {MAX_DEVICE_CONTAINERS} containers of a pod may ask for cards")
    return _shared(PodRequest(tuple(slices), read_host_request(spec, settings), len(containers), preferences))


def read_host_request(spec: Json, settings: DeviceSettings) -> HostRequest:
    try:
        requested = pod_requests(spec)
    except QuantityError as error:
        raise RequestError(str(error)) from error
    amounts = (
        (name, to_amount(name, q)) for name, q in requested.items() if q and name not in settings.resources
    )
    return (*sorted(amounts), ("pods", 1))


def written_resources(container: Json) -> Json:
    """Limits win over requests, as in HAMi."""
    resources = container.get("resources") or {}
    return (resources.get("requests") or {}) | (resources.get("limits") or {})


def asks_for(vendor: Vendor, container: Json) -> bool:
    return not written_resources(container).keys().isdisjoint(vendor.resources)


def read_size(
    vendor: Vendor, container: Json, warnings: list[str], phase: Phase = Phase.APP
) -> tuple[int, int, int, int] | None:
    """A container's count, MiB, percentage and cores, or None if it asks for no card."""
    written = written_resources(container)
    where = f"container {container.get('name', '')}"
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
    if vendor.simple_slices and (memory or cores):
        _check_simple(vendor, where, phase, count)
    if memory and is_in_bytes(written[vendor.memory_resource]):
        memory = math.ceil(memory / MIB)
        given = written[vendor.memory_resource]
        warnings.append(f"{where}: {vendor.memory_resource} counts MiB, so {given} is taken as {memory}")
    elif memory:
        memory *= vendor.memory_factor
    if cores is None:
        exclusive = vendor.exclusive_default and (percentage == 100 or not (percentage or memory))
        cores = 100 if exclusive else vendor.default_cores
    if cores > 100:
        warnings.append(
            f"{where}: {vendor.cores_resource} is a percentage of one card, so {cores} is taken as 100"
        )
    memory = memory or (0 if percentage else vendor.default_memory_mib)
    return count, memory, 0 if memory else percentage or 100, min(cores, 100)


def is_in_bytes(memory: object) -> bool:
    return str(memory).endswith(("Mi", "Gi")) or parse_quantity(memory) >= _BYTES_FROM


def unsupported_request(spec: Json, settings: DeviceSettings) -> str | None:
    """Why we must not schedule this pod, if it asks for the cards of a vendor that we lack."""
    for _, container in containers_of(spec):
        for name, value in written_resources(container).items():
            if (vendor := settings.unsupported_vendor(name)) and str(value) != "0":
                return f"{name} asks for {vendor} cards, which vgpu-extender is not configured to allocate"
    return None


def uncounted_request(spec: Json, request: PodRequest) -> str | None:
    """Kubelet calls a device plugin only for a count, which a pod that bypassed our webhook may lack."""
    containers = [container for _, container in containers_of(spec)]
    for wanted in request.slices:
        if wanted.vendor.count_resource not in written_resources(containers[wanted.position]):
            return (
                f"a container asks for part of a {wanted.vendor.noun} without {wanted.vendor.count_resource}"
            )
    return None


def _check_simple(vendor: Vendor, where: str, phase: Phase, count: int) -> None:
    sizing = f"{vendor.memory_resource} and {vendor.cores_resource}"
    if phase is not Phase.APP:
        raise RequestError(f"{where}: an init container cannot share a {vendor.noun}; remove {sizing}")
    if count > 1:
        raise RequestError(
            f"{where}: only one {vendor.noun} can be sliced; to get {count} whole ones, remove {sizing}"
        )


def _number(written: Json, name: str, where: str) -> int | None:
    if name not in written:
        return None
    try:
        quantity = parse_quantity(written[name])
    except QuantityError as error:
        raise RequestError(f"{where}: {name}: {error}") from error
    if quantity.numerator < 0 or quantity.denominator != 1:
        raise RequestError(f"{where}: {name} must be a whole number, 0 or more, not {written[name]}")
    return quantity.numerator


@lru_cache(maxsize=8192)
def _shared(request: PodRequest) -> PodRequest:
    """One object for equal requests, since most pods are replicas."""
    return request
