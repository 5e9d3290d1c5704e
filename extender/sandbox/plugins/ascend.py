"""Ascend's plugin: the slot names a container's cards, and a second annotation its size. No I/O."""

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from extender.sandbox import hami
from extender.sandbox.catalogue import ASCEND_CHIPS
from extender.sandbox.plugins.scene import Scene, check_size
from extender.values.objects import Json, annotations_of

_MODE = "huawei.com/vnpu-mode"


class _Size(BaseModel):
    """One entry of the annotation `huawei.com/<word>`."""

    model_config = ConfigDict(strict=True)

    uuid: str = Field(default="", alias="UUID")
    template: str = Field(default="", alias="temp")
    memory: int | None = None
    core: int | None = None


_SIZE_LIST = TypeAdapter(list[_Size])


def check(scene: Scene, vendor: hami.Vendor, cards: dict[str, Json], slot: list[hami.Slice]) -> None:
    """Raise a `ValueError` unless the container would get what its slot books."""
    by_uuid = _sizes_by_uuid(scene.pod, f"huawei.com/{vendor.type_name}")
    sizes = [by_uuid[each.uuid] for each in slot if each.uuid in by_uuid]
    # One size goes into the container's environment, however many cards it has. With none, they are whole.
    if annotations_of(scene.pod).get(_MODE) == "hami-core":
        _check_soft_split(scene.node, slot, sizes)
        memory_mib = next((size.memory for size in sizes if size.memory is not None), None)
    else:
        memory_mib = _template_memory(vendor, slot, sizes)
    for each in slot:
        check_size(each, cards[each.uuid].get("devmem", 0) if memory_mib is None else memory_mib)


def _sizes_by_uuid(pod: Json, key: str) -> dict[str, _Size]:
    """Read the sizes as the plugin does: a card's last entry serves all of the pod's containers."""
    text = annotations_of(pod).get(key)
    if text is None:
        raise ValueError(f"annotation {key} not set")
    try:
        return {size.uuid: size for size in _SIZE_LIST.validate_json(text)}
    except ValidationError as error:
        raise ValueError(f"cannot read {key}: {text!r:.80}") from error


def _check_soft_split(node: Json, slot: list[hami.Slice], sizes: list[_Size]) -> None:
    if annotations_of(node).get(hami.SOFT_SPLIT) == "false":
        raise ValueError("the pod asks for a soft split, which this node does not offer")
    cores = next((size.core for size in sizes if size.core is not None), 0)
    for each in slot:
        if each.cores != cores:
            raise ValueError(
                f"the container would get {cores} cores of {each.uuid}, but {each.cores} are booked"
            )


def _template_memory(vendor: hami.Vendor, slot: list[hami.Slice], sizes: list[_Size]) -> int | None:
    """Return the MiB of the container's template, or None if it has none."""
    name = next((size.template for size in sizes if size.template), None)
    if name is None:
        return None
    templates = ASCEND_CHIPS[vendor.type_name].templates
    if name not in templates:
        raise ValueError(f"{vendor.type_name} has no template {name}")
    if len(slot) > 1:
        raise ValueError(f"template {name} cannot span {len(slot)} cards")
    return templates[name]
