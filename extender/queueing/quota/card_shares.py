"""A pod's charge in `vgpu-extender/cards`: for each slice, the larger of its shares of memory and cores."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from extender.devices.requests import SliceRequest
from extender.devices.units import peak_count
from extender.values.quantities import CARDS, amount_of_one

_ONE_CARD = amount_of_one(CARDS)


class CardSize(NamedTuple):
    memory_mib: int
    cores: int = 100


def cards_charged(slices: Iterable[tuple[SliceRequest, Collection[CardSize]]]) -> int:
    """Charge one pod, in thousandths of a card. Each slice comes with the sizes of the cards it could get."""
    in_order = sorted(slices, key=lambda each: each[0].position)
    return peak_count((wanted.phase, _charge(wanted, sizes)) for wanted, sizes in in_order)


def _charge(wanted: SliceRequest, sizes: Collection[CardSize]) -> int:
    """Charge one container at the card of which it takes most, since it may be given any that can hold it.

    If no card is known to hold it, the one that comes may be just large enough.
    """
    holding = [size for size in sizes if size.memory_mib >= wanted.memory_mib and size.cores >= wanted.cores]
    return max(_charge_on(wanted, size) for size in holding or [CardSize(wanted.memory_mib)])


def _charge_on(wanted: SliceRequest, size: CardSize) -> int:
    """Round down, so that the slices that fill a card fit a quota of 1, but never down to nothing."""
    all_cards = wanted.count * _ONE_CARD
    if wanted.memory_mib:
        memory = all_cards * wanted.memory_mib // size.memory_mib
    else:
        memory = all_cards * wanted.percentage // 100
    cores = all_cards * wanted.cores // size.cores if wanted.cores else 0
    return max(memory, cores, 1)
