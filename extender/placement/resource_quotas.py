"""Namespace ResourceQuotas.

We enforce those on card memory and cores, which Kubernetes cannot count itself. Those that Kubernetes
enforces matter only to admission, since the API server would refuse to create a pod beyond them.
"""

import math
from collections.abc import Callable, Mapping

from extender.devices.requests import PodRequest
from extender.devices.vendors import Vendor
from extender.placement.ledger.view import LedgerView
from extender.values.objects import Json, Key
from extender.values.quantities import parse_amount

_WITHOUT_PREFIX = ("pods", "cpu", "memory", "ephemeral-storage")

# By vendor, the MiB and cores that a namespace's ResourceQuotas have left.
Allowance = Mapping[Vendor, tuple[float, float]]


class ResourceQuotas:
    """The limits of each namespace. What it uses is in the ledger."""

    def __init__(self) -> None:
        self.enforced: dict[str, Mapping[str, int]] = {}  # Kubernetes' tightest limits, by namespace
        self._limits: dict[str, dict[str, Mapping[str, int]]] = {}
        self._enforced_by_name: dict[str, dict[str, Mapping[str, int]]] = {}

    def __contains__(self, namespace: str) -> bool:
        return namespace in self._limits

    def set(self, key: Key, limits: Mapping[str, int]) -> bool:
        """Record one quota's limits, in MiB or cores by resource name, and say whether they changed."""
        return _record(self._limits, key, limits)

    def set_enforced(self, key: Key, limits: Mapping[str, int]) -> bool:
        """Record what one quota lets a namespace's pods request, by resource, and say whether it changed."""
        if not _record(self._enforced_by_name, key, limits):
            return False
        tightest: dict[str, int] = {}
        for quota in self._enforced_by_name.get(key.namespace, {}).values():
            for resource, limit in quota.items():
                tightest[resource] = min(limit, tightest.get(resource, limit))
        self.enforced.pop(key.namespace, None)
        if tightest:
            self.enforced[key.namespace] = tightest
        return True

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


def _record(
    by_namespace: dict[str, dict[str, Mapping[str, int]]], key: Key, limits: Mapping[str, int]
) -> bool:
    quotas = by_namespace.setdefault(key.namespace, {})
    changed = quotas.pop(key.name, {}) != limits
    if limits:
        quotas[key.name] = limits
    if not quotas:
        del by_namespace[key.namespace]
    return changed


def read_enforced_limits(quota: Json) -> dict[str, int]:
    """Read a ResourceQuota's limits on the number of pods and on their requests. A scoped one has none."""
    spec = quota.get("spec") or {}
    if spec.get("scopes") or (spec.get("scopeSelector") or {}).get("matchExpressions"):
        return {}
    limits: dict[str, int] = {}
    for name, written in (spec.get("hard") or {}).items():
        resource = "pods" if name == "count/pods" else name.removeprefix("requests.")
        if name.startswith(("requests.", "hugepages-")) or resource in _WITHOUT_PREFIX:
            amount = parse_amount(resource, written)
            limits[resource] = min(amount, limits.get(resource, amount))
    limits.pop("storage", None)  # It limits PersistentVolumeClaims.
    return limits
