"""HAMi's formats for dynamic MIG: 2.10's profiles and records, and the layouts of 2.5 to 2.9."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import orjson

from extender.devices.allocations import (
    MAX_ALLOCATION_LENGTH,
    Allocation,
    AllocationError,
    Slice,
    with_slices_changed,
)
from extender.devices.cards import MAX_CARDS
from extender.devices.instances import MAX_LAYOUTS, MAX_POSITIONS, NO_LAYOUT, PROFILE_NAME, Instance
from extender.devices.mig import MAX_PROFILES, Geometry, Profile
from extender.devices.registration import figure_of, text_of
from extender.values.objects import Json

MIG_ALLOCATIONS = "hami.io/vgpu-mig-allocations"
MAX_RECORDS = MAX_CARDS * MAX_POSITIONS


class KnownGeometry(NamedTuple):
    """An entry of `knownMigGeometries`."""

    models: tuple[str, ...]  # substrings of a card's type
    geometry: Geometry | None  # None if it has no instances


class LayoutEntry(NamedTuple):
    """Some equal instances, which follow one another in a layout."""

    name: str
    memory_mib: int
    cores: int
    instances: int


class Record(NamedTuple):
    """An entry of `MIG_ALLOCATIONS`."""

    container: int
    device: int
    uuid: str
    instance: Instance
    # The plugin adds these once it has made the instance.
    mig_uuid: str = ""
    gpu_instance_id: int = 0
    compute_instance_id: int = 0


def geometry_of_layouts(layouts: Sequence[Sequence[LayoutEntry]]) -> Geometry | None:
    """Restate a model's layouts by profile, or raise a `ValueError` if they are past a limit."""
    instances: dict[tuple[str, int, int], list[Instance]] = defaultdict(list)
    if len(layouts) > MAX_LAYOUTS:
        raise ValueError(f"a model may have at most {MAX_LAYOUTS} layouts")
    for number, layout in enumerate(layouts):
        if sum(entry.instances for entry in layout) > MAX_POSITIONS:
            raise ValueError(f"a layout may have at most {MAX_POSITIONS} instances")
        in_order = [entry for entry in layout for _ in range(entry.instances)]
        for position, (name, memory_mib, cores, _) in enumerate(in_order):
            instances[name, memory_mib, cores].append(Instance(start=position, size=1, layout=number))
    profiles = [Profile(*size, tuple(its)) for size, its in instances.items()]
    return _geometry(tuple(profiles)) if profiles else None


def read_profiles(entries: object) -> Geometry:
    """Read a card's `migProfiles`, or raise a `ValueError`."""
    profiles = []
    for entry in _objects(entries, "migProfiles", MAX_PROFILES):
        name = text_of(entry, "name")
        placements = _objects(entry.get("placements") or [], "placements", MAX_POSITIONS)
        if placements:
            instances = tuple(dict.fromkeys(_placed(name, placement) for placement in placements))
            profiles.append(Profile(name, figure_of(entry, "memoryMB"), figure_of(entry, "core"), instances))
    if not profiles:
        raise ValueError("no entry of migProfiles has a placement")
    return _geometry(tuple(profiles))


def write_records(allocation: Allocation) -> str:
    """Write the value of `MIG_ALLOCATIONS`. It is empty if the plugin is to make no instance."""
    records = []
    for container in allocation:
        for device, (uuid, _, _, instance) in enumerate(container.slices):
            if instance is not None and instance.layout == NO_LAYOUT:
                where = {"containerIndex": container.position, "deviceIndex": device, "gpuUUID": uuid}
                placement = {"start": instance.start, "size": instance.size}
                records.append(where | {"profile": instance.profile, "placement": placement})
    return orjson.dumps(records).decode() if records else ""


def read_records(text: str) -> list[Record]:
    """Read the value of `MIG_ALLOCATIONS`. Like the plugin, it takes one bad record to spoil them all."""
    try:
        if len(text) > MAX_ALLOCATION_LENGTH:
            raise ValueError(f"it is longer than {MAX_ALLOCATION_LENGTH} characters")
        records = [_record(entry) for entry in _objects(orjson.loads(text), "it", MAX_RECORDS)]
        if len({(record.container, record.device) for record in records}) < len(records):
            raise ValueError("a device has two records")
    except ValueError as error:
        raise AllocationError(f"in {MIG_ALLOCATIONS}, {error}") from error
    return sorted(records)


def made_records(annotations: Mapping[str, str]) -> tuple[Record, ...]:
    """Return a pod's records of the instances that exist, if it has any that can be read."""
    if MIG_ALLOCATIONS not in annotations:
        return ()
    try:
        return tuple(record for record in read_records(annotations[MIG_ALLOCATIONS]) if record.mig_uuid)
    except AllocationError:
        return ()


def with_records(allocation: Allocation, records: Sequence[Record]) -> Allocation:
    """Give each slice its instance.

    They are paired by order on each card, since HAMi 2.10.0 can lose the positions of containers.
    """
    by_card: dict[str, list[Instance]] = defaultdict(list)
    for record in reversed(records):
        by_card[record.uuid].append(record.instance)

    def with_instance(_: int, given: Slice) -> Slice:
        if given.uuid not in by_card:
            return given
        if not by_card[given.uuid]:
            raise AllocationError(f"in {MIG_ALLOCATIONS}, a slice of {given.uuid:.60} has no record")
        return given._replace(instance=by_card[given.uuid].pop())

    allocation = with_slices_changed(allocation, with_instance)
    if any(by_card.values()):
        raise AllocationError(f"in {MIG_ALLOCATIONS}, a record has no slice")
    return allocation


@lru_cache(maxsize=256)
def _geometry(profiles: tuple[Profile, ...]) -> Geometry:
    """Return one object for all cards with these profiles."""
    if len(profiles) > MAX_PROFILES:
        raise ValueError(f"a model may have at most {MAX_PROFILES} profiles")
    return Geometry(tuple(sorted(profiles, key=lambda profile: (profile.memory_mib, profile.cores))))


def _record(entry: Json) -> Record:
    uuid, mig_uuid = text_of(entry, "gpuUUID"), text_of(entry, "migUUID")
    ids = [figure_of(entry, name) for name in ("gpuInstanceID", "computeInstanceID") if name in entry]
    if not uuid or len(ids) != (2 if mig_uuid else 0):
        raise ValueError("a record is incomplete")
    instance = _placed(text_of(entry, "profile"), entry.get("placement"))
    where = figure_of(entry, "containerIndex"), figure_of(entry, "deviceIndex"), uuid
    return Record(*where, instance, mig_uuid, *ids)


def _placed(profile: str, placement: object) -> Instance:
    if not re.fullmatch(PROFILE_NAME, profile):
        raise ValueError(f"{profile!r:.70} is not the name of a MIG profile")
    if not isinstance(placement, dict):
        raise ValueError("a placement is not an object")
    instance = Instance(profile, figure_of(placement, "start"), figure_of(placement, "size"))
    if not (instance.is_mig and instance.is_valid):
        raise ValueError(f"a placement must have a size, and end by position {MAX_POSITIONS}")
    return instance


def _objects(value: object, name: str, most: int) -> list[Json]:
    if not isinstance(value, list) or len(value) > most or not all(isinstance(each, dict) for each in value):
        raise ValueError(f"{name} is not a list of at most {most} objects")
    return value
