"""The queues, flavors and cohorts that exist, and whether each queue can admit."""

from collections.abc import Iterable, Mapping

from extender.queueing.model.queues import ClusterQueue, Cohort, Flavor, LocalQueue, reaches_cycle, rules_on
from extender.values.objects import Key
from extender.values.selectors import NodeRules, matches


class Catalog:
    """The objects that an operator sets up. Change them through `QueueManager`, which reacts."""

    def __init__(self) -> None:
        self.flavors: dict[str, Flavor] = {}
        self.cohorts: dict[str, Cohort] = {}
        self.cluster_queues: dict[str, ClusterQueue] = {}
        self.local_queues: dict[Key, LocalQueue] = {}
        self.namespaces: dict[str, Mapping[str, str]] = {}  # their labels

    def cluster_queue_of(self, queue: Key) -> str:
        return self.local_queues[queue].cluster_queue if queue in self.local_queues else ""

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
        if topological := [name for name in queue.flavors if self.flavors[name].topology]:
            return (
                "TopologyNotFound",
                f"ResourceFlavor {topological[0]} has a topologyName, which is not supported",
            )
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

    def selects(self, queue: ClusterQueue, namespace: str) -> bool:
        """Whether a ClusterQueue's `namespaceSelector` lets the namespace in."""
        labels = self.namespaces.get(namespace)
        return queue.namespaces is not None and labels is not None and matches(queue.namespaces, labels)

    def rules_on(self, rules: NodeRules, flavors: Iterable[str]) -> NodeRules:
        """Return a pod's rules with the labels and tolerations of those of the flavors that still exist."""
        return rules_on(rules, [self.flavors[name] for name in flavors if name in self.flavors])
