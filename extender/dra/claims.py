"""ResourceClaims: writing ours, and reading anybody's."""

import json
import math
from typing import NamedTuple

from extender.devices.allocations import (
    AllocationError,
    ContainerSlices,
    Slice,
    decode_allocation,
    encode_allocation,
)
from extender.devices.vendors.protocol import Vendor
from extender.dra.slices import DRIVER
from extender.values.objects import Json, Key, annotations_of, labels_of
from extender.values.quantities import MIB, parse_amount
from extender.values.requests import ContainerPhase

# On our claims. Unlike the owner reference, these outlive a deletion that orphans the claim.
POD_UID = "vgpu-extender/pod-uid"
POD = "vgpu-extender/pod"
NODE = "vgpu-extender/node"
PINNED = "vgpu-extender/pinned"  # the cards, in HAMi's format


class Result(NamedTuple):
    """A share of a device that kube-scheduler allocated. None is all of that capacity."""

    pool: str
    device: str
    memory_mib: int | None
    cores: int | None


class Claim(NamedTuple):
    uid: str
    version: str
    pod_uid: str  # empty in other people's claims
    pod: str
    node: str
    pinned: tuple[Slice, ...]
    allocated: bool
    results: tuple[Result, ...]
    reserved_for: frozenset[str]
    deleting: bool


def build_claim(name: str, pod: Key, uid: str, node: str, container: ContainerSlices) -> Json:
    pinned = encode_allocation((container._replace(position=0),), 1)[container.vendor]
    return {
        "metadata": {
            "namespace": pod.namespace,
            "name": name,
            "labels": {POD_UID: uid},
            "annotations": {POD: pod.name, NODE: node, PINNED: pinned},
            "ownerReferences": [
                {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": uid, "controller": True}
            ],
        },
        "spec": {"devices": {"requests": [_request(*each) for each in enumerate(container.slices)]}},
    }


def _request(number: int, piece: Slice) -> Json:
    attributes = f'device.attributes["{DRIVER}"]'
    # A JSON string is a CEL string. The UUID is the driver's: nothing that a user wrote gets in here.
    expressions = f'{attributes}.type == "hami-gpu"', f"{attributes}.uuid == {json.dumps(piece.uuid)}"
    return {
        "name": f"gpu-{number}" if number else "gpu",
        "exactly": {
            "deviceClassName": DRIVER,
            "allocationMode": "ExactCount",
            "count": 1,
            # Cores are always stated, since the driver takes none to mean all.
            "capacity": {"requests": {"cores": str(piece.cores), "memory": f"{piece.memory_mib}Mi"}},
            "selectors": [{"cel": {"expression": expression}} for expression in expressions],
        },
    }


def read_claim(obj: Json, vendor: Vendor) -> Claim:
    """Decode a ResourceClaim, with the cards that it has been allocated."""
    metadata, status, annotations = obj["metadata"], obj.get("status") or {}, annotations_of(obj)
    allocation = status.get("allocation")
    try:
        pinned = decode_allocation(vendor, annotations.get(PINNED, ""), [(0, ContainerPhase.APP)])[0].slices
    except AllocationError:
        pinned = ()
    return Claim(
        uid=metadata["uid"],
        version=metadata["resourceVersion"],
        pod_uid=labels_of(obj).get(POD_UID, "") if POD in annotations else "",
        pod=annotations.get(POD, ""),
        node=annotations.get(NODE, ""),
        pinned=pinned,
        allocated=allocation is not None,
        results=tuple(
            _result(result)
            for result in ((allocation or {}).get("devices") or {}).get("results") or ()
            if result["driver"] == DRIVER and not result.get("adminAccess")
        ),
        reserved_for=frozenset(user["uid"] for user in status.get("reservedFor") or ()),
        deleting="deletionTimestamp" in metadata,
    )


def _result(result: Json) -> Result:
    consumed = {
        name.removeprefix(f"{DRIVER}/"): parse_amount("", value)
        for name, value in (result.get("consumedCapacity") or {}).items()
    }
    memory_mib = math.ceil(consumed["memory"] / MIB) if "memory" in consumed else None
    return Result(result["pool"], result["device"], memory_mib, consumed.get("cores"))
