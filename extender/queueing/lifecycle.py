"""What is due for one Workload's status now: our decisions, time limits, stop policies and requeueing."""

import math
from dataclasses import dataclass, field, replace

from extender.queueing.admission.outcomes import Eviction
from extender.queueing.checking import describe_checks, with_listed_checks, with_reason_to_wait
from extender.queueing.domains import unmet_preferences, with_held_domains
from extender.queueing.entries import Assumption, WorkloadEntry
from extender.queueing.manager import QueueManager
from extender.queueing.model import status_changes
from extender.queueing.model.admission_checks import are_all_ready, has_failed_check, retry_time
from extender.queueing.model.status import CheckState, ConditionType, EvictionKind, WorkloadStatus
from extender.queueing.model.status_changes import (
    ADMISSION_CHECK,
    ADOPTED,
    DEACTIVATED,
    NODE_FAILURES,
    PREEMPTED,
    WAIT_FOR_RECOVERY,
    WAIT_FOR_START,
)
from extender.queueing.model.workloads import Workload, top_up_key
from extender.queueing.resizing import resized
from extender.queueing.settings import WaitForPodsReady
from extender.queueing.stored_nominations import nomination_to_store
from extender.queueing.wording import describe_eviction, describe_wait
from extender.values.conditions import MAX_MESSAGE
from extender.values.events import Event
from extender.values.objects import Key

# The creator of a Workload without an owner has this long to stop its work and clear the admission itself.
OWNERLESS_GRACE_SECONDS = 5

# After a takeover, the job controllers have this long to correct a PodsReady that went stale meanwhile.
_CATCH_UP_SECONDS = 60

_TIME_LIMIT = "MaximumExecutionTimeExceeded"
_GATED = "AdmissionGated"
_PLACES_LOST = "Some of its pods have lost their places, and no others were found"


@dataclass
class StatusUpdate:
    status: WorkloadStatus
    events: list[Event] = field(default_factory=list)  # to record once the status is stored
    preemptor_event: tuple[Workload, Event] | None = None  # the same, on another Workload
    deactivate: bool = False  # `spec.active` has to be set to false
    again_at: float = math.inf  # when time alone will call for another update


def next_status(
    manager: QueueManager, key: Key, status: WorkloadStatus, pods_ready: WaitForPodsReady | None, now: float
) -> StatusUpdate:
    """Work out the status that a Workload should have. `status` is of the version that the manager has."""
    return _Lifecycle(manager, manager.entries[key], status, pods_ready, now).run()


class _Lifecycle:
    """Builds one `StatusUpdate`."""

    def __init__(
        self,
        manager: QueueManager,
        entry: WorkloadEntry,
        status: WorkloadStatus,
        pods_ready: WaitForPodsReady | None,
        now: float,
    ) -> None:
        self._manager = manager
        self._entry = entry
        self._workload = entry.workload
        self._status = status
        self._pods_ready = pods_ready
        self._now = now
        self._update = StatusUpdate(status)

    def run(self) -> StatusUpdate:
        workload = self._workload
        if self._status.is_true(ConditionType.FINISHED):
            return self._update
        if workload.admission is None and (self._status.admission or self._status.held_cards):
            self._status = status_changes.without_admission(self._status)  # Another controller has ended it.
        elif not workload.active:
            self._on_deactivated()
        elif self._status.is_true(ConditionType.DEACTIVATION_TARGET):
            self._update.deactivate = True
        elif workload.admission is None:
            self._on_waiting()
        elif not workload.evicted:
            self._on_reserving(workload.admission.cluster_queue)
        if (
            workload.evicted
            and not workload.has_pods
            and self._passed(ConditionType.EVICTED, OWNERLESS_GRACE_SECONDS)
        ):
            self._status = status_changes.release_quota(self._status, self._now)
        if self._status.admission is not None and not workload.evicted:
            admission = with_held_domains(
                self._manager.workload_holds.holds, self._entry, self._status.admission
            )
            self._status = replace(self._status, admission=admission)
        nomination = nomination_to_store(self._manager.nominations, self._entry)
        if nomination != self._status.nomination:
            self._status = replace(self._status, nomination=nomination)
        return replace(self._update, status=self._status)

    def _on_deactivated(self) -> None:
        target = self._status.conditions.get(ConditionType.DEACTIVATION_TARGET)
        status = self._status = self._status.without_condition(ConditionType.DEACTIVATION_TARGET)
        if not (
            status.is_true(ConditionType.EVICTED)
            and status.reason(ConditionType.EVICTED).startswith(DEACTIVATED)
        ):
            message = "The workload is deactivated" + (f" due to {target.message}" if target else "")
            self._evict(DEACTIVATED, message, target.reason if target else "")
            self._status = replace(self._status, requeue_count=0, requeue_at=None)
        if self._workload.admission is None:
            evicted = self._status.conditions[ConditionType.EVICTED]
            self._set(ConditionType.REQUEUED, False, evicted.reason, evicted.message)

    def _on_waiting(self) -> None:
        entry, workload = self._entry, self._workload
        if self._status.is_false(ConditionType.REQUEUED):
            self._requeue(self._status.reason(ConditionType.REQUEUED))
        elif self._status.requeue_at is not None:  # An owner of another kind may leave Requeued unset.
            self._end_backoff()
        elif entry.assumption is not None:
            self._reserve_quota(entry.assumption)
            if are_all_ready(self._status) and not entry.assumption.awaits_nodes:
                self._admit(entry.assumption.admission.cluster_queue)  # So one write does both.
        elif workload.waiting and has_failed_check(self._status):
            self._on_failed_check()
        elif workload.waiting:
            self._status = with_listed_checks(self._manager, entry, self._status, self._now)
            self._say_why_it_waits()

    def _say_why_it_waits(self) -> None:
        entry, workload = self._entry, self._workload
        if workload.gated_by:
            self._await_gate(workload.gated_by)
        elif message := self._manager.catalog.why_inadmissible(workload.queue):
            self._explain("Inadmissible", message)
        elif entry.setback is not None:
            self._warn(entry.setback.reason, entry.setback.message)
        elif workload.problem:
            self._warn("Pending", workload.problem)
        elif (no_fit := self._manager.no_fit_of(workload.key)) is not None:
            if self._warn("Pending", describe_wait(no_fit, entry.nomination)) and no_fit.requests is not None:
                self._status = replace(self._status, resource_requests=no_fit.requests)
        elif self._status.reason(ConditionType.QUOTA_RESERVED) not in ("", "Pending"):
            self._explain("Pending", "Waiting for its turn in the ClusterQueue")

    def _await_gate(self, controllers: str) -> None:
        if self._status.reason(ConditionType.QUOTA_RESERVED) != _GATED:
            self._update.events.append(Event(_GATED, f"Workload admission is gated by: {controllers:.1000}"))
        self._explain(_GATED, f"Admission is gated by: {controllers}")

    def _reserve_quota(self, assumption: Assumption) -> None:
        requeued = self._status.conditions.get(ConditionType.REQUEUED)
        waited = max(0, self._now - (requeued.since if requeued else self._workload.created_at))
        self._status = status_changes.reserve_quota(
            self._status, assumption.admission, assumption.held_cards, self._now
        )
        self._status = with_listed_checks(self._manager, self._entry, self._status, self._now)
        message = self._status.message(ConditionType.QUOTA_RESERVED)
        self._update.events.append(
            Event("QuotaReserved", f"{message}, wait time since queued was {waited:.0f}s")
        )
        self._update.events += unmet_preferences(self._manager.catalog, self._workload, assumption.admission)

    def _admit(self, cluster_queue: str) -> None:
        waited = int(max(0, self._now - self._status.conditions[ConditionType.QUOTA_RESERVED].since))
        self._status = status_changes.admit(self._status, self._now)
        message = f"Admitted by ClusterQueue {cluster_queue}, wait time since reservation was {waited}s"
        self._update.events.append(Event("Admitted", message))
        if (
            self._pods_ready
            and self._workload.has_pods
            and ConditionType.PODS_READY not in self._status.conditions
        ):
            self._status = status_changes.await_pods(self._status, self._now)

    def _admit_if_ready(self, cluster_queue: str) -> None:
        """Admit a Workload that has quota, once its checks are Ready and it has its places."""
        entry, queue = self._entry, self._manager.catalog.cluster_queues.get(cluster_queue)
        if entry.first_places is not None:
            self._status = replace(self._status, held_cards=entry.first_places)
        if self._must_give_back():
            self._evict(NODE_FAILURES, _PLACES_LOST)
        elif not (entry.has_places and are_all_ready(self._status)):
            self._status = with_reason_to_wait(self._manager, entry, self._status, self._now)
        elif queue and not queue.unsupported and self._status.is_true(ConditionType.QUOTA_RESERVED):
            self._admit(cluster_queue)

    def _on_failed_check(self) -> None:
        """Deactivate a Workload that a check has rejected, or send it back for as long as the checks ask."""
        if rejected := self._status.checks_in(CheckState.REJECTED):
            message = describe_checks(rejected)
            self._deactivate(ADMISSION_CHECK, message)
            event = Event("AdmissionCheckRejected", f"Deactivated due to {message}", warning=True)
            self._update.events.append(event)
            return
        retrying = self._status.checks_in(CheckState.RETRY)
        if retry_time(retrying) > self._now:
            self._status = replace(self._status, requeue_at=retry_time(retrying))
        self._evict(ADMISSION_CHECK, f"Evicted due to {describe_checks(retrying)}")

    def _requeue(self, reason: str) -> None:
        """Put an evicted Workload back into its queue, once the cause of its eviction is over."""
        cluster_queue, local_queue = self._stop_policies(
            self._manager.catalog.cluster_queue_of(self._workload.queue)
        )
        if reason.startswith(DEACTIVATED):
            if reason.endswith(_TIME_LIMIT):  # Else it would be deactivated again at once.
                self._status = replace(self._status, past_execution_seconds=None)
            self._set(ConditionType.REQUEUED, True, "Reactivated", "The workload was reactivated")
        elif reason == "ClusterQueueStopped":
            if cluster_queue == "None":
                message = "The ClusterQueue was restarted after being stopped"
                self._set(ConditionType.REQUEUED, True, "ClusterQueueRestarted", message)
        elif reason == "LocalQueueStopped":
            if local_queue == "None":
                message = "The LocalQueue was restarted after being stopped"
                self._set(ConditionType.REQUEUED, True, "LocalQueueRestarted", message)
        else:
            self._end_backoff()

    def _end_backoff(self) -> None:
        if self._status.requeue_at is None or self._reached(self._status.requeue_at):
            self._status = replace(self._status, requeue_at=None)
            self._set(ConditionType.REQUEUED, True, "BackoffFinished", "The workload backoff was finished")

    def _on_reserving(self, cluster_queue: str) -> None:
        workload, (cluster_policy, local_policy) = self._workload, self._stop_policies(cluster_queue)
        limit, past = workload.max_execution_seconds, self._status.past_execution_seconds or 0
        self._status = with_listed_checks(self._manager, self._entry, self._status, self._now)
        if self._status.checks_in(CheckState.REJECTED):  # Any eviction would wipe the rejection out.
            self._on_failed_check()
        elif self._entry.eviction is not None:
            self._preempt(self._entry.eviction)
        elif has_failed_check(self._status):
            self._on_failed_check()
        elif cluster_policy == "HoldAndDrain":
            self._evict("ClusterQueueStopped", "The ClusterQueue is stopped")
        elif local_policy == "HoldAndDrain":
            self._evict("LocalQueueStopped", "The LocalQueue is stopped")
        elif not workload.admitted:
            self._admit_if_ready(cluster_queue)
        elif limit and self._passed(ConditionType.ADMITTED, limit - past):
            self._deactivate(_TIME_LIMIT, "exceeding the maximum execution time")
        elif self._must_give_back():
            self._evict(NODE_FAILURES, _PLACES_LOST)
        elif self._pods_ready is not None and not workload.pods_ready:
            self._await_pods(self._pods_ready)
        if workload.elastic and workload.admitted and not self._status.is_true(ConditionType.EVICTED):
            self._status, event = resized(self._manager, self._entry, self._status, self._now)
            self._update.events += [event] if event else []

    def _must_give_back(self) -> bool:
        """Whether it is a gang that has lacked places for too long, and has no victims making way."""
        top_up = self._manager.entries.get(top_up_key(self._workload.key))
        if top_up is not None and top_up.nomination is not None and not top_up.nomination.collecting:
            return False
        return self._entry.give_back_at is not None and self._reached(self._entry.give_back_at)

    def _await_pods(self, settings: WaitForPodsReady) -> None:
        """Evict a Workload whose pods are not ready in time, with a longer backoff each time."""
        unready = self._status.conditions.get(ConditionType.PODS_READY)
        if unready is None:  # Nobody has looked at its pods. Kueue does not, unless it is configured to.
            return
        if unready.reason == WAIT_FOR_RECOVERY:
            cause, timeout = WAIT_FOR_RECOVERY, settings.recovery_timeout
        else:
            cause, timeout = WAIT_FOR_START, settings.timeout
        if not timeout:
            return
        since = max(self._status.conditions[ConditionType.ADMITTED].since, unready.since)
        took_over_at = self._manager.took_over_at
        # Kueue holds no cards. Nor do we when we admit on quota alone, which may so get its time once more.
        if since < int(took_over_at) and not self._status.held_cards and unready.message != ADOPTED:
            self._status = status_changes.adopt(self._status, self._now)
            return
        if not self._reached(max(since + 1 + timeout, took_over_at + min(timeout, _CATCH_UP_SECONDS))):
            return
        count = self._status.requeue_count + 1
        if settings.backoff_limit_count is not None and count > settings.backoff_limit_count:
            self._deactivate("RequeuingLimitExceeded", "exceeding the maximum number of re-queuing retries")
            return
        backoff = min(settings.backoff_base_seconds * 2 ** min(count - 1, 32), settings.backoff_max_seconds)
        self._status = replace(self._status, requeue_count=count, requeue_at=math.ceil(self._now + backoff))
        self._evict("PodsReadyTimeout", f"Exceeded the PodsReady timeout {self._workload.key}", cause)

    def _stop_policies(self, cluster_queue: str) -> tuple[str, str]:
        """Return the ClusterQueue's stop policy and the LocalQueue's."""
        cluster = self._manager.catalog.cluster_queues.get(cluster_queue)
        local = self._manager.catalog.local_queues.get(self._workload.queue)
        return cluster.stop_policy if cluster else "None", local.stop_policy if local else "None"

    def _passed(self, condition: ConditionType, seconds: float) -> bool:
        # The timestamp is cut to whole seconds, and nobody should get less time than they were promised.
        return self._reached(self._status.conditions[condition].since + 1 + seconds)

    def _reached(self, moment: float) -> bool:
        """Whether the moment has come. If not, ask to be called again when it has."""
        if moment > self._now:
            self._update.again_at = min(self._update.again_at, moment)
        return moment <= self._now

    def _preempt(self, eviction: Eviction) -> None:
        message = describe_eviction(eviction, self._workload.key.namespace)
        self._set(ConditionType.PREEMPTED, True, eviction.cause.value, message)
        self._evict(PREEMPTED, message)
        self._update.events.append(Event(PREEMPTED, message))
        if eviction.preemptor is not None:
            victim, queue = self._workload, eviction.victim_path[-1]
            is_neighbour = victim.key.namespace == eviction.preemptor.key.namespace
            name = victim.key if is_neighbour else "of another namespace"
            message = f"Preempted workload {name} (UID: {victim.uid}) in ClusterQueue {queue}"
            self._update.preemptor_event = eviction.preemptor, Event("PreemptedWorkload", message)

    def _evict(self, reason: str, message: str, cause: str = "") -> None:
        self._status = status_changes.evict(self._status, EvictionKind(reason, cause), message, self._now)
        self._update.events.append(
            Event(f"EvictedDueTo{self._status.reason(ConditionType.EVICTED)}", message)
        )

    def _deactivate(self, reason: str, message: str) -> None:
        """Begin a deactivation. The cause is stored before the spec is changed, to outlive a crash."""
        self._set(ConditionType.DEACTIVATION_TARGET, True, reason, message)

    def _warn(self, reason: str, message: str) -> bool:
        """Say why the Workload waits, with an event too if that is new. Returns whether it is."""
        before = self._status
        self._explain(reason, message)
        if self._status != before:
            self._update.events.append(Event(reason, message[:MAX_MESSAGE], warning=True))
        return self._status != before

    def _explain(self, reason: str, message: str) -> None:
        self._set(ConditionType.QUOTA_RESERVED, False, reason, message[:MAX_MESSAGE])

    def _set(self, kind: ConditionType, status: bool, reason: str, message: str) -> None:
        self._status = self._status.with_condition(kind, status, reason, message, self._now)
