"""What a claim asks of a volume, and the disks that a pod names without a claim."""

from typing import NamedTuple

from extender.values.objects import Json, annotations_of
from extender.values.quantities import parse_amount
from extender.values.selectors import Selector, parse_selector

BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
DISK_KINDS = frozenset(("gcePersistentDisk", "awsElasticBlockStore", "iscsi", "rbd"))
MAX_SELECTOR_SIZE = 16  # labels and values together. A larger selector is left out.
ACCESS_MODES = ("ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod")

_MAX_MONITORS = 16


class VolumeRequest(NamedTuple):
    storage_class: str | None = ""  # None: the default class
    size: int = 0
    access_modes: frozenset[str] = frozenset()
    is_block: bool = False
    selector: Selector = ()


class EphemeralVolume(NamedTuple):
    """A generic ephemeral volume. Each pod gets a claim of its own, named after the pod and the volume."""

    name: str
    request: VolumeRequest


class Disks(NamedTuple):
    """Two pods on a node may name the same disk only if neither writes to it."""

    named: frozenset[str] = frozenset()
    written: frozenset[str] = frozenset()


def read_volume_request(claim: Json) -> VolumeRequest:
    """Read a PersistentVolumeClaim, or a template for one."""
    spec = claim.get("spec") or {}
    storage_class = annotations_of(claim).get(BETA_CLASS, spec.get("storageClassName"))
    size = ((spec.get("resources") or {}).get("requests") or {}).get("storage", "0")
    return VolumeRequest(
        storage_class=None if storage_class is None else str(storage_class),
        size=parse_amount("storage", size),
        access_modes=frozenset(ACCESS_MODES).intersection(spec.get("accessModes") or ()),
        is_block=spec.get("volumeMode") == "Block",
        selector=_small_selector(spec.get("selector") or {}),
    )


def read_disks(volumes: list[Json]) -> Disks:
    found = [each for volume in volumes for each in _disks_of(volume)]
    return Disks(frozenset(name for name, _ in found), frozenset(name for name, writes in found if writes))


def _disks_of(volume: Json) -> list[tuple[str, bool]]:
    """List the names by which a volume can conflict, each with whether it counts as written to."""
    if disk := volume.get("gcePersistentDisk"):
        return [(f"gce {disk.get('pdName')}", not disk.get("readOnly"))]
    if disk := volume.get("awsElasticBlockStore"):
        return [(f"aws {disk.get('volumeID')}", True)]
    if disk := volume.get("iscsi"):
        return [(f"iscsi {disk.get('iqn')}", not disk.get("readOnly"))]
    if disk := volume.get("rbd"):
        image = f"{disk.get('pool') or 'rbd'!r} {disk.get('image')!r}"
        monitors = (disk.get("monitors") or [])[:_MAX_MONITORS]
        return [(f"rbd {image} {monitor}", not disk.get("readOnly")) for monitor in monitors]
    return []


def _small_selector(selector: Json) -> Selector:
    expressions = selector.get("matchExpressions") or ()
    size = len(selector.get("matchLabels") or ()) + len(expressions)
    if size <= MAX_SELECTOR_SIZE:
        size += sum(len(each.get("values") or ()) for each in expressions)
    return parse_selector(selector) if size <= MAX_SELECTOR_SIZE else ()
