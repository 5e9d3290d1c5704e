"""What is due for one Workload object now: our decisions, time limits, stop policies and requeueing."""

import math
from dataclasses import dataclass, field

from extender.queueing import transitions
from extender.queueing.pending import Wait
from extender.queueing.release import PAST_SECONDS, release_reservation
from extender.queueing.settings import WaitForPodsReady
from extender.queueing.state import Queues
from extender.values.conditions import find_condition, is_true, set_condition
from extender.values.events import Event
from extender.values.objects import Json, key_of
from extender.values.timestamps import format_time, parse_time

# The creator of a Workload without an owner has this long to stop its work and clear the admission itself.
OWNERLESS_GRACE_SECONDS = 5
_TARGET = "DeactivationTarget"
_TIME_LIMIT = "MaximumExecutionTimeExceeded"


@dataclass
class Review:
    events: list[Event] = field(default_factory=list)
    deactivate: bool = False  # `spec.active` has to be set to false
    again_at: float = math.inf


def review(obj: Json, queues: Queues, pods_ready: WaitForPodsReady | None, now: float) -> Review:
    """Change the object's status in place. `queues` must have been given this version of it."""
    return _Reviewer(obj, queues, pods_ready, now).run()


class _Reviewer:
    def __init__(self, obj: Json, queues: Queues, pods_ready: WaitForPodsReady | None, now: float) -> None:
        self._obj = obj
        self._queues = queues
        self._pods_ready = pods_ready
        self._now = now
        self._key = key_of(obj)
        self._workload = queues.workloads[self._key]
        self._result = Review()

    def run(self) -> Review:
        obj, workload = self._obj, self._workload
        if is_true(obj, "Finished"):
            return self._result
        if not obj["spec"].get("active", True):
            self._deactivated()
        elif is_true(obj, _TARGET):
            self._result.deactivate = True
        elif workload.admission is None:
            self._waiting()
        elif not workload.evicted:
            self._reserving(workload.admission.cluster_queue)
        if workload.evicted and not workload.has_pods and self._passed("Evicted", OWNERLESS_GRACE_SECONDS):
            release_reservation(obj, self._now)
        return self._result

    def _deactivated(self) -> None:
        obj = self._obj
        target, evicted = find_condition(obj, _TARGET), find_condition(obj, "Evicted") or {}
        if target is not None:
            obj["status"]["conditions"].remove(target)
        if evicted.get("status") != "True" or not evicted["reason"].startswith("Deactivated"):
            message = "The workload is deactivated" + (f" due to {target['message']}" if target else "")
            self._evict("Deactivated", message, target["reason"] if target else "")
            obj["status"].pop("requeueState", None)
        if self._workload.admission is None:
            evicted = find_condition(obj, "Evicted") or {}
            set_condition(obj, "Requeued", False, evicted["reason"], evicted["message"], self._now)

    def _waiting(self) -> None:
        queues, workload = self._queues, self._workload
        if (requeued := find_condition(self._obj, "Requeued")) is not None and requeued["status"] == "False":
            self._requeue(requeued["reason"])
        elif decision := queues.assumed.get(self._key):
            self._result.events += transitions.admit(self._obj, decision, self._now)
            if self._pods_ready and workload.has_pods and not find_condition(self._obj, "PodsReady"):
                message = "Not all pods are ready or succeeded"
                set_condition(self._obj, "PodsReady", False, "WaitForStart", message, self._now)
        elif not workload.waiting:
            return
        elif message := queues.catalog.why_inadmissible(workload.queue):
            transitions.explain(self._obj, "Inadmissible", Wait(message), self._now)
        elif wait := Wait(workload.problem) if workload.problem else queues.wait_of(self._key):
            self._result.events += transitions.explain(self._obj, "Pending", wait, self._now)
        elif (find_condition(self._obj, "QuotaReserved") or {}).get("reason") == "Inadmissible":
            transitions.explain(
                self._obj, "Pending", Wait("Waiting for its turn in the ClusterQueue"), self._now
            )

    def _requeue(self, reason: str) -> None:
        status = self._obj["status"]
        cluster_queue, local_queue = self._stop_policies(
            self._queues.catalog.cluster_queue_of(self._workload.queue)
        )
        if reason.startswith("Deactivated"):
            if reason.endswith(_TIME_LIMIT):  # Else it would be deactivated again at once.
                for name in PAST_SECONDS:
                    status.pop(name, None)
            self._requeued("Reactivated", "The workload was reactivated")
        elif reason == "ClusterQueueStopped":
            if cluster_queue == "None":
                self._requeued("ClusterQueueRestarted", "The ClusterQueue was restarted after being stopped")
        elif reason == "LocalQueueStopped":
            if local_queue == "None":
                self._requeued("LocalQueueRestarted", "The LocalQueue was restarted after being stopped")
        elif not (at := (status.get("requeueState") or {}).get("requeueAt")) or self._reached(parse_time(at)):
            (status.get("requeueState") or {}).pop("requeueAt", None)
            self._requeued("BackoffFinished", "The workload backoff was finished")

    def _reserving(self, cluster_queue: str) -> None:
        obj = self._obj
        policies = self._stop_policies(cluster_queue)
        if decision := self._queues.assumed_evictions.get(self._key):
            self._result.events += transitions.preempt(obj, decision, self._now)
        elif policies[0] == "HoldAndDrain":
            self._evict("ClusterQueueStopped", "The ClusterQueue is stopped")
        elif policies[1] == "HoldAndDrain":
            self._evict("LocalQueueStopped", "The LocalQueue is stopped")
        elif self._workload.admitted:
            limit = obj["spec"].get("maximumExecutionTimeSeconds")
            past = max(obj["status"].get(name) or 0 for name in PAST_SECONDS)
            if limit and self._passed("Admitted", limit - past):
                self._target(_TIME_LIMIT, "exceeding the maximum execution time")
            elif self._pods_ready is not None and not self._workload.pods_ready:
                self._await_pods(self._pods_ready)

    def _await_pods(self, settings: WaitForPodsReady) -> None:
        condition = find_condition(self._obj, "PodsReady")
        if condition is None and not self._workload.has_pods:
            return
        cause = (
            "WaitForRecovery" if condition and condition["reason"] == "WaitForRecovery" else "WaitForStart"
        )
        since, timeout = (
            ("Admitted", settings.timeout)
            if cause == "WaitForStart"
            else ("PodsReady", settings.recovery_timeout)
        )
        if not timeout or not self._passed(since, timeout):
            return
        count = (self._obj["status"].get("requeueState") or {}).get("count", 0) + 1
        if settings.backoff_limit_count is not None and count > settings.backoff_limit_count:
            self._target("RequeuingLimitExceeded", "exceeding the maximum number of re-queuing retries")
            return
        backoff = min(settings.backoff_base_seconds * 2 ** min(count - 1, 32), settings.backoff_max_seconds)
        self._obj["status"]["requeueState"] = {
            "count": count,
            "requeueAt": format_time(math.ceil(self._now + backoff)),
        }
        self._evict("PodsReadyTimeout", f"Exceeded the PodsReady timeout {self._key}", cause)

    def _stop_policies(self, cluster_queue: str) -> tuple[str, str]:
        catalog = self._queues.catalog
        cluster, local = (
            catalog.cluster_queues.get(cluster_queue),
            catalog.local_queues.get(self._workload.queue),
        )
        return cluster.stop_policy if cluster else "None", local.stop_policy if local else "None"

    def _passed(self, condition: str, seconds: float) -> bool:
        # The timestamp is cut to whole seconds, and nobody should get less time than they were promised.
        since = parse_time((find_condition(self._obj, condition) or {})["lastTransitionTime"]) + 1
        return self._reached(since + seconds)

    def _reached(self, moment: float) -> bool:
        if moment > self._now:
            self._result.again_at = min(self._result.again_at, moment)
        return moment <= self._now

    def _evict(self, reason: str, message: str, cause: str = "") -> None:
        self._result.events += transitions.evict(self._obj, reason, message, self._now, cause)

    def _target(self, reason: str, message: str) -> None:
        """The cause goes into the status first, so that it outlives a crash before the spec is written."""
        set_condition(self._obj, _TARGET, True, reason, message, self._now)

    def _requeued(self, reason: str, message: str) -> None:
        set_condition(self._obj, "Requeued", True, reason, message, self._now)
