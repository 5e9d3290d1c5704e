"""Vendors from HAMi's `device-config.yaml` and from the `vendors` section of our own file."""

from dataclasses import MISSING, fields, replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from extender.config.files import ConfigError, read_mapping, unwrap_config_map, validate
from extender.config.model import Section
from extender.devices.vendors import HYGON, NVIDIA, Vendor

ResourceName = Annotated[str, Field(pattern=r"^[a-z0-9.-]+/[A-Za-z0-9._-]+$")]
OptionalName = Annotated[str, Field(pattern=r"^([a-z0-9.-]+/[A-Za-z0-9._-]+)?$")]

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
    }
)


class _HamiKeys(BaseModel):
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


class _HamiVendor(_HamiKeys):
    model_config = ConfigDict(extra="allow")


class _HamiFile(BaseModel):
    model_config = ConfigDict(extra="allow")

    nvidia: _HamiVendor | None = None
    hygon: _HamiVendor | None = None


class VendorSection(Section, _HamiKeys):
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


def read_hami_config(path: Path) -> tuple[dict[str, Vendor], list[str]]:
    """Read the vendors from HAMi's file, with a warning about the keys that have no effect here."""
    file = validate(_HamiFile, unwrap_config_map(read_mapping(path), "device-config.yaml", path), path)
    vendors = default_vendors()
    unused = list(file.model_extra or ())
    for name, section in (("nvidia", file.nvidia), ("hygon", file.hygon)):
        if section is None:
            continue
        if name == "hygon" and (section.count_resource or "").endswith("/hcunum"):
            vendors[name] = _as_hcu(vendors[name])
        vendors[name] = _changed(vendors[name], section)
        unused += [f"{name}.{key}" for key in section.model_extra or () if key not in _PLUGIN_KEYS]
    return vendors, [f"{path}: not supported, and so not used: {', '.join(unused)}"] if unused else []


def with_sections(
    vendors: dict[str, Vendor], sections: dict[str, VendorSection], path: Path
) -> dict[str, Vendor]:
    """Apply the `vendors` section of our own file, which changes vendors or adds new ones."""
    return vendors | {
        name: _changed(vendors[name], section) if name in vendors else _new(name, section, path)
        for name, section in sections.items()
    }


def check_distinct(vendors: dict[str, Vendor], path: Path) -> None:
    """Raise a `ConfigError` if two vendors share a resource, a type name or an annotation."""
    owners: dict[str, str] = {}
    for name, vendor in vendors.items():
        for value in (
            *vendor.resources,
            vendor.type_name,
            vendor.register_annotation,
            vendor.allocated_annotation,
        ):
            if value in owners:
                raise ConfigError(f"{path}: {name}: {value} is used twice (also by {owners[value]})")
            owners[value] = name


def _changed(vendor: Vendor, section: _HamiKeys) -> Vendor:
    return replace(vendor, **section.changes())  # type: ignore[arg-type]


def _new(name: str, section: VendorSection, path: Path) -> Vendor:
    values = {"noun": "card"} | section.changes()
    missing = [f.name for f in fields(Vendor) if f.default is MISSING and f.name not in values]
    if missing:
        keys = ", ".join(VendorSection.model_fields[field].alias or to_camel(field) for field in missing)
        raise ConfigError(
            f"{path}: vendors.{name}: not one of nvidia, hygon, so as a new vendor it needs {keys}"
        )
    return Vendor(**values)  # type: ignore[arg-type]


def _as_hcu(vendor: Vendor) -> Vendor:
    """HAMi's file names only the resources, but the release that renamed them renamed every key."""
    texts = {f.name: value for f in fields(Vendor) if isinstance(value := getattr(vendor, f.name), str)}
    renamed = {name: text.replace("dcu", "hcu").replace("DCU", "HCU") for name, text in texts.items()}
    return replace(vendor, **renamed)  # type: ignore[arg-type]
