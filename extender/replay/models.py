"""The results of a replay by card model."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from extender.devices.cards import CardKind
from extender.placement.ledger.bookings import Booking
from extender.replay.runs import Run
from extender.replay.scenario import Scenario
from extender.values.objects import Json


def by_model(scenario: Scenario, runs: Sequence[Run]) -> Json:
    """Give each model's cards, allocation, pods and their mean wait, averaged over the runs.

    Here a slice counts as its share of the card that it really got, so no model passes 100%.
    """
    cards = Counter(
        card.kind.type for node in scenario.nodes for card in node.cards if not card.kind.unusable
    )
    allocated: dict[str, float] = defaultdict(float)
    placed: Counter[str] = Counter()
    waits: dict[str, list[float]] = defaultdict(list)
    for run in runs:
        for booking, weight in run.stays:
            for kind, share in _shares(scenario, booking):
                allocated[kind.type] += share * weight
        for number, (_, placement) in enumerate(run.placements):
            for model in {kind.type for kind, _ in _shares(scenario, placement.booking)} if placement else ():
                placed[model] += 1
                if number in run.waits:
                    waits[model].append(run.waits[number])
    return {
        model: {
            "cards": count,
            "allocatedPercent": round(100 * allocated[model] / count / len(runs), 3),
            "placed": round(placed[model] / len(runs), 2),
            "meanWaitSeconds": round(fmean(waits[model]), 1) if waits[model] else None,
        }
        for model, count in sorted(cards.items())
    }


def _shares(scenario: Scenario, booking: Booking) -> Iterator[tuple[CardKind, float]]:
    """Yield the kinds of card that a booking uses, each with how much of a card it takes."""
    cards = scenario.node(booking.node).cards
    for use in booking.usage:
        kind = next(card.kind for card in cards if card.uuid == use.uuid)
        if use.cores >= kind.cores > 0:  # Nobody else can use the card.
            yield kind, 1
        elif scenario.measure == "cores":
            yield kind, use.cores / max(kind.cores, 1)
        else:
            yield kind, use.memory_mib / max(kind.memory_mib, 1)
    for vendor, count in booking.unnamed:
        yield next(card.kind for card in cards if card.kind.vendor is vendor), count
