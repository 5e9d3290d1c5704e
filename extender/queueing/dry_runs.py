"""The dry runs that Workloads need: one for each distinct template of a namespace, and their answers.

This decides which to make next and how long to wait. `controllers.dry_runs` makes the calls.
"""

import heapq
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import count

import orjson

from extender.queueing.model.real_pods import (
    DryRunState,
    RealPod,
    as_created_for,
    is_made_from_pods,
    pod_for_dry_run,
)
from extender.queueing.model.workloads import Order, Workload
from extender.values.objects import Json, Key, key_of
from extender.values.steps import Steps, in_batches

# A queue waits this long for the dry run of its head, from when the call was made or else was first needed.
PATIENCE_SECONDS = 1.0
UNSENT_PATIENCE_SECONDS = 10.0
# A call that has waited this long behind others is deferred, so that a backlog of them holds up no queue.
DEFERRAL_SECONDS = 0.5
# An answer is used this long, unless we see a change that outdates it. A failure may pass, so it lasts less.
ANSWER_SECONDS = 300.0
FAILURE_SECONDS = 30.0
_UNUSED_KEPT = 256
_NAMESPACES_KEPT = 10_000
_LAST: Order = (2**31, 0, 0, "")
_SHAPE_ERRORS = (AttributeError, KeyError, TypeError)


class Urgency(IntEnum):
    HOLDS = 0  # for a Workload that is admitted and has pods to come
    HEAD = 1  # for one that is next in its queue, and would get room by its template
    ADMISSION = 2
    BACKGROUND = 3  # for one whose pods all run, or to renew an answer


@dataclass(eq=False)
class DryRun:
    namespace: str
    content: bytes  # the pod, without its name and owner
    users: set[Key] = field(default_factory=set)
    awaiting: set[Key] = field(default_factory=set)  # the users that have had no answer yet
    pod: bytes | None = None
    refusal: str = ""  # by our own webhook
    has_failed: bool = False  # in any other way, in the last call
    expires_at: float = 0
    number: int = 0  # of its last call, in one sequence with the changes that outdate answers
    urgency: Urgency | None = None  # None unless a call is due or under way
    order: Order = _LAST  # of the first Workload that the call is due for
    needed_at: float = 0
    sent_at: float | None = None  # while a call is under way
    state: DryRunState = DryRunState.AWAITED  # as those in `awaiting` see it

    def state_at(self, now: float) -> DryRunState:
        """Return the state that it has come to by waiting, for its answer or for its turn to be sent."""
        if self.sent_at is not None:
            return DryRunState.OVERDUE if now >= self.sent_at + PATIENCE_SECONDS else self.state
        if self.urgency is Urgency.ADMISSION:
            return DryRunState.DEFERRED if now >= self.needed_at + DEFERRAL_SECONDS else self.state
        return DryRunState.OVERDUE if now >= self.needed_at + UNSENT_PATIENCE_SECONDS else self.state


class DryRuns:
    """Shares dry runs among Workloads. `changed` collects those that must be read again."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.changed: set[Key] = set()
        self._clock = clock
        self._used: dict[tuple[str, bytes], DryRun] = {}
        self._unused: OrderedDict[tuple[str, bytes], DryRun] = OrderedDict()
        self._of_workload: dict[Key, list[DryRun]] = {}
        self._waiting: dict[Key, Order] = {}  # the Workloads for which an answer must stay current
        self._awaited: dict[DryRun, None] = {}  # unanswered, and not overdue yet
        # Namespaces take turns, so that a flood of templates in one delays no other.
        self._urgent: OrderedDict[str, list[tuple[Urgency, Order, int, DryRun]]] = OrderedDict()
        self._background: dict[DryRun, None] = {}
        self._numbers = count(1)
        self._outdated_at: dict[str | None, int] = {}  # by namespace; None is all of them
        self._has_outdated = False
        self._is_calling = False

    def real_pods(self, workload: Json) -> list[RealPod] | None:
        """Return what is known of each pod set, or None if the Workload has no use for dry runs.

        Follow it with `schedule`, once the Workload is read.
        """
        key = key_of(workload)
        if not workload["metadata"].get("ownerReferences") or is_made_from_pods(workload):
            self.release(key)
            return None
        try:
            templates = [pod_for_dry_run(each.get("template") or {}) for each in workload["spec"]["podSets"]]
        except _SHAPE_ERRORS:  # Reading it will say what is wrong.
            self.release(key)
            return None
        runs = [self._use(key, orjson.dumps(each, option=orjson.OPT_SORT_KEYS)) for each in templates]
        self._leave(key, set(self._of_workload.get(key, ())) - set(runs))
        self._of_workload[key] = runs
        return [self._known_to(key, run) for run in runs]

    def schedule(self, workload: Workload) -> None:
        """Ask for the answers that a Workload lacks, as urgently as its state calls for."""
        key, runs = workload.key, self._of_workload.get(workload.key, ())
        needs_quota = workload.waiting or bool(workload.unadmitted_pods())
        self._waiting.pop(key, None)
        if needs_quota and runs:
            self._waiting[key] = workload.order
        urgency = Urgency.ADMISSION if needs_quota else Urgency.BACKGROUND
        if workload.admission is not None and not workload.pods_ready:
            urgency = Urgency.HOLDS
        for run in runs:
            if key in run.awaiting:
                self._ask(run, urgency, workload.order)

    def release(self, key: Key) -> None:
        self._waiting.pop(key, None)
        self._leave(key, set(self._of_workload.pop(key, ())))

    def outdate(self, namespace: str | None) -> None:
        """Distrust the answers so far for a namespace, or for all. Their users keep them until `renew`."""
        if namespace is None:
            self._outdated_at.clear()
        self._outdated_at[namespace] = next(self._numbers)
        if len(self._outdated_at) > _NAMESPACES_KEPT:
            self.outdate(None)
        self._has_outdated = True

    def renew(self, *, expired_too: bool) -> Steps[None]:
        """Ask again for the answers that waiting Workloads depend on, if outdated or expired."""
        if not (self._has_outdated or expired_too):
            return
        self._has_outdated = False
        for batch in in_batches(list(self._used.values()), 32):
            for run in batch:
                if run.sent_at is None and not self._is_current(run):
                    self._renew(run)
            yield 1

    def begin_calling(self) -> Steps[None]:
        """Queue the calls that are due, and wait afresh for their answers. A standby has made none."""
        self._is_calling = True
        for batch in in_batches(list(self._used.values()), 32):
            for run in batch:
                urgency, run.urgency, run.needed_at = run.urgency, None, self._clock()
                if urgency is not None:
                    self._ask(run, urgency, run.order)
            yield 1

    def end_calling(self, cancelled: Iterable[DryRun]) -> None:
        self._is_calling = False
        self._urgent.clear()
        for run in cancelled:
            run.sent_at = None

    def note_overdue(self) -> None:
        """Let the queues go on without the Workloads whose answers are late, and defer unsent calls."""
        now = self._clock()
        for run in list(self._awaited):
            state = run.state_at(now)
            if state is DryRunState.OVERDUE:
                del self._awaited[run]
            if state is not run.state:
                run.state = state
                self.changed |= run.awaiting

    def hurry(self, key: Key) -> None:
        """Put a Workload's deferred calls ahead of the others, and have its queue wait for them."""
        self.changed.add(key)
        for run in self._of_workload.get(key, ()):
            if key in run.awaiting and run.state is DryRunState.DEFERRED:
                run.state = DryRunState.AWAITED
                self.changed |= run.awaiting
                self._ask(run, Urgency.HEAD, run.order)

    def awaits_any(self, urgency: Urgency) -> bool:
        """Whether a Workload lacks an answer that is at least this urgent."""
        return any(run.urgency is not None and run.urgency <= urgency for run in self._awaited)

    def has_urgent(self) -> bool:
        return bool(self._urgent)

    def take_urgent(self) -> DryRun | None:
        """Choose the next call that somebody waits for."""
        while self._urgent:
            namespace, heap = self._urgent.popitem(last=False)
            run = heapq.heappop(heap)[-1]
            if heap:
                self._urgent[namespace] = heap
            if run.urgency is not None and run.sent_at is None:
                return self._send(run)
        return None

    def take_background(self) -> DryRun | None:
        run = next(iter(self._background), None)
        return None if run is None else self._send(run)

    def request_for(self, run: DryRun, workload: Json) -> Json:
        """Build the pod to send, as one of the run's users would create it."""
        return as_created_for(orjson.loads(run.content), workload)

    def answer(self, run: DryRun, pod: Json | None, refusal: str = "") -> None:
        """Record how a call has ended. After a failure, the pod of an earlier answer stands."""
        content = None if refusal else run.pod
        if pod is not None:
            content = orjson.dumps(pod)
        if (content, refusal) != (run.pod, run.refusal):
            self.changed |= run.users
        self.changed |= run.awaiting
        run.pod, run.refusal = content, refusal
        run.urgency, run.sent_at = None, None
        run.awaiting.clear()
        self._awaited.pop(run, None)
        run.expires_at = self._clock() + (FAILURE_SECONDS if pod is None else ANSWER_SECONDS)
        if self._is_outdated(run):  # That happened while the call was under way.
            self._renew(run)

    def _use(self, key: Key, content: bytes) -> DryRun:
        identity = key.namespace, content
        if identity not in self._used:
            self._used[identity] = self._unused.pop(identity, DryRun(*identity))
        run = self._used[identity]
        if key not in run.users and not self._is_current(run):
            if not run.awaiting:
                run.needed_at, run.state = self._clock(), DryRunState.AWAITED
                self._awaited[run] = None
            run.awaiting.add(key)
        run.users.add(key)
        return run

    def _leave(self, key: Key, runs: set[DryRun]) -> None:
        for run in runs:
            run.users.discard(key)
            run.awaiting.discard(key)
            if not run.awaiting:
                self._awaited.pop(run, None)
            if not run.users:
                run.urgency = None
                self._background.pop(run, None)
                self._unused[run.namespace, run.content] = self._used.pop((run.namespace, run.content))
                if len(self._unused) > _UNUSED_KEPT:
                    self._unused.popitem(last=False)

    def _known_to(self, key: Key, run: DryRun) -> RealPod:
        if key in run.awaiting:
            return RealPod(run.state)
        return RealPod(DryRunState.ENDED, orjson.loads(run.pod) if run.pod else None, run.refusal)

    def _is_outdated(self, run: DryRun) -> bool:
        return run.number < max(self._outdated_at.get(run.namespace, 0), self._outdated_at.get(None, 0))

    def _is_current(self, run: DryRun) -> bool:
        return self._clock() < run.expires_at and not self._is_outdated(run)

    def _renew(self, run: DryRun) -> None:
        """Ask again, if a Workload that waits depends on the answer."""
        if orders := [self._waiting[key] for key in run.users if key in self._waiting]:
            self._ask(run, Urgency.ADMISSION if self._is_outdated(run) else Urgency.BACKGROUND, min(orders))

    def _ask(self, run: DryRun, urgency: Urgency, order: Order) -> None:
        if run.urgency is not None and (run.urgency, run.order) <= (urgency, order):
            return
        run.urgency, run.order = urgency, order
        if run.sent_at is not None:
            return
        if urgency is Urgency.BACKGROUND:
            self._background[run] = None
        elif self._is_calling:
            heap = self._urgent.setdefault(run.namespace, [])
            heapq.heappush(heap, (urgency, order, next(self._numbers), run))

    def _send(self, run: DryRun) -> DryRun:
        run.sent_at, run.expires_at, run.number = self._clock(), 0, next(self._numbers)
        self._background.pop(run, None)
        return run
