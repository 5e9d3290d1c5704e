"""LeaderWorkerSets. Each group of a leader and its workers is a job, whose pods wait behind a gate.

The Workload is made from the templates, since the workers appear only after their leader.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import chain, islice

from extender.jobs.framework import pod_writes, topology_keys
from extender.jobs.framework.action import JobAction, action_for
from extender.jobs.framework.elastic import is_annotated_elastic
from extender.jobs.framework.gated import GatedJob
from extender.jobs.framework.group_keys import IS_GROUP_WORKLOAD
from extender.jobs.framework.job import StopCause
from extender.jobs.framework.kind import JobParts, Kind, PodPlace, ReplicaGroups
from extender.jobs.framework.metadata import mark, parse_count, queue_of, reference_to, workload_name
from extender.jobs.framework.pod_sets import (
    FoundPodSet,
    checked,
    have_same_demand,
    have_same_shape,
    have_same_topology,
    request_for,
    shape_by_value,
    topology_faults,
)
from extender.jobs.framework.pods import LEADER, WORKER
from extender.jobs.framework.templates import MAIN, Injection, PodSetRequest
from extender.jobs.framework.topology_faults import new_faults
from extender.jobs.framework.topology_requests import IndexLabels
from extender.jobs.framework.workloads import JobWorkload
from extender.jobs.framework.writes import LazyWrites, Writes
from extender.jobs.kinds.deployment import has_no_ready_replica, refuse_leaving_queue
from extender.queueing import keys
from extender.queueing.kind_rows import InvalidJobError, count_at
from extender.values.objects import Json, Key, annotations_of, labels_of
from extender.values.paths import value_at

NAME_LABEL = "leaderworkerset.sigs.k8s.io/name"
GROUP_INDEX_LABEL = "leaderworkerset.sigs.k8s.io/group-index"
WORKER_INDEX_LABEL = topology_keys.LEADER_WORKER_INDEX
LEADER_NAME = "leaderworkerset.sigs.k8s.io/leader-name"  # an annotation that only workers have

_FRAMEWORK = "leaderworkerset.x-k8s.io/leaderworkerset"
_GROUP = ("spec", "leaderWorkerTemplate")
_LEADER_TEMPLATE, _WORKER_TEMPLATE = (*_GROUP, "leaderTemplate"), (*_GROUP, "workerTemplate")
_INDEX_LABELS = IndexLabels(WORKER_INDEX_LABEL)
# Further groups are queued once they have a pod, so that one small object cannot ask for a million Workloads.
MAX_GROUPS_WITHOUT_PODS = 1000


class ReplicaGroup(GatedJob):
    """One group of a LeaderWorkerSet. It never finishes."""

    api_version = "leaderworkerset.x-k8s.io/v1"
    kind = "LeaderWorkerSet"

    def __init__(self, parts: JobParts) -> None:
        super().__init__(parts.object, parts.pods.all())
        self._index = parts.group_index or 0

    def pod_sets(self) -> list[PodSetRequest]:
        # A rolling update's surge has higher numbers than the replicas, and shows only by its pods.
        is_wanted = self._index < _replicas(self.object) or bool(self._started or self._waiting)
        return self._read[0] if is_wanted and _gates_its_pods(self.object) else []

    def matches(self, workload: JobWorkload) -> bool:
        if not (wanted := self.pod_sets()):
            return False
        if workload.made_by_kueue and self.is_running():
            return True  # Its templates cannot have changed in a way that matters.
        if not have_same_demand(wanted, workload, counts=True) or not have_same_shape(wanted, workload):
            return False
        return self.is_running() or have_same_topology(wanted, workload)

    def runs_outside_queue(self) -> bool:
        return not _gates_its_pods(self.object)

    def user_error(self, workload: JobWorkload | None) -> str:
        return self._read[1] if _gates_its_pods(self.object) else ""

    def unready_pods(self, workload: JobWorkload) -> int:
        return max(0, sum(workload.counts().values()) - self._count_ready_pods())

    def start(self, workload: JobWorkload, injections: Mapping[str, Injection]) -> Writes:
        writes = []
        for pod_set in workload.pod_sets:
            name, injection = pod_set.name, injections[pod_set.name]
            # The leader has index 0. In a group of pod sets, the ranks allow for that by themselves.
            if name == WORKER and not pod_set.topology_request.get("podSetGroupName"):
                injection = injection._replace(index_offset=1)
            roles = (LEADER, WORKER) if name == MAIN else (name,)
            room = injection.size - len(self._started.of_pod_sets(*roles))
            if room > 0:
                writes.append(pod_writes.ungate(islice(self._waiting.of_pod_sets(*roles), room), injection))
        return LazyWrites(chain.from_iterable(writes))

    def stop(self, workload: JobWorkload | None, cause: StopCause) -> Writes:
        """Delete its started pods. Their StatefulSets replace them with pods that wait."""
        return pod_writes.stop(self._started, cause)

    def owns(self, workload: JobWorkload) -> bool:
        return self.metadata.uid in workload.owner_uids

    def workload_name(self) -> str:
        identity = {"name": f"{self.name()}-{self._index}", "uid": self.metadata.uid}
        return workload_name(self.api_version, self.kind, {"metadata": identity})

    def workload_annotations(self) -> dict[str, str]:
        return {IS_GROUP_WORKLOAD: "true", f"{keys.GROUP}/component-workload-index": str(self._index)}

    def workload_owners(self) -> list[Json]:
        return [reference_to(self.api_version, self.kind, self.object)]

    def housekeeping(self, workload: JobWorkload | None) -> JobAction | None:
        """Remove the finalizers that Kueue may have left on deleted pods."""
        return action_for(pod_writes.remove_finalizers(self._pods.where(lambda state: state.is_deleting)))

    @cached_property
    def _read(self) -> tuple[list[PodSetRequest], str]:
        """Its pod sets, or the reason why it has none."""
        try:
            return [request_for(each) for each in _find_pod_sets(self.object)], ""
        except InvalidJobError as error:
            return [], str(error)


class _Groups(ReplicaGroups):
    def indexes(self, obj: Json) -> range:
        # The first group of a set that runs outside its queue is there to say so.
        return range(min(_replicas(obj), MAX_GROUPS_WITHOUT_PODS if _gates_its_pods(obj) else 1))

    def place_of_pod(self, pod: Json) -> PodPlace | None:
        labels = labels_of(pod)
        is_leader = LEADER_NAME not in annotations_of(pod) and labels.get(WORKER_INDEX_LABEL, "0") == "0"
        # A webhook labels a leader with the number that ends its name.
        fallback = pod["metadata"].get("name", "").rpartition("-")[2] if is_leader else None
        index = _parse_index(labels.get(GROUP_INDEX_LABEL, fallback))
        if index is None or NAME_LABEL not in labels:
            return None
        return PodPlace(labels[NAME_LABEL], index, is_leader)

    def selector(self, owner: str) -> str:
        return f"{NAME_LABEL}={owner}"

    def index_of_workload(self, workload: Key) -> int | None:
        """Read the number from a name such as `leaderworkerset-web-3-1a2b3`."""
        return _parse_index(workload.name.rpartition("-")[0].rpartition("-")[2])


def _parse_index(text: str | None) -> int | None:
    return 0 if text == "0" else parse_count(text)


def _replicas(owner: Json) -> int:
    replicas = value_at(owner, ("spec", "replicas"))
    return replicas if isinstance(replicas, int) else 1


def _find_pod_sets(owner: Json) -> list[FoundPodSet]:
    size = max(1, count_at(owner, (*_GROUP, "size")))
    leader, worker = value_at(owner, _LEADER_TEMPLATE), value_at(owner, _WORKER_TEMPLATE)
    if leader is None:
        return checked([FoundPodSet(MAIN, size, _WORKER_TEMPLATE, worker, _INDEX_LABELS)])
    return checked(
        [
            FoundPodSet(LEADER, 1, _LEADER_TEMPLATE, leader),
            FoundPodSet(WORKER, size - 1, _WORKER_TEMPLATE, worker, _INDEX_LABELS),
        ]
    )


def _gates_its_pods(owner: Json) -> bool:
    parent = ("metadata", "annotations", keys.SUSPENDING_PARENT)
    return all(value_at(template, parent) == _FRAMEWORK for _, template in KIND.templates_of(owner))


def _suspend(owner: Json) -> None:
    """Mark the templates, so that the webhook gates each pod that is made from them."""
    for _, template in KIND.templates_of(owner):
        mark(template, "annotations", keys.SUSPENDING_PARENT, _FRAMEWORK)
        mark(template, "labels", keys.QUEUE_NAME, queue_of(owner) or None)


def _keep_marks(owner: Json, old: Json) -> None:
    """Mark the templates again. One that was never marked is left so, since marking restarts its pods."""
    if queue_of(owner) != queue_of(old):
        _suspend(owner)
    elif _gates_its_pods(old):
        for _, template in KIND.templates_of(owner):
            before = value_at(old, (*_WORKER_TEMPLATE, "metadata")) or {}
            for section in ("labels", "annotations"):
                for key, value in (before.get(section) or {}).items():
                    if key in _MARKS:
                        mark(template, section, key, value)


# What we or Kueue write into the templates.
_MARKS = (keys.SUSPENDING_PARENT, keys.QUEUE_NAME, keys.PRIORITY_CLASS, f"{keys.GROUP}/pod-group-serving")


def _shapes(owner: Json) -> list[object]:
    return [(each.name, each.pods, shape_by_value(each.template)) for each in _find_pod_sets(owner)]


def _validate(owner: Json, old: Json | None) -> Iterator[str]:
    """Refuse the edits that would need other Workloads while the LeaderWorkerSet has replicas."""
    yield from refuse_leaving_queue(owner, old)
    if old is None and is_annotated_elastic(owner):
        yield f"metadata.annotations[{keys.ELASTIC_JOB}]: a LeaderWorkerSet is scaled without it"
    if old is not None and not _gates_its_pods(old):
        return
    try:
        shapes = _shapes(owner)
        is_reshaped = (
            old is not None and _replicas(old) > 0 and _replicas(owner) > 0 and shapes != _shapes(old)
        )
        yield from new_faults(lambda each: topology_faults(_find_pod_sets(each)), owner, old)
    except InvalidJobError as error:
        yield str(error)
        return
    if not _gates_its_pods(owner):
        yield f"spec.leaderWorkerTemplate: the templates must keep the annotation {keys.SUSPENDING_PARENT}"
    if is_reshaped:
        yield (
            "spec.leaderWorkerTemplate: the size, resources and placement of a queued LeaderWorkerSet "
            "can change only at 0 replicas"
        )


KIND: Kind = Kind(
    _FRAMEWORK,
    ReplicaGroup.api_version,
    ReplicaGroup.kind,
    "leaderworkersets",
    suspend=_suspend,
    is_suspended=has_no_ready_replica,
    validate=_validate,
    keep_marks=_keep_marks,
    template_paths=(_LEADER_TEMPLATE, _WORKER_TEMPLATE),
    load=ReplicaGroup,
    groups=_Groups(),
    runs_unmarked=lambda owner: not _gates_its_pods(owner),
    gates_pods=True,
)
