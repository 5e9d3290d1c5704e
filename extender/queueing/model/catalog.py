"""The queues and the objects that they name, and whether each queue can admit."""

from collections.abc import Iterable, Mapping, Set

from extender.queueing.model.admission_checks import MULTI_KUEUE_CONTROLLER, AdmissionCheck
from extender.queueing.model.queues import (
    MAX_CHECKS,
    ClusterQueue,
    Cohort,
    Flavor,
    LocalQueue,
    reaches_cycle,
    rules_on,
)
from extender.queueing.model.status import Admission
from extender.values.objects import Key
from extender.values.selectors import NodeRules, matches
from extender.values.topology import Levels


class Catalog:
    """The objects that an operator sets up. Change them through `QueueManager`, which reacts."""

    def __init__(self) -> None:
        self.flavors: dict[str, Flavor] = {}
        self.topologies: dict[str, Levels] = {}
        self.admission_checks: dict[str, AdmissionCheck] = {}
        self.cohorts: dict[str, Cohort] = {}
        self.cluster_queues: dict[str, ClusterQueue] = {}
        self.local_queues: dict[Key, LocalQueue] = {}
        self.namespaces: dict[str, Mapping[str, str]] = {}  # their labels

    def cluster_queue_of(self, queue: Key) -> str:
        return self.local_queues[queue].cluster_queue if queue in self.local_queues else ""

    def cluster_queue_of_workload(self, queue: Key, admission: Admission | None) -> str:
        """Name the ClusterQueue that has admitted a Workload, or else the one behind its LocalQueue."""
        return admission.cluster_queue if admission else self.cluster_queue_of(queue)

    def is_usage_based(self, queue: Key) -> bool:
        """Whether a LocalQueue's ClusterQueue asks for admission fair sharing."""
        cluster_queue = self.cluster_queues.get(self.cluster_queue_of(queue))
        return cluster_queue is not None and cluster_queue.usage_based

    def why_inactive(self, queue: ClusterQueue) -> tuple[str, str] | None:
        """Return the reason and the message for the Active condition, if the queue cannot admit."""
        if queue.terminating:
            return "Terminating", "clusterQueue is terminating"
        if queue.stop_policy != "None":
            return "Stopped", "is stopped"
        if missing := [name for name in queue.flavors if name not in self.flavors]:
            return "FlavorNotFound", f"references missing ResourceFlavor(s): {','.join(missing)}"
        if queue.checks and (fault := self._fault_of_checks(queue)):
            return fault
        for name in queue.flavors:
            if (topology := self.flavors[name].topology) and topology not in self.topologies:
                return "TopologyNotFound", f'there is no Topology "{topology}" for TAS flavor "{name}"'
        if reaches_cycle(queue.cohort, self.cohorts):
            return "CohortCycle", f"the parents of cohort {queue.cohort} form a cycle"
        return queue.unsupported

    def why_inadmissible(self, queue: Key) -> str:
        """Say why nothing in a LocalQueue can be admitted, if that is so."""
        local = self.local_queues.get(queue)
        if local is None:
            return f"LocalQueue {queue.name} doesn't exist"
        if local.stop_policy != "None":
            return f"LocalQueue {queue.name} is inactive"
        if local.cluster_queue not in self.cluster_queues:
            return f"ClusterQueue {local.cluster_queue} doesn't exist"
        if self.why_inactive(self.cluster_queues[local.cluster_queue]):
            return f"ClusterQueue {local.cluster_queue} is inactive"
        return ""

    def checks_that_bring_nodes(self, queue: ClusterQueue, flavors: Set[str]) -> set[str]:
        """Name the checks that must be Ready before a Workload on these flavors is given places."""
        known = self.admission_checks
        return {name for name in queue.checks_on(flavors) if name in known and known[name].brings_nodes}

    def levels_of(self, flavors: Iterable[str]) -> Levels | None:
        """Return the levels of the Topology that one of a pod set's flavors has, if it still exists."""
        for name in flavors:
            if name in self.flavors and self.flavors[name].topology:
                return self.topologies.get(self.flavors[name].topology)
        return None

    def selects(self, queue: ClusterQueue, namespace: str) -> bool:
        """Whether a ClusterQueue's `namespaceSelector` lets the namespace in."""
        labels = self.namespaces.get(namespace)
        return queue.namespaces is not None and labels is not None and matches(queue.namespaces, labels)

    def rules_on(self, rules: NodeRules, flavors: Iterable[str]) -> NodeRules:
        """Return a pod's rules with the labels and tolerations of those of the flavors that still exist."""
        return rules_on(rules, [self.flavors[name] for name in flavors if name in self.flavors])

    def _fault_of_checks(self, queue: ClusterQueue) -> tuple[str, str] | None:
        known = self.admission_checks
        if missing := sorted(queue.checks.keys() - known.keys()):
            return "AdmissionCheckNotFound", f"references missing AdmissionCheck(s): {','.join(missing)}"
        for name in queue.checks:
            if known[name].controller == MULTI_KUEUE_CONTROLLER:
                return (
                    "AdmissionCheckInactive",
                    f"AdmissionCheck {name} is MultiKueue's, which is not supported",
                )
        if inactive := sorted(name for name in queue.checks if not known[name].active):
            return "AdmissionCheckInactive", f"references inactive AdmissionCheck(s): {','.join(inactive)}"
        if len(queue.checks_on_every_flavor()) > MAX_CHECKS:
            return "TooManyAdmissionChecks", f"a Workload can have at most {MAX_CHECKS} admission checks"
        return None
