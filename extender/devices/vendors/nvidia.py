"""NVIDIA: the standard behaviour, dynamic MIG, and nodes under NVIDIA's own plugin."""

from dataclasses import dataclass

from extender.devices.allocations import Allocation, Asking, Handover
from extender.devices.cards import Card
from extender.devices.registration import UNREGISTERED, NodeReport, RegistrationError, unusable, with_kind
from extender.devices.vendors import mig_formats
from extender.devices.vendors.mig_formats import MIG_ALLOCATIONS, KnownGeometry
from extender.devices.vendors.protocol import Variables, Vendor
from extender.devices.vendors.standard import Standard
from extender.values.objects import Json, annotations_of

_DEFAULT_SPLIT_COUNT = 10  # the units that HAMi's plugin advertises for each card
_NO_GEOMETRY = (
    "CardMigMode: the cards are in MIG mode, but they report no migProfiles, and no entry of "
    "knownMigGeometries in HAMi's configuration matches their type"
)


@dataclass(frozen=True)
class Nvidia(Standard):
    """A MIG card that reports its profiles speaks HAMi 2.10's protocol, and one that does not the older."""

    known_geometries: tuple[KnownGeometry, ...] = ()

    def read_cards(self, vendor: Vendor, node: NodeReport) -> list[Card]:
        cards = super().read_cards(vendor, node)
        if cards and cards[0].kind.whole_only:
            _check_units_are_cards(vendor, node)
        return cards

    def complete_card(self, card: Card, entry: Json, node: NodeReport) -> Card:
        if card.kind.mode != "mig":
            return card
        if profiles := entry.get("migProfiles"):
            return with_kind(card, geometry=mig_formats.read_profiles(profiles))
        for models, geometry in self.known_geometries:
            if any(model in card.kind.type for model in models):
                return with_kind(card, geometry=geometry) if geometry else unusable(card, _NO_GEOMETRY)
        return unusable(card, _NO_GEOMETRY)

    def write_allocation(self, vendor: Vendor, handover: Handover) -> dict[str, str]:
        annotations = super().write_allocation(vendor, handover)
        if records := mig_formats.write_records(handover.allocation):
            annotations[MIG_ALLOCATIONS] = records
        return annotations

    def read_allocation(self, vendor: Vendor, pod: Json, asking: Asking) -> Allocation:
        allocation = super().read_allocation(vendor, pod, asking)
        if text := annotations_of(pod).get(MIG_ALLOCATIONS):
            return mig_formats.with_records(allocation, mig_formats.read_records(text))
        return allocation


def _check_units_are_cards(vendor: Vendor, node: NodeReport) -> None:
    """Refuse to take slots for cards. HAMi's plugin advertises those before it registers."""
    if node.labels.get("gpu") == "on":
        raise RegistrationError(UNREGISTERED)
    units, count_label = node.allocatable[vendor.count_resource], f"{vendor.plain_resource}.count"
    copies = max(1, node.labelled_number(f"{vendor.plain_resource}.replicas"))
    if units % _DEFAULT_SPLIT_COUNT == 0 and units != node.labelled_number(count_label) * copies:
        raise RegistrationError(
            f"{UNREGISTERED}; if its {units} units are whole cards, label it {count_label}={units // copies}"
        )


NVIDIA = Vendor(
    type_name="NVIDIA",
    noun="GPU",
    behaviour=Nvidia(),
    count_resource="nvidia.com/gpu",
    memory_resource="nvidia.com/gpumem",
    cores_resource="nvidia.com/gpucores",
    percentage_resource="nvidia.com/gpumem-percentage",
    priority_resource="nvidia.com/priority",
    plain_resource="nvidia.com/gpu",
    register_annotation="hami.io/node-nvidia-register",
    score_annotation="hami.io/node-nvidia-score",
    to_allocate_annotation="hami.io/vgpu-devices-to-allocate",
    allocated_annotation="hami.io/vgpu-devices-allocated",
    handover_annotations=(MIG_ALLOCATIONS,),
    use_type_annotation="nvidia.com/use-gputype",
    nouse_type_annotation="nvidia.com/nouse-gputype",
    use_uuid_annotation="nvidia.com/use-gpuuuid",
    nouse_uuid_annotation="nvidia.com/nouse-gpuuuid",
    numa_bind_annotation="nvidia.com/numa-bind",
    mode_annotation="nvidia.com/vgpu-mode",
    default_count=1,
    exclusive_default=True,
    variables=Variables(
        "CUDA_TASK_PRIORITY", "GPU_CORE_UTILIZATION_POLICY", "NVIDIA_VISIBLE_DEVICES", "none"
    ),
)
