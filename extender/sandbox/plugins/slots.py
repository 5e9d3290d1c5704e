"""What one Allocate call of a HAMi plugin does to a pod's device list. No I/O."""

from extender.sandbox import hami
from extender.sandbox.plugins import ascend, mig, mig_layouts
from extender.sandbox.plugins.scene import Scene
from extender.values.objects import Json, annotations_of


def serve(scene: Scene, vendor: hami.Vendor, count: int) -> dict[str, str]:
    """Spend the first non-empty slot. Return the annotations to write, or raise a `ValueError`."""
    slots = hami.parse_slots(annotations_of(scene.pod).get(vendor.to_allocate, ""))
    if not is_recent(scene.node, vendor):
        slots = [slot for slot in slots if slot]
    position = next((position for position, slot in enumerate(slots) if slot), None)
    if position is None:
        raise ValueError(f"device request not found in {vendor.to_allocate}")
    taken = slots[position]
    if len(taken) != count:
        raise ValueError(f"device number not matched: kubelet asks for {count}, the slot has {len(taken)}")
    written = _hand_out(scene, vendor, position, taken)
    slots[position] = []
    written[vendor.to_allocate] = hami.format_slots(slots)
    # Ascend's plugin tests what is left against a list of vendors that it never fills.
    if not any(slots) or vendor in hami.ASCEND.values():
        written[hami.BIND_PHASE] = "success"
    return written


def is_recent(node: Json, vendor: hami.Vendor) -> bool:
    """Whether the plugin acts as from 2.9 on, keeping empty slots. Older ones have the comma encodings."""
    return annotations_of(node).get(vendor.register, "").startswith("[")


def _hand_out(scene: Scene, vendor: hami.Vendor, position: int, slot: list[hami.Slice]) -> dict[str, str]:
    """Check a slot by the rules of its cards, and return the annotations that their plugin adds."""
    cards = hami.card_records(scene.node, vendor)
    undivided: list[str] = []
    for each in slot:
        card = cards.get(each.card, {})
        has_layouts = card.get("mode") == hami.MIG_MODE and not card.get("migProfiles")
        if not card or each.type_name != vendor.type_name or (each.uuid != each.card and not has_layouts):
            raise ValueError(f"{each.uuid},{each.type_name} is not a card of this node")
        if has_layouts:
            mig_layouts.check(scene, card, each)
        elif not card.get("migProfiles"):
            undivided.append(each.uuid)
    if len(set(undivided)) < len(undivided):
        raise ValueError("one container is given the same card twice")
    if vendor in hami.ASCEND.values():
        ascend.check(scene, vendor, cards, slot)
    if any(cards[each.card].get("migProfiles") for each in slot):
        return mig.create_instances(scene, cards, position, slot)
    return {}
