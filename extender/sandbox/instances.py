"""The MIG instances that pods hold, in either of HAMi's protocols, and which of them clash. No I/O.

HAMi 2.10 names an instance in a record of its own. Earlier versions append `[layout-position]` to the UUID.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from extender.sandbox import hami
from extender.sandbox.pods import passing_slots
from extender.values.objects import Json, Key, annotations_of, key_of

RECORDS = "hami.io/vgpu-mig-allocations"

_SUFFIX = re.compile(r"[^\[]+\[([0-9]+)-([0-9]+)\]")


class Instance(NamedTuple):
    """A part of a card that covers `size` positions from `start`. It has a profile or a layout."""

    card: str
    start: int
    size: int = 1
    profile: str = ""
    layout: int | None = None

    def __str__(self) -> str:
        if self.layout is None:
            return f"{self.profile} at {self.start} of {self.card}"
        return f"{self.card}[{self.layout}-{self.start}]"


class Holding(NamedTuple):
    """One container's hold on an instance."""

    instance: Instance
    pod: Key
    container: int  # The position of its slot.
    device: int  # The position within that slot.
    passing: bool  # The container ends before the next one starts.


class Placement(BaseModel):
    """The slices of a card that an instance covers."""

    model_config = ConfigDict(strict=True)

    start: int = Field(default=0, ge=0)
    size: int = Field(gt=0)


class Record(BaseModel):
    """One entry of `RECORDS`. The scheduler writes it, and the plugin adds the last three fields."""

    model_config = ConfigDict(strict=True)

    container: int = Field(default=0, ge=0, alias="containerIndex")
    device: int = Field(default=0, ge=0, alias="deviceIndex")
    card: str = Field(min_length=1, alias="gpuUUID")
    profile: str = Field(min_length=1)
    placement: Placement
    mig_uuid: str | None = Field(default=None, alias="migUUID")
    gpu_instance: int | None = Field(default=None, ge=0, alias="gpuInstanceID")
    compute_instance: int | None = Field(default=None, ge=0, alias="computeInstanceID")

    @property
    def instance(self) -> Instance:
        return Instance(self.card, self.placement.start, self.placement.size, self.profile)


_RECORD_LIST = TypeAdapter(list[Record])


def records_of(pod: Json) -> list[Record]:
    """Read a pod's records, or raise a `ValueError`. As in HAMi, one bad record spoils them all."""
    text = annotations_of(pod).get(RECORDS)
    if not text:
        return []
    problem = f"cannot read {RECORDS} of {key_of(pod)}"
    try:
        records = _RECORD_LIST.validate_json(text)
    except ValidationError as error:
        raise ValueError(f"{problem}: {text!r:.80}") from error
    for record in records:
        added = [bool(record.mig_uuid), record.gpu_instance is not None, record.compute_instance is not None]
        if any(added) and not all(added):
            raise ValueError(f"{problem}: a record has only some of the plugin's three fields")
    if len({(record.container, record.device) for record in records}) < len(records):
        raise ValueError(f"{problem}: two records are for the same container and device")
    return records


def format_records(records: list[Record]) -> str:
    return _RECORD_LIST.dump_json(records, by_alias=True, exclude_none=True).decode()


def parse_suffix(each: hami.Slice) -> Instance | None:
    """Return the instance that an id such as `GPU-a[1-2]` names, or None if it has no valid suffix."""
    match = _SUFFIX.fullmatch(each.uuid)
    return Instance(each.card, start=int(match[2]), layout=int(match[1])) if match else None


def holdings_of(pod: Json) -> list[Holding]:
    """List the instances that are booked for a pod, or raise a `ValueError` if that cannot be read."""
    slots = hami.parse_slots(annotations_of(pod).get(hami.NVIDIA.allocated, ""))
    booked = {(record.container, record.device): record.instance for record in records_of(pod)}
    for container, slot in enumerate(slots):
        for device, each in enumerate(slot):
            if instance := parse_suffix(each):
                booked[container, device] = instance
    passing = passing_slots(pod, len(slots))
    return [
        Holding(instance, key_of(pod), container, device, container in passing)
        for (container, device), instance in sorted(booked.items())
    ]


def find_clashes(pod: Json, others: Iterable[Holding]) -> list[str]:
    """Describe each clash of a pod's instances, with those of other pods or among themselves."""
    clashes: list[str] = []
    earlier = list(others)
    for holding in holdings_of(pod):
        clashes += [clash for other in earlier if (clash := _clash(other, holding))]
        earlier.append(holding)
    return clashes


def _clash(earlier: Holding, later: Holding) -> str | None:
    one, other = earlier.instance, later.instance
    if one.card != other.card:
        return None
    if one == other:
        # An init container's instance stays for the pod's life, so the pod's later containers may use it.
        is_handed_on = earlier.pod == later.pod and earlier.passing and earlier.container < later.container
        return None if is_handed_on else f"{one} is booked twice, for {earlier.pod} and {later.pod}"
    if one.layout != other.layout:
        return f"{one.card} has mixed layouts: {earlier.pod} holds {one} and {later.pod} holds {other}"
    if one.start < other.start + other.size and other.start < one.start + one.size:
        return f"{other} ({later.pod}) overlaps {one} ({earlier.pod})"
    return None
