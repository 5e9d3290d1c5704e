"""HAMi's defaults for a container's memory and cores, and the limits that some plugins set on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from extender.devices.slices import SliceRequest, WrittenRequest, is_in_bytes, written_resource
from extender.devices.vendors.protocol import Sharing, Vendor
from extender.values.objects import Json
from extender.values.quantities import parse_quantity
from extender.values.requests import ContainerPhase


class SeveralCards(Enum):
    """What becomes of the memory and cores of a container that asks for more than one card."""

    SLICED = auto()  # It gets that much of each.
    REFUSED = auto()  # It may name neither.
    ALL_CORES = auto()  # It gets all the cores of each, and the plugin is asked for their total.
    WHOLE = auto()  # Likewise, and for memory too.


@dataclass(frozen=True)
class Sizing:
    """The sizes that a plugin can give."""

    several_cards: SeveralCards = SeveralCards.SLICED
    slices_init_containers: bool = True
    init_containers_last: bool = False  # What an init container gets stays taken until the pod ends.
    memory_steps: tuple[int, ...] = ()  # If it gives only these numbers of units. The last is a whole card.
    strict_cores: bool = False  # Cores of 0, or of more than a card has, are an error.

    def round(self, vendor: Vendor, containers: Sequence[WrittenRequest]) -> list[SliceRequest]:
        for written in containers:
            self._check(vendor, written)
            if vendor.sharing is Sharing.ONE_CARD and len(containers) > 1 and written.count > 1:
                raise written.error(f"the containers of a pod must all be on one {vendor.noun}")
        return [self._with_defaults(vendor, written) for written in containers]

    def phase_of(self, phase: ContainerPhase) -> ContainerPhase:
        """Return the phase as which a container's slices count."""
        return ContainerPhase.SIDECAR if self.init_containers_last and phase is ContainerPhase.INIT else phase

    def resources_to_write(self, wanted: SliceRequest, container: Json) -> dict[str, int]:
        """Work out which resources the container lacks, or has in another amount than it is given."""
        vendor = wanted.vendor
        amounts = {vendor.count_resource: wanted.count}
        memory = written_resource(container, vendor.memory_resource)
        if wanted.count > 1 and self.several_cards in (SeveralCards.ALL_CORES, SeveralCards.WHOLE):
            amounts[vendor.cores_resource] = wanted.count * wanted.cores
        elif wanted.has_all_cores and (
            not vendor.advertises_count or written_resource(container, vendor.cores_resource) is not None
        ):
            amounts[vendor.cores_resource] = wanted.cores
        if self.memory_steps and not wanted.memory_mib:
            amounts[vendor.memory_resource] = wanted.count * self.memory_steps[-1]
        elif memory and is_in_bytes(memory) and wanted.memory_mib % vendor.memory_factor == 0:
            amounts[vendor.memory_resource] = wanted.memory_mib // vendor.memory_factor
        return differing(amounts, container)

    def _check(self, vendor: Vendor, written: WrittenRequest) -> None:
        sizing = f"{vendor.memory_resource} and {vendor.cores_resource}"
        is_sliced = bool(written.memory_mib or written.cores)
        if is_sliced and not self.slices_init_containers and written.phase is not ContainerPhase.APP:
            raise written.error(f"an init container cannot share a {vendor.noun}; remove {sizing}")
        if is_sliced and self.several_cards is SeveralCards.REFUSED and written.count > 1:
            raise written.error(
                f"only one {vendor.noun} can be sliced; to get {written.count} whole ones, remove {sizing}"
            )
        if (
            self.strict_cores
            and written.cores is not None
            and not 1 <= written.cores <= vendor.cores_per_card
        ):
            raise written.error(f"{vendor.cores_resource} must be from 1 to {vendor.cores_per_card}")
        steps_mib = [0, *(step * vendor.memory_factor for step in self.memory_steps)]
        if self.memory_steps and written.count == 1 and written.memory_mib not in steps_mib:
            steps = ", ".join(map(str, self.memory_steps))
            raise written.error(f"{vendor.memory_resource} must be one of {steps}")

    def _with_defaults(self, vendor: Vendor, written: WrittenRequest) -> SliceRequest:
        memory_mib, percentage, cores = written.memory_mib, written.percentage, written.cores
        if not vendor.advertises_count:  # The kubelet counts whole units.
            memory_mib += -memory_mib % vendor.memory_factor
        if self._is_whole(vendor, written):
            memory_mib, cores = 0, vendor.cores_per_card
        elif written.count > 1 and self.several_cards is SeveralCards.ALL_CORES:
            cores = vendor.cores_per_card
        if cores is None:
            exclusive = vendor.exclusive_default and (percentage == 100 or not (percentage or memory_mib))
            cores = vendor.cores_per_card if exclusive else vendor.default_cores
        memory_mib = memory_mib or (0 if percentage else vendor.default_memory_mib)
        return SliceRequest(
            vendor,
            written.count,
            memory_mib,
            0 if memory_mib else percentage or 100,
            cores_within_card(vendor, written, cores),
            written.position,
            self.phase_of(written.phase),
            written.filter,
        )

    def _is_whole(self, vendor: Vendor, written: WrittenRequest) -> bool:
        """Whether the plugin gives whole cards for this, whatever else the container says."""
        if written.count > 1 and self.several_cards is SeveralCards.WHOLE:
            return True
        if not self.memory_steps:
            return False
        whole = self.memory_steps[-1] * vendor.memory_factor, vendor.cores_per_card
        return not written.memory_mib or (written.memory_mib, min(written.cores or 0, whole[1])) == whole


def cores_within_card(vendor: Vendor, written: WrittenRequest, cores: int) -> int:
    """Cut cores down to those of one card, with a warning."""
    most = vendor.cores_per_card
    if cores > most:
        unit = "is a percentage" if most == 100 else f"counts {most}ths"
        text = f"{vendor.cores_resource} {unit} of one card, so {cores} is taken as {most}"
        written.warnings.append(f"{written.where}: {text}")
    return min(cores, most)


def differing(amounts: dict[str, int], container: Json) -> dict[str, int]:
    """Keep the amounts that the container does not have already."""
    return {
        name: amount
        for name, amount in amounts.items()
        if name
        and ((written := written_resource(container, name)) is None or parse_quantity(written) != amount)
    }
