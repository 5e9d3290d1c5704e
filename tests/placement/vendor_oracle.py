"""What Ascend and Moore Threads add to the standard rules. It shares no code with the product."""

from collections import Counter
from dataclasses import dataclass

from tests.placement.oracle import Container, Node

TEMPLATES = {
    "Ascend310P": (3072, 6144, 12288),
    "Ascend910B3": (16384, 32768),
    "Ascend910C": (16384, 32768),
}


@dataclass
class AscendContainer(Container):
    soft: bool = False

    def template_on(self, card):
        if self.soft or not self.memory:
            return None
        return min((size for size in TEMPLATES[card.model] if size >= self.memory), default=None)

    def size_on(self, card):
        if self.soft:
            return self.memory or card.memory, self.cores or 0
        return self.template_on(card) or card.memory, 0


@dataclass
class AscendNode(Node):
    soft_split: bool = False

    def plugin_serves(self, pod, assignment, used):
        sizes = {}
        for container, cards in zip(pod.containers, assignment, strict=True):
            if (cards and container.soft and not self.soft_split) or not self._are_whole_modules(cards):
                return False
            for card in cards:
                other_mode = "no template" if container.template_on(card) else "template"
                size = container.size_on(card)
                if used[card.uuid, other_mode] or sizes.setdefault(card.uuid, size) != size:
                    return False
        return True

    def usage(self, pod, assignment, initialized):
        usage = super().usage(pod, assignment, initialized)
        modes = Counter()
        for container, cards in zip(pod.containers, assignment, strict=True):
            for card in cards:
                if usage[card.uuid, "slots"]:
                    modes[card.uuid, "template" if container.template_on(card) else "no template"] = 1
        return usage + modes

    def is_overcommitted(self, used):
        in_both_modes = any(
            used[card.uuid, "template"] and used[card.uuid, "no template"] for card in self.cards
        )
        return in_both_modes or super().is_overcommitted(used)

    def _are_whole_modules(self, cards):
        if len(cards) < 2 or cards[0].model != "Ascend910C":
            return True
        return set(Counter(self.cards.index(card) // 2 for card in cards).values()) == {2}


class MooreThreadsContainer(Container):
    def size_on(self, card):
        if self.count > 1 or not self.memory:
            return card.memory, 16
        return self.memory, self.cores or 0


class MooreThreadsNode(Node):
    def plugin_serves(self, _pod, assignment, _used):
        given = [cards for cards in assignment if cards]
        return len(given) < 2 or len({card.uuid for cards in given for card in cards}) == 1

    def usage(self, pod, assignment, _initialized):
        """An init container's peak is kept for the pod's life."""
        return super().usage(pod, assignment, False)
