"""A model of how HAMi's scheduler gives out MIG instances. It reads the same Node objects as we do."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from extender.sandbox import hami
from extender.values.objects import Json, annotations_of


class Instance(NamedTuple):
    memory_mib: int
    cores: int
    positions: frozenset[int]
    layout: int = 0


@dataclass
class Card:
    registered: Json
    offers: list[Instance]  # in the order in which HAMi tries them
    users: dict[int, Instance] = field(default_factory=dict)  # by pod

    def first_free(self, memory_mib: int) -> Instance | None:
        if len(self.users) >= self.registered["count"]:
            return None
        for offer in self.offers:
            is_free = all(
                offer.layout == user.layout and offer.positions.isdisjoint(user.positions)
                for user in self.users.values()
            )
            if is_free and offer.memory_mib >= memory_mib:
                return offer
        return None


class HamiModel:
    """Takes the fullest node that fits, which is HAMi's default, and then a card by the GPU policy."""

    def __init__(self, nodes: Sequence[Json], layouts: Sequence[Sequence[Json]], gpu_policy: str) -> None:
        self._sign = 1 if gpu_policy == "spread" else -1
        self._nodes = []
        for node in nodes:
            registered = orjson.loads(annotations_of(node)[hami.NVIDIA.register])
            self._nodes.append([Card(card, _offers(card, layouts)) for card in registered])
        self._card_of: dict[int, Card] = {}

    def place(self, pod: int, memory_mib: int) -> bool:
        for cards in sorted(self._nodes, key=lambda cards: -_fullness(cards)):
            for card in sorted(cards, key=lambda card: self._sign * _fullness([card])):
                if instance := card.first_free(memory_mib):
                    card.users[pod], self._card_of[pod] = instance, card
                    return True
        return False

    def release(self, pod: int) -> None:
        del self._card_of.pop(pod).users[pod]


def _offers(card: Json, layouts: Sequence[Sequence[Json]]) -> list[Instance]:
    offers = []
    if "migProfiles" not in card:
        for number, layout in enumerate(layouts):
            entries = [entry for entry in layout for _ in range(entry["count"])]
            for position, entry in enumerate(entries):
                offers.append(Instance(entry["memory"], entry["core"], frozenset([position]), number))
        return offers
    for profile in sorted(card["migProfiles"], key=lambda each: (each["memoryMB"], each["sliceCount"])):
        from_the_end = profile["name"].startswith(("1g.", "3g."))
        for each in sorted(profile["placements"], key=lambda each: each["start"], reverse=from_the_end):
            positions = frozenset(range(each["start"], each["start"] + each["size"]))
            offers.append(Instance(profile["memoryMB"], profile["core"], positions))
    return offers


def _fullness(cards: Sequence[Card]) -> float:
    """Work out HAMi's score: the used shares of slots, cores and memory, added up."""
    users = [user for card in cards for user in card.users.values()]
    used = {
        "count": len(users),
        "devcore": sum(user.cores for user in users),
        "devmem": sum(user.memory_mib for user in users),
    }
    return sum(amount / sum(card.registered[name] for card in cards) for name, amount in used.items())
