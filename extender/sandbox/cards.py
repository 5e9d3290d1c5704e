"""The cards of a described node, with the defaults of its kind filled in. No I/O."""

from typing import NamedTuple

from extender.sandbox import hami
from extender.sandbox.catalogue import A100_PROFILES, ASCEND_CHIPS, DEFAULT_CHIP
from extender.sandbox.description import Card, NodeGroup
from extender.values.objects import Json


class _Defaults(NamedTuple):
    """What a card has unless its description says otherwise."""

    uuid_prefix: str
    model: str
    memory_mib: int
    slots: int
    mode: str = ""
    cores: int = 100


_T4 = _Defaults("GPU", "Tesla T4", 15360, 10, "hami-core")
_A100 = _Defaults("GPU", "NVIDIA A100-SXM4-40GB", 40960, 10, hami.MIG_MODE)
_DEFAULTS = {
    "dcu": _Defaults("DCU", "K100_AI", 65520, 4, "hami"),
    "hcu": _Defaults("HCU", "K100_AI", 65520, 4, "hami"),
    "mig-layouts": _A100,
    "cambricon": _Defaults("MLU", "MLU", 24576, 100),
}


def described_cards(group: NodeGroup) -> list[Card]:
    """List a node's cards one by one, in the order of their indexes."""
    return [card for card in group.cards for _ in range(card.count)]


def card_records(group: NodeGroup, node: str) -> list[Json]:
    """Build one record for each card, under the field names of HAMi's JSON encoding."""
    records = []
    for index, card in enumerate(described_cards(group)):
        defaults = _defaults(group, card)
        record: Json = {
            "id": f"{defaults.uuid_prefix}-{node}-{index}",
            "index": index,
            "count": card.slots or defaults.slots,
            "devmem": card.memory or defaults.memory_mib,
            "devcore": defaults.cores if card.cores is None else card.cores,
            "type": card.model or defaults.model,
            "numa": card.numa,
            "mode": card.mode or defaults.mode,
            "health": card.health,
        }
        if group.kind == "mig":
            record["migProfiles"] = _profiles(card)
        if group.kind == "ascend" and record["type"].startswith("Ascend910"):
            in_second_network = index > 3 and record["type"] != "Ascend910C"
            record["custominfo"] = {"NetworkID": int(in_second_network)}
        records.append(record)
    return records


def _defaults(group: NodeGroup, card: Card) -> _Defaults:
    if group.kind == "ascend":
        word = card.model or DEFAULT_CHIP
        chip = ASCEND_CHIPS[word]
        return _Defaults(
            "NPU", word, chip.memory_mib, chip.slots, cores=100 if group.soft_split else chip.ai_cores
        )
    if group.kind == "mig":
        return _A100._replace(slots=max(len(profile["placements"]) for profile in _profiles(card)))
    return _DEFAULTS.get(group.kind, _T4)


def _profiles(card: Card) -> list[Json]:
    if card.mig_profiles is None:
        return A100_PROFILES
    return [profile.model_dump(by_alias=True) for profile in card.mig_profiles]
