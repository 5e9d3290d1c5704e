"""The sets of a node's cards that could serve one container."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, combinations

from extender.devices.cards import Node
from extender.devices.slices import SliceRequest

# Positions in `Node.cards`. A MIG card stands once for each of its instances, here and among the candidates.
Choice = tuple[int, ...]


def choices_in_order(node: Node, wanted: SliceRequest, candidates: Sequence[int]) -> Iterator[Choice]:
    """Yield the sets of candidates that could serve a container, those with earlier candidates first.

    Cards that are in groups are the exception: a set within one group comes before one that spans several.
    """
    if wanted.count == 1:
        yield from ((card,) for card in candidates)
    elif wanted.takes_modules:
        size = wanted.vendor.module_size
        modules = [cards for cards in _by_group(node, candidates) if len(cards) == size]
        yield from (tuple(chain(*chosen)) for chosen in combinations(modules, wanted.count // size))
    elif wanted.filter.numa_bind:
        for numa in dict.fromkeys(node.cards[card].numa for card in candidates):
            yield from _distinct_sets(
                [card for card in candidates if node.cards[card].numa == numa], wanted.count
            )
    elif candidates and node.cards[candidates[0]].group:
        # The smallest group that is enough keeps the larger ones whole. Failing that, the fewest groups.
        groups = _by_group(node, candidates)
        groups.sort(key=lambda cards: (len(cards) < wanted.count, abs(len(cards) - wanted.count)))
        yield from _distinct_sets(list(chain(*groups)), wanted.count)
    else:
        yield from _distinct_sets(candidates, wanted.count)


def _by_group(node: Node, candidates: Sequence[int]) -> list[list[int]]:
    groups: dict[int, list[int]] = {}
    for card in candidates:
        groups.setdefault(node.cards[card].group, []).append(card)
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
