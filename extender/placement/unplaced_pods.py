"""The pods that use their namespace's ResourceQuotas although the ledger has no booking for them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from extender.values.objects import Key
from extender.values.quota_use import PodScopes
from extender.values.selectors import Selector

MAX_KINDS = 64  # of one namespace. The pods of further kinds are not counted.


class PodKind(NamedTuple):
    """All that decides whether an unplaced pod counts."""

    scopes: PodScopes
    is_gated: bool = False  # It waits for admission.
    is_replica: bool = False  # of a StatefulSet that waits for admission


class UnplacedPod(NamedTuple):
    kind: PodKind
    amounts: Mapping[str, int]


class UnplacedPods:
    """Running totals of the pods that have no node and belong to no admitted Workload."""

    def __init__(self) -> None:
        self.has_strict_queue: Callable[[str], bool] = lambda _: False  # by namespace
        self._pods: dict[Key, UnplacedPod] = {}
        self._totals: dict[str, dict[PodKind, Counter[str]]] = {}

    def set(self, key: Key, pod: UnplacedPod | None) -> bool:
        """Record a pod, or that it is no longer one of these, and say whether that is a change."""
        before = self._pods.get(key)
        if before == pod:
            return False
        kinds = self._totals.setdefault(key.namespace, {})
        if before is not None:
            del self._pods[key]
            kinds[before.kind].subtract(before.amounts)
            if not kinds[before.kind]["pods"]:
                del kinds[before.kind]
        if pod is not None:
            self._pods[key] = pod
            kinds.setdefault(pod.kind, Counter()).update(pod.amounts)
        if not kinds:
            del self._totals[key.namespace]
        return True

    def use(self, namespace: str, resource: str, scopes: Selector, *, with_replicas: bool) -> int:
        """Add up what the pods use of one quota.

        Gated pods are left out if the namespace has a StrictFIFO queue. They may be behind the Workload
        that asks, and then neither would ever start.
        """
        gated = others = 0
        for kind, totals in self._kinds(namespace, scopes):
            if not kind.is_gated:
                others += totals[resource]
            elif with_replicas or not kind.is_replica:
                gated += totals[resource]
        return others if gated and self.has_strict_queue(namespace) else others + gated

    def replicas(self, namespace: str, scopes: Selector) -> int:
        """Count the replicas that have passed one quota and wait for admission."""
        return sum(totals["pods"] for kind, totals in self._kinds(namespace, scopes) if kind.is_replica)

    def _kinds(self, namespace: str, scopes: Selector) -> Iterator[tuple[PodKind, Counter[str]]]:
        for kind, totals in islice(self._totals.get(namespace, {}).items(), MAX_KINDS):
            if not scopes or kind.scopes.match(scopes):
                yield kind, totals
