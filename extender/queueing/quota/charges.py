"""What one pod is charged: what the cards will give it, through Kueue's transformations."""

from collections.abc import Collection, Iterable, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from extender.devices.slices import SliceRequest
from extender.queueing.model.templates import Template
from extender.queueing.settings import QueueingSettings, Transformation
from extender.values.quantities import CARDS, to_amount
from extender.values.requests import (
    ContainerPhase,
    Quantities,
    container_requests,
    containers_of,
    pod_requests,
)


class Charge(NamedTuple):
    amounts: Mapping[str, int]
    written: frozenset[str]  # These must be covered by the queue. The rest are charged only where they are.
    for_cards: frozenset[str]  # These only count cards, so covering `vgpu-extender/cards` will do instead.

    def to_cover(self, covered: Collection[str]) -> frozenset[str]:
        """Return the resources that the pod needs covered, in a queue that covers these."""
        return self.written - self.for_cards if CARDS in covered else self.written

    def with_cards(self, amount: int) -> "Charge":
        """Add the charge in cards. What the pod or a transformation names itself can only raise it."""
        if amount <= self.amounts.get(CARDS, 0):
            return self
        return self._replace(amounts={**self.amounts, CARDS: amount})


class Given(NamedTuple):
    """The most that each card, or MIG instance, of a container may turn out to be."""

    memory_mib: int
    cores: int
    is_mig: bool = False


class Charges:
    """Works out charges, and remembers them, since most templates come many times."""

    def __init__(self, settings: QueueingSettings) -> None:
        self.settings = settings
        self._replaced = {each.input for each in settings.transformations if each.replace}
        self.of_pod = lru_cache(maxsize=16384)(self._of_pod)

    def _of_pod(self, template: Template, given: tuple[Given, ...]) -> Charge:
        """Charge one pod. `given` has an entry for each of its slices."""
        if self.settings.kueue_arithmetic:
            requests = {
                name: q for name, q in pod_requests(template.charged_spec).items() if not self._excluded(name)
            }
            amounts = self._amounts(requests, self.settings.transformations, {})
            return Charge(amounts, frozenset(amounts), self._for_cards(template, requests))
        implied = self._per_container(template, given, implied=True)
        written = self._per_container(template, given, implied=False)
        amounts = {name: amount for name, amount in implied.items() if amount or name in written}
        to_cover = frozenset(name for name, amount in written.items() if amount and name in amounts)
        return Charge(amounts, to_cover, self._for_cards(template, pod_requests(template.written_spec)))

    def _for_cards(self, template: Template, requested: Iterable[str]) -> frozenset[str]:
        """Name the resources of the pod's vendors, and the outputs that it gets from those alone."""
        of_vendors = {name for wanted in template.request.slices for name in wanted.vendor.resources}
        others = set(requested) - of_vendors
        return frozenset(self._with_outputs(of_vendors) - self._with_outputs(others))

    def _with_outputs(self, names: set[str]) -> set[str]:
        return names.union(*(each.outputs for each in self.settings.transformations if each.input in names))

    def _per_container(
        self, template: Template, given: tuple[Given, ...], *, implied: bool
    ) -> dict[str, int]:
        """Charge container by container. With `implied`, what the user did not write is charged too."""
        spec = template.charged_spec if implied else template.written_spec
        phases = [phase for phase, _ in containers_of(spec)]
        containers = [container for _, container in containers_of(spec)]
        requests = [container_requests(container) for container in containers]
        for wanted, size in zip(template.request.slices, given, strict=True):
            own = requests[wanted.position] = _as_given(
                requests[wanted.position], wanted, size, implied=implied
            )
            lasts = size.is_mig or wanted.phase is not ContainerPhase.INIT
            if lasts and phases[wanted.position] is ContainerPhase.INIT:
                # Its slices last as long as the pod, so they are charged as one more container's.
                containers.append({})
                requests.append({name: own.pop(name) for name in wanted.vendor.resources if name in own})
                spec = spec | {"containers": [*spec.get("containers", ()), containers[-1]]}
        requests_of = dict(zip(map(id, containers), requests, strict=True))
        active = [each for each in self.settings.transformations if self._applies(each, implied=implied)]
        multiplied = [each for each in active if each.multiply_by]
        only_containers = {part: spec.get(part) for part in ("initContainers", "containers")}
        products = pod_requests(only_containers, lambda each: _outputs(requests_of[id(each)], multiplied))
        # Without a multiplier a transformation is linear, so it can take the total, overhead included.
        total = pod_requests(spec, lambda each: requests_of[id(each)])
        return self._amounts(total, [each for each in active if not each.multiply_by], products)

    def _applies(self, transformation: Transformation, *, implied: bool) -> bool:
        """Whether a transformation is used in spite of `excludeResourcePrefixes`.

        The prefix nvidia.com/gpu also matches nvidia.com/gpumem, which a queue may still want counted.
        """
        prefixes = [p for p in self.settings.exclude_resource_prefixes if transformation.input.startswith(p)]
        return not prefixes or (implied and prefixes == [transformation.multiply_by])

    def _amounts(
        self, total: Quantities, transformations: Iterable[Transformation], products: Quantities
    ) -> dict[str, int]:
        """Transform a pod's total, and add the `products` of the transformations made for each container."""
        outputs = _outputs(total, transformations)
        for name, quantity in products.items():
            outputs[name] = outputs.get(name, 0) + quantity
        charged = {n: q for n, q in total.items() if n not in self._replaced and not self._excluded(n)}
        for name, quantity in outputs.items():
            charged[name] = charged.get(name, 0) + max(quantity, Fraction(0))
        return {name: to_amount(name, quantity) for name, quantity in sorted(charged.items())}

    def _excluded(self, name: str) -> bool:
        return name.startswith(self.settings.exclude_resource_prefixes)


def _as_given(requests: Quantities, wanted: SliceRequest, size: Given, *, implied: bool) -> Quantities:
    """Replace a container's card resources with what it will be given, or with the written part of that."""
    vendor = wanted.vendor
    given = {
        vendor.count_resource: Fraction(wanted.count),
        vendor.memory_resource: Fraction(size.memory_mib, vendor.memory_factor),
        vendor.cores_resource: Fraction(size.cores),
    }
    given.pop("", None)  # The vendor has no such resource.
    if implied:
        return requests | given
    written = {name: quantity for name, quantity in given.items() if requests.get(name)}
    if wanted.whole:  # The pod webhook may write these, so on a pod they need not be the user's.
        written.pop(vendor.cores_resource, None)
        written.pop(vendor.memory_resource, None)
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
