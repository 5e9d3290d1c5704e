"""Namespace ResourceQuotas on card memory and cores, which Kubernetes cannot count itself."""

import math
from collections.abc import Callable, Mapping

from extender.devices.requests import PodRequest
from extender.devices.vendors import Vendor
from extender.placement.ledger.view import LedgerView
from extender.values.objects import Key

# By vendor, the MiB and cores that a namespace's ResourceQuotas have left.
Allowance = Mapping[Vendor, tuple[float, float]]


class ResourceQuotas:
    """The limits of each namespace. What it uses is in the ledger."""

    def __init__(self) -> None:
        self._limits: dict[str, dict[str, Mapping[str, int]]] = {}

    def __contains__(self, namespace: str) -> bool:
        return namespace in self._limits

    def set(self, key: Key, limits: Mapping[str, int]) -> bool:
        """Record one quota's limits, in MiB or cores by resource name, and say whether they changed."""
        quotas = self._limits.setdefault(key.namespace, {})
        changed = quotas.pop(key.name, {}) != limits
        if limits:
            quotas[key.name] = limits
        if not quotas:
            del self._limits[key.namespace]
        return changed

    def namespaces(self) -> list[str]:
        return list(self._limits)

    def limit(self, namespace: str, resource: str) -> float:
        """Return the tightest limit that any of the namespace's quotas sets on the resource."""
        quotas = self._limits.get(namespace, {}).values()
        return min((limits.get(resource, math.inf) for limits in quotas), default=math.inf)

    def allowance(self, ledger: LedgerView, namespace: str, request: PodRequest) -> Allowance | None:
        """Work out what is left for the request's vendors, or None if the namespace has no limits."""
        if namespace not in self._limits:
            return None
        allowance = {}
        for vendor in {wanted.vendor for wanted in request.slices}:
            memory_mib, cores = ledger.namespace_use(namespace, vendor)
            allowance[vendor] = (
                max(0, self.limit(namespace, vendor.memory_resource) - memory_mib),
                max(0, self.limit(namespace, vendor.cores_resource) - cores),
            )
        return allowance

    def is_exceeded(
        self, namespace: str, request: PodRequest, use: Callable[[str, Vendor], tuple[int, int]]
    ) -> bool:
        """Whether the namespace is over a limit that the request counts towards, given its `use`."""
        if namespace not in self._limits:
            return False
        for vendor, takes_cores in {(wanted.vendor, wanted.cores > 0) for wanted in request.slices}:
            memory_mib, cores = use(namespace, vendor)
            if memory_mib > self.limit(namespace, vendor.memory_resource):
                return True
            if takes_cores and cores > self.limit(namespace, vendor.cores_resource):
                return True
        return False
