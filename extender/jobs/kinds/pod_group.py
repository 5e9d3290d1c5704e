"""Pod groups: plain pods that are admitted together or not at all."""

from collections.abc import Mapping
from itertools import chain, islice

from extender.jobs.framework import pod_writes, workload_writes
from extender.jobs.framework.action import JobAction, action_for
from extender.jobs.framework.gated import GatedJob
from extender.jobs.framework.group_keys import (
    FAST_ADMISSION,
    IS_GROUP_WORKLOAD,
    POD_SET_NAME_LENGTH,
    SERVING,
    TOTAL_COUNT,
    group_of,
)
from extender.jobs.framework.job import JobResult
from extender.jobs.framework.metadata import parse_count
from extender.jobs.framework.pod_index import PodIndex, Pods
from extender.jobs.framework.pod_sets import demand_as_written
from extender.jobs.framework.pods import GatedPod, Membership, PodState
from extender.jobs.framework.templates import MAX_POD_SETS, Injection, PodSetRequest, template_for_pod_set
from extender.jobs.framework.traits import keep_only, only_labels, traits_of
from extender.jobs.framework.workloads import JobWorkload
from extender.jobs.framework.writes import LazyWrites, Writes
from extender.jobs.kinds.pod import INDEX_LABELS
from extender.queueing.model.status import ConditionType, WorkloadStatus
from extender.values.events import Event
from extender.values.objects import Json, annotations_of

# Every pod owns the Workload. At 100 bytes for each owner, this many take two thirds of etcd's limit.
MAX_PODS = 10_000
# Waiting pods that differ in more ways than this are not examined, since each way costs time at every change.
MAX_VARIANTS = 200

_MAX_NAMES_IN_EVENT = 100


class PodGroup(GatedJob):
    """The pods of a namespace that name the same group. The eldest says how the group is queued.

    A *member* is a pod that takes one of the group's places: it is started, or it has succeeded, or it waits
    and agrees with the eldest on the queue and the total count. A pod that fails leaves its place to a
    replacement. Members of one shape form a pod set.
    """

    api_version = "v1"
    kind = "Pod"

    def __init__(self, index: PodIndex) -> None:
        super().__init__(index.all().eldest().to_json(), index.all())
        self._index = index
        annotations = annotations_of(self.object)
        self._total = parse_count(annotations.get(TOTAL_COUNT)) or 0
        self._fast_admission = annotations.get(FAST_ADMISSION) == "true"
        self._serving = annotations.get(SERVING) == "true"

        self._succeeded = index.by_membership(self._has_succeeded)
        self._too_varied = index.count_memberships(lambda state: state.is_waiting) > MAX_VARIANTS
        waiting = Pods() if self._too_varied else index.by_membership(lambda state: state.is_waiting)
        by_agreement = waiting.split(self._agrees)
        self._disagreeing = by_agreement.get(False, Pods())
        started = index.by_membership(lambda state: state.is_started)
        self._members = started + self._succeeded + by_agreement.get(True, Pods())

    def name(self) -> str:
        return group_of(self.object)

    def workload_name(self) -> str:
        return self.name()

    def workload_annotations(self) -> dict[str, str]:
        return {IS_GROUP_WORKLOAD: "true"}

    def workload_owners(self) -> list[Json]:
        return self._index.owner_references()

    def pod_sets(self) -> list[PodSetRequest]:
        if not self._is_complete() or not self._has_living_pod() or self._total > MAX_PODS:
            return []
        by_pod_set = self._members_by_pod_set(None)
        if len(by_pod_set) > MAX_POD_SETS:
            return []
        if self._fast_admission:  # The shape of the eldest member stands for all that are to come.
            name = min(by_pod_set, key=lambda name: by_pod_set[name].eldest().seniority)
            return [self._pod_set(name, self._total, by_pod_set[name])]
        return [self._pod_set(name, len(by_pod_set[name]), by_pod_set[name]) for name in sorted(by_pod_set)]

    def matches(self, workload: JobWorkload) -> bool:
        if workload.has_quota and self.is_running():
            return True
        counts = workload.counts()
        if sum(counts.values()) != self._total or self._asks_for_other_topology(workload):
            return False
        if self._fast_admission or len(self._members) != self._total:
            return True  # The pod sets cannot be compared until exactly all the pods are there.
        by_pod_set = self._members_by_pod_set(workload)
        if counts != {name: len(pods) for name, pods in by_pod_set.items()}:
            return False
        if workload.has_quota or workload.made_by_kueue:
            return True
        return all(
            traits_of(each.template) == self._shared_traits(by_pod_set[each.name])
            for each in workload.pod_sets
        )

    def is_deleted(self) -> bool:
        return not self._pods.where(lambda state: not state.is_deleting)

    def unready_pods(self, workload: JobWorkload) -> int:
        living = len(self._members) - len(self._succeeded)
        needed = min(living + self._count_empty_places(), self._total - len(self._succeeded))
        return max(0, needed - self._count_ready_pods())

    def why_incomplete(self) -> str:
        if self._is_complete() and self._has_living_pod():
            return ""
        return f"The pod group {self.name()} has fewer than its {self._total} pods"

    def expects_more_pods(self) -> bool:
        ended = self._pods.where(lambda state: state.has_ended and not state.was_stopped)
        is_admitted_early = self._fast_admission or bool(self.metadata.prebuilt_workload)
        return is_admitted_early or len(ended) > len(self._succeeded)

    def admission_gates(self) -> tuple[str, ...]:
        """Name the gates of all the waiting members, since the group is admitted as a whole."""
        by_gates = self._members.split(lambda membership: membership.admission_gates)
        return tuple(sorted(set().union(*by_gates)))

    def result(self) -> JobResult | None:
        succeeded = len(self._succeeded)
        given_up = bool(self._pods.where(_ends_group)) and not self._has_living_pod()
        if self._serving or not (given_up or succeeded >= self._total > 0):
            return None
        reason = "Succeeded" if succeeded >= self._total else "Failed"
        return JobResult(reason, f"Pods succeeded: {succeeded}/{self._total}.")

    def reclaimable(self, workload: JobWorkload) -> dict[str, int]:
        done = self._succeeded.split(lambda membership: membership.pod_set)
        return {
            name: min(count, len(done[name])) for name, count in workload.counts().items() if name in done
        }

    def start(self, workload: JobWorkload, injections: Mapping[str, Injection]) -> Writes:
        """Ungate the waiting members that their pod set has room for. An incomplete group does not start."""
        if not self._is_complete() and not self.is_running():
            return ()
        # `ungate` builds its first write at once, so a pod set that clashes with its flavor stops them all.
        writes_by_pod_set, counts = [], workload.counts()
        for name, members in self._members_by_pod_set(workload).items():
            if name not in injections:
                continue
            # An admission leaves out the pods that had succeeded before it, and a pod set does not.
            started = len(members.where(lambda state: state.is_started))
            room = min(injections[name].size - started, _room_for_waiting(members, counts[name]))
            if room > 0:
                waiting = members.where(lambda state: state.is_waiting)
                writes_by_pod_set.append(pod_writes.ungate(islice(waiting, room), injections[name]))
        return LazyWrites(chain.from_iterable(writes_by_pod_set))

    def housekeeping(self, workload: JobWorkload | None) -> JobAction | None:
        return (
            self._add_new_members_as_owners(workload)
            or self._remove_needless_finalizers(workload)
            or self._delete_surplus(workload)
        )

    def with_own_conditions(self, status: WorkloadStatus, now: float) -> WorkloadStatus:
        """Say in WaitingForReplacementPods whether a place of the group is empty."""
        kind = ConditionType.WAITING_FOR_REPLACEMENT_PODS
        still_arriving = self._fast_admission and not self._pods.where(lambda state: state.has_ended)
        if self._count_empty_places() and not still_arriving:
            return status.with_condition(kind, True, "PodsFailed", "Some pods need replacement", now)
        if kind in status.conditions:
            return status.with_condition(kind, False, "PodsReplaced", "No pods need replacement", now)
        return status

    def user_error(self, workload: JobWorkload | None) -> str:
        if not self._waiting:
            return ""
        group = f"pod group {self.name()}"
        if workload is None and self._total > MAX_PODS:
            return f"The {group} has a total count of {self._total}, and at most {MAX_PODS} pods are allowed"
        if self._too_varied:
            return (
                f"The waiting pods of {group} have more than {MAX_VARIANTS} different shapes, queues or "
                f"total counts, and at most {MAX_POD_SETS} shapes are allowed"
            )
        if self._disagreeing:
            name = self._disagreeing.eldest().key.name
            return f"Pod {name} differs from the rest of {group} in its queue or its total count"
        by_pod_set = self._members_by_pod_set(workload)
        if workload is None:
            if (shapes := len(by_pod_set)) > MAX_POD_SETS:
                return f"The {group} has {shapes} shapes of pod, and at most {MAX_POD_SETS} are allowed"
            return self.why_incomplete()
        if workload.is_finished:
            return f"The {group} has finished; delete its Workload to queue new pods under that name"
        if unknown := by_pod_set.keys() - workload.counts().keys():
            return f"Pod {by_pod_set[min(unknown)].eldest().key.name} fits no pod set of {group}"
        return ""

    def _pod_set(self, name: str, count: int, members: Pods) -> PodSetRequest:
        """Describe a pod set by its newest member, the least likely to have been changed by a start."""
        template, traits = template_for_pod_set(members.newest().to_json()), self._shared_traits(members)
        template["spec"].pop("nodeName", None)
        # Under fast admission, the pods that are to come may each have claims of their own.
        keep_only(template, traits if len(members) >= count else only_labels(traits))
        return PodSetRequest(name, count, template, index_labels=INDEX_LABELS)

    def _asks_for_other_topology(self, workload: JobWorkload) -> bool:
        """Whether the pod that describes a pod set has other topology annotations than it recorded."""
        is_settled = len(self._members) == self._total or (self._fast_admission and self._is_complete())
        if workload.made_by_kueue or not is_settled:
            return False
        by_pod_set = self._members_by_pod_set(workload)
        for pod_set in workload.pod_sets:
            newest = by_pod_set[pod_set.name].newest() if pod_set.name in by_pod_set else None
            if newest and newest.state.is_gated and not workload.has_topology_of(newest.to_json(), pod_set):
                return True
        return False

    def _shared_traits(self, members: Pods) -> frozenset[str]:
        """Return the traits that a pod set's members share. Those that wait for a node matter first."""
        return self._index.shared_traits(members.where(lambda state: state.is_waiting) or members)

    def _agrees(self, membership: Membership) -> bool:
        """Whether a waiting pod names the same queue and total count as the eldest pod."""
        return membership.total_count == self._total and membership.queue_name == self.metadata.queue_name

    def _has_succeeded(self, state: PodState) -> bool:
        """Whether a pod has done its part. One that we stopped has not, though it may well exit with 0."""
        return state.phase == "Succeeded" and not state.was_stopped and not self._serving

    def _is_member(self, pod: GatedPod) -> bool:
        if pod.state.is_waiting:
            return self._agrees(pod.membership)
        return pod.state.is_started or self._has_succeeded(pod.state)

    def _count_empty_places(self) -> int:
        """Count the places that wait for a pod. That of a pod which failed for good does not."""
        failed = self._pods.where(lambda state: _ends_group(state) and not self._has_succeeded(state))
        return max(0, self._total - len(self._members) - (0 if self._serving else len(failed)))

    def _has_living_pod(self) -> bool:
        return bool(self._started or self._waiting)

    def _is_complete(self) -> bool:
        """Whether the group has enough members to be queued."""
        needed = 1 if self._fast_admission else self._total
        return 0 < needed <= len(self._members)

    def _members_by_pod_set(self, workload: JobWorkload | None) -> dict[str, Pods]:
        """Divide the members by the name of their pod set.

        A shape that the Workload has no pod set for is named by its hash, as in a new Workload.
        """
        by_kueue = workload is not None and workload.made_by_kueue
        recorded = workload.pod_sets if workload else ()
        name_by_shape = {each.shape.hash_for(made_by_kueue=by_kueue): each.name for each in recorded}
        kueue_names = {each.name for each in recorded} if by_kueue else set()
        if workload is not None and self.metadata.prebuilt_workload:
            name_by_shape, kueue_names = self._prebuilt_pod_sets(workload), set()

        def pod_set_of(membership: Membership) -> str:
            if membership.shape is None:
                return membership.pod_set
            if membership.kueue_role_hash in kueue_names:
                return membership.kueue_role_hash
            shape = membership.shape.hash_for(made_by_kueue=by_kueue)
            return name_by_shape.get(shape, shape[:POD_SET_NAME_LENGTH])

        return self._members.split(pod_set_of)

    def _prebuilt_pod_sets(self, workload: JobWorkload) -> dict[str, str]:
        """Find for each shape of waiting member a pod set with its demand. The rest need not be recorded."""
        waiting = self._members.where(lambda state: state.is_waiting)
        unused, names = list(workload.pod_sets), {}
        for shape, pods in islice(waiting.split(lambda membership: membership.shape).items(), MAX_POD_SETS):
            demand = demand_as_written(pods.eldest().to_json())
            fitting = [each for each in unused if demand_as_written(each.template) == demand]
            if shape is not None and fitting:
                chosen = next((each for each in fitting if each.count == len(pods)), fitting[0])
                unused.remove(chosen)
                names[shape.hash_for(made_by_kueue=workload.made_by_kueue)] = chosen.name
        return names

    def _add_new_members_as_owners(self, workload: JobWorkload | None) -> JobAction | None:
        """Make every member an owner of the Workload, since Kubernetes deletes it with its last owner."""
        if workload is None or self._too_varied:
            return None
        if not any(map(self._is_member, self._index.not_among(workload.owner_uids))):
            return None
        return JobAction([workload_writes.set_owners(workload, self.workload_owners())])

    def _remove_needless_finalizers(self, workload: JobWorkload | None) -> JobAction | None:
        """Let the pods be deleted that the group's result no longer depends on."""
        if workload is None and not self._has_living_pod():
            return action_for(self.remove_finalizers())
        all_places_taken = len(self._members) >= self._total

        def can_be_forgotten(state: PodState) -> bool:
            if self._has_succeeded(state) or _ends_group(state):
                return False
            return state.is_deleting or (state.has_ended and all_places_taken)

        return action_for(pod_writes.remove_finalizers(self._pods.where(can_be_forgotten)))

    def _delete_surplus(self, workload: JobWorkload | None) -> JobAction | None:
        """Delete the newest waiting members beyond the total count or, once admitted, their pod set's."""
        if workload is None or not workload.has_quota:
            surplus = _surplus(self._members, self._total)
        else:
            by_pod_set = self._members_by_pod_set(workload)
            surplus = []
            for name, count in workload.counts().items():
                surplus += _surplus(by_pod_set.get(name, Pods()), count)
        if not surplus:
            return None
        names = ", ".join(pod.key.name for pod in surplus[:_MAX_NAMES_IN_EVENT])
        event = Event("ExcessPodDeleted", f"Excess pod deleted: {names}")
        return JobAction(pod_writes.delete_pods(surplus), event, destructive=True)


def _room_for_waiting(members: Pods, places: int) -> int:
    """Count the places that are left for the waiting members, once those senior to them have theirs."""
    senior = members.where(lambda state: state.comes_first and not state.is_gated)
    return max(0, places - len(senior))


def _surplus(members: Pods, places: int) -> list[GatedPod]:
    """Return the waiting members for which no place is left."""
    waiting = members.where(lambda state: state.is_waiting)
    room = _room_for_waiting(members, places)
    return list(waiting)[room:] if len(waiting) > room else []


def _ends_group(state: PodState) -> bool:
    """Whether the pod has ended and asked not to be replaced, so that the group ends with its last pod."""
    return state.has_ended and not state.is_retriable
