"""What ResourceQuotas see of a pod, besides its requests for a node's resources and its number of cards."""

from collections.abc import Collection
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from extender.values.objects import Json
from extender.values.quantities import MAX_AMOUNT, nanos_to_amount, parse_nanos
from extender.values.requests import containers_of, pod_limit_nanos
from extender.values.selectors import Selector, matches

LIMITED = ("cpu", "memory", "ephemeral-storage")  # the resources on whose limits Kubernetes has quotas
PRIORITY_CLASS = "PriorityClass"
_CROSS_NAMESPACE = "CrossNamespacePodAffinity"
SCOPES = ("Terminating", "NotTerminating", "BestEffort", "NotBestEffort", PRIORITY_CLASS, _CROSS_NAMESPACE)
_MAX_CACHED_ENTRIES = 16

_Items = tuple[tuple[str, object], ...]


class Creation(Enum):
    """When a pod is created, which is when the API server compares it with the quotas."""

    AFTER_ADMISSION = auto()
    BEFORE_ADMISSION = auto()
    EITHER = auto()  # A StatefulSet creates some of its replicas, or all, while they must still wait.


class PodScopes(NamedTuple):
    """The scopes that a pod is in."""

    names: tuple[str, ...]
    priority_class: str | None  # None: the cluster's default, if it has one

    def match(self, scopes: Selector) -> bool:
        """Whether a quota with these scopes is sure to count the pod."""
        if self.priority_class is None and any(each.key == PRIORITY_CLASS for each in scopes):
            return False
        named = {PRIORITY_CLASS: self.priority_class} if self.priority_class else {}
        return matches(scopes, dict.fromkeys(self.names, "") | named)


class QuotaUse(NamedTuple):
    amounts: tuple[tuple[str, int], ...]  # `limits.cpu` and its like, and the resources that size a slice
    scopes: PodScopes
    creation: Creation = Creation.AFTER_ADMISSION


def scope_fields(spec: Json) -> Json:
    """Sum up what decides a pod's scopes, apart from its resources."""
    return {
        "terminating": spec.get("activeDeadlineSeconds") is not None,
        "priorityClass": str(spec.get("priorityClassName") or "")[:253],
        "crossNamespace": "affinity" in spec and _looks_at_other_namespaces(spec["affinity"] or {}),
    }


def read_quota_use(spec: Json, fields: Json, vendor_resources: Collection[str]) -> QuotaUse:
    """Read a spec's resources and its `scope_fields`. A vendor's resource is requested as it is limited."""

    def parse(limits: Json) -> dict[str, int]:
        return {
            name: parse_nanos(value)
            for name, value in limits.items()
            if name in LIMITED or name in vendor_resources
        }

    limits = tuple(pod_limit_nanos(spec, parse).items())
    return _shared_use(
        limits,
        _is_best_effort(spec),
        fields["terminating"],
        fields["crossNamespace"],
        fields["priorityClass"],
    )


def read_stored_quota_use(spec: Json, vendor_resources: frozenset[str]) -> QuotaUse:
    """Read a pod that exists. Most have one container, and the same resources as many others."""
    containers, fields = spec.get("containers") or [], scope_fields(spec)
    if len(containers) == 1 and spec.keys().isdisjoint(("initContainers", "overhead", "resources")):
        resources = containers[0].get("resources") or {}
        limits, requests = resources.get("limits") or {}, resources.get("requests") or {}
        if len(limits) + len(requests) <= _MAX_CACHED_ENTRIES:
            return _of_one_container(
                tuple(limits.items()), tuple(requests.items()), tuple(fields.items()), vendor_resources
            )
    return read_quota_use(spec, fields, vendor_resources)


@lru_cache(maxsize=1024)
def _of_one_container(limits: _Items, requests: _Items, fields: _Items, names: frozenset[str]) -> QuotaUse:
    container = {"resources": {"limits": dict(limits), "requests": dict(requests)}}
    return read_quota_use({"containers": [container]}, dict(fields), names)


@lru_cache(maxsize=1024)
def _shared_use(
    limits: tuple[tuple[str, int], ...],
    is_best_effort: bool,
    is_terminating: bool,
    is_cross_namespace: bool,
    priority_class: str | None,
) -> QuotaUse:
    amounts = tuple(
        (f"limits.{name}" if name in LIMITED else name, min(nanos_to_amount(name, nanos), MAX_AMOUNT))
        for name, nanos in sorted(limits)
    )
    names = (
        "BestEffort" if is_best_effort else "NotBestEffort",
        "Terminating" if is_terminating else "NotTerminating",
        *([_CROSS_NAMESPACE] if is_cross_namespace else []),
    )
    return QuotaUse(amounts, PodScopes(names, priority_class))


def _is_best_effort(spec: Json) -> bool:
    for holder in (spec, *(container for _, container in containers_of(spec))):
        resources = holder.get("resources") or {}
        for amounts in (resources.get("requests") or {}, resources.get("limits") or {}):
            for name in ("cpu", "memory"):
                if name in amounts and parse_nanos(amounts[name]) > 0:
                    return False
    return True


def _looks_at_other_namespaces(affinity: Json) -> bool:
    for kind in ("podAffinity", "podAntiAffinity"):
        rules = affinity.get(kind) or {}
        preferred = rules.get("preferredDuringSchedulingIgnoredDuringExecution") or ()
        terms = [each.get("podAffinityTerm") or {} for each in preferred]
        terms += rules.get("requiredDuringSchedulingIgnoredDuringExecution") or ()
        if any(term.get("namespaces") or term.get("namespaceSelector") is not None for term in terms):
            return True
    return False
