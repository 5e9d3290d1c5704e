"""Between a Workload's admission and the domains that its holds keep to."""

from collections import Counter
from collections.abc import Iterator, Mapping

from extender.placement.ledger.held_domains import HeldDomains
from extender.placement.ledger.holds import Holds
from extender.placement.ledger.view import LedgerView
from extender.placement.search.pod_sets import Plan
from extender.queueing.entries import WorkloadEntry
from extender.queueing.model.catalog import Catalog
from extender.queueing.model.status import Admission, DelayedTopology, PodSetAssignment
from extender.queueing.model.workloads import Workload
from extender.values.events import Event
from extender.values.steps import Steps, in_batches
from extender.values.topology import (
    Domain,
    Levels,
    TopologyAssignment,
    TopologyNeeds,
    TopologyRequest,
    assigned_levels,
    domain_of,
)


def held_domains(catalog: Catalog, workload: Workload, assigned: PodSetAssignment) -> HeldDomains | None:
    """Describe a pod set's domains for its holds, if it has been assigned any."""
    if assigned.topology is None:
        return None
    request = workload.pod_set(assigned.pod_set).topology or TopologyRequest()
    levels, needs = catalog.levels_of(assigned.flavors.values()), None
    if levels and assigned_levels(levels) == assigned.topology.levels and request.fits_levels(levels):
        needs = TopologyNeeds(levels, request)
    members = [
        spec.name for spec in workload.pod_sets if spec.topology and spec.topology.group == request.group
    ]
    group = [workload.pod_set_key(name) for name in members if request.group and name != assigned.pod_set]
    return HeldDomains(assigned.topology, needs, tuple(group), workload.elastic)


def with_planned_domains(
    ledger: LedgerView, admission: Admission, levels: Mapping[str, Levels], plan: Plan
) -> Steps[Admission | None]:
    """Assign the domains of a plan to the pod sets that have `levels`. None: a planned node has changed."""
    nodes: dict[str, Counter[str]] = {name: Counter() for name in levels}
    for batch in in_batches(plan if levels else ()):
        for pod_set, placement in batch:
            if pod_set.name in nodes:
                nodes[pod_set.name][placement.booking.node] += 1
        yield 1
    assignments = []
    for each in admission.assignments:
        topology = None
        if each.pod_set in levels:
            topology = yield from _assignment_of(ledger, levels[each.pod_set], nodes[each.pod_set])
            if topology is None:
                return None
        assignments.append(each._replace(topology=topology))
    return admission._replace(assignments=tuple(assignments))


def with_held_domains(holds: Holds, entry: WorkloadEntry, admission: Admission) -> Admission:
    """Bring an admission in line with the domains that its holds have now."""
    assignments = list(admission.assignments)
    for position, each in enumerate(assignments):
        held = holds.pod_sets.get(entry.workload.pod_set_key(each.pod_set))
        is_still_sought = each.delayed_topology is DelayedTopology.PENDING and entry.first_places is None
        if held is not None and held.domains is not None and not is_still_sought:
            assignments[position] = each._replace(
                topology=held.domains.assignment.limited_to(each.pods),
                delayed_topology=DelayedTopology.READY if each.delayed_topology else None,
            )
    return admission._replace(assignments=tuple(assignments))


def unmet_preferences(catalog: Catalog, workload: Workload, admission: Admission) -> Iterator[Event]:
    """Warn of each preferred level that has no effect, because the pod set's queue has no Topology."""
    for spec, assigned in zip(workload.pod_sets, admission.assignments, strict=True):
        if spec.topology and spec.topology.preferred and not catalog.levels_of(assigned.flavors.values()):
            message = (
                f"The preferred topology of pod set {spec.name} has no effect: its flavor has no Topology"
            )
            yield Event("NoTopology", message, warning=True)


def _assignment_of(
    ledger: LedgerView, levels: Levels, nodes: Counter[str]
) -> Steps[TopologyAssignment | None]:
    """List the domains of these nodes by their full paths, which is the order of the ranks."""
    by_path: Counter[Domain] = Counter()
    for batch in in_batches(nodes.items()):
        for name, pods in batch:
            node = ledger.node(name)
            if node is None or (path := domain_of(node.labels, levels)) is None:
                return None
            by_path[path] += pods
        yield 1
    listed = assigned_levels(levels)
    domains = tuple((path[-len(listed) :], pods) for path, pods in sorted(by_path.items()))
    yield 1 + len(domains) // 100
    return TopologyAssignment(listed, domains)
