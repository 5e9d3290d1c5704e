"""The sets of a node's cards that could serve one container."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, combinations

from extender.devices.cards import Node
from extender.devices.slices import SliceRequest

# Positions in `Node.cards`. A MIG card stands once for each of its instances, here and among the candidates.
Choice = tuple[int, ...]


def choices_in_order(node: Node, wanted: SliceRequest, candidates: Sequence[int]) -> Iterator[Choice]:
    """Go through the sets of candidates that could serve a container, those with earlier ones first.

    Cards that are in groups are the exception: a set within one group comes before one that spans several.
    """
    if wanted.count == 1:
        return zip(candidates)
    if wanted.takes_modules:
        size = wanted.vendor.module_size
        modules = [cards for cards in _by_group(node, candidates) if len(cards) == size]
        return (tuple(chain(*chosen)) for chosen in combinations(modules, wanted.count // size))
    if wanted.filter.numa_bind:
        by_numa = _grouped(candidates, lambda card: node.cards[card].numa)
        return chain.from_iterable(_distinct_sets(cards, wanted.count) for cards in by_numa)
    if candidates and node.cards[candidates[0]].group:
        # The smallest group that is enough keeps the larger ones whole. Failing that, the fewest groups.
        groups = _by_group(node, candidates)
        groups.sort(key=lambda cards: (len(cards) < wanted.count, abs(len(cards) - wanted.count)))
        return _distinct_sets(list(chain(*groups)), wanted.count)
    return _distinct_sets(candidates, wanted.count)


def _by_group(node: Node, candidates: Sequence[int]) -> list[list[int]]:
    return _grouped(candidates, lambda card: node.cards[card].group)


def _grouped(candidates: Sequence[int], group_of: Callable[[int], int]) -> list[list[int]]:
    groups: dict[int, list[int]] = {}
    for card in candidates:
        groups.setdefault(group_of(card), []).append(card)
    return list(groups.values())


def _distinct_sets(candidates: Sequence[int], count: int) -> Iterator[Choice]:
    """Yield each way to choose so many of the candidates only once, though some may be listed repeatedly."""
    if len(set(candidates)) == len(candidates):
        return combinations(candidates, count)
    return _sets_with_repeats(list(Counter(candidates).items()), count, len(candidates))


def _sets_with_repeats(cards: list[tuple[int, int]], count: int, total: int) -> Iterator[Choice]:
    """Each of `cards` comes with the most times that it may be chosen, and those add up to `total`."""
    if not count:
        yield ()
    elif count <= total:
        card, most = cards[0]
        for times in range(min(most, count), -1, -1):
            for rest in _sets_with_repeats(cards[1:], count - times, total - most):
                yield (card,) * times + rest
