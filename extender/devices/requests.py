"""What a pod asks for, after HAMi's defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from extender.devices.filters import MAX_SHARED_UUIDS, CardFilter, ListError, read_filter
from extender.devices.preferences import Preferences, read_preferences
from extender.devices.settings import DeviceSettings
from extender.devices.slices import (
    RequestError,
    SliceRequest,
    WrittenRequest,
    read_written,
    written_resource,
    written_resources,
)
from extender.devices.units import peak_count
from extender.devices.vendors.protocol import Vendor
from extender.values.objects import Json
from extender.values.pod_rules import NO_RULES, PodConstraints, PodRules
from extender.values.quantities import NANOS, QuantityError, nanos_to_amount, parse_nanos
from extender.values.requests import ContainerPhase, containers_of, pod_nanos

HostRequest = tuple[tuple[str, int], ...]

MAX_CONTAINERS = 1024
MAX_DEVICE_CONTAINERS = 64
MAX_RESOURCE_ENTRIES = 4096  # of all requests and limits in a pod
MAX_HOST_RESOURCES = 64
MAX_HOST_AMOUNT = 2**53  # Hundreds of these add up to less than 2**62.

_MAX_HOST_NANOS = MAX_HOST_AMOUNT * NANOS
_MAX_WARNINGS = 20
_STANDARD_RESOURCES = ("cpu", "memory", "ephemeral-storage")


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
    spec: Json,
    annotations: Mapping[str, str],
    settings: DeviceSettings,
    warnings: list[str] | None = None,
    *,
    is_queued: bool = True,
) -> PodRequest:
    """Read what a pod or a pod template asks for, or raise a `RequestError` if that is invalid or too much.

    Whatever HAMi would let run with a correction adds a line to `warnings`. Only a pod that is known to
    be in no queue may be given more than it could be charged for.
    """
    check_pod_size(spec)
    containers = list(containers_of(spec))
    asking = settings.vendors_named_by(container for _, container in containers)
    corrections: list[str] = []
    slices: list[SliceRequest] = []
    try:
        preferences = read_preferences(annotations, corrections) if asking else Preferences()
        mutex = "mutex" in preferences.gpu_policies
        for vendor in asking:
            accepted = read_filter(
                vendor,
                annotations,
                mutex=mutex,
                plain_substrings=settings.plain_substrings,
                is_queued=is_queued,
            )
            written = _read_containers(vendor, containers, accepted, corrections)
            slices += vendor.behaviour.round(vendor, written, annotations)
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


def _read_containers(
    vendor: Vendor, containers: list[tuple[ContainerPhase, Json]], accepted: CardFilter, warnings: list[str]
) -> list[WrittenRequest]:
    """Read what each container asks of one vendor. It stops at the first that is one too many."""
    requests = []
    for position, (phase, container) in enumerate(containers):
        if written_resources(container).keys().isdisjoint(vendor.resources):
            continue
        if written := read_written(vendor, container, position, phase, accepted, warnings):
            requests.append(written)
            if len(requests) > MAX_DEVICE_CONTAINERS:
                break
    return requests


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
    """Say why we must not schedule the pod, if the kubelet would not ask a plugin for what we book.

    Our webhook writes the resources that the kubelet counts, so only a pod that bypassed it can lack them.
    """
    containers = [container for _, container in containers_of(spec)]
    for wanted in request.slices:
        vendor = wanted.vendor
        lacking = vendor.behaviour.additions(wanted, containers[wanted.position]).resources
        for name in vendor.kubelet_resources:
            if name in lacking and written_resource(containers[wanted.position], name) is None:
                return f"a container asks for part of a {vendor.noun} without {name}"
            if name in lacking:
                return f"a container's {name} must be {lacking[name]}"
    return None


@lru_cache(maxsize=8192)
def _shared(request: PodRequest) -> PodRequest:
    """Return one object for all equal requests. It saves memory, since most pods are replicas."""
    return request
