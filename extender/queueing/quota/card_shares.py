"""A pod's charge in `vgpu-extender/cards`: for each slice, the larger of its shares of memory and cores."""

from collections.abc import Collection, Iterable

from extender.devices import mig
from extender.devices.cards import CardKind
from extender.devices.fit import profiles_for, spans_card
from extender.devices.slices import SliceRequest
from extender.devices.units import peak_count
from extender.values.quantities import CARDS, amount_of_one
from extender.values.requests import ContainerPhase

_ONE_CARD = amount_of_one(CARDS)


def cards_charged(slices: Iterable[tuple[SliceRequest, Collection[CardKind]]]) -> int:
    """Charge one pod, in thousandths of a card. Each slice comes with the kinds of card that it could get."""
    charges = []
    for wanted, kinds in sorted(slices, key=lambda each: each[0].position):
        lasts = any(profiles_for(kind, wanted) for kind in kinds)  # as an init container's MIG instances do
        charges.append((ContainerPhase.APP if lasts else wanted.phase, _charge(wanted, kinds)))
    return peak_count(charges)


def _charge(wanted: SliceRequest, kinds: Collection[CardKind]) -> int:
    """Charge one container at the card of which it takes most, since it may be given any that can hold it.

    If no card is known to hold it, the one that comes may be just large enough.
    """
    charges = []
    for kind in kinds:
        if kind.geometry is not None:
            charges += [
                _charge_instances(wanted, kind, kind.geometry, each) for each in profiles_for(kind, wanted)
            ]
        elif kind.memory_mib >= wanted.memory_mib and kind.cores >= wanted.cores:
            charges.append(_charge_on(wanted, kind.memory_mib, kind.cores))
    return max(charges or [_charge_on(wanted, wanted.memory_mib, wanted.vendor.cores_per_card)])


def _charge_on(wanted: SliceRequest, card_mib: int, card_cores: int) -> int:
    """Round down, so that the slices that fill a card fit a quota of 1, but never down to nothing."""
    all_cards = wanted.count * _ONE_CARD
    if wanted.memory_mib:
        memory = all_cards * wanted.memory_mib // card_mib
    else:
        memory = all_cards * wanted.percentage // 100
    cores = all_cards * wanted.cores // card_cores if wanted.cores else 0
    return max(memory, cores, 1)


def _charge_instances(wanted: SliceRequest, kind: CardKind, geometry: mig.Geometry, number: int) -> int:
    """Charge instances of one profile. Its cores are rounded up, yet a card full of it is one card."""
    profile, all_cards = geometry.profiles[number], wanted.count * _ONE_CARD
    if spans_card(kind, profile):
        return all_cards
    memory = all_cards * profile.memory_mib // kind.memory_mib
    cores = all_cards * profile.cores // max(kind.cores, 1)
    per_card = mig.count_open_of(geometry, number)
    return max(min(max(memory, cores), all_cards // per_card), 1)
