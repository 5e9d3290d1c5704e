"""Whether a pod that asks only for whole cards is ours, or is being served by their vendor's own plugin."""

from collections.abc import Sequence

from extender.devices.settings import DeviceSettings
from extender.devices.slices import written_resource
from extender.devices.vendors.protocol import Vendor
from extender.placement.ledger.view import LedgerView
from extender.placement.placer import Placer
from extender.values.objects import Json
from extender.values.requests import containers_of


class Routing:
    """Judges by the nodes' plugins, since HAMi's file lists a vendor whether or not its plugin is HAMi's."""

    def __init__(self, devices: DeviceSettings, placer: Placer[LedgerView] | None) -> None:
        self._devices = devices
        self._placer = placer

    def is_left_to_own_plugin(self, spec: Json) -> bool:
        """Whether the pod asks for cards, but only for such as the default scheduler is to go on placing."""
        if not self._devices.unrouted_resources:
            return False
        containers = [container for _, container in containers_of(spec)]
        asked = [
            vendor
            for vendor in self._devices.vendors_named_by(containers)
            if asks_for_any(containers, vendor.resources)
        ]
        return bool(asked) and not any(self._is_routed(vendor, containers) for vendor in asked)

    def has_only_hami_plugins(self, vendor: Vendor) -> bool:
        """Whether some node has the vendor's cards under HAMi's plugin, and none under the vendor's own."""
        if self._placer is None:
            return False
        present = zip(self._placer.ledger.kinds, self._placer.eligibility.kinds_present(), strict=True)
        kinds = [kind for kind, is_present in present if is_present and kind and kind.vendor is vendor]
        return bool(kinds) and not any(kind.is_chosen_by_plugin for kind in kinds)

    def _is_routed(self, vendor: Vendor, containers: Sequence[Json]) -> bool:
        asks_for_slices = asks_for_any(containers, vendor.sizing_resources)
        return vendor.routes_whole_cards or asks_for_slices or self.has_only_hami_plugins(vendor)


def asks_for_any(containers: Sequence[Json], resources: Sequence[str]) -> bool:
    """Whether some container has one of the resources, in an amount other than 0."""
    return any(
        written_resource(each, name) not in (None, 0, "0") for each in containers for name in resources
    )
