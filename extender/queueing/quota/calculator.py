"""A pod's charge on a choice of flavors, which depends on the cards that those flavors have."""

from collections.abc import Sequence

from extender.devices.requests import SliceRequest
from extender.placement.ledger.view import LedgerView
from extender.placement.placer import Placer
from extender.queueing.model.queues import Flavor, rules_on
from extender.queueing.model.templates import Template
from extender.queueing.quota.charges import Charge, Charges
from extender.values.selectors import NodeRules


class UsageCalculator:
    """Charges a percentage, or a whole card, at the largest card that the pod could get."""

    def __init__(self, placer: Placer[LedgerView], charges: Charges) -> None:
        self._placer = placer
        self._charges = charges

    def charge(self, template: Template, flavors: Sequence[Flavor]) -> Charge:
        slices = template.request.slices
        if all(wanted.memory_mib for wanted in slices):
            return self._charges.of_pod(template, (0,) * len(slices))
        rules = rules_on(template.rules, flavors)
        one_of_each = {(wanted.vendor, wanted.whole): wanted for wanted in slices}
        sizes = {kind: self._largest_card(wanted, rules) for kind, wanted in one_of_each.items()}
        return self._charges.of_pod(template, tuple(sizes[wanted.vendor, wanted.whole] for wanted in slices))

    def resources(self, template: Template) -> Charge:
        """Return a charge that names the right resources, with amounts that do not depend on any card."""
        return self._charges.of_pod(template, (100,) * len(template.request.slices))

    def _largest_card(self, wanted: SliceRequest, rules: NodeRules) -> int:
        ledger, eligibility = self._placer.ledger, self._placer.eligibility
        sizes = (ledger.cards.memory_mib * eligibility.cards(wanted)).max(axis=0)
        # Taints come and go, a pool may be scaled to zero, and a new node registers its cards only after a
        # while. None of that should make a card free of charge.
        selected = eligibility.selected(rules)
        if size := int(sizes[selected].max(initial=0)):
            return size
        label = f"{wanted.vendor.plain_resource}.memory"
        labelled = [each.values[0] for each in rules.selector if each.key == label]
        return int(labelled[0]) if labelled and labelled[0].isdecimal() else int(sizes.max(initial=0))
