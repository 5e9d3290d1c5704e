"""What a pod asks for, after HAMi's defaults."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from extender.devices.filters import MAX_SHARED_UUIDS, CardFilter, ListError, read_filter
from extender.devices.inventory import MAX_FIGURE
from extender.devices.preferences import Preferences, read_preferences
from extender.devices.units import peak_count
from extender.devices.vendors import DeviceSettings, Vendor
from extender.values.objects import Json
from extender.values.pod_rules import NO_RULES, PodConstraints, PodRules
from extender.values.quantities import MIB, NANOS, QuantityError, nanos_to_amount, parse_nanos, parse_quantity
from extender.values.requests import ContainerPhase, containers_of, overlay, pod_nanos

Size = TypeVar("Size", int, NDArray[np.int32])
HostRequest = tuple[tuple[str, int], ...]

MAX_CONTAINERS = 1024
MAX_DEVICE_CONTAINERS = 64
MAX_RESOURCE_ENTRIES = 4096  # of all requests and limits in a pod
MAX_HOST_RESOURCES = 64
# With these, a card's figures stay within 32 bits, and hundreds of host amounts add up to less than 2**62.
MAX_CARD_COUNT = 10_000
MAX_MEMORY_MIB = MAX_FIGURE
MAX_HOST_AMOUNT = 2**53

_MAX_HOST_NANOS = MAX_HOST_AMOUNT * NANOS
_MAX_WARNINGS = 20
_STANDARD_RESOURCES = ("cpu", "memory", "ephemeral-storage")
# No card has this many MiB, so from here on the user meant bytes.
_BYTES_FROM = 10**8


class RequestError(ValueError):
    """The request is invalid or past a limit, so no cluster could serve it."""


@dataclass(frozen=True, slots=True)
class SliceRequest:
    """One container's request of one vendor: `count` distinct cards, and this much of each."""

    vendor: Vendor
    count: int = 1
    memory_mib: int = 0  # 0: `percentage` of the card's
    percentage: int = 100
    cores: int = 0
    position: int = 0  # of the container, init containers first
    phase: ContainerPhase = ContainerPhase.APP
    filter: CardFilter = CardFilter()

    @property
    def whole(self) -> bool:
        """Whether the container asks for entire cards, which a vendor's own plugin can serve too."""
        return not self.memory_mib and self.percentage == 100 and self.cores in (0, 100)

    def memory_on(self, card_mib: Size) -> Size | int:
        """Return the MiB that the slice takes of a card of this size, or of each card in a column."""
        return self.memory_mib or (card_mib * self.percentage // 100)


@dataclass(frozen=True, slots=True)
class PodRequest:
    """All that placement needs to know of what a pod asks for: slices of cards, and its node's resources."""

    slices: tuple[SliceRequest, ...] = ()
    # All that the kubelet counts: cpu in thousandths, memory in bytes, `pods`, `units` and other resources.
    host: HostRequest = ()
    container_count: int = 1
    preferences: Preferences = Preferences()
    # Requests are the keys of caches, which must not depend on a pod's labels.
    constraints: PodConstraints | None = field(default=None, compare=False)

    @property
    def pod_rules(self) -> PodRules:
        return NO_RULES if self.constraints is None else self.constraints.rules

    @property
    def units(self) -> HostRequest:
        """The part of `host` that is the vendors' count resources, which kube-scheduler leaves to us."""
        names = {wanted.vendor.count_resource for wanted in self.slices}
        return tuple(each for each in self.host if each[0] in names)

    def with_constraints(self, constraints: PodConstraints | None) -> "PodRequest":
        """Do what `dataclasses.replace` does, in a fraction of the time, since every filter call does it."""
        return PodRequest(self.slices, self.host, self.container_count, self.preferences, constraints)

    def amount(self, resource: str) -> int:
        return next((amount for name, amount in self.host if name == resource), 0)


def read_request(
    spec: Json, annotations: Mapping[str, str], settings: DeviceSettings, warnings: list[str] | None = None
) -> PodRequest:
    """Read what a pod or a pod template asks for, or raise a `RequestError` if that is invalid or too much.

    Whatever HAMi would let run with a correction adds a line to `warnings`.
    """
    check_pod_size(spec)
    containers = list(containers_of(spec))
    asking = [vendor for vendor in settings.vendors if any(asks_for(vendor, c) for _, c in containers)]
    corrections: list[str] = []
    slices: list[SliceRequest] = []
    try:
        preferences = read_preferences(annotations, corrections) if asking else Preferences()
        mutex = "mutex" in preferences.gpu_policies
        for vendor in asking:
            accepted = read_filter(
                vendor, annotations, mutex=mutex, plain_substrings=settings.plain_substrings
            )
            slices += _read_slices(vendor, containers, accepted, corrections)
        host = _host_amounts(pod_nanos(spec), settings)
    except (ListError, QuantityError) as error:
        raise RequestError(str(error)) from error
    if len(slices) > MAX_DEVICE_CONTAINERS:
        raise RequestError(f"at most {MAX_DEVICE_CONTAINERS} containers of a pod may ask for cards")
    _check_host_amounts(host)
    if warnings is not None:
        warnings += corrections[:_MAX_WARNINGS]
    for vendor in asking:
        if units := peak_count((each.phase, each.count) for each in slices if each.vendor is vendor):
            host[vendor.count_resource] = units
    request = PodRequest(tuple(slices), _host_request(host), len(containers), preferences)
    # The table of shared requests outlives their pods, so long lists stay out of it.
    if any(wanted.filter.uuid_count > MAX_SHARED_UUIDS for wanted in slices):
        return request
    return _shared(request)


def check_pod_size(spec: Json) -> None:
    """Raise a `RequestError` if a pod has too many containers or resources to be read in one short step."""
    count = len(spec.get("initContainers") or ()) + len(spec.get("containers") or ())
    if count > MAX_CONTAINERS:
        raise RequestError(f"a pod may have at most {MAX_CONTAINERS} containers, not {count}")
    entries = len(spec.get("overhead") or ()) + _count_entries(spec)
    for _, container in containers_of(spec):
        entries += _count_entries(container)
    if entries > MAX_RESOURCE_ENTRIES:
        raise RequestError(
            f"a pod may have at most {MAX_RESOURCE_ENTRIES} requests and limits, not {entries}"
        )


def _count_entries(pod_or_container: Json) -> int:
    resources = pod_or_container.get("resources") or {}
    return len(resources.get("requests") or ()) + len(resources.get("limits") or ())


def _read_slices(
    vendor: Vendor, containers: list[tuple[ContainerPhase, Json]], accepted: CardFilter, warnings: list[str]
) -> list[SliceRequest]:
    """Read what each container asks of one vendor. It stops at the first that is one too many."""
    slices = []
    for position, (phase, container) in enumerate(containers):
        if asks_for(vendor, container) and (size := read_size(vendor, container, warnings, phase)):
            slices.append(SliceRequest(vendor, *size, position, phase, accepted))
            if len(slices) > MAX_DEVICE_CONTAINERS:
                break
    return slices


def read_host_request(spec: Json, settings: DeviceSettings, units: Mapping[str, int]) -> HostRequest:
    """Read what a bound pod takes of its node, besides these units. No limit refuses it, as it is there.

    An amount stops at `MAX_HOST_AMOUNT`. A pod that asks for more than `MAX_HOST_RESOURCES` resources, which
    no node offers, is charged only for cpu, memory and ephemeral storage.
    """
    reader = _BoundedReader(MAX_HOST_RESOURCES + len(settings.resources))
    try:
        amounts = _host_amounts(pod_nanos(spec, reader.parse), settings)
    except QuantityError as error:  # The API server stores no such pod.
        raise RequestError(str(error)) from error
    if reader.has_too_many_names:
        amounts = {name: amounts[name] for name in _STANDARD_RESOURCES if name in amounts}
    amounts |= units
    return _host_request({name: min(amount, MAX_HOST_AMOUNT) for name, amount in amounts.items()})


class _BoundedReader:
    """Parses the requests of a pod of any size, and skips those that cannot change what it is charged."""

    def __init__(self, most_names: int) -> None:
        self.has_too_many_names = False
        self._most_names = most_names
        self._below_limit: dict[str, bool] = {}  # by resource: no quantity has passed MAX_HOST_AMOUNT yet

    def parse(self, written: Json) -> dict[str, int]:
        if self.has_too_many_names:
            written = {name: written[name] for name in _STANDARD_RESOURCES if name in written}
        nanos = {}
        below_limit = self._below_limit
        for name, value in written.items():
            if value == "0" or not below_limit.get(name, True):
                continue
            nanos[name] = parse_nanos(value)
            below_limit[name] = nanos[name] <= _MAX_HOST_NANOS
            if len(below_limit) > self._most_names and not self.has_too_many_names:
                self.has_too_many_names = True
                return nanos | self.parse(written)
        return nanos


def _host_amounts(requested: dict[str, int], settings: DeviceSettings) -> dict[str, int]:
    """Turn a pod's requests, in billionths, into amounts of all but the vendors' resources."""
    return {
        name: nanos_to_amount(name, nanos)
        for name, nanos in requested.items()
        if nanos and name not in settings.resources
    }


def _check_host_amounts(amounts: dict[str, int]) -> None:
    if len(amounts) > MAX_HOST_RESOURCES:
        raise RequestError(f"a pod may ask for at most {MAX_HOST_RESOURCES} resources, not {len(amounts)}")
    for name, amount in amounts.items():
        if amount > MAX_HOST_AMOUNT:
            unit = "m" if name == "cpu" else ""
            raise RequestError(f"a pod may ask for at most {MAX_HOST_AMOUNT}{unit} of {name:.100}")


def _host_request(amounts: dict[str, int]) -> HostRequest:
    return (*sorted(amounts.items()), ("pods", 1))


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


def asks_for(vendor: Vendor, container: Json) -> bool:
    """Whether the container names any of the vendor's resources, even with an amount of 0."""
    return not written_resources(container).keys().isdisjoint(vendor.resources)


def read_size(
    vendor: Vendor, container: Json, warnings: list[str], phase: ContainerPhase = ContainerPhase.APP
) -> tuple[int, int, int, int] | None:
    """Apply HAMi's defaults to one container.

    It returns the number of cards and the MiB, percentage of memory and cores of each, or None if the
    container asks for no card.
    """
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
    if vendor.simple_slices and (memory or cores):
        _check_simple(vendor, where, phase, count)
    if memory and is_in_bytes(written[vendor.memory_resource]):
        memory = math.ceil(memory / MIB)
        given = written[vendor.memory_resource]
        warnings.append(
            f"{where}: {vendor.memory_resource} counts MiB, so {given!s:.60} is taken as {memory}"
        )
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
    if count > MAX_CARD_COUNT:
        raise RequestError(f"{where}: {vendor.count_resource} may be at most {MAX_CARD_COUNT}")
    if memory > MAX_MEMORY_MIB:
        raise RequestError(f"{where}: {vendor.memory_resource} may come to at most {MAX_MEMORY_MIB} MiB")
    return count, memory, 0 if memory else percentage or 100, min(cores, 100)


def is_in_bytes(memory: object) -> bool:
    """Whether the user wrote card memory in bytes, as in 4Gi, where HAMi expects a number of MiB."""
    return str(memory).endswith(("Mi", "Gi")) or parse_quantity(memory) >= _BYTES_FROM


def unsupported_request(spec: Json, settings: DeviceSettings) -> str | None:
    """Say why we must not schedule the pod, if it asks for cards of a vendor that is not configured."""
    for _, container in containers_of(spec):
        for name, value in written_resources(container).items():
            if (vendor := settings.unsupported_vendor(name)) and str(value) != "0":
                return (
                    f"{name:.100} asks for {vendor} cards, which vgpu-extender is not configured to allocate"
                )
    return None


def uncounted_request(spec: Json, request: PodRequest) -> str | None:
    """Say why we must not schedule the pod, if a container asks for a slice without a number of cards.

    Kubelet calls a device plugin only for the count resource, which a pod that bypassed our webhook may lack.
    """
    containers = [container for _, container in containers_of(spec)]
    for wanted in request.slices:
        if wanted.vendor.count_resource not in written_resources(containers[wanted.position]):
            return (
                f"a container asks for part of a {wanted.vendor.noun} without {wanted.vendor.count_resource}"
            )
    return None


def _check_simple(vendor: Vendor, where: str, phase: ContainerPhase, count: int) -> None:
    """Refuse the slices that a plugin with `Vendor.simple_slices` cannot make."""
    sizing = f"{vendor.memory_resource} and {vendor.cores_resource}"
    if phase is not ContainerPhase.APP:
        raise RequestError(f"{where}: an init container cannot share a {vendor.noun}; remove {sizing}")
    if count > 1:
        raise RequestError(
            f"{where}: only one {vendor.noun} can be sliced; to get {count} whole ones, remove {sizing}"
        )


def _number(written: Json, name: str, where: str) -> int | None:
    """Read one resource as a whole number, or return None if the container does not name it."""
    if name not in written:
        return None
    try:
        quantity = parse_quantity(written[name])
    except QuantityError as error:
        raise RequestError(f"{where}: {name}: {error}") from error
    if quantity.numerator < 0 or quantity.denominator != 1:
        raise RequestError(f"{where}: {name} must be a whole number, 0 or more, not {written[name]!s:.60}")
    return quantity.numerator


@lru_cache(maxsize=8192)
def _shared(request: PodRequest) -> PodRequest:
    """Return one object for all equal requests. It saves memory, since most pods are replicas."""
    return request
