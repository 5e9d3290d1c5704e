"""Asking the API server what it would make of a template, by creating one pod as a dry run."""

import asyncio
import re
import time
from contextlib import suppress
from typing import NamedTuple

from extender.kube.client import TIMEOUT, Client
from extender.kube.errors import ApiError, UncertainError
from extender.kube.informers import Informers
from extender.kube.pacing import run_paced
from extender.kube.resources import LIMIT_RANGES, MUTATING_WEBHOOKS, NAMESPACES, PODS, RUNTIME_CLASSES
from extender.queueing.dry_runs import DryRun, DryRuns, Urgency
from extender.queueing.notices import DryRunNeeded, WorkDue
from extender.sync.queues import QueueSync, WorkloadSeen
from extender.values.bus import Bus
from extender.values.objects import Json, Key, annotations_of, key_of, labels_of

_TICK_SECONDS = 0.25  # One background call is made in each.
_RENEWAL_SECONDS = 5.0
_CALLS_AT_ONCE = 4  # A call that has taken a whole tick no longer counts, up to the next limit.
_MOST_CALLS = 32
_ATTEMPTS = 3
_OUR_REFUSAL = re.compile(
    r'admission webhook "(?:cards|plain-pods)\.vgpu-extender\.internal" denied the request: '
)


class DryRunFailed(NamedTuple):
    """A dry run has begun to fail. It names one of the Workloads that it was for."""

    key: Key
    uid: str
    message: str


class DryRunCaller:
    """Makes the calls that `DryRuns` asks for. Build it before the informers start."""

    def __init__(self, client: Client, sync: QueueSync, bus: Bus) -> None:
        self._client = client
        self._sync = sync
        self._bus = bus
        self._runs = sync.dry_runs = DryRuns(time.monotonic)
        self._calls: dict[DryRun, float] = {}  # with the times at which they began
        self._news = asyncio.Event()
        bus.subscribe(WorkloadSeen, lambda _: self._news.set() if self._runs.has_urgent() else None)
        bus.subscribe(DryRunNeeded, self._hurry)

    def watch(self, informers: Informers) -> None:
        """Renew the answers whenever something changes that is known to shape pods."""
        informers.of(LIMIT_RANGES).subscribe(lambda key, _: self._outdate(key.namespace))
        informers.of(NAMESPACES).subscribe(lambda key, _: self._outdate(key.name))
        for resource in (RUNTIME_CLASSES, MUTATING_WEBHOOKS):
            informers.of(resource).subscribe(lambda _key, _obj: self._outdate(None))

    async def run(self) -> None:
        """Make calls until cancelled."""
        await self._call_until(None)

    async def catch_up(self, urgency: Urgency, seconds: float) -> None:
        """Get the answers that are at least this urgent, or as many as come in time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._call_until(urgency)

    def _hurry(self, notice: DryRunNeeded) -> None:
        self._runs.hurry(notice.key)
        self._news.set()

    def _outdate(self, namespace: str | None) -> None:
        self._runs.outdate(namespace)
        self._news.set()

    async def _call_until(self, answered: Urgency | None) -> None:
        runs, tick_at, renew_at = self._runs, 0.0, 0.0
        try:
            await run_paced(runs.begin_calling())
            async with asyncio.TaskGroup() as group:
                while answered is None or runs.awaits_any(answered):
                    self._news.clear()
                    now = time.monotonic()
                    if now >= tick_at:
                        tick_at = now + _TICK_SECONDS
                        runs.note_overdue()
                        if answered is None and len(self._calls) < _CALLS_AT_ONCE:
                            self._start(group, runs.take_background())
                    await run_paced(runs.renew(expired_too=now >= renew_at))
                    renew_at = renew_at if now < renew_at else now + _RENEWAL_SECONDS
                    while self._may_call() and self._start(group, runs.take_urgent()):
                        pass
                    if runs.changed:
                        self._bus.publish(WorkDue())
                    with suppress(TimeoutError):
                        async with asyncio.timeout(tick_at - now):
                            await self._news.wait()
        finally:
            runs.end_calling(self._calls)
            self._calls.clear()

    def _may_call(self) -> bool:
        recent = sum(began > time.monotonic() - _TICK_SECONDS for began in self._calls.values())
        return recent < _CALLS_AT_ONCE and len(self._calls) < _MOST_CALLS

    def _start(self, group: asyncio.TaskGroup, run: DryRun | None) -> bool:
        if run is not None:
            self._calls[run] = time.monotonic()
            group.create_task(self._call(run), name="dry-run")
        return run is not None

    async def _call(self, run: DryRun) -> None:
        workload = self._sync.workloads.get(min(run.users)) if run.users else None
        pod, refusal = (None, "") if workload is None else await self._try(run, workload)
        del self._calls[run]
        self._runs.answer(run, pod, refusal)
        self._bus.publish(WorkDue())
        self._news.set()

    async def _try(self, run: DryRun, workload: Json) -> tuple[Json | None, str]:
        """Return the pod, or our own webhook's refusal. Any other may not apply to the real creator."""
        try:
            async with asyncio.timeout(TIMEOUT):
                pod = await self._create(self._runs.request_for(run, workload))
        except (ApiError, TimeoutError) as error:
            if ours := _OUR_REFUSAL.search(str(error)):
                return None, f"its pods would be refused: {str(error)[ours.end() :]}"
            if not run.has_failed:
                message = f"Judged by its template, as a dry run failed: {str(error) or 'no answer'}"
                self._bus.publish(DryRunFailed(key_of(workload), workload["metadata"]["uid"], message))
            run.has_failed = True
            return None, ""
        run.has_failed = False
        return _without_identity(pod), ""

    async def _create(self, pod: Json) -> Json:
        for _ in range(_ATTEMPTS - 1):
            with suppress(UncertainError):
                return await self._client.create(PODS, pod, dryRun="All")
            await asyncio.sleep(_TICK_SECONDS)
        return await self._client.create(PODS, pod, dryRun="All")


def _without_identity(pod: Json) -> Json:
    return {"metadata": {"labels": labels_of(pod), "annotations": annotations_of(pod)}, "spec": pod["spec"]}
