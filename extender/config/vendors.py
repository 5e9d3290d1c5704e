"""The `vendors` section of our own file, and the keys that it has in common with HAMi's."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field
from pydantic.alias_generators import to_camel

from extender.config.files import ConfigError
from extender.config.model import Section
from extender.devices.vendors.nvidia import NVIDIA
from extender.devices.vendors.protocol import Vendor
from extender.devices.vendors.table import DECLARED, HYGON

ResourceName = Annotated[str, Field(pattern=r"^[a-z0-9.-]+/[A-Za-z0-9._-]+$")]
OptionalName = Annotated[str, Field(pattern=r"^([a-z0-9.-]+/[A-Za-z0-9._-]+)?$")]
# The fields of `Vendor` that a section must give if it declares a new one.
REQUIRED_FIELDS = (
    "type_name",
    "count_resource",
    "memory_resource",
    "cores_resource",
    "register_annotation",
    "to_allocate_annotation",
    "allocated_annotation",
)


class HamiKeys(BaseModel):
    """Field names are `Vendor`'s and aliases HAMi's. None leaves a value as it is."""

    count_resource: ResourceName | None = Field(None, alias="resourceCountName")
    memory_resource: ResourceName | None = Field(None, alias="resourceMemoryName")
    cores_resource: ResourceName | None = Field(None, alias="resourceCoreName")
    percentage_resource: OptionalName | None = Field(None, alias="resourceMemoryPercentageName")
    priority_resource: OptionalName | None = Field(None, alias="resourcePriorityName")
    default_count: int | None = Field(None, alias="defaultGPUNum", ge=0)
    default_memory_mib: int | None = Field(None, alias="defaultMemory", ge=0)
    default_cores: int | None = Field(None, alias="defaultCores", ge=0, le=100)
    memory_factor: int | None = Field(None, alias="memoryFactor", ge=0)
    overwrite_env: bool | None = Field(None, alias="overwriteEnv")
    core_policy: Literal["default", "force", "disable", ""] | None = Field(None, alias="gpuCorePolicy")
    runtime_class_name: str | None = Field(None, alias="runtimeClassName")

    def changes(self) -> dict[str, object]:
        changes = {name: getattr(self, name) for name in type(self).model_fields}
        changes["memory_factor"] = self.memory_factor or None  # HAMi reads 0 as unset.
        return {name: value for name, value in changes.items() if value is not None}


class VendorSection(Section, HamiKeys):
    type_name: str | None = Field(None, alias="word", pattern=r"^[A-Za-z0-9_-]+$")
    noun: str | None = None
    register_annotation: ResourceName | None = None
    to_allocate_annotation: ResourceName | None = None
    allocated_annotation: ResourceName | None = None
    use_type_annotation: OptionalName | None = None
    nouse_type_annotation: OptionalName | None = None
    use_uuid_annotation: OptionalName | None = None
    nouse_uuid_annotation: OptionalName | None = None


def default_vendors() -> dict[str, Vendor]:
    return {"nvidia": NVIDIA, "hygon": HYGON}


def with_sections(
    vendors: dict[str, Vendor], sections: dict[str, VendorSection], path: Path
) -> dict[str, Vendor]:
    """Apply the `vendors` section of our own file, which changes vendors or adds new ones."""
    return vendors | {
        name: changed(vendors[name], section) if name in vendors else _new(name, section, path)
        for name, section in sections.items()
    }


def check_distinct(vendors: dict[str, Vendor], path: Path) -> None:
    """Raise a `ConfigError` if two vendors share a resource, a type name or an annotation."""
    owners: dict[str, str] = {}
    for name, vendor in vendors.items():
        for value in _own_names(vendor):
            if value in owners:
                raise ConfigError(f"{path}: {name}: {value} is used twice (also by {owners[value]})")
            owners[value] = name


def with_further(vendors: Iterable[Vendor], further: Iterable[Vendor], warnings: list[str]) -> list[Vendor]:
    """Add the further vendors of HAMi's file. One that shares a name with an earlier vendor gives way."""
    every = list(vendors)
    for vendor in further:
        taken = {name for each in every for name in _own_names(each)}
        if shared := sorted(taken.intersection(_own_names(vendor))):
            warnings.append(
                f"HAMi's vendor {vendor.type_name} is not used, as another has {', '.join(shared)}"
            )
        else:
            every.append(vendor)
    return every


def with_whole_cards_routed(vendors: Sequence[Vendor], resources: Sequence[str], path: Path) -> list[Vendor]:
    """Apply `routeWholeCards`, or raise a `ConfigError` if it names what is no vendor's count resource."""
    counts = [vendor.count_resource for vendor in vendors]
    if unknown := [name for name in resources if name not in counts]:
        raise ConfigError(f"{path}: routeWholeCards: {unknown[0]} is not one of {', '.join(counts)}")
    return [
        replace(vendor, routes_whole_cards=True) if vendor.count_resource in resources else vendor
        for vendor in vendors
    ]


def changed(vendor: Vendor, section: HamiKeys) -> Vendor:
    return replace(vendor, **section.changes())  # type: ignore[arg-type]


def _own_names(vendor: Vendor) -> list[str]:
    names = *vendor.resources, vendor.type_name, vendor.register_annotation, vendor.allocated_annotation
    return [name for name in names if name]


def _new(name: str, section: VendorSection, path: Path) -> Vendor:
    if missing := [field for field in REQUIRED_FIELDS if field not in section.changes()]:
        keys = ", ".join(VendorSection.model_fields[field].alias or to_camel(field) for field in missing)
        raise ConfigError(
            f"{path}: vendors.{name}: not one of nvidia, hygon, so as a new vendor it needs {keys}"
        )
    return changed(DECLARED, section)
