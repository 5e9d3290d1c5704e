"""Vendors from HAMi's `device-config.yaml`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt
from pydantic.alias_generators import to_camel

from extender.config.files import ConfigError, read_mapping, unwrap_config_map, validate
from extender.config.vendors import HamiKeys, OptionalName, ResourceName, changed, default_vendors
from extender.devices.cards import MAX_FIGURE
from extender.devices.instances import PROFILE_NAME
from extender.devices.vendors import table
from extender.devices.vendors.ascend import Ascend, Template, ascend
from extender.devices.vendors.cambricon import CAMBRICON
from extender.devices.vendors.mig_formats import KnownGeometry, LayoutEntry, geometry_of_layouts
from extender.devices.vendors.nvidia import Nvidia
from extender.devices.vendors.protocol import Vendor
from extender.values.objects import Json

# The sections that only name a vendor's resources, and the key of the count in each.
NAMED_SECTIONS = {
    "amd": (table.AMD, "resourceCountName"),
    "biren": (table.BIREN, "resourceCountName"),
    "cambricon": (CAMBRICON, "resourceCountName"),
    "enflame": (table.ENFLAME, "resourceNameGCU"),
    "metax": (table.METAX, "resourceCountName"),
    "mthreads": (table.MOORE_THREADS, "resourceCountName"),
    "vastai": (table.VASTAI, "resourceCountName"),
}
_GEOMETRIES = "knownMigGeometries"
# The plugin reads these from the same file, and they reach us through the node's annotation.
_PLUGIN_KEYS = frozenset(
    {
        "deviceSplitCount",
        "deviceMemoryScaling",
        "deviceCoreScaling",
        "preConfiguredDeviceMemory",
        "enableNumaTopology",
        "libCudaLogLevel",
        "disableCoreLimit",
        "migProfileAllowlist",
    }
)

_Word = Annotated[str, Field(pattern=r"^[A-Za-z0-9]([A-Za-z0-9_.-]{0,30}[A-Za-z0-9])?$")]
_Mib = Annotated[int, Field(gt=0, le=MAX_FIGURE)]


class _Model(BaseModel):
    model_config = ConfigDict(extra="allow", alias_generator=to_camel)


class _Section(HamiKeys):
    model_config = ConfigDict(extra="allow")


class _File(_Model):
    nvidia: _Section | None = None
    hygon: _Section | None = None


class _LayoutEntry(_Model):
    name: str = ""
    memory: _Mib
    core: Annotated[int, Field(ge=0, le=100)] = 0
    count: NonNegativeInt


class _KnownGeometry(_Model):
    models: list[str]
    allowed_geometries: list[list[_LayoutEntry]] = []


class _Geometries(_Model):
    known_mig_geometries: list[_KnownGeometry] | None = None


class ResourceNames(_Model):
    resource_count_name: OptionalName | None = None
    resource_memory_name: OptionalName | None = None
    resource_core_name: OptionalName | None = None

    def applied_to(self, vendor: Vendor) -> Vendor:
        """Rename the resources that the vendor has."""
        return replace(
            vendor,
            count_resource=self.resource_count_name or vendor.count_resource,
            memory_resource=vendor.memory_resource and (self.resource_memory_name or vendor.memory_resource),
            cores_resource=vendor.cores_resource and (self.resource_core_name or vendor.cores_resource),
        )


class _Iluvatar(ResourceNames):
    common_word: _Word


class Iluvatars(_Model):
    iluvatars: list[_Iluvatar]


class _Template(_Model):
    name: Annotated[str, Field(pattern=f"^{PROFILE_NAME}$")]
    memory: _Mib


class _Chip(ResourceNames):
    common_word: _Word
    resource_count_name: ResourceName | None = Field(None, alias="resourceName")
    memory_allocatable: _Mib
    memory_capacity: NonNegativeInt = 0
    memory_factor: NonNegativeInt = 1
    runtime_class_name: str | None = None
    overwrite_env: bool = False
    super_pod: bool = False
    templates: list[_Template] | None = None


class Vnpus(_Model):
    hami_vnpu_core: bool = False
    configs: list[_Chip] | None = None


@dataclass
class HamiVendors:
    """What HAMi's file says, or what holds without one."""

    always: dict[str, Vendor] = field(default_factory=default_vendors)  # Our own file can change these.
    further: list[Vendor] = field(default_factory=list)  # those that only HAMi's file brings in
    warnings: list[str] = field(default_factory=list)


def read_hami_config(path: Path) -> HamiVendors:
    """Read HAMi's file, with warnings about what has no effect here.

    Only a mistake under `nvidia` or `hygon` is an error. The file lists every vendor, so a mistake about
    one that the cluster may not even have just leaves that one out.
    """
    content = unwrap_config_map(read_mapping(path), "device-config.yaml", path)
    file, found, unused = validate(_File, content, path), HamiVendors(), []
    for name, section in (("nvidia", file.nvidia), ("hygon", file.hygon)):
        if section is None:
            continue
        if name == "hygon" and (section.count_resource or "").endswith("/hcunum"):
            found.always[name] = _as_hcu(found.always[name])
        found.always[name] = changed(found.always[name], section)
        unused += [
            f"{name}.{key}" for key in section.model_extra or () if key not in {*_PLUGIN_KEYS, _GEOMETRIES}
        ]
    try:
        behaviour = Nvidia(known_geometries=tuple(_known_geometries(content.get("nvidia") or {}, path)))
        found.always["nvidia"] = replace(found.always["nvidia"], behaviour=behaviour)
    except ConfigError as error:
        found.warnings.append(f"{error}; so nvidia.{_GEOMETRIES} is not used")
    for name, section in sorted((file.model_extra or {}).items()):  # as the chart has them
        try:
            if name not in _READERS or not section:
                unused.append(name)
            else:
                found.further += [
                    replace(vendor, is_further=True) for vendor in _READERS[name](section, path)
                ]
                unused += _unused_keys(name, section)
        except ConfigError as error:
            found.warnings.append(f"{error}; so {name} is not used")
    if unused:
        found.warnings.append(f"{path}: not supported, and so not used: {', '.join(unused)}")
    return found


def _known_geometries(nvidia: Json, path: Path) -> Iterator[KnownGeometry]:
    for known in validate(_Geometries, nvidia, path).known_mig_geometries or ():
        layouts = [
            [LayoutEntry(each.name, each.memory, each.core, each.count) for each in layout]
            for layout in known.allowed_geometries
        ]
        try:
            yield KnownGeometry(tuple(known.models), geometry_of_layouts(layouts))
        except ValueError as error:
            raise ConfigError(f"{path}: {_GEOMETRIES}: {', '.join(known.models)}: {error}") from error


def _read_named(name: str, section: object, path: Path) -> list[Vendor]:
    vendor, count_key = NAMED_SECTIONS[name]
    if isinstance(section, dict):
        section = section | {"resourceCountName": section.get(count_key)}
    return [validate(ResourceNames, section, path).applied_to(vendor)]


def _unused_keys(name: str, section: Json) -> list[str]:
    """List the keys of a vendor's other products, such as MetaX's slices."""
    if name not in NAMED_SECTIONS:
        return []
    vendor, count_key = NAMED_SECTIONS[name]
    used = (count_key, "resourceMemoryName", "resourceCoreName") if vendor.sizing_resources else (count_key,)
    return [f"{name}.{key}" for key in section if key not in used]


def _read_iluvatars(section: object, path: Path) -> list[Vendor]:
    chips = validate(Iluvatars, {"iluvatars": section}, path).iluvatars
    return [chip.applied_to(table.iluvatar(chip.common_word)) for chip in chips]


def _read_vnpus(section: object, path: Path) -> list[Vendor]:
    """Read Ascend's chips. Up to HAMi 2.8 the section is just their list."""
    vnpus = validate(Vnpus, {"configs": section} if isinstance(section, list) else section, path)
    vendors = []
    for chip in vnpus.configs or ():
        templates = [Template(each.name, each.memory) for each in chip.templates or ()]
        behaviour = Ascend(
            templates=tuple(sorted(templates, key=lambda template: template.memory_mib)),
            allocatable_mib=chip.memory_allocatable,
            capacity_mib=max(chip.memory_capacity, chip.memory_allocatable),
            super_pod=chip.super_pod,
            soft_split=vnpus.hami_vnpu_core,
        )
        vendors.append(
            replace(
                chip.applied_to(ascend(chip.common_word, behaviour)),
                memory_factor=chip.memory_factor or 1,
                runtime_class_name=chip.runtime_class_name or "",
                overwrite_env=chip.overwrite_env,
            )
        )
    return vendors


def _as_hcu(vendor: Vendor) -> Vendor:
    """HAMi's file names only the resources, but the release that renamed them renamed every key."""
    texts = {f.name: value for f in fields(Vendor) if isinstance(value := getattr(vendor, f.name), str)}
    renamed = {name: text.replace("dcu", "hcu").replace("DCU", "HCU") for name, text in texts.items()}
    return replace(vendor, **renamed)  # type: ignore[arg-type]


_READERS: dict[str, Callable[[Any, Path], list[Vendor]]] = {
    **{name: partial(_read_named, name) for name in NAMED_SECTIONS},
    "iluvatars": _read_iluvatars,
    "vnpus": _read_vnpus,
}
