"""How Cambricon's plugin finds its pod and creates an sMLU, which is a part of one card. No I/O."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from extender.sandbox import hami
from extender.sandbox.plugins.scene import Scene
from extender.sandbox.pods import container_limits, is_finished
from extender.values.objects import Json, annotations_of, key_of
from extender.values.timestamps import parse_time

_SWEEP_SECONDS = 60
_PROFILE = re.compile(r"([0-9]+)_([0-9]+)_([0-9]+)")
_INSTANCE = re.compile(r"[0-9]+_[0-9]+_[0-9]+_([0-9]+)")


class _Profile(NamedTuple):
    """The size of an sMLU, and the index of its card, which Cambricon calls the slot."""

    slot: int
    cores: int
    memory_mib: int


def is_unassigned(pod: Json) -> bool:
    """Whether a pod asks for an sMLU and has the flag `false`. Init containers do not count."""
    return annotations_of(pod).get(hami.MLU_ASSIGNED) == "false" and bool(_asking_containers(pod))


def find_candidate(bound: Iterable[Json]) -> Json:
    """Pick the pod to serve from those on the node, or raise a `ValueError`."""
    candidates = [pod for pod in bound if pod["status"]["phase"] == "Pending" and is_unassigned(pod)]
    if len(candidates) != 1:
        names = sorted(str(key_of(pod)) for pod in candidates)
        raise ValueError(f"exactly one Pending pod must have {hami.MLU_ASSIGNED} false, not {names}")
    (pod,) = candidates
    if len(_asking_containers(pod)) > 1:
        raise ValueError(f"more than one container of {key_of(pod)} asks for an sMLU")
    return pod


def is_unswept(pod: Json, now: float) -> bool:
    """Whether a finished pod may still have its sMLU. The sweep that destroys it is taken to come last."""
    states = [each["state"] for each in pod["status"].get("containerStatuses", ())]
    ends = [parse_time(state["terminated"]["finishedAt"]) for state in states if "terminated" in state]
    has_smlu = is_finished(pod) and hami.MLU_INSTANCE in annotations_of(pod)
    return has_smlu and now < max(ends, default=0) + _SWEEP_SECONDS


def create_instance(scene: Scene, unswept: Iterable[Json] = ()) -> str:
    """Check that the pod's profile fits its card, and return the value for `hami.MLU_INSTANCE`."""
    profile = _profile_of(scene.pod)
    cards = list(hami.registered_cards(scene.node, hami.CAMBRICON).items())
    if profile.slot >= len(cards):
        raise ValueError(f"slot {profile.slot} is out of range: the node has {len(cards)} cards")
    uuid, card = cards[profile.slot]
    cores, memory_mib = card.cores, card.memory
    last_number = 0
    for holder in (*scene.holders, *unswept):
        with suppress(ValueError):  # Without a profile, a pod has no sMLU.
            held = _profile_of(holder)
            if held.slot == profile.slot:
                cores -= held.cores
                memory_mib -= held.memory_mib
                last_number = max(last_number, _instance_number(holder))
    if profile.cores > cores or profile.memory_mib > memory_mib:
        raise ValueError(f"no room on {uuid}, which has {cores} cores and {memory_mib} MiB left")
    _check_booking(scene.pod, hami.Slice(uuid, hami.CAMBRICON.type_name, profile.memory_mib, profile.cores))
    number = last_number + 1  # It also stands in for the driver's number of the profile.
    handle = number << 8 | profile.slot
    return f"{number}_{handle}_{profile.slot}_{number}"


def _asking_containers(pod: Json) -> list[Json]:
    return [
        container
        for container in pod["spec"]["containers"]
        if any(container_limits(container)[resource] for resource in hami.MLU_RESOURCES)
    ]


def _profile_of(pod: Json) -> _Profile:
    text = annotations_of(pod).get(hami.MLU_PROFILE, "")
    match = _PROFILE.fullmatch(text)
    if not match or int(match[2]) == 0 or int(match[3]) == 0:
        raise ValueError(
            f"{hami.MLU_PROFILE} must be slot_vcore_vmemory with sizes above 0, not {text!r:.80}"
        )
    return _Profile(int(match[1]), int(match[2]), int(match[3]) * hami.MLU_UNIT_MIB)


def _instance_number(pod: Json) -> int:
    match = _INSTANCE.fullmatch(annotations_of(pod).get(hami.MLU_INSTANCE, ""))
    return int(match[1]) if match else 0


def _check_booking(pod: Json, given: hami.Slice) -> None:
    """Raise a `ValueError` unless the device list, which the real plugin never reads, books this sMLU."""
    text = annotations_of(pod).get(hami.CAMBRICON.allocated, "")
    if [each for slot in hami.parse_slots(text) for each in slot] != [given]:
        raise ValueError(f"the container would get {hami.format_slots([[given]])} but {text!r:.80} is booked")
