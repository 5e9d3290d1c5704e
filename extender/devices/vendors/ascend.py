"""Huawei's Ascend chips: templates that the driver makes, and soft splits by HAMi's library."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import orjson

from extender.devices.allocations import Allocation, Asking, Handover, Slice, with_slices_changed
from extender.devices.cards import Card
from extender.devices.instances import Instance
from extender.devices.registration import NodeReport, with_kind
from extender.devices.slices import SliceRequest, WrittenRequest
from extender.devices.vendors.protocol import Additions, Sharing, Variables, Vendor
from extender.devices.vendors.sizing import cores_within_card, differing
from extender.devices.vendors.standard import Standard
from extender.values.objects import Json, annotations_of

_POD_MODE = "huawei.com/vnpu-mode"
_NODE_SOFT_SPLIT = "hami-vnpu-core"
_SOFT_SPLIT = "hami-core"
_TEMPLATES_ONLY = "templates"
_WITH_MODULES = "Ascend910C"
_MODULE_SIZE = 2


class Template(NamedTuple):
    name: str
    memory_mib: int


@dataclass(frozen=True)
class Ascend(Standard):
    """One chip, as an entry of HAMi's `vnpus` describes it."""

    group_field: str = "NetworkID"
    # Volcano writes this key too, so it is not among those that only we may write.
    extra_annotations: tuple[tuple[str, str], ...] = (("predicate-time", "{seconds}"),)
    templates: tuple[Template, ...] = ()  # by rising memory
    allocatable_mib: int = 0
    capacity_mib: int = 0
    super_pod: bool = False  # Not even one card comes without the rest of its module.
    soft_split: bool = False  # on nodes that do not say

    def complete_card(self, card: Card, entry: Json, node: NodeReport) -> Card:
        vendor = card.kind.vendor
        if module := vendor.module_of(card.index):
            card = replace(card, group=module)
        if node.annotations.get(_NODE_SOFT_SPLIT, str(self.soft_split).lower()) == "true":
            return with_kind(card, makes_templates=True, mode=_SOFT_SPLIT, cores=vendor.cores_per_card)
        return with_kind(card, makes_templates=True, mode=_TEMPLATES_ONLY)

    def round(
        self, vendor: Vendor, containers: Sequence[WrittenRequest], annotations: Mapping[str, str]
    ) -> list[SliceRequest]:
        is_soft = annotations.get(_POD_MODE) == _SOFT_SPLIT
        slices = []
        for written in containers:
            count = self._count(vendor, written)
            accepted = replace(written.filter, modes=_SOFT_SPLIT if is_soft else "")
            if is_soft:
                name, memory_mib = "", 0 if self._is_all_memory(vendor, written) else written.memory_mib
            else:
                name, memory_mib = self._template(vendor, written)
            cores = cores_within_card(vendor, written, written.cores or 0)
            size = count, memory_mib, 0 if memory_mib else 100, cores
            slices.append(SliceRequest(vendor, *size, written.position, written.phase, accepted, name))
        return slices

    def additions(self, wanted: SliceRequest, container: Json) -> Additions:
        vendor = wanted.vendor
        memory_units = (wanted.memory_mib or self.allocatable_mib) // vendor.memory_factor
        amounts = {vendor.count_resource: wanted.count}
        if wanted.template or wanted.memory_mib % vendor.memory_factor == 0:
            amounts[vendor.memory_resource] = memory_units
        return Additions(differing(amounts, container))

    def write_allocation(self, vendor: Vendor, handover: Handover) -> dict[str, str]:
        entries = []
        for uuid, memory_mib, cores, instance in handover.slices():
            entry = {"UUID": uuid, "temp": instance and instance.profile, "memory": memory_mib, "core": cores}
            entries.append({key: value for key, value in entry.items() if value})
        sizes = {_sizes_annotation(vendor.type_name): orjson.dumps(entries).decode()}
        return super().write_allocation(vendor, handover) | sizes

    def read_allocation(self, vendor: Vendor, pod: Json, asking: Asking) -> Allocation:
        """Read the slices. One that is a template takes all of that, though HAMi may have booked less."""
        known, by_card = {template.name: template for template in self.templates}, {}
        with suppress(ValueError, TypeError, KeyError):  # The plugin would have refused the pod.
            for entry in orjson.loads(annotations_of(pod)[_sizes_annotation(vendor.type_name)]):
                if "temp" in entry and entry["temp"] in known:
                    by_card[entry["UUID"]] = known[entry["temp"]]

        def as_made(_: int, given: Slice) -> Slice:
            if (template := by_card.get(given.uuid)) is None:
                return given
            memory_mib = max(given.memory_mib, template.memory_mib)
            return given._replace(memory_mib=memory_mib, instance=Instance(template.name))

        return with_slices_changed(super().read_allocation(vendor, pod, asking), as_made)

    def _count(self, vendor: Vendor, written: WrittenRequest) -> int:
        if written.count == 1:
            return vendor.module_size if self.super_pod else 1
        if written.count % vendor.module_size:
            raise written.error(f"{vendor.count_resource} must be 1 or even, as a module has two NPUs")
        return written.count

    def _is_all_memory(self, vendor: Vendor, written: WrittenRequest) -> bool:
        return written.memory_mib == self.allocatable_mib // vendor.memory_factor * vendor.memory_factor

    def _template(self, vendor: Vendor, written: WrittenRequest) -> Template:
        """Choose the smallest template that holds the memory. A whole card has no name and no memory."""
        if written.cores:
            raise written.error(
                f"{vendor.cores_resource} needs the pod annotation {_POD_MODE}: {_SOFT_SPLIT}"
            )
        if written.memory_mib > self.capacity_mib:
            most = self.capacity_mib // vendor.memory_factor
            raise written.error(f"{vendor.memory_resource} may be at most {most}, which is a whole NPU")
        holding = [each for each in self.templates if each.memory_mib >= written.memory_mib]
        if not written.memory_mib or not holding or self._is_all_memory(vendor, written):
            return Template("", 0)
        if written.count > (vendor.module_size if self.super_pod else 1):
            raise written.error(
                f"vNPU not supported for multiple devices; remove {vendor.memory_resource} to get whole ones"
            )
        return holding[0]


def ascend(word: str, behaviour: Ascend) -> Vendor:
    """Describe one chip, each of which is a vendor to HAMi."""
    return Vendor(
        type_name=word,
        noun="NPU",
        behaviour=behaviour,
        count_resource=f"huawei.com/{word}",
        memory_resource=f"huawei.com/{word}-memory",
        cores_resource=f"huawei.com/{word}-core",
        plain_resource=f"huawei.com/{word}",
        register_annotation=f"hami.io/node-register-{word}",
        node_mode_annotation=_NODE_SOFT_SPLIT,
        to_allocate_annotation=f"hami.io/{word}-devices-to-allocate",
        allocated_annotation=f"hami.io/{word}-devices-allocated",
        handover_annotations=(_sizes_annotation(word),),
        use_uuid_annotation=f"hami.io/use-{word}-uuid",
        nouse_uuid_annotation=f"hami.io/no-use-{word}-uuid",
        mode_annotation=_POD_MODE,
        sharing=Sharing.EQUAL_SIZES,  # The plugin looks a container's size up by the UUID of its card.
        module_size=_MODULE_SIZE if word == _WITH_MODULES else 1,
        unlocks_early=True,
        routes_whole_cards=False,
        variables=Variables(visible_devices="ASCEND_VISIBLE_DEVICES", shared_with="huawei.com/"),
    )


def _sizes_annotation(word: str) -> str:
    return f"huawei.com/{word}"
