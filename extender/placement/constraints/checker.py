"""Turning a pod's hard constraints into checks, on the live ledger or on a simulation."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TypeVar

import numpy as np

from extender.devices.requests import PodRequest
from extender.placement.constraints import domains
from extender.placement.constraints.census import Census
from extender.placement.constraints.checks import (
    Affinity,
    Check,
    Exclusion,
    FreeVolumes,
    OnlyOn,
    QuotaLimit,
    Skew,
)
from extender.placement.constraints.queries import (
    Among,
    AwaitingVolumes,
    KeptForOthers,
    MatchingAll,
    Query,
    Requesting,
    Scope,
    UsingDisks,
    UsingPorts,
    UsingVolumeClaim,
    WithAntiAffinity,
)
from extender.placement.constraints.supply import Supply
from extender.placement.constraints.unmet import Constraint, Unmet
from extender.placement.constraints.volumes import Tie, Volumes
from extender.placement.eligibility import Eligibility
from extender.placement.ledger.bookings import Booking
from extender.placement.ledger.columns import Amounts, Mask
from extender.placement.ledger.entries import PodSetKey
from extender.placement.resource_quotas import ResourceQuotas, requested
from extender.values.objects import Key
from extender.values.pod_rules import PodConstraints, PodTerm
from extender.values.quota_use import Creation
from extender.values.selectors import NodeRules
from extender.values.steps import Steps, WorkLimitError, run_to_end, within_budget
from extender.values.storage import VolumeRequest

T = TypeVar("T")

MAX_UNBOUND_KINDS = 4  # of one pod's unbound claims. Each kind is compared with all the free volumes.
_WORK_WITHOUT_A_PAUSE = 60

_using_ports = lru_cache(maxsize=16)(UsingPorts.of)


class Checker:
    """Builds the checks of one pod at a time. They are good until the ledger changes.

    On the live ledger that can be at any pause. So a caller first runs `prepare`, which does the long
    counting, and then gets its checks in one step with `run_to_end`.
    """

    def __init__(
        self, census: Census, eligibility: Eligibility, volumes: Volumes, quotas: ResourceQuotas
    ) -> None:
        self.census = census
        self.volumes = volumes
        self._ledger = census.ledger
        self._eligibility = eligibility
        self._quotas = quotas

    def on(self, census: Census, eligibility: Eligibility) -> "Checker":
        return Checker(census, eligibility, self.volumes, self._quotas)

    def applies_to(self, request: PodRequest) -> bool:
        """Whether the pod may have any checks. It costs almost nothing, and most pods have none."""
        pod = request.constraints
        return pod is not None and (
            pod.namespace in self._quotas.enforced or self._ledger.constrains(request)
        )

    def prepare(self, request: PodRequest, rules: NodeRules) -> Steps[None]:
        yield from self.checks(request, rules)

    def checks(self, request: PodRequest, rules: NodeRules, rivals: Scope = Among.ALL) -> Steps[list[Check]]:
        """Build all of a pod's checks. `rivals` are the entries that can exclude it or use its quota."""
        pod = request.constraints
        if pod is None or not self.applies_to(request):
            return []
        checks = yield from self._volume_checks(pod, rivals)
        checks += yield from self._quota_limits(request, pod, rivals)
        checks += yield from self._exclusions(pod, rivals)
        if pod.rules.affinity:
            checks.append((yield from self._affinity(pod)))
        if pod.rules.spreads:
            checks += yield from self._skews(pod, rules)
        yield self._ledger.scan_work + len(checks)
        return checks

    def open_rows(self, request: PodRequest, rules: NodeRules) -> Steps[Mask]:
        """Mark the rows on which the pod's constraints, and those of the others, allow it now."""
        checks = yield from self.checks(request, rules)
        return self._open_to_all(checks)

    def clear_of_holds(self, request: PodRequest, pod_set: PodSetKey | None) -> Mask | None:
        """Mark the rows where a pod would not be in the way of a pod that a place is kept for.

        It takes one short step. None stands for all rows, and also for too much to count in that step.
        """
        pod = request.constraints
        if pod is None or not self._ledger.kept_places or not self._ledger.constrains(request):
            return None
        checks = if_quick(self._exclusions(pod, KeptForOthers(pod_set)))
        clear = self._open_to_all(checks or ())
        return None if clear.all() else clear

    def only_on(self, ties: Iterable[Tie]) -> list[OnlyOn]:
        nowhere = np.zeros(len(self._ledger.nodes), np.bool_)
        return [
            OnlyOn(unmet, self._eligibility.selected(nodes) if nodes else nowhere) for unmet, nodes in ties
        ]

    def counts(self, query: Query, pod: PodConstraints | None) -> bool:
        """Whether a query about labels or rules would count this pod."""
        return bool(query.amount(Booking("", constraints=pod), self._ledger.namespaces.labels))

    def _open_to_all(self, checks: Sequence[Check]) -> Mask:
        mask = np.ones(len(self._ledger.nodes), np.bool_)
        for check in checks:
            mask &= check.open_rows()
        return mask

    def _volume_checks(self, pod: PodConstraints, rivals: Scope) -> Steps[list[Check]]:
        ties: list[Tie] = []
        kinds: set[VolumeRequest] = set()

        def is_one_too_many(request: VolumeRequest) -> bool:
            if len(kinds) < MAX_UNBOUND_KINDS:
                kinds.add(request)
            return request not in kinds

        for name in pod.rules.volume_claims:
            key = Key(pod.namespace, name)
            claim = self.volumes.claims.get(key)
            if not (claim and claim.request and is_one_too_many(claim.request)):
                ties += self.volumes.ties(key)
            if work := self.volumes.take_work():
                yield work
        checks: list[Check] = []
        for volume in {each.request: each for each in pod.rules.ephemeral_volumes}.values():
            if is_one_too_many(volume.request):
                continue
            own_ties, supply = self.volumes.ephemeral_ties(pod.namespace, volume)
            yield 1 + self.volumes.take_work()
            if supply is None:
                ties += own_ties
                continue
            query = AwaitingVolumes(volume.request)
            awaited = yield from self.census.count(query, rivals)
            left, left_in_all = self._within_reach(supply) - awaited, supply.total - int(awaited.sum())
            each_pod = query.amount(Booking("", constraints=pod), {})
            unmet = Unmet(Constraint.VOLUME_PROVISIONING, volume.name)
            checks.append(FreeVolumes(unmet, query, left, left_in_all, each_pod))
        return [*self.only_on(ties), *checks]

    def _within_reach(self, supply: Supply) -> Amounts:
        """Count by row the volumes that a node can reach."""
        table = self._ledger.table
        if supply.by_row is None or supply.by_row[0] != table.revision:
            counts = np.full(len(table.nodes), supply.anywhere, np.int64)
            for key in {key for key, _ in supply.by_label} & table.with_label.keys():
                counts += [
                    supply.by_label.get((key, node.labels.get(key, "")), 0) if node else 0
                    for node in table.nodes
                ]
            supply.by_row = table.revision, counts
        return supply.by_row[1]

    def _exclusions(self, pod: PodConstraints, rivals: Scope) -> Steps[list[Exclusion]]:
        ledger = self._ledger
        wanted: list[tuple[Unmet, Query]] = [
            (Unmet(Constraint.VOLUME_IN_USE, key.name), UsingVolumeClaim(key))
            for key in self.volumes.for_one_pod(pod.namespace, pod.rules.volume_claims)
        ]
        if pod.rules.ports:
            wanted.append((Unmet(Constraint.HOST_PORTS), _using_ports(pod.rules.ports)))
        if pod.rules.disks:
            wanted.append((Unmet(Constraint.DISK_CONFLICT), UsingDisks(pod.rules.disks)))
        for term in pod.rules.anti_affinity:
            unmet = Unmet(Constraint.POD_ANTI_AFFINITY, term.topology_key)
            wanted.append((unmet, MatchingAll((term,))))
        against_it = yield from ledger.anti_affinity.matching(pod, ledger.namespaces)
        for topology_key, terms in _by_topology_key(against_it).items():
            if topology_key in ledger.table.with_label:
                wanted.append(
                    (Unmet(Constraint.EXISTING_ANTI_AFFINITY, topology_key), WithAntiAffinity(terms))
                )
        checks = []
        for unmet, query in wanted:
            if unmet.constraint is Constraint.VOLUME_IN_USE:
                topology = domains.whole_cluster(ledger.table)
            elif unmet.constraint in (Constraint.HOST_PORTS, Constraint.DISK_CONFLICT):
                topology = domains.each_node(ledger.table)
            else:
                topology = yield from self.census.domains(unmet.subject)
            counts = yield from self.census.count(query, rivals)
            checks.append(Exclusion(unmet, query, topology, counts, self.counts(query, pod)))
        return checks

    def _affinity(self, pod: PodConstraints) -> Steps[Affinity]:
        query = MatchingAll(pod.rules.affinity)
        keys = list(dict.fromkeys(term.topology_key for term in pod.rules.affinity))
        topologies = []
        for key in keys:
            topologies.append((yield from self.census.domains(key)))  # noqa: PERF401 (it cannot yield)
        counts = yield from self.census.count(query, Among.EXPECTED)
        unmet = Unmet(Constraint.POD_AFFINITY, ", ".join(keys))
        return Affinity(unmet, query, topologies, counts, self.counts(query, pod))

    def _skews(self, pod: PodConstraints, rules: NodeRules) -> Steps[list[Skew]]:
        checks = []
        for spread in pod.rules.spreads:
            query, key = MatchingAll((spread.term,)), spread.term.topology_key
            topology = yield from self.census.domains(key)
            counts = yield from self.census.count(query, Among.STAYING)
            if not spread.term.selector:  # For kube-scheduler, an empty selector counts no other pod here.
                counts = np.zeros_like(counts)
            table = self._ledger.table
            with_all_keys = table.in_use
            for each in pod.rules.spreads:
                with_all_keys &= table.with_label.get(each.term.topology_key, 0)
            eligible = table.mask_of(with_all_keys)
            if spread.honours_node_affinity:
                eligible &= self._eligibility.selected(rules)
            if spread.honours_taints:
                eligible &= self._eligibility.nodes(NodeRules(tolerations=rules.tolerations))
            counts_itself = bool(spread.term.selector) and self.counts(query, pod)
            unmet = Unmet(Constraint.TOPOLOGY_SPREAD, key)
            checks.append(Skew(unmet, query, spread, topology, eligible, counts, counts_itself))
        return checks

    def _quota_limits(
        self, request: PodRequest, pod: PodConstraints, rivals: Scope
    ) -> Steps[list[QuotaLimit]]:
        use, limits = pod.quota_use, self._quotas.enforced.get(pod.namespace)
        if not limits or (use and use.creation is Creation.BEFORE_ADMISSION):
            return []
        is_replica = use is not None and use.creation is Creation.EITHER
        checks, amounts, unplaced = [], requested(request), self._quotas.unplaced
        for (resource, scopes), limit in limits.items():
            amount = amounts.get(resource)
            if not amount or (scopes and not (use and use.scopes.match(scopes))):
                continue
            query = Requesting(pod.namespace, resource, scopes)
            left = limit - (yield from self._total(query, rivals))
            left -= unplaced.use(pod.namespace, resource, scopes, with_replicas=not is_replica)
            if is_replica and (existing := unplaced.replicas(pod.namespace, scopes)):
                # Those that wait may all be its own, and they have passed the quota however full it is now.
                left = max(left, existing * amount - (yield from self._total(query, Among.PLANNED)))
            unmet = Unmet(Constraint.RESOURCE_QUOTA, resource, limit)
            checks.append(QuotaLimit(unmet, query, len(self._ledger.nodes), left, amount))
        return checks

    def _total(self, query: Query, scope: Scope) -> Steps[int]:
        counts = yield from self.census.count(query, scope)
        return sum(counts.tolist())  # The sum could overflow 64 bits.


def if_quick(steps: Steps[T]) -> T | None:
    """Run steps for a caller that cannot pause. None: they took too long. What they counted is kept."""
    try:
        return run_to_end(within_budget(steps, _WORK_WITHOUT_A_PAUSE))
    except WorkLimitError:
        return None


@lru_cache(maxsize=16)
def _by_topology_key(terms: frozenset[PodTerm]) -> dict[str, frozenset[PodTerm]]:
    groups: dict[str, list[PodTerm]] = {}
    for term in terms:
        groups.setdefault(term.topology_key, []).append(term)
    return {key: frozenset(groups[key]) for key in sorted(groups)}
