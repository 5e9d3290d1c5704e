"""Which cards a pod accepts, from its annotations."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from extender.devices.cards import CardKind
from extender.devices.registration import parse_boolean
from extender.devices.vendors.protocol import Vendor

MAX_TYPES = 128
MAX_UUIDS = 5000
MAX_SHORT_LIST = 16  # of modes, policies or weights
MAX_ENTRY_LENGTH = 128
MAX_SHARED_UUIDS = 64


class ListError(ValueError):
    """An annotation's list is past a limit. The message names both."""


@dataclass(frozen=True, slots=True)
class CardFilter:
    """The cards that a pod accepts. An empty list of types, UUIDs or modes accepts any."""

    use_types: tuple[str, ...] = ()
    nouse_types: tuple[str, ...] = ()
    use_uuids: frozenset[str] = frozenset()
    nouse_uuids: frozenset[str] = frozenset()
    modes: str = ""
    numa_bind: bool = False
    mutex: bool = False  # idle cards only
    plain_substrings: bool = False
    # A larger MIG instance will do where the smallest that is enough has no place. A queued pod takes none,
    # since its quota was charged for the smallest.
    larger_instances: bool = False
    # Placement hashes a filter and asks it about card types very often, so both results are kept.
    _hash: int = field(init=False, repr=False, compare=False)
    _accepted_types: dict[str, bool] = field(init=False, repr=False, compare=False, default_factory=dict)

    def __post_init__(self) -> None:
        lists = self.use_types, self.nouse_types, self.use_uuids, self.nouse_uuids
        object.__setattr__(self, "_hash", hash((lists, self.modes, self.numa_bind, self.mutex)))

    def __hash__(self) -> int:
        return self._hash

    @property
    def uuid_count(self) -> int:
        return len(self.use_uuids) + len(self.nouse_uuids)

    def accepts_kind(self, kind: CardKind) -> bool:
        if self.modes and not (kind.mode and kind.mode in self.modes):
            return False
        if not self.use_types and not self.nouse_types:
            return True
        if kind.type not in self._accepted_types:
            wanted = not self.use_types or self._is_listed(kind.type, self.use_types)
            self._accepted_types[kind.type] = wanted and not self._is_listed(kind.type, self.nouse_types)
        return self._accepted_types[kind.type]

    def accepts_uuid(self, uuid: str) -> bool:
        return (not self.use_uuids or uuid in self.use_uuids) and uuid not in self.nouse_uuids

    def _is_listed(self, card_type: str, entries: tuple[str, ...]) -> bool:
        card_type = _normalized(card_type)
        for entry in map(_normalized, entries):
            if entry in card_type and (self.plain_substrings or _keeps_numbers_whole(entry, card_type)):
                return True
        return False


def read_filter(
    vendor: Vendor, annotations: Mapping[str, str], *, mutex: bool, plain_substrings: bool, is_queued: bool
) -> CardFilter:
    """Read one vendor's annotations of a pod, or raise a `ListError` if a list in them is too long."""
    written = tuple((key, annotations[key]) for key in vendor.filter_annotations if key in annotations)
    return _parse_filter(vendor, written, mutex, plain_substrings, is_queued)


@lru_cache(maxsize=64)
def _parse_filter(
    vendor: Vendor, written: tuple[tuple[str, str], ...], mutex: bool, plain_substrings: bool, is_queued: bool
) -> CardFilter:
    """Build a filter. Replicas get the same object, which spares splitting and comparing long lists."""
    annotations = dict(written)
    return CardFilter(
        use_types=read_list(annotations, vendor.use_type_annotation, MAX_TYPES),
        nouse_types=read_list(annotations, vendor.nouse_type_annotation, MAX_TYPES),
        use_uuids=frozenset(read_list(annotations, vendor.use_uuid_annotation, MAX_UUIDS)),
        nouse_uuids=frozenset(read_list(annotations, vendor.nouse_uuid_annotation, MAX_UUIDS)),
        modes=",".join(read_list(annotations, vendor.mode_annotation, MAX_SHORT_LIST)),
        numa_bind=bool(parse_boolean(annotations.get(vendor.numa_bind_annotation, "").strip())),
        mutex=mutex,
        plain_substrings=plain_substrings,
        larger_instances=not is_queued,
    )


def read_list(annotations: Mapping[str, str], key: str, most: int) -> tuple[str, ...]:
    """Split an annotation at its commas, or raise a `ListError` if the list or an entry is too long."""
    text = annotations.get(key, "").strip().removesuffix(",")
    if not text:
        return ()
    if (count := text.count(",") + 1) > most:
        raise ListError(f"{key} may list at most {most} entries, not {count}")
    entries = [entry.strip() for entry in text.split(",")]
    if max(map(len, entries)) > MAX_ENTRY_LENGTH:
        raise ListError(f"an entry of {key} may have at most {MAX_ENTRY_LENGTH} characters")
    return tuple(entry for entry in entries if entry)


def _normalized(card_type: str) -> str:
    return card_type.lower().replace("-", " ")


def _keeps_numbers_whole(entry: str, card_type: str) -> bool:
    """Whether the entry occurs in the type without cutting a number in two, as A10 would in A100."""
    start = card_type.find(entry)
    while start >= 0:
        end = start + len(entry)
        cuts_before = entry[0].isdigit() and card_type[start - 1 : start].isdigit()
        cuts_after = entry[-1].isdigit() and card_type[end : end + 1].isdigit()
        if not cuts_before and not cuts_after:
            return True
        start = card_type.find(entry, start + 1)
    return False
