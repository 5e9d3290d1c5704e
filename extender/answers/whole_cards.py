"""Quotas, charges and flavors in terms of whole cards, whatever resources a queue counts."""

from collections.abc import Mapping, Sequence

from extender.answers.view import View
from extender.devices.cards import CardKind
from extender.devices.vendors.protocol import Vendor
from extender.queueing.model.queues import Flavor, Usage
from extender.queueing.model.templates import Template
from extender.queueing.model.workloads import Workload
from extender.queueing.quota.calculator import UsageCalculator, cards_of_pod
from extender.values.objects import Json
from extender.values.quantities import CARDS, amount_of_one


def model_of(kind: CardKind) -> str:
    return kind.type or kind.vendor.type_name


def kinds_in(view: View, flavor: Flavor) -> dict[Vendor, list[CardKind]]:
    """List by vendor the kinds of card on the nodes that a flavor selects."""
    ledger = view.engine.ledger
    numbers = ledger.cards.kind[:, view.engine.placer.eligibility.labelled(flavor.labels)]
    kinds: dict[Vendor, list[CardKind]] = {}
    for kind in ledger.distinct_kinds(numbers).values():
        kinds.setdefault(kind.vendor, []).append(kind)
    return kinds


def template_asking(limits: Mapping[str, int], tolerations: Sequence[Json] = ()) -> Json:
    """Build the template of a pod with one container that asks for nothing else."""
    container = {"name": "main", "resources": {"limits": {name: str(n) for name, n in limits.items()}}}
    return {"spec": {"containers": [container], "tolerations": list(tolerations)}}


def whole_card_limits(view: View, kinds: Sequence[CardKind], count: int = 1) -> dict[str, int]:
    """Write the limits for whole cards of one vendor. Some plugins need the size even then."""
    vendor = kinds[0].vendor
    limits = {vendor.count_resource: count}
    if (
        vendor.memory_resource
        and view.templates.read(template_asking({vendor.count_resource: 1}), "").problem
    ):
        limits[vendor.memory_resource] = max(kind.memory_mib for kind in kinds) // vendor.memory_factor
    return limits


class WholeCards:
    """Converts to cards, and remembers the rates for the length of one answer."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._calculator = UsageCalculator(view.engine.placer, view.engine.charges)
        self._prices: dict[str, dict[str, int]] = {}
        self._pods: dict[tuple[Template, tuple[str, ...]], int] = {}

    def prices(self, flavor: str) -> Mapping[str, int]:
        """Return what one whole card of a flavor is charged, by resource. With no card it is only itself."""
        if flavor not in self._prices:
            prices = self._prices[flavor] = {CARDS: amount_of_one(CARDS)}
            if (known := self._view.queues.catalog.flavors.get(flavor)) is not None:
                for kinds in kinds_in(self._view, known).values():
                    prices |= self._charge_of_card(kinds, known)
        return self._prices[flavor]

    def paid_for_by(self, quotas: Usage) -> float | None:
        """Count the whole cards that quotas would pay for. None: no quota limits cards."""
        by_flavor: dict[str, float] = {}
        for (flavor, resource), quota in quotas.items():
            if price := self.prices(flavor).get(resource):
                by_flavor[flavor] = min(by_flavor.get(flavor, float("inf")), quota / price)
        return sum(by_flavor.values()) if by_flavor else None

    def beyond(self, used: Usage, quotas: Usage) -> float:
        """Count the cards' worth by which usage is above quotas, by the resource that is most above."""
        by_flavor: dict[str, float] = {}
        for (flavor, resource), amount in used.items():
            if price := self.prices(flavor).get(resource):
                over = (amount - quotas.get((flavor, resource), 0)) / price
                by_flavor[flavor] = max(by_flavor.get(flavor, 0), over)
        return sum(by_flavor.values())

    def of_workload(self, workload: Workload, pods: Mapping[str, int], flavors: Sequence[str]) -> float:
        """Work out the charge in `vgpu-extender/cards` of so many of each pod set's pods."""
        known, total = self._view.queues.catalog.flavors, 0
        for spec in workload.pod_sets:
            identity = spec.template, tuple(flavors)
            if identity not in self._pods:
                chosen = [known[name] for name in flavors if name in known]
                self._pods[identity] = cards_of_pod(self._view.engine.placer, spec.template, chosen)
            total += self._pods[identity] * pods.get(spec.name, 0)
        return total / amount_of_one(CARDS)

    def _charge_of_card(self, kinds: Sequence[CardKind], flavor: Flavor) -> dict[str, int]:
        template = self._view.templates.read(template_asking(whole_card_limits(self._view, kinds)), "")
        charge = self._calculator.charge(template, [flavor], in_cards=False)
        return {resource: amount for resource, amount in charge.amounts.items() if amount}
