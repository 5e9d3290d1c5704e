"""The rules of dynamic MIG by brute force, over plain sets. It shares no code with the product."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.placement.oracle import FIELDS, Card, Node, accepts, is_within, keeps_to_numa


class Instance(NamedTuple):
    """One that a card could make."""

    uuid: str
    memory: int
    cores: int
    positions: frozenset[int]
    layout: int | None = None  # None under HAMi 2.10, which has no layouts
    profile: str = ""  # only under HAMi 2.10

    def use(self):
        figures = {"slots": 1, "memory": self.memory, "cores": self.cores, ("layout", self.layout): 1}
        figures |= {("position", position): 1 for position in self.positions}
        return Counter({(self.uuid, name): amount for name, amount in figures.items()})


def plain_slice(card, memory):
    """A slice from before the card was put in MIG mode. It has a layout that no instance has."""
    return Instance(card.uuid, memory, 0, frozenset(), layout=-1)


@dataclass
class MigCard(Card):
    instances: list[Instance] = field(default_factory=list)

    def instances_for(self, pod, container):
        """Those of a size that the container may be given."""
        memory, _ = container.size_on(self)
        largest = max(each.memory for each in self.instances)
        if not container.memory and largest >= 0.9 * self.memory:
            memory = min(memory, largest)
        enough = [each for each in self.instances if each.memory >= memory]
        smallest = min((each.memory for each in enough), default=0)
        return [each for each in enough if each.memory == smallest or not pod.queued]

    def has_room_for(self, pod, instance, used):
        users = used[self.uuid, "slots"]
        return (
            users < self.slots
            and not (pod.mutex and users)
            and used[self.uuid, ("layout", instance.layout)] == users
            and not any(used[self.uuid, ("position", position)] for position in instance.positions)
        )


class MigNode(Node):
    """Its assignments have instances in place of cards."""

    def ways(self, pod, used, budget, among):
        options = []
        for position, container in enumerate(pod.containers):
            offers = [
                (card, instance)
                for card in self.cards
                if accepts(self, pod, container, card)
                for instance in card.instances_for(pod, container)
                if card.has_room_for(pod, instance, used) and (among is None or instance in among[position])
            ]
            options.append(offers)
        # One turn for each instance. The hardest go first, which only saves time.
        order = sorted(range(len(options)), key=lambda position: len(options[position]))
        turns = [position for position in order for _ in range(pod.containers[position].count)]

        def extend(given, own, first):
            """`given` has a position, a card and an instance for each turn so far, and `own` their use."""
            if len(given) == len(turns):
                yield tuple(tuple(i for at, _, i in given if at == position) for position in sorted(order))
                return
            position, taken = turns[len(given)], used + own
            cards = [card for at, card, _ in given if at == position]
            for number in range(first if cards else 0, len(options[position])):
                card, instance = options[position][number]
                if card.has_room_for(pod, instance, taken) and keeps_to_numa(pod, [*cards, card]):
                    more = own + instance.use()
                    if is_within(budget, more):
                        yield from extend([*given, (position, card, instance)], more, number + 1)

        return extend([], Counter(), 0)

    def is_overcommitted(self, used):
        """Whether a card lacks slots, has two layouts, or has given a position twice."""
        for card in self.cards:
            parts = {name: n for (uuid, name), n in used.items() if uuid == card.uuid and name not in FIELDS}
            layouts = {number for kind, number in parts if kind == "layout"}
            repeated = [number for (kind, number), n in parts.items() if kind == "position" and n > 1]
            if used[card.uuid, "slots"] > card.slots or len(layouts) > 1 or repeated:
                return True
        return False

    def usage(self, _pod, assignment, _initialized):
        """Even an init container's instances last for the pod's life."""
        return sum((instance.use() for instances in assignment for instance in instances), Counter())
