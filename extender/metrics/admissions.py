"""Kueue's counters and histograms. They follow the API server, so a failed write counts nothing."""

import re
import time
from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Histogram

from extender.controllers.stage import QueueStage
from extender.metrics.queues import ROLE
from extender.queueing.cycle import Step
from extender.values.conditions import find_condition
from extender.values.objects import Json, Key
from extender.values.timestamps import parse_time

_WAIT_BUCKETS = (1, *(2.5 * 2**power for power in range(13)))
_BY_QUEUE = ("cluster_queue", "priority_class")
_PREEMPTOR = re.compile(r"preemptor path: \S*/([^/;]+);")


class Admissions:
    def __init__(self, registry: CollectorRegistry, stage: QueueStage, admitting: Callable[[], bool]) -> None:
        def counter(name: str, description: str, *names: str) -> Counter:
            return Counter(f"kueue_{name}", description, (*names, *ROLE), registry=registry)

        def wait(name: str, description: str) -> Histogram:
            names = (*_BY_QUEUE, *ROLE)
            return Histogram(f"kueue_{name}", description, names, registry=registry, buckets=_WAIT_BUCKETS)

        self._admitting = admitting
        self._catalog = stage.sync.queues.catalog
        self._true: dict[Key, tuple[str, ...]] = {}  # the conditions that held when last seen
        self._counters = {
            "QuotaReserved": counter("quota_reserved_workloads", "Workloads that got quota.", *_BY_QUEUE),
            "Admitted": counter("admitted_workloads", "Workloads that were admitted.", *_BY_QUEUE),
            "Finished": counter("finished_workloads", "Workloads that finished.", *_BY_QUEUE),
            "Evicted": counter("evicted_workloads", "Evictions.", *_BY_QUEUE, "reason", "underlying_cause"),
            "Preempted": counter("preempted_workloads", "Preemptions.", "preempting_cluster_queue", "reason"),
        }
        self._waits = {
            "QuotaReserved": wait("quota_reserved_wait_time_seconds", "From being queued to getting quota."),
            "Admitted": wait("admission_wait_time_seconds", "From being queued to being admitted."),
        }
        self._attempts = counter("admission_attempts", "Workloads judged.", "result")
        self._durations = Histogram(
            "kueue_admission_attempt_duration_seconds",
            "The time to judge one Workload.",
            ("result", *ROLE),
            registry=registry,
        )
        stage.sync.workloads.subscribe(self._on_workload)
        stage.on_step = self._on_step

    def _on_step(self, step: Step, seconds: float) -> None:
        result = "success" if step.admitted else "inadmissible"
        self._attempts.labels(result, *ROLE.values()).inc()
        self._durations.labels(result, *ROLE.values()).observe(seconds)

    def _on_workload(self, key: Key, obj: Json | None) -> None:
        before = self._true.pop(key, ())
        conditions = ((obj or {}).get("status") or {}).get("conditions") or ()
        true = {each["type"]: each for each in conditions if each["status"] == "True"}
        if obj is None or not true:
            return
        self._true[key] = now = tuple(kind for kind in self._counters if kind in true)
        for kind in now if self._admitting() else ():
            if kind not in before:
                self._count(key, obj, true[kind])

    def _count(self, key: Key, obj: Json, condition: Json) -> None:
        kind, spec = condition["type"], obj["spec"]
        queue = (obj["status"].get("admission") or {}).get("clusterQueue")
        queue = queue or self._catalog.cluster_queue_of(Key(key.namespace, spec.get("queueName") or ""))
        values = [queue, (spec.get("priorityClassRef") or {}).get("name", "")]
        if kind == "Evicted":
            reason, _, cause = condition["reason"].partition("DueTo")
            values += [reason, cause]
        elif kind == "Preempted":
            preemptor = _PREEMPTOR.search(condition["message"])
            values = [preemptor[1] if preemptor else "", condition["reason"]]
        self._counters[kind].labels(*values, *ROLE.values()).inc()
        if kind in self._waits:
            requeued = find_condition(obj, "Requeued")
            since = requeued["lastTransitionTime"] if requeued else obj["metadata"]["creationTimestamp"]
            self._waits[kind].labels(*values, *ROLE.values()).observe(max(0, time.time() - parse_time(since)))
