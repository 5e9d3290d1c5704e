"""The pods that pinning needs to know of, filed under their Workloads."""

from dataclasses import dataclass, field

from extender.jobs.pinning.pods import TopologyPod, read_topology_pod
from extender.values.objects import Json, Key
from extender.values.topology import Domain


@dataclass
class PodSetPods:
    """The pods of one pod set, by name."""

    pods: dict[str, TopologyPod] = field(default_factory=dict)
    without_node: set[str] = field(default_factory=set)
    # Where we have sent a pod, until we see its next version. The write may have landed, or may yet land.
    in_doubt: dict[str, Domain] = field(default_factory=dict)


class TopologyPods:
    """Keeps nothing for a pod that has nothing to do with a topology."""

    def __init__(self) -> None:
        self._pods: dict[Key, TopologyPod] = {}
        self._by_workload: dict[Key, dict[str, PodSetPods]] = {}

    def workloads(self) -> list[Key]:
        return list(self._by_workload)

    def pod_sets_of(self, workload: Key) -> dict[str, PodSetPods]:
        return self._by_workload.get(workload, {})

    def is_current(self, pod: TopologyPod) -> bool:
        return self._pods.get(pod.key) is pod

    def note_sending(self, pod: TopologyPod, domain: Domain) -> None:
        self._by_workload[pod.workload][pod.pod_set].in_doubt[pod.key.name] = domain

    def update(self, key: Key, obj: Json | None) -> list[TopologyPod]:
        """Take in news of a pod. Return its old and its new record, unless the news can change no plan."""
        old, new = self._pods.get(key), read_topology_pod(obj) if obj else None
        if old is None and new is None:
            return []
        if old is not None:
            self._remove(old)
        if new is not None:
            self._add(new)
        # Most news is of a pod that gets its node, or runs there.
        keeps_its_place = old and new and new.node and new.leaving_until == old.leaving_until
        return [] if keeps_its_place else [each for each in (old, new) if each is not None]

    def _add(self, pod: TopologyPod) -> None:
        self._pods[pod.key] = pod
        pod_sets = self._by_workload.setdefault(pod.workload, {})
        if pod.pod_set not in pod_sets:
            pod_sets[pod.pod_set] = PodSetPods()
        pod_sets[pod.pod_set].pods[pod.key.name] = pod
        if not pod.node:
            pod_sets[pod.pod_set].without_node.add(pod.key.name)

    def _remove(self, pod: TopologyPod) -> None:
        pod_sets, name = self._by_workload[pod.workload], pod.key.name
        members = pod_sets[pod.pod_set]
        del self._pods[pod.key], members.pods[name]
        members.without_node.discard(name)
        members.in_doubt.pop(name, None)
        if not members.pods:
            del pod_sets[pod.pod_set]
        if not pod_sets:
            del self._by_workload[pod.workload]
