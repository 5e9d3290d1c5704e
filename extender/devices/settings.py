"""The vendors that are configured, with indexes that make those which a pod or node lacks cost nothing."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from extender.devices import keys
from extender.devices.locks import NodeLock
from extender.devices.registration import NodeReport
from extender.devices.slices import named_resources
from extender.devices.vendors.nvidia import NVIDIA
from extender.devices.vendors.protocol import Vendor
from extender.devices.vendors.refused import KNOWN_RESOURCES
from extender.devices.vendors.table import HYGON
from extender.values.objects import Json


@dataclass(frozen=True)
class DeviceSettings:
    """The configured vendors, and how card types are matched."""

    vendors: tuple[Vendor, ...] = (NVIDIA, HYGON)
    plain_substrings: bool = False  # let the type A10 match an A100, as HAMi does

    @cached_property
    def resources(self) -> frozenset[str]:
        return frozenset(self._by_resource)

    @cached_property
    def by_count_resource(self) -> dict[str, Vendor]:
        return {vendor.count_resource: vendor for vendor in self.vendors}

    @cached_property
    def unrouted_resources(self) -> frozenset[str]:
        """The count resources that a vendor's own plugin may be serving under the default scheduler.

        HAMi's file lists every vendor, installed or not. So a pod that asks for nothing else is not ours
        for that alone.
        """
        return frozenset(vendor.count_resource for vendor in self.vendors if not vendor.routes_whole_cards)

    @cached_property
    def filter_annotations(self) -> frozenset[str]:
        """The annotations with which a pod chooses among the vendors' cards."""
        return frozenset(key for vendor in self.vendors for key in vendor.filter_annotations)

    @cached_property
    def locks(self) -> tuple[NodeLock, ...]:
        """The vendors' node locks, in the order in which a pod that needs several takes them."""
        return tuple(sorted({lock for vendor in self.vendors if (lock := vendor.behaviour.lock)}))

    def request_annotations(self, annotations: Mapping[str, str]) -> dict[str, str]:
        """Cut a pod's annotations down to those that its request depends on."""
        names = (keys.NODE_POLICY, keys.GPU_POLICY, keys.SCORING_WEIGHTS, *self.filter_annotations)
        return {name: annotations[name] for name in names if name in annotations}

    def vendors_named_by(self, containers: Iterable[Json]) -> list[Vendor]:
        """List the vendors of which some container names a resource, even with an amount of 0."""
        names: set[str] = set()
        for container in containers:
            names |= named_resources(container, self._by_resource.keys())
        named = {self._by_resource[name] for name in names}
        return [self.vendors[number] for number in sorted(named)]

    def vendors_on(self, node: NodeReport) -> list[Vendor]:
        """List the vendors of which a node has a resource or a registration."""
        named = {self._by_resource[name] for name in node.allocatable.keys() & self._by_resource.keys()}
        named.update(
            self._by_registration[key] for key in node.annotations.keys() & self._by_registration.keys()
        )
        return [self.vendors[number] for number in sorted(named)]

    @cached_property
    def unsupported_resources(self) -> dict[str, str]:
        """Maps the resources of vendors that are not configured to those vendors' names.

        A longer resource name that starts with one of these counts too.
        """
        return {
            resource: vendor
            for vendor, resources in KNOWN_RESOURCES.items()
            for resource in resources
            if resource not in self.resources
        }

    def unsupported_vendor(self, resource: str) -> str | None:
        """Name the vendor that a resource belongs to, if HAMi schedules its cards and we do not."""
        if resource in self.resources or not resource.startswith(self._unsupported_prefixes):
            return None
        return next(name for start, name in self.unsupported_resources.items() if resource.startswith(start))

    @cached_property
    def _unsupported_prefixes(self) -> tuple[str, ...]:
        return tuple(self.unsupported_resources)

    @cached_property
    def _by_resource(self) -> dict[str, int]:
        """Positions in `vendors`."""
        return {name: number for number, vendor in enumerate(self.vendors) for name in vendor.resources}

    @cached_property
    def _by_registration(self) -> dict[str, int]:
        """Positions in `vendors`."""
        return {vendor.register_annotation: number for number, vendor in enumerate(self.vendors)}
