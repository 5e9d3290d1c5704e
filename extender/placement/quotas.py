"""Namespace ResourceQuotas on card memory and cores, which Kubernetes cannot count itself."""

import math
from collections.abc import Mapping

from extender.devices.requests import PodRequest
from extender.placement.ledger import Ledger
from extender.placement.search import Budget
from extender.values.objects import Key


class NamespaceQuotas:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._limits: dict[str, dict[str, Mapping[str, int]]] = {}

    def set(self, key: Key, limits: Mapping[str, int]) -> bool:
        """Record one quota's limits, in MiB or cores by resource name. Says whether they changed."""
        quotas = self._limits.setdefault(key.namespace, {})
        changed = quotas.pop(key.name, {}) != limits
        if limits:
            quotas[key.name] = limits
        if not quotas:
            del self._limits[key.namespace]
        return changed

    def limit(self, namespace: str, resource: str) -> float:
        """Of several quotas, the tightest counts."""
        quotas = self._limits.get(namespace, {}).values()
        return min((limits.get(resource, math.inf) for limits in quotas), default=math.inf)

    def namespaces(self) -> list[str]:
        return list(self._limits)

    def budget(self, namespace: str, request: PodRequest) -> Budget | None:
        if namespace not in self._limits:
            return None
        budget = {}
        for vendor in {wanted.vendor for wanted in request.slices}:
            memory_mib, cores = self._ledger.namespace_use(namespace, vendor)
            budget[vendor] = (
                max(0, self.limit(namespace, vendor.memory_resource) - memory_mib),
                max(0, self.limit(namespace, vendor.cores_resource) - cores),
            )
        return budget
