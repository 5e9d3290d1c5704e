"""The admission cycle. The server and the replay drive it alike:

    queues = Queues(holds)          # then set_flavor, set_cluster_queue, set_local_queue, set_namespace...
    cycle = Cycle(queues, placer, settings)
    queues.set_workload(key, read_workload(obj, templates, settings))
    while (step := cycle.step(now)) is not None:
        ...

Each step judges one Workload. Its decisions take effect in `queues` and in the ledger at once. The driver
writes them onto the Workload objects (`queueing.lifecycle`), and passes the results to `set_workload`.
A pod takes over its hold through `Decider` or `Holds.bound`, under `workload.pod_set_key(name)`.
"""

from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from extender.placement.placer import Placer
from extender.placement.refusals import Refusals
from extender.queueing.assessment import Assessor, Verdict
from extender.queueing.flavors import Pricing
from extender.queueing.model.queues import ClusterQueue, Usage
from extender.queueing.model.workloads import Workload
from extender.queueing.pending import Line, Wait
from extender.queueing.quota import supposing
from extender.queueing.settings import QueueingSettings
from extender.queueing.state import Admitted, Queues
from extender.values.objects import Key

_REPLAN_SECONDS = 10  # A victim can get stuck, and nothing announces that.
_DEPARTURE_SECONDS = 30  # for the pod watch to show that an evicted Workload's pods are terminating
_MESSAGES_REFRESHED = 32  # Further back in a line, a message with older figures is not worth a write.


class Step(NamedTuple):
    admitted: Key | None = None
    evicted: tuple[Key, ...] = ()
    waiting: tuple[Key, ...] = ()  # those whose `Queues.wait_of` is new


class Cycle:
    def __init__(
        self,
        queues: Queues,
        placer: Placer,
        settings: QueueingSettings,
        terminating: Callable[[], Iterable[str]] = tuple,
    ) -> None:
        """`terminating` gives the owners of bookings whose pods are on their way out."""
        self._queues = queues
        self._placer = placer
        self._settings = settings
        self._terminating = terminating
        self._assessor = Assessor(
            queues, Pricing(placer, queues.catalog, settings), Refusals(placer), self._leaving
        )
        self._heads: deque[str] = deque()
        self._borrowers: list[tuple[int, object, str]] = []
        self._last_call = False
        self._freed: set[str] = set()
        self._crowded: set[str] = set()
        self._nodes_revision = placer.ledger.nodes_revision
        self._departing: dict[str, float] = {}
        self._owed: dict[str, tuple[Line, Usage]] = {}
        self._starving: dict[str, Key] = {}
        placer.ledger.on_room(self._freed.add)

    def step(self, now: float) -> Step | None:
        """Judge the next Workload. None: there is nothing to try until a change or a `tick`."""
        self._catch_up(now)
        waiting = self._settings.wait_for_pods_ready
        if waiting and waiting.block_admission and self._queues.unready:
            return None
        while self._heads or self._next_heads():
            name = self._heads.popleft()
            if (line := self._head(name)) is not None:
                self._queues.due.add(name)
                return self._judge(self._queues.catalog.cluster_queues[name], line, now)
        return None

    def tick(self, now: float) -> None:
        """Call about once a second, for what depends on time alone."""
        queues = self._queues
        for key, claim in list(queues.claims.items()):
            queue = queues.catalog.cluster_queues.get(name := claim.admission.cluster_queue)
            if queue is None or queues.catalog.why_inactive(queue):
                queues.forget(key)
            elif now - claim.at >= _REPLAN_SECONDS and (line := queues.pending[name].line_of(key)):
                queues.pending[name].unpark(line)
                queues.due.add(name)
        if (patience := self._settings.starvation_seconds) is not None:
            for name, pending in queues.pending.items():
                self._find_starving(name, pending.parked(), now - patience)

    def check_holds(self, node: str) -> None:
        """A pod has come to the node without asking us, and may have spoiled a hold there."""
        self._crowded.add(node)

    def _find_starving(self, name: str, lines: Iterable[Line], since: float) -> None:
        """One Workload of a queue at a time collects room: the first overdue one that could ever fit."""
        if self._starving.get(name) in self._queues.claims:
            return
        self._starving.pop(name, None)
        overdue = (line for line in lines if line.workloads[0].queued_at <= since and not line.hopeless)
        # In turns, since every change gives the hopeless ones another try.
        if line := min(overdue, key=lambda line: (line.collections, line.workloads[0].order), default=None):
            line.collections += 1
            self._starving[name] = line.workloads[0].key
            self._queues.pending[name].unpark(line)
            self._queues.due.add(name)

    def _catch_up(self, now: float) -> None:
        queues, ledger = self._queues, self._placer.ledger
        self._departing = {owner: until for owner, until in self._departing.items() if until > now}
        self._departing |= dict.fromkeys(queues.just_released, now + _DEPARTURE_SECONDS)
        queues.just_released.clear()
        if self._freed or self._crowded:  # Those already admitted come first.
            queues.holds.repair(self._freed | self._crowded)
            self._crowded.clear()
        if self._freed:
            self._freed.clear()
            queues.retry_for_room()
        if self._nodes_revision != ledger.nodes_revision and not self._heads:
            self._nodes_revision = ledger.nodes_revision
            queues.retry(queues.pending)  # Charges depend on the cards too.
        for name, (line, _) in list(self._owed.items()):
            queue = queues.catalog.cluster_queues.get(name)
            if not (line.workloads and queue and queue.strict_fifo) or queues.catalog.why_inactive(queue):
                self._forgive(name)

    def _forgive(self, name: str) -> None:
        """Let borrowers have what was being kept for the head of this queue."""
        if self._owed.pop(name, None):
            self._queues.retry(other for other in self._queues.reservations.family(name) if other != name)

    def _next_heads(self) -> bool:
        """A round takes one head from each ClusterQueue, and those that would borrow go last."""
        self._last_call = bool(self._borrowers)
        if self._borrowers:
            self._heads += (name for *_, name in sorted(self._borrowers))
            self._borrowers.clear()
            return True
        heads = [(line.workloads[0].order, name) for name in self._queues.due if (line := self._head(name))]
        self._queues.due.clear()
        self._heads += (name for _, name in sorted(heads))
        return bool(heads)

    def _head(self, name: str) -> Line | None:
        queue, pending = self._queues.catalog.cluster_queues.get(name), self._queues.pending.get(name)
        if queue is None or not pending or self._queues.catalog.why_inactive(queue):
            return None
        return pending.head(strict=queue.strict_fifo)

    def _judge(self, queue: ClusterQueue, line: Line, now: float) -> Step:
        queues, workload = self._queues, line.workloads[0]
        if line.wait is not None and self._nothing_new_for(queue, line):
            return self._park(queue, line, line.wait)
        # A claim moves only on the clock. Each move frees room, so claims could chase each other for ever.
        claim = queues.claims.get(workload.key)
        if claim and line.wait and now - claim.at < _REPLAN_SECONDS:
            if (verdict := self._assessor.redeem(workload, queue)).admission is None:
                return self._park(queue, line, line.wait)
        elif (verdict := self._assess(workload, queue)).admission is None:
            return self._refuse(queue, line, verdict)
        if verdict.borrowing and not self._last_call and (self._heads or self._borrowers):
            self._borrowers.append((verdict.borrowing, workload.order, queue.name))
            return Step()
        decision = Admitted(verdict.admission, verdict.plan, now, workload.generation)
        if self._owed.get(queue.name, (None,))[0] is line:
            self._forgive(queue.name)
        if verdict.outcome is None or verdict.wait is None:
            queues.admit(workload.key, decision)
            if verdict.borrowing:  # What is borrowed can be reclaimed.
                family = queues.reservations.family(queue.name)
                queues.retry(
                    n for n in family if queues.catalog.cluster_queues[n].reclaim_within_cohort != "Never"
                )
            return Step(admitted=workload.key)
        evicted = []
        for victim, eviction in verdict.outcome.evictions:
            if victim.claim:
                queues.forget(victim.workload.key)
            else:
                queues.evict(victim.workload.key, eviction)
                evicted.append(victim.workload.key)
        awaited = verdict.outcome.awaited
        queues.claim(workload.key, decision._replace(collecting=not awaited))
        suffix = f". Pending the preemption of {awaited} workload(s)" if awaited else ""
        own_line = queues.pending[queue.name].line_of(workload.key) or line
        step = self._park(queue, own_line, verdict.wait._replace(message=verdict.wait.message + suffix))
        return step._replace(evicted=tuple(evicted))

    def _assess(self, workload: Workload, queue: ClusterQueue) -> Verdict:
        starving = self._starving.get(queue.name) == workload.key
        verdict = self._assessor.assess(workload, queue, starving=starving)
        reservations = self._queues.reservations
        owed = [
            (name, usage)
            for name, (_, usage) in self._owed.items()
            if name != queue.name and name in reservations.tree
        ]
        if verdict.borrowing and owed:
            with supposing(((reservations.tree[name], usage) for name, usage in owed), 1):
                return self._assessor.assess(workload, queue, starving=starving)
        return verdict

    def _refuse(self, queue: ClusterQueue, line: Line, verdict: Verdict) -> Step:
        key = line.workloads[0].key
        if key in self._queues.claims:
            self._queues.forget(key)
            return Step()
        line.hopeless = line.hopeless or self._starving.get(queue.name) == key
        if verdict.owed is not None:
            self._owed[queue.name] = line, verdict.owed
        else:
            self._forgive(queue.name)
        return self._park(queue, line, verdict.wait or Wait(""))

    def _park(self, queue: ClusterQueue, line: Line, wait: Wait) -> Step:
        news = [] if wait == line.wait else line.workloads[: _MESSAGES_REFRESHED if line.wait else None]
        self._queues.pending[queue.name].park(line, wait, self._placer.ledger.revision)
        return Step(waiting=tuple(workload.key for workload in news))

    def _nothing_new_for(self, queue: ClusterQueue, line: Line) -> bool:
        """Whether only room has changed since the line was tried, and none of it fits any of its pods."""
        workload, ledger = line.workloads[0], self._placer.ledger
        if line.tried_at < 0 or queue.preempts or workload.key in self._queues.claims:
            return False
        if workload.key.namespace in self._placer.quotas.namespaces():
            return False
        rows = np.flatnonzero(ledger.changed_at > line.tried_at)
        return not any(self._placer.fitting(spec.template.request, rows).any() for spec in workload.pod_sets)

    def _leaving(self) -> list[str]:
        holds, bookings = self._queues.holds, self._placer.ledger.bookings
        owners = dict.fromkeys((*self._terminating(), *self._departing))
        return [owner for owner in owners if owner in bookings and not holds.is_needed(owner)]
