"""What one pod is charged: what the cards will give it, through Kueue's transformations."""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from extender.devices.requests import SliceRequest
from extender.queueing.model.templates import Template
from extender.queueing.settings import QueueingSettings, Transformation
from extender.values.objects import Json
from extender.values.quantities import to_amount
from extender.values.requests import Quantities, container_requests, containers_of, pod_requests

# Marks outputs while they pass through the pod's total, since no resource name can contain it.
_OUTPUT = "="


class Charge(NamedTuple):
    amounts: Mapping[str, int]
    written: frozenset[str]  # These must be covered by the queue. The rest are charged only where they are.


class Charges:
    def __init__(self, settings: QueueingSettings) -> None:
        self._settings = settings
        self._replaced = {each.input for each in settings.transformations if each.replace}
        self.of_pod = lru_cache(maxsize=16384)(self._of_pod)

    def _of_pod(self, template: Template, card_sizes: tuple[int, ...]) -> Charge:
        """`card_sizes` has, for each slice, the MiB of the card that a percentage refers to."""
        if self._settings.kueue_arithmetic:
            requests = {
                name: q for name, q in pod_requests(template.spec).items() if not self._excluded(name)
            }
            amounts = self._amounts(requests, self._settings.transformations)
            return Charge(amounts, frozenset(amounts))
        given = self._per_container(template, card_sizes, implied=True)
        written = self._per_container(template, card_sizes, implied=False)
        amounts = {name: amount for name, amount in given.items() if amount or name in written}
        return Charge(
            amounts, frozenset(name for name, amount in written.items() if amount and name in amounts)
        )

    def _per_container(
        self, template: Template, card_sizes: tuple[int, ...], *, implied: bool
    ) -> dict[str, int]:
        spec = template.spec
        for position, (_, container) in enumerate(containers_of(spec)):
            requests = container_requests(container)
            for wanted, size in zip(template.request.slices, card_sizes, strict=True):
                if wanted.position == position:
                    requests = _as_given(requests, wanted, size, implied=implied)
            container["charged"] = requests
        active = [each for each in self._settings.transformations if self._applies(each, implied=implied)]

        def of_container(container: Json) -> Quantities:
            requests: Quantities = container["charged"]
            products = _outputs(requests, (each for each in active if each.multiply_by))
            return requests | {_OUTPUT + name: quantity for name, quantity in products.items()}

        # Without a multiplier a transformation is linear, so it can take the total, overhead included.
        return self._amounts(
            pod_requests(spec, of_container), [each for each in active if not each.multiply_by]
        )

    def _applies(self, transformation: Transformation, *, implied: bool) -> bool:
        """The prefix nvidia.com/gpu also matches nvidia.com/gpumem, which a queue may still want counted."""
        prefixes = [p for p in self._settings.exclude_resource_prefixes if transformation.input.startswith(p)]
        return not prefixes or (implied and prefixes == [transformation.multiply_by])

    def _amounts(self, total: Quantities, transformations: Iterable[Transformation]) -> dict[str, int]:
        outputs = _outputs(total, transformations)
        charged: Quantities = {}
        for name, quantity in total.items():
            if name.startswith(_OUTPUT):
                outputs[name[1:]] = outputs.get(name[1:], 0) + quantity
            elif name not in self._replaced and not self._excluded(name):
                charged[name] = quantity
        for name, quantity in outputs.items():
            charged[name] = charged.get(name, 0) + max(quantity, Fraction(0))
        return {name: to_amount(name, quantity) for name, quantity in sorted(charged.items())}

    def _excluded(self, name: str) -> bool:
        return name.startswith(self._settings.exclude_resource_prefixes)


def _as_given(requests: Quantities, wanted: SliceRequest, card_mib: int, *, implied: bool) -> Quantities:
    vendor = wanted.vendor
    given = {
        vendor.count_resource: Fraction(wanted.count),
        vendor.memory_resource: Fraction(wanted.memory_on(card_mib), vendor.memory_factor),
        vendor.cores_resource: Fraction(wanted.cores),
    }
    if implied:
        return requests | given
    written = {name: quantity for name, quantity in given.items() if requests.get(name)}
    if wanted.whole:  # The pod webhook writes these cores, so on a pod they need not be the user's.
        written.pop(vendor.cores_resource, None)
    # A percentage alone must not get a card from a queue that covers none.
    written = written or {vendor.count_resource: given[vendor.count_resource]}
    return {name: quantity for name, quantity in requests.items() if name not in vendor.resources} | written


def _outputs(requests: Quantities, transformations: Iterable[Transformation]) -> Quantities:
    outputs: Quantities = {}
    for each in transformations:
        if each.input in requests:
            product = requests[each.input] * requests.get(each.multiply_by, 1)
            for name, factor in each.outputs.items():
                outputs[name] = outputs.get(name, 0) + product * factor
    return outputs
