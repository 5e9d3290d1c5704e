"""A pod's *rank* is its position in its pod set. The domains of an assignment are in the order of ranks."""

from typing import NamedTuple

from extender.jobs.framework import topology_keys
from extender.jobs.framework.workloads import JobWorkload, RecordedPodSet
from extender.jobs.pinning.pods import TopologyPod

# With these labels, workers are numbered on from their leader. Other kinds begin each pod set anew.
_NUMBERED_WITH_LEADER = (topology_keys.POD_GROUP_INDEX, topology_keys.LEADER_WORKER_INDEX)


class Numbering(NamedTuple):
    """How the labels of a pod set's pods give their ranks."""

    index_label: str = ""
    sub_group_label: str = ""
    sub_group_size: int = 0
    leaders: int = 0  # the pods of another pod set that have the first indexes

    def rank_of(self, pod: TopologyPod) -> int | None:
        """Return the pod's rank, which may be out of range, or None if its labels give none."""
        index = pod.numbers.get(self.index_label)
        if index is None:
            return None
        if self.sub_group_label:
            sub_group = pod.numbers.get(self.sub_group_label)
            if sub_group is None or not self.sub_group_size:
                return None
            # A Job with more completions than parallel pods stays in the places of its own sub-group.
            index = sub_group * self.sub_group_size + index % self.sub_group_size
        return index - self.leaders - pod.index_offset


def numbering_of(workload: JobWorkload, pod_set: RecordedPodSet) -> Numbering:
    request = pod_set.topology_request
    index_label, sub_groups = request.get("podIndexLabel") or "", request.get("subGroupCount") or 0
    return Numbering(
        index_label=index_label,
        sub_group_label=request.get("subGroupIndexLabel") or "",
        sub_group_size=pod_set.count // sub_groups if sub_groups > 0 else 0,
        leaders=_count_leaders(workload, pod_set) if index_label in _NUMBERED_WITH_LEADER else 0,
    )


def _count_leaders(workload: JobWorkload, pod_set: RecordedPodSet) -> int:
    """Count the pods of the smaller pod set of a group, or else of its first, unless that is this one."""
    name = pod_set.topology_request.get("podSetGroupName")
    group = [each for each in workload.pod_sets if each.topology_request.get("podSetGroupName") == name]
    leader = min(group, key=lambda each: each.count)
    return leader.count if name and leader is not pod_set else 0
