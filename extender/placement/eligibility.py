"""Masks that depend on the nodes alone and not on their bookings, so that they are rarely recomputed."""

from collections import OrderedDict
from collections.abc import Callable, Hashable

import numpy as np

from extender.devices.cards import Node
from extender.devices.fit import kind_is_eligible
from extender.devices.requests import SliceRequest
from extender.placement.columns import Mask, Rows
from extender.placement.ledger import Ledger
from extender.values.selectors import NodeRules

_KEPT = 256


class Eligibility:
    """The masks are shared: callers must not change them."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._masks: OrderedDict[Hashable, tuple[int, Mask]] = OrderedDict()

    def cards(self, wanted: SliceRequest) -> Mask:
        """[card, node]: the cards that could serve the request if they had room."""
        key = wanted.vendor, wanted.whole, wanted.filter
        revision, mask = self._masks.get(key, (-1, np.zeros(0, np.bool_)))
        if revision != self._ledger.nodes_revision:
            kinds = np.array(
                [kind is not None and kind_is_eligible(kind, wanted) for kind in self._ledger.kinds]
            )
            mask = kinds.take(self._ledger.cards.kind)
            if wanted.filter.use_uuids:
                mask &= self.named(wanted.filter.use_uuids)
            if wanted.filter.nouse_uuids:
                mask &= ~self.named(wanted.filter.nouse_uuids)
        return self._keep(key, mask)

    def named(self, uuids: frozenset[str]) -> Mask:
        """[card, node]: the cards with these UUIDs."""
        holding = self.nodes_where(
            uuids, lambda node: not uuids.isdisjoint([card.uuid for card in node.cards])
        )
        mask = np.zeros(self._ledger.cards.kind.shape, np.bool_)
        for row in np.flatnonzero(holding).tolist():
            cards = self._ledger.node_at(row).cards
            mask[: len(cards), row] = [card.uuid in uuids for card in cards]
        return mask

    def nodes(self, rules: NodeRules) -> Mask:
        """By row: the nodes that a pod's selector, affinity and tolerations allow."""
        return self.nodes_where(
            rules, lambda node: rules.selects(node.name, node.labels) and not rules.untolerated(node.taints)
        )

    def nodes_where(self, key: Hashable, test: Callable[[Node], bool]) -> Mask:
        """By row. `key` must stand for the test."""
        revision, mask = self._masks.get(key, (-1, np.zeros(0, np.bool_)))
        if revision != self._ledger.nodes_revision:
            mask = np.pad(mask, (0, len(self._ledger.nodes) - len(mask)))
            changed: Rows = np.flatnonzero(self._ledger.node_changed_at > revision)
            nodes = self._ledger.nodes
            mask[changed] = [(node := nodes[row]) is not None and test(node) for row in changed.tolist()]
        return self._keep(key, mask)

    def _keep(self, key: Hashable, mask: Mask) -> Mask:
        self._masks[key] = self._ledger.nodes_revision, mask
        self._masks.move_to_end(key)
        if len(self._masks) > _KEPT:
            self._masks.popitem(last=False)
        return mask
