"""The cards that have been asked for and have yet to arrive.

Nothing ties a node to the request that it was made for, and that request's Workload may be running elsewhere
by then. So each request records how many cards its pool had, and how many it adds. What the pool still lacks
of that total is on its way.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import orjson

from extender.placement.eligibility import Eligibility
from extender.placement.ledger.view import LedgerView
from extender.values.selectors import NodeRules

_MAX_TEXT = 4096
_MAX_CARDS = 10**7


class Growth(NamedTuple):
    """What one request adds to one pool, which is all the nodes that some rules allow."""

    pool: str
    cards_before: int
    cards: int


def pool_name(rules: NodeRules) -> str:
    content = orjson.dumps([rules.selector, rules.terms, rules.tolerations], default=tuple)
    return hashlib.sha256(content).hexdigest()[:12]


def cards_in_pool(ledger: LedgerView, eligibility: Eligibility, rules: NodeRules) -> int:
    """Count the cards that are ready for use, free or not."""
    is_usable = np.array([kind is not None and not kind.unusable for kind in ledger.kinds])
    return int((is_usable.take(ledger.cards.kind) & eligibility.nodes(rules)).sum())


def cards_to_come(oldest_first: Sequence[Growth], cards_now: int) -> int:
    """Work out how many cards a pool can still expect.

    Each request, with those after it, promises a size. Older ones may promise too little, since a request
    that has been deleted no longer accounts for its cards.
    """
    to_come = added = 0
    for growth in reversed(oldest_first):
        added += growth.cards
        to_come = max(to_come, added - max(0, cards_now - growth.cards_before))
    return to_come


def format_growth(growth: Iterable[Growth]) -> str:
    return ",".join(f"{each.pool}:{each.cards_before}+{each.cards}" for each in growth)


def parse_growth(text: str) -> tuple[Growth, ...]:
    """Read what `format_growth` wrote. Anything else is left out."""
    found = []
    for entry in text[:_MAX_TEXT].split(","):
        pool, _, figures = entry.partition(":")
        before, _, cards = figures.partition("+")
        if before.isdecimal() and cards.isdecimal():
            found.append(Growth(pool, min(int(before), _MAX_CARDS), min(int(cards), _MAX_CARDS)))
    return tuple(found)
