"""A pod's charge on a choice of flavors, which depends on the cards that those flavors have."""

from collections.abc import Sequence

import numpy as np

from extender.devices.requests import SliceRequest
from extender.placement.ledger.view import LedgerView
from extender.placement.placer import Placer
from extender.queueing.model.queues import Flavor, rules_on
from extender.queueing.model.templates import Template
from extender.queueing.quota.card_shares import CardSize, cards_charged
from extender.queueing.quota.charges import Charge, Charges
from extender.values.selectors import NodeRules


class UsageCalculator:
    """Charges a pod at the card that costs it most, of those that it could get.

    For the MiB of a percentage that is the largest card, and for a slice's share of a card the smallest.
    """

    def __init__(self, placer: Placer[LedgerView], charges: Charges) -> None:
        self._placer = placer
        self._charges = charges

    def charge(self, template: Template, flavors: Sequence[Flavor], *, in_cards: bool = True) -> Charge:
        """Charge one pod. A caller that has no use for `vgpu-extender/cards` can save working that out."""
        charge = self._charge_resources(template, flavors)
        return charge.with_cards(cards_of_pod(self._placer, template, flavors)) if in_cards else charge

    def resources(self, template: Template) -> Charge:
        """Return a charge that names the right resources, with amounts that do not depend on any card."""
        slices = template.request.slices
        return self._charges.of_pod(template, (100,) * len(slices)).with_cards(len(slices))

    def _charge_resources(self, template: Template, flavors: Sequence[Flavor]) -> Charge:
        slices = template.request.slices
        if all(wanted.memory_mib for wanted in slices):
            return self._charges.of_pod(template, (0,) * len(slices))
        rules = rules_on(template.rules, flavors)
        one_of_each = {(wanted.vendor, wanted.whole): wanted for wanted in slices}
        sizes = {kind: self._largest_card(wanted, rules) for kind, wanted in one_of_each.items()}
        return self._charges.of_pod(template, tuple(sizes[wanted.vendor, wanted.whole] for wanted in slices))

    def _largest_card(self, wanted: SliceRequest, rules: NodeRules) -> int:
        ledger, eligibility = self._placer.ledger, self._placer.eligibility
        sizes = (ledger.cards.memory_mib * eligibility.cards(wanted)).max(axis=0)
        # Taints come and go, a pool may be scaled to zero, and a new node registers its cards only after a
        # while. None of that should make a card free of charge.
        selected = eligibility.selected(rules)
        if size := int(sizes[selected].max(initial=0)):
            return size
        return _labelled_size(wanted, rules) or int(sizes.max(initial=0))


def cards_of_pod(placer: Placer[LedgerView], template: Template, flavors: Sequence[Flavor]) -> int:
    """Work out a pod's charge in `vgpu-extender/cards`, in thousandths."""
    slices, rules = template.request.slices, rules_on(template.rules, flavors)
    one_of_each = {wanted.vendor: wanted for wanted in slices if not wanted.whole}
    sizes = {vendor: _card_sizes(placer, wanted, rules) for vendor, wanted in one_of_each.items()}
    return cards_charged((wanted, sizes.get(wanted.vendor, ())) for wanted in slices)


def _card_sizes(placer: Placer[LedgerView], wanted: SliceRequest, rules: NodeRules) -> set[CardSize]:
    """Find the sizes of the cards that a slice could be given. Other flavors say nothing about those."""
    ledger, eligibility = placer.ledger, placer.eligibility
    numbers = ledger.cards.kind[eligibility.cards(wanted) & eligibility.selected(rules)]
    kinds = (ledger.kinds[number] for number in np.flatnonzero(np.bincount(numbers)).tolist())
    if sizes := {CardSize(kind.memory_mib, kind.cores) for kind in kinds if kind is not None}:
        return sizes
    labelled = _labelled_size(wanted, rules)
    return {CardSize(labelled)} if labelled else set()


def _labelled_size(wanted: SliceRequest, rules: NodeRules) -> int:
    """Read the MiB of a card from the label by which the pod or its flavor selects nodes, or return 0."""
    label = f"{wanted.vendor.plain_resource}.memory"
    labelled = [each.values[0] for each in rules.selector if each.key == label]
    return int(labelled[0]) if labelled and labelled[0].isdecimal() else 0
