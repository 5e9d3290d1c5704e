"""Which cards a pod accepts, from its annotations."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from extender.devices.cards import CardKind
from extender.devices.inventory import parse_boolean
from extender.devices.vendors import Vendor


@dataclass(frozen=True, slots=True)
class CardFilter:
    use_types: tuple[str, ...] = ()
    nouse_types: tuple[str, ...] = ()
    use_uuids: frozenset[str] = frozenset()
    nouse_uuids: frozenset[str] = frozenset()
    modes: str = ""
    numa_bind: bool = False
    mutex: bool = False  # idle cards only
    plain_substrings: bool = False

    def accepts_kind(self, kind: CardKind) -> bool:
        def listed(entries: tuple[str, ...]) -> bool:
            return any(_type_matches(entry, kind.type, self.plain_substrings) for entry in entries)

        if self.modes and not (kind.mode and kind.mode in self.modes):
            return False
        return (not self.use_types or listed(self.use_types)) and not listed(self.nouse_types)

    def accepts_uuid(self, uuid: str) -> bool:
        return (not self.use_uuids or uuid in self.use_uuids) and uuid not in self.nouse_uuids


def read_filter(
    vendor: Vendor, annotations: Mapping[str, str], *, mutex: bool, plain_substrings: bool
) -> CardFilter:
    def entries(key: str) -> tuple[str, ...]:
        return split_list(annotations.get(key, ""))

    return CardFilter(
        use_types=entries(vendor.use_type_annotation),
        nouse_types=entries(vendor.nouse_type_annotation),
        use_uuids=frozenset(entries(vendor.use_uuid_annotation)),
        nouse_uuids=frozenset(entries(vendor.nouse_uuid_annotation)),
        modes=annotations.get(vendor.mode_annotation, "").strip(),
        numa_bind=bool(parse_boolean(annotations.get(vendor.numa_bind_annotation, "").strip())),
        mutex=mutex,
        plain_substrings=plain_substrings,
    )


def split_list(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(",")))) if text else ()


@lru_cache(maxsize=4096)
def _type_matches(entry: str, card_type: str, plain_substrings: bool) -> bool:
    entry, card_type = (text.lower().replace("-", " ") for text in (entry, card_type))
    if plain_substrings:
        return entry in card_type
    before = r"(?<!\d)" if entry[0].isdigit() else ""
    after = r"(?!\d)" if entry[-1].isdigit() else ""
    return re.search(before + re.escape(entry) + after, card_type) is not None
