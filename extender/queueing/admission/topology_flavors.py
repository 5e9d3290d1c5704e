"""Which flavors suit what a pod set asks of the network, by Kueue's rules."""

from collections.abc import Sequence

from extender.queueing.admission.reasons import TopologyFault, TopologyMismatch
from extender.queueing.admission.snapshot import Snapshot
from extender.queueing.model.queues import ClusterQueue, Flavor
from extender.queueing.model.status import Admission
from extender.queueing.model.workloads import PodSetSpec, TopUp
from extender.values.topology import TopologyNeeds, TopologyRequest


class TopologyFlavors:
    """Judges the flavors of one queue for one Workload."""

    def __init__(
        self, snapshot: Snapshot, queue: ClusterQueue, specs: Sequence[PodSetSpec], top_up: TopUp | None
    ) -> None:
        self._snapshot = snapshot
        self._groups = {spec.name: spec.topology.group for spec in specs if spec.topology}
        self._top_up = top_up
        has_topology = [
            bool(snapshot.flavors[name].topology) for name in queue.flavors if name in snapshot.flavors
        ]
        self._all_have_one, self._any_has_one = all(has_topology), any(has_topology)

    def mismatch(
        self, spec: PodSetSpec, flavor: Flavor, chosen: Sequence[Flavor], earlier: Admission
    ) -> TopologyMismatch | None:
        """Find why a flavor cannot be added to those `chosen` for a pod set, after the `earlier` pod sets."""
        if not flavor.topology or self._top_up is not None:
            return None
        levels = self._snapshot.topologies.get(flavor.topology, ())
        if spec.topology is None and not self._all_have_one:
            return TopologyMismatch(spec.name, flavor.name, TopologyFault.ONLY_TOPOLOGY)
        if not levels or not (spec.topology or TopologyRequest()).fits_levels(levels):
            return TopologyMismatch(spec.name, flavor.name, TopologyFault.LEVEL_MISSING)
        others = [*chosen, *self._flavors_of_group(spec, earlier)]
        if any(other.topology and other.name != flavor.name for other in others):
            return TopologyMismatch(spec.name, flavor.name, TopologyFault.SECOND_TOPOLOGY)
        return None

    def lacking(self, spec: PodSetSpec, flavors: Sequence[Flavor]) -> TopologyMismatch | None:
        """Find whether a pod set needs a Topology that none of its flavors has.

        A mere preference has no effect in a queue that has no Topology at all.
        """
        if spec.topology is None or self._top_up is not None or any(flavor.topology for flavor in flavors):
            return None
        if not spec.topology.is_hard and not self._any_has_one:
            return None
        return TopologyMismatch(spec.name, flavors[-1].name if flavors else "", TopologyFault.NO_TOPOLOGY)

    def needs(self, spec: PodSetSpec, flavors: Sequence[Flavor]) -> TopologyNeeds | None:
        """Work out what a pod set needs on these flavors. If it asks for nothing, it is unconstrained."""
        if self._top_up is not None and not self._top_up.admission.assignment_of(spec.name).has_topology:
            return None
        topologies = self._snapshot.topologies
        for flavor in flavors:
            if flavor.topology in topologies:
                return TopologyNeeds(topologies[flavor.topology], spec.topology or TopologyRequest())
        return None

    def _flavors_of_group(self, spec: PodSetSpec, earlier: Admission) -> list[Flavor]:
        group, flavors = self._groups.get(spec.name), []
        for each in earlier.assignments if group else ():
            if self._groups.get(each.pod_set) == group:
                flavors += [self._snapshot.flavors[name] for name in each.flavors.values()]
        return flavors
