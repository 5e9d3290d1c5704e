"""The queues, flavors and cohorts that exist, and whether each queue can admit."""

from collections.abc import Iterable, Mapping

from extender.queueing.model.queues import ClusterQueue, Cohort, Flavor, LocalQueue
from extender.queueing.quota import reaches_cycle
from extender.values.objects import Key
from extender.values.selectors import NodeRules


class Catalog:
    def __init__(self) -> None:
        self.flavors: dict[str, Flavor] = {}
        self.cohorts: dict[str, Cohort] = {}
        self.cluster_queues: dict[str, ClusterQueue] = {}
        self.local_queues: dict[Key, LocalQueue] = {}
        self.namespaces: dict[str, Mapping[str, str]] = {}  # their labels

    def cluster_queue_of(self, queue: Key) -> str:
        return self.local_queues[queue].cluster_queue if queue in self.local_queues else ""

    def why_inactive(self, queue: ClusterQueue) -> tuple[str, str] | None:
        """The reason and the cause for the Active condition, if the queue cannot admit."""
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

    def rules_on(self, rules: NodeRules, flavors: Iterable[str]) -> NodeRules:
        """A pod's rules once these flavors' labels and tolerations are injected."""
        for name in dict.fromkeys(flavors):
            if flavor := self.flavors.get(name):
                rules = rules.adding(flavor.labels, flavor.tolerations)
        return rules
