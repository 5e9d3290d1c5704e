"""Namespace ResourceQuotas.

We enforce those on card memory and cores, which Kubernetes cannot count itself. Those that Kubernetes
enforces matter only to admission, since the API server would refuse to create a pod beyond them.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from extender.devices.requests import PodRequest
from extender.devices.vendors.protocol import Vendor
from extender.placement.ledger.view import LedgerView
from extender.placement.unplaced_pods import UnplacedPods
from extender.values.objects import Json, Key
from extender.values.quantities import parse_amount
from extender.values.quota_use import LIMITED, SCOPES
from extender.values.selectors import Requirement, Selector

K = TypeVar("K")

_WITHOUT_REQUESTS_PREFIX = ("pods", *LIMITED, *(f"limits.{name}" for name in LIMITED))

# By vendor, the MiB and cores that a namespace's ResourceQuotas have left.
Allowance = Mapping[Vendor, tuple[float, float]]


class Limited(NamedTuple):
    """What one of Kubernetes' own limits applies to."""

    resource: str  # without `requests.`, but with `limits.`
    scopes: Selector = ()


class ResourceQuotas:
    """The limits of each namespace. What it uses is in the ledger."""

    def __init__(self) -> None:
        self.enforced: dict[str, Mapping[Limited, int]] = {}  # Kubernetes' tightest limits, by namespace
        self.unplaced = UnplacedPods()
        self._limits: dict[str, dict[str, Mapping[str, int]]] = {}
        self._enforced_by_name: dict[str, dict[str, Mapping[Limited, int]]] = {}

    def __contains__(self, namespace: str) -> bool:
        return namespace in self._limits

    def set(self, key: Key, limits: Mapping[str, int]) -> bool:
        """Record one quota's limits, in MiB or cores by resource name, and say whether they changed."""
        return _record(self._limits, key, limits)

    def set_enforced(self, key: Key, limits: Mapping[Limited, int]) -> bool:
        """Record what one quota lets a namespace's pods use, and say whether it changed."""
        if not _record(self._enforced_by_name, key, limits):
            return False
        tightest: dict[Limited, int] = {}
        for quota in self._enforced_by_name.get(key.namespace, {}).values():
            for limited, limit in quota.items():
                tightest[limited] = min(limit, tightest.get(limited, limit))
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


def _record(by_namespace: dict[str, dict[str, Mapping[K, int]]], key: Key, limits: Mapping[K, int]) -> bool:
    quotas = by_namespace.setdefault(key.namespace, {})
    changed = quotas.pop(key.name, {}) != limits
    if limits:
        quotas[key.name] = limits
    if not quotas:
        del by_namespace[key.namespace]
    return changed


def requested(request: PodRequest) -> dict[str, int]:
    """Return what a ResourceQuota counts for a pod, by the resources of `Limited`."""
    use = request.constraints and request.constraints.quota_use
    return dict(request.host) | dict(use.amounts if use else ())


def read_enforced_limits(quota: Json) -> dict[Limited, int]:
    """Read a ResourceQuota's limits on the number of pods, and on their requests and limits."""
    spec = quota.get("spec") or {}
    scopes = [Requirement(name, "Exists") for name in spec.get("scopes") or ()]
    scopes += [
        Requirement(each["scopeName"], each["operator"], tuple(each.get("values") or ()))
        for each in (spec.get("scopeSelector") or {}).get("matchExpressions") or ()
    ]
    if any(each.key not in SCOPES for each in scopes):
        return {}
    limits: dict[Limited, int] = {}
    for name, written in (spec.get("hard") or {}).items():
        resource = "pods" if name == "count/pods" else name.removeprefix("requests.")
        is_of_pods = name.startswith(("requests.", "hugepages-")) or resource in _WITHOUT_REQUESTS_PREFIX
        if is_of_pods and resource != "storage":  # That limits PersistentVolumeClaims.
            limited = Limited(resource, tuple(scopes))
            amount = parse_amount(resource.removeprefix("limits."), written)
            limits[limited] = min(amount, limits.get(limited, amount))
    return limits
