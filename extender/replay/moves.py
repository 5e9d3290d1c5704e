"""Consolidation in the timed mode. A moved pod stops at once, and starts again in its new place."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from extender.consolidation.pods import CardPod
from extender.engine import Engine
from extender.placement.ledger.bookings import Placement
from extender.placement.ledger.entries import PodSetKey
from extender.replay.scenario import Pod
from extender.values.objects import key_of
from extender.values.selectors import NodeRules
from extender.values.steps import run_to_end

_RATE_SECONDS = 60


def card_pod(number: int, pod: Pod, rules: NodeRules, since: float) -> CardPod:
    """Describe a pod of the trace to consolidation. Its replacement has the same number."""
    key = key_of(pod.source.obj)
    return CardPod(key, str(number), f"{key}/{number}", pod.request, rules, since, pod.priority)


class Moves:
    """Tells the consolidator of the running pods, and carries out its plans. Turned off, it does nothing."""

    def __init__(self, engine: Engine, pods: Sequence[Pod]) -> None:
        self._engine = engine
        self._consolidator = engine.consolidator
        self._settings = settings = engine.consolidator.settings
        self._pods = pods
        self._searched_at = -math.inf
        self._changed_at = -math.inf
        # For this long after the last change, time alone can make a move possible.
        self._lag = max(settings.wait_seconds, settings.rest_seconds, _RATE_SECONDS) + settings.search_seconds

    def next_round(self) -> float:
        """Return when to search for moves, if nothing else happens before."""
        due = self._searched_at + self._settings.search_seconds
        if not self._settings.enabled or due > self._changed_at + self._lag:
            return math.inf
        is_work_waiting = self._consolidator.waiting_pods or any(self._engine.queues.pending.values())
        return due if is_work_waiting else math.inf

    def arrived(self, now: float) -> None:
        self._changed_at = now

    def started(self, number: int, now: float) -> None:
        pod, entry = self._pods[number], self._engine.pods.entry(str(number))
        if self._settings.enabled and pod.request.slices and entry is not None:
            record = card_pod(number, pod, self._rules_of(pod, entry.pod_set), now)
            running = replace(
                record, pod_set=entry.pod_set, is_movable=pod.is_movable, is_serving=pod.is_serving
            )
            self._consolidator.set_pod(record.uid, running)
        self._changed_at = now

    def stopped(self, number: int, now: float) -> None:
        self._consolidator.set_pod(str(number), None)
        self._changed_at = now

    def make(self, now: float) -> Iterator[tuple[int, Placement]]:
        """Run a round if one is due, and yield the pods that it moves."""
        if not self._settings.enabled or now < self._searched_at + self._settings.search_seconds:
            return
        self._searched_at, consolidator, bookings = now, self._consolidator, self._engine.pods
        consolidator.end_finished_plans()
        for work in run_to_end(consolidator.begin_round()):
            if (proposal := run_to_end(consolidator.propose(work))) is None:
                continue
            if not consolidator.is_within_rate_limit(proposal):
                return
            run_to_end(consolidator.commit(proposal))
            for _, move in consolidator.due_evictions():
                pod_set = consolidator.pods[move.uid].pod_set
                self.stopped(int(move.uid), now)
                bookings.release(move.uid)
                bookings.bound(move.uid, move.place, pod_set)
                self.started(int(move.uid), now)
                yield int(move.uid), Placement(move.place, ())

    def _rules_of(self, pod: Pod, pod_set: PodSetKey | None) -> NodeRules:
        """Return a pod's rules, with those of the flavors that it was admitted on."""
        queues = self._engine.queues
        if pod_set is None or (workload := queues.entries[pod_set.workload].workload).admission is None:
            return pod.rules
        flavors = workload.admission.assignment_of(pod_set.pod_set).flavors.values()
        return queues.catalog.rules_on(workload.pod_set(pod_set.pod_set).rules, flavors)
