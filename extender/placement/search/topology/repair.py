"""Finding the missing places of a pod set that has domains.

A rank gets a place in its own domain if that has room. Otherwise it gets another domain, within the one that
its slice or its pod set requires. The ranks that have places are left alone.
"""

from collections import Counter
from collections.abc import Callable

from extender.placement.ledger.bookings import Placement, could_be_given
from extender.placement.ledger.entries import HoldOwner, PodSetKey
from extender.placement.ledger.held_domains import HeldDomains
from extender.placement.ledger.holds import DomainsChanged, HeldPodSet, Holds
from extender.placement.ledger.ledger import Ledger
from extender.placement.placer import Placer
from extender.placement.search.gangs import place_gang
from extender.placement.search.pod_sets import Plan, PodSet, Shortfall
from extender.placement.search.topology.anchors import (
    Labels,
    Replacement,
    find_anchor,
    path_to,
    replacements,
    required_domain,
)
from extender.values.bus import Bus
from extender.values.steps import Steps
from extender.values.topology import Domain, TopologyNeeds, TopologyRequest, domain_of

# Finds cards for one more of a pod set's pods on the node of this name.
PlaceOn = Callable[[PodSetKey, str], Placement | None]


class DomainRepair:
    """Works on the live ledger, and looks at the pod set again after each pause."""

    def __init__(self, placer: Placer[Ledger], holds: Holds, bus: Bus, place_on: PlaceOn) -> None:
        self._placer = placer
        self._holds = holds
        self._bus = bus
        self._place_on = place_on

    def settle(self, key: PodSetKey) -> Steps[None]:
        """Make the assignment name the domains in which a top-up, or a pod by itself, has found places."""
        self._holds.unsettled.discard(key)
        held = self._holds.pod_sets.get(key)
        if held is None or (domains := held.domains) is None:
            return
        places = self._holds.places_by_domain(key) or Counter()
        if surplus := places - domains.assignment.pods_by_domain():
            domains.assign(self._vacant_ranks(key, held, domains), sorted(surplus.elements()))
        domains.anchor = find_anchor(self._placer.ledger.table, domains.assignment) or domains.anchor
        domains.was_complete |= self._holds.missing(key) <= 0
        self._bus.publish(DomainsChanged(key))
        yield 1 + held.pods // 50

    def complete(self, key: PodSetKey) -> Steps[None]:
        """Place the holds that a pod set is missing, for as long as its domains allow."""
        yield from self.settle(key)
        held = self._holds.pod_sets.get(key)
        if held is None or held.domains is None or self._holds.missing(key) <= 0:
            return
        yield from self._fill_own_domains(key, held, held.domains)
        if held.domains.needs is not None and self._is_open(key, held):
            yield from self._replace_domains(key, held, held.domains, held.domains.needs)
        yield from self.settle(key)

    def _is_open(self, key: PodSetKey, held: HeldPodSet) -> bool:
        return self._holds.pod_sets.get(key) is held and self._holds.missing(key) > 0

    def _vacant_ranks(self, key: PodSetKey, held: HeldPodSet, domains: HeldDomains) -> list[int]:
        places = self._holds.places_by_domain(key) or Counter()
        lost = self._lost_domains(key, domains.assignment.pods_by_domain() - places)
        return domains.vacant_ranks(places, held.pods, lost)

    def _lost_domains(self, key: PodSetKey, with_vacancies: Counter[Domain]) -> set[Domain]:
        """Find the domains that have no node left for the pod set, or in which a pod has lost its place."""
        held, ledger = self._holds.pod_sets[key], self._placer.ledger
        levels = held.domains.assignment.levels if held.domains else ()
        usable = self._placer.eligibility.rows_allowed(held.rules)
        lost = set()
        for domain in with_vacancies:
            rows = usable
            for label in zip(levels, domain, strict=True):
                rows &= ledger.table.with_label_value.get(label, 0)
            if not rows:
                lost.add(domain)
        for name in {self._holds.pods_of(key)[pod] for pod in held.losses}:
            if (node := ledger.node(name)) and (own := domain_of(node.labels, levels)):
                lost.add(own)
        return lost

    def _fill_own_domains(self, key: PodSetKey, held: HeldPodSet, domains: HeldDomains) -> Steps[None]:
        by_rank, levels = domains.assignment.by_rank(), domains.assignment.levels
        vacant = self._vacant_ranks(key, held, domains)
        vacancies = Counter(by_rank[rank] for rank in vacant if rank < len(by_rank))
        yield 1 + held.pods // 50
        for domain, pods in vacancies.items():
            labels = dict(zip(levels, domain, strict=True))
            for _ in range(pods):
                yield from self._placer.checker.prepare(held.request, held.rules)
                if not self._is_open(key, held):
                    return
                among = self._placer.eligibility.labelled(labels)
                placement = self._placer.place(held.request, held.rules, key.workload.namespace, among)
                if placement is not None:
                    self._holds.add(key, placement)
                yield 3 + self._placer.ledger.scan_work
                if placement is None:
                    break

    def _replace_domains(
        self, key: PodSetKey, held: HeldPodSet, domains: HeldDomains, needs: TopologyNeeds
    ) -> Steps[None]:
        by_rank = domains.assignment.by_rank()
        labels = self._holds.labels_by_domain(key)
        vacant = self._vacant_ranks(key, held, domains)
        yield 1 + held.pods // 50
        for replacement in replacements(needs.request, vacant, len(by_rank)):
            beside = {} if replacement.beside is None else labels.get(by_rank[replacement.beside])
            plan = None if beside is None else (yield from self._plan(key, held, needs, replacement, beside))
            if plan is None or not (yield from self._hold(key, held, domains, replacement, plan)):
                return

    def _plan(
        self, key: PodSetKey, held: HeldPodSet, needs: TopologyNeeds, replacement: Replacement, beside: Labels
    ) -> Steps[Plan | None]:
        """Plan new places as near to the others as is required, and as is preferred if there is room."""
        if not self._is_open(key, held) or held.domains is None:
            return None
        placer = self._placer.simulate()
        usable = placer.eligibility.nodes(held.rules) & placer.eligibility.with_labels(needs.levels)
        for labels, request in self._ways_to_replace(key, held.domains, needs, replacement, beside):
            allowed = usable & placer.eligibility.labelled(labels)
            topology = TopologyNeeds(needs.levels, request)
            pod_set = PodSet(
                key.pod_set, held.request, len(replacement.ranks), allowed, held.rules, None, topology
            )
            plan = yield from place_gang(placer, [pod_set], key.workload.namespace)
            if not isinstance(plan, Shortfall):
                return plan
        return None

    def _ways_to_replace(
        self,
        key: PodSetKey,
        domains: HeldDomains,
        needs: TopologyNeeds,
        replacement: Replacement,
        beside: Labels,
    ) -> list[tuple[Labels, TopologyRequest]]:
        """List the domains to look in, narrowest first, each with what is asked for inside it."""
        levels, request = needs
        inside = TopologyRequest(slices=replacement.slices)
        if beside:
            return [(path_to(beside, levels, replacement.level), inside)]
        if not request.required:
            preferred_and_wider = list(path_to(domains.anchor, levels, request.preferred))[::-1]
            return [(path_to(domains.anchor, levels, level), inside) for level in (*preferred_and_wider, "")]
        required = required_domain(self._holds, key)
        ways = [(required, inside)] if required else []
        # A gang that has no place left queues again. One pod, or an elastic job, never does.
        pods = self._holds.pod_sets[key].pods
        if len(replacement.ranks) == pods and (pods == 1 or domains.elastic) and not domains.group:
            ways.append(({}, request))
        return ways

    def _hold(
        self, key: PodSetKey, held: HeldPodSet, domains: HeldDomains, replacement: Replacement, plan: Plan
    ) -> Steps[bool]:
        """Hold places on all the nodes of a plan and give them to the ranks, or hold none."""
        levels = domains.needs.levels if domains.needs else ()
        added: list[tuple[Domain, HoldOwner]] = []
        for _, planned in plan:
            yield from self._placer.checker.prepare(held.request, held.rules)
            node = self._placer.ledger.node(planned.booking.node)
            path = domain_of(node.labels, levels) if node else None
            placement = self._as_planned(key, held, planned) if self._is_open(key, held) else None
            if placement is None or path is None:
                break
            added.append((path, self._holds.add(key, placement)))
            yield 3
        if len(added) == len(plan):
            listed = len(domains.assignment.levels)
            domains.assign(replacement.ranks, [path[-listed:] for path in sorted(path for path, _ in added)])
            return True
        for _, owner in added:
            if self._holds.is_current(owner):
                self._holds.remove(owner)
            yield 1
        return False

    def _as_planned(self, key: PodSetKey, held: HeldPodSet, planned: Placement) -> Placement | None:
        """Take a plan's own cards if they are still free, since its later pods may depend on that choice."""
        placement, ledger = self._place_on(key, planned.booking.node), self._placer.ledger
        if placement is None:
            return None
        row = ledger.rows[planned.booking.node]
        is_free = could_be_given(ledger.node_at(row), ledger.rooms_at(row), held.request, planned.booking)
        return planned if is_free else placement
