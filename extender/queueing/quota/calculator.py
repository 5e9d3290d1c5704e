"""A pod's charge on a choice of flavors, which depends on the cards that those flavors have."""

from collections.abc import Sequence

from extender.devices.cards import CardKind
from extender.devices.fit import profiles_for
from extender.devices.slices import SliceRequest
from extender.placement.ledger.view import LedgerView
from extender.placement.placer import Placer
from extender.queueing.model.queues import Flavor, rules_on
from extender.queueing.model.templates import Template
from extender.queueing.quota.card_shares import cards_charged
from extender.queueing.quota.charges import Charge, Charges, Given
from extender.values.requests import ContainerPhase
from extender.values.selectors import NodeRules


class UsageCalculator:
    """Charges a pod at the card that costs it most, of those that it could get.

    For the MiB of a percentage that is the largest card, and for a slice's share of a card the smallest.
    On a MIG card it is charged for the instance that it is rounded up to.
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
        # A MIG instance has cores, whether or not any were asked for.
        cores = 1 if self._has_mig_cards() else 0
        given = tuple(Given(wanted.memory_on(100), wanted.cores or cores) for wanted in slices)
        return self._charges.of_pod(template, given).with_cards(len(slices))

    def _charge_resources(self, template: Template, flavors: Sequence[Flavor]) -> Charge:
        slices, has_mig_cards = template.request.slices, self._has_mig_cards()
        if not has_mig_cards and all(wanted.memory_mib for wanted in slices):
            return self._charges.of_pod(
                template, tuple(Given(each.memory_mib, each.cores) for each in slices)
            )
        rules = rules_on(template.rules, flavors)
        one_of_each = {(wanted.vendor, wanted.whole): wanted for wanted in slices}
        kinds = {key: self._kinds_charged(wanted, rules) for key, wanted in one_of_each.items()}
        given = (_most_given(wanted, kinds[wanted.vendor, wanted.whole]) for wanted in slices)
        return self._charges.of_pod(template, tuple(given))

    def _has_mig_cards(self) -> bool:
        divisions = self._placer.ledger.cards.divisions
        return divisions is not None and divisions.has_mig

    def _kinds_charged(self, wanted: SliceRequest, rules: NodeRules) -> list[CardKind]:
        # Taints come and go, a pool may be scaled to zero, and a new node registers its cards only after a
        # while. None of that should make a card free of charge.
        kinds = [kind for kind in _selected_kinds(self._placer, wanted, rules) if kind.memory_mib]
        return kinds or _labelled_kinds(wanted, rules) or _selected_kinds(self._placer, wanted, NodeRules())


def cards_of_pod(placer: Placer[LedgerView], template: Template, flavors: Sequence[Flavor]) -> int:
    """Work out a pod's charge in `vgpu-extender/cards`, in thousandths."""
    slices, rules = template.request.slices, rules_on(template.rules, flavors)
    # A whole card is one card anywhere, but on MIG cards it matters whether an init container has it.
    one_of_each = {
        each.vendor: each for each in slices if not each.whole or each.phase is ContainerPhase.INIT
    }
    one_of_each |= {each.vendor: each for each in slices if not each.whole}
    kinds = {
        vendor: _selected_kinds(placer, wanted, rules) or _labelled_kinds(wanted, rules)
        for vendor, wanted in one_of_each.items()
    }
    return cards_charged((wanted, kinds.get(wanted.vendor, ())) for wanted in slices)


def _most_given(wanted: SliceRequest, kinds: Sequence[CardKind]) -> Given:
    """Find the most memory and the most cores that a slice comes to on any of these kinds of card."""
    sizes = []
    for kind in kinds:
        if kind.geometry is None:
            sizes.append(Given(wanted.memory_on(kind.memory_mib), wanted.cores))
        else:
            profiles = (kind.geometry.profiles[number] for number in profiles_for(kind, wanted))
            sizes += [Given(profile.memory_mib, profile.cores, is_mig=True) for profile in profiles]
    if not sizes:
        return Given(wanted.memory_mib, wanted.cores)
    memory_mib, cores = max(each.memory_mib for each in sizes), max(each.cores for each in sizes)
    return Given(memory_mib, cores, any(each.is_mig for each in sizes))


def _selected_kinds(placer: Placer[LedgerView], wanted: SliceRequest, rules: NodeRules) -> list[CardKind]:
    """List the kinds of card that a slice could be given on the nodes that the rules select."""
    ledger, eligibility = placer.ledger, placer.eligibility
    numbers = ledger.cards.kind[eligibility.cards(wanted) & eligibility.selected(rules)]
    return list(ledger.distinct_kinds(numbers).values())


def _labelled_kinds(wanted: SliceRequest, rules: NodeRules) -> list[CardKind]:
    """Describe a card by the label for its MiB, if the pod or its flavor selects nodes by that."""
    vendor = wanted.vendor
    labelled = [each.values[0] for each in rules.selector if each.key == f"{vendor.plain_resource}.memory"]
    memory_mib = int(labelled[0]) if labelled and labelled[0].isdecimal() else 0
    return [CardKind(vendor, "", memory_mib, vendor.cores_per_card)] if memory_mib else []
