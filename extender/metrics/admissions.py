"""Kueue's counters and histograms, and the log's lines for the same decisions.

They follow the API server, so a failed write counts nothing.
"""

import time
from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Histogram

from extender.engine import Engine
from extender.metrics.decisions import log_admission, log_eviction
from extender.metrics.queues import ROLE
from extender.queueing.admission.outcomes import Eviction
from extender.queueing.model.status import ConditionType, WorkloadStatus
from extender.queueing.model.status_json import read_status
from extender.queueing.notices import AttemptEnded, PreemptionStored
from extender.sync.queues import QueueSync
from extender.values.conditions import is_true
from extender.values.objects import Json, Key
from extender.values.timestamps import parse_time

_WAIT_BUCKETS = (1, *(2.5 * 2**power for power in range(13)))
_BY_QUEUE = ("cluster_queue", "priority_class")


class Admissions:
    """Counts each of a Workload's conditions when it turns true, and the cycle's attempts."""

    def __init__(
        self, registry: CollectorRegistry, engine: Engine, sync: QueueSync, admitting: Callable[[], bool]
    ) -> None:
        def counter(name: str, description: str, *names: str) -> Counter:
            return Counter(f"kueue_{name}", description, (*names, *ROLE), registry=registry)

        def wait(name: str, description: str) -> Histogram:
            names = (*_BY_QUEUE, *ROLE)
            return Histogram(f"kueue_{name}", description, names, registry=registry, buckets=_WAIT_BUCKETS)

        self._admitting = admitting
        self._catalog = engine.queues.catalog
        self._true: dict[Key, tuple[ConditionType, ...]] = {}  # the conditions that held when last seen
        # The engine takes in a Workload's change before we do, and names its preemptor meanwhile.
        self._preemptions: dict[Key, Eviction] = {}
        self._counters = {
            ConditionType.QUOTA_RESERVED: counter(
                "quota_reserved_workloads", "Workloads that got quota.", *_BY_QUEUE
            ),
            ConditionType.ADMITTED: counter(
                "admitted_workloads", "Workloads that were admitted.", *_BY_QUEUE
            ),
            ConditionType.FINISHED: counter("finished_workloads", "Workloads that finished.", *_BY_QUEUE),
            ConditionType.EVICTED: counter(
                "evicted_workloads", "Evictions.", *_BY_QUEUE, "reason", "underlying_cause"
            ),
        }
        self._preempted = counter("preempted_workloads", "Preemptions.", "preempting_cluster_queue", "reason")
        self._waits = {
            ConditionType.QUOTA_RESERVED: wait(
                "quota_reserved_wait_time_seconds", "From being queued to getting quota."
            ),
            ConditionType.ADMITTED: wait(
                "admission_wait_time_seconds", "From being queued to being admitted."
            ),
        }
        self._check_waits = wait(
            "admission_checks_wait_time_seconds",
            "From getting quota to being admitted, where there are checks.",
        )
        self._attempts = counter("admission_attempts", "Workloads judged.", "result")
        self._durations = Histogram(
            "kueue_admission_attempt_duration_seconds",
            "The time to judge one Workload.",
            ("result", *ROLE),
            registry=registry,
        )
        sync.workloads.subscribe(self._on_workload)
        engine.bus.subscribe(AttemptEnded, self._on_attempt)
        engine.bus.subscribe(PreemptionStored, self._on_preemption)

    def _on_attempt(self, attempt: AttemptEnded) -> None:
        result = "success" if attempt.admitted else "inadmissible"
        self._attempts.labels(result, *ROLE.values()).inc()
        self._durations.labels(result, *ROLE.values()).observe(attempt.seconds)

    def _on_preemption(self, notice: PreemptionStored) -> None:
        self._preemptions[notice.key] = notice.eviction
        path = notice.eviction.preemptor_path
        self._preempted.labels(path[-1] if path else "", notice.eviction.cause.value, *ROLE.values()).inc()

    def _on_workload(self, key: Key, obj: Json | None) -> None:
        before, preemption = self._true.pop(key, ()), self._preemptions.pop(key, None)
        if obj is None or "status" not in obj:
            return
        true = tuple(kind for kind in self._counters if is_true(obj, kind))
        if true:
            self._true[key] = true
        new = [kind for kind in true if kind not in before]
        if not (new and self._admitting()):
            return
        status = read_status(obj)
        local_queue = Key(key.namespace, obj["spec"].get("queueName") or "")
        queue = self._catalog.cluster_queue_of_workload(local_queue, status.admission)
        for kind in new:
            self._count(queue, obj, status, kind)
        if ConditionType.ADMITTED in new:
            log_admission(key, local_queue.name, queue, status)
        if ConditionType.EVICTED in new:
            log_eviction(key, local_queue.name, queue, status, preemption)

    def _count(self, queue: str, obj: Json, status: WorkloadStatus, kind: ConditionType) -> None:
        values = [queue, (obj["spec"].get("priorityClassRef") or {}).get("name", "")]
        if kind is ConditionType.EVICTED:
            reason, _, cause = status.reason(kind).partition("DueTo")  # Kueue's form for these reasons
            values += [reason, cause]
        self._counters[kind].labels(*values, *ROLE.values()).inc()
        if kind in self._waits:
            requeued = status.conditions.get(ConditionType.REQUEUED)
            since = requeued.since if requeued else parse_time(obj["metadata"]["creationTimestamp"])
            self._waits[kind].labels(*values, *ROLE.values()).observe(max(0, time.time() - since))
        reserved = status.conditions.get(ConditionType.QUOTA_RESERVED)
        if kind is ConditionType.ADMITTED and status.admission_checks and reserved:
            self._check_waits.labels(*values, *ROLE.values()).observe(max(0, time.time() - reserved.since))
