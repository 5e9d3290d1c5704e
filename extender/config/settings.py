"""Our config file, and the settings that it makes together with HAMi's and Kueue's files."""

from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from extender.config.consolidation import ConsolidationSection
from extender.config.files import ConfigError, read_mapping, validate
from extender.config.hami_file import HamiVendors, read_hami_config
from extender.config.kinds import KindSection, each_once
from extender.config.kueue import read_kueue_config
from extender.config.model import Section
from extender.config.placement import PlacementSection
from extender.config.pool import HAMI_PROFILE, POOL_PROFILE, Pool, PoolSection
from extender.config.vendors import (
    ResourceName,
    VendorSection,
    check_distinct,
    with_further,
    with_sections,
    with_whole_cards_routed,
)
from extender.consolidation.settings import ConsolidationSettings
from extender.devices.settings import DeviceSettings
from extender.devices.vendors.protocol import Vendor
from extender.placement.settings import PlacementSettings
from extender.queueing.model.card_memory import units_per_mib
from extender.queueing.settings import QueueingSettings, Transformation

ServiceAccount = Annotated[str, Field(pattern=r"^[a-z0-9-]+/[a-z0-9.-]+$")]


class QueueingSection(Section):
    enabled: bool = True
    check_fit: bool = True
    charge: Literal["cards", "kueue"] = "cards"
    require_queue_name: bool = False
    starvation_seconds: float | None = Field(None, gt=0)
    gang_recovery_seconds: float = Field(30, ge=0)
    kinds: Annotated[tuple[KindSection, ...], AfterValidator(each_once)] = ()


class ConfigFile(Section):
    mode: Literal["device-plugin", "dra"] = "device-plugin"
    pod_preemption: bool = False
    scheduler_name: str = Field(HAMI_PROFILE, pattern=r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$")
    route_cpu_pods: bool = False
    route_whole_cards: tuple[ResourceName, ...] = ()
    allow_privileged: bool = False
    pool: PoolSection | None = None
    type_matching: Literal["whole-numbers", "substring"] = "whole-numbers"
    trusted_service_accounts: tuple[ServiceAccount, ...] = ()
    vendors: dict[str, VendorSection] = Field(default_factory=dict)
    placement: PlacementSection = Field(default_factory=PlacementSection)
    queueing: QueueingSection = Field(default_factory=QueueingSection)
    consolidation: ConsolidationSection = Field(default_factory=ConsolidationSection)


@dataclass(frozen=True)
class ConfigPaths:
    """The files named by `--config`, `--hami-config` and `--kueue-config`."""

    config: Path | None = None
    hami: Path | None = None
    kueue: Path | None = None


@dataclass(frozen=True)
class Settings:
    """Everything that the three configuration files decide together."""

    devices: DeviceSettings
    placement: PlacementSettings
    queueing: QueueingSettings
    dra: bool
    pod_preemption: bool
    scheduler_name: str  # the profile to which the webhook sends pods
    route_cpu_pods: bool
    allow_privileged: bool
    pool: Pool | None  # None: the whole cluster is ours
    trusted_service_accounts: tuple[str, ...]
    warnings: tuple[str, ...]  # settings in HAMi's and Kueue's files that we do not use
    consolidation: ConsolidationSettings = field(default_factory=ConsolidationSettings)

    @property
    def profiles(self) -> tuple[str, ...]:
        """The scheduler names that we serve. A pod keeps its name for life, also when its pool is gone."""
        if self.pool is not None or self.scheduler_name == POOL_PROFILE:
            return (self.scheduler_name,)
        return (self.scheduler_name, POOL_PROFILE)


def read_config_file(path: Path | None) -> ConfigFile:
    if path is None:
        return ConfigFile()
    # A section with nothing under it is null in YAML.
    known = {each.alias for each in ConfigFile.model_fields.values()}
    content = {k: value for k, value in read_mapping(path).items() if value is not None or k not in known}
    return validate(ConfigFile, content, path)


def load_settings(paths: ConfigPaths) -> Settings:
    """Read and check the configuration files, or raise a `ConfigError`."""
    file = read_config_file(paths.config)
    vendors, warnings = _read_vendors(file, paths)
    queueing = QueueingSettings(
        transformations=tuple(t for v in vendors for t in _totals(v)),
        declared_kinds=tuple(each.row() for each in file.queueing.kinds),
    )
    if paths.kueue:
        queueing, unused = read_kueue_config(paths.kueue, queueing)
        warnings += unused
    devices = DeviceSettings(tuple(vendors), plain_substrings=file.type_matching == "substring")
    pool = file.pool.pool() if file.pool else None
    if pool is not None and file.mode == "dra":
        raise ConfigError(
            f"{paths.config}: pool: it shares a cluster with HAMi's scheduler, so not in mode dra"
        )
    return Settings(
        devices=devices,
        placement=file.placement.settings(),
        queueing=replace(
            queueing,
            enabled=file.queueing.enabled,
            check_fit=file.queueing.check_fit,
            kueue_arithmetic=file.queueing.charge == "kueue",
            require_queue_name=file.queueing.require_queue_name,
            starvation_seconds=file.queueing.starvation_seconds,
            gang_recovery_seconds=file.queueing.gang_recovery_seconds,
            pool_namespaces=pool.namespaces if pool else (),
            vendor_annotations=devices.filter_annotations,
            card_memory_units=units_per_mib(devices.vendors, queueing.transformations),
        ),
        dra=file.mode == "dra",
        pod_preemption=file.pod_preemption,
        scheduler_name=POOL_PROFILE if pool and file.scheduler_name == HAMI_PROFILE else file.scheduler_name,
        route_cpu_pods=file.route_cpu_pods,
        allow_privileged=file.allow_privileged,
        pool=pool,
        trusted_service_accounts=file.trusted_service_accounts,
        warnings=tuple(warnings),
        consolidation=file.consolidation.settings(),
    )


def _read_vendors(file: ConfigFile, paths: ConfigPaths) -> tuple[list[Vendor], list[str]]:
    """Put together the vendors of HAMi's file and of ours, with warnings about what is left out."""
    hami = read_hami_config(paths.hami) if paths.hami else HamiVendors()
    named = hami.always
    if paths.hami:
        check_distinct(named, paths.hami)
    if paths.config:
        named = with_sections(named, file.vendors, paths.config)
        check_distinct(named, paths.config)
    # HAMi's DRA driver serves none of the further vendors.
    vendors = with_further(named.values(), [] if file.mode == "dra" else hami.further, hami.warnings)
    if paths.config:
        vendors = with_whole_cards_routed(vendors, file.route_whole_cards, paths.config)
    return vendors, hami.warnings


def _totals(vendor: Vendor) -> list[Transformation]:
    return [
        Transformation(name, {name.replace("/", "/total-"): Fraction(1)}, vendor.count_resource, replace=True)
        for name in (vendor.memory_resource, vendor.cores_resource)
        if name
    ]
