"""Writing Workloads' statuses: admissions and evictions at once, and pending messages when there is time."""

import asyncio
import math
import time

from extender.controllers.busy_queues import BusyQueues
from extender.controllers.pending_messages import PendingMessages
from extender.engine import Engine
from extender.kube.client import Client
from extender.kube.errors import ApiError, ConflictError, NotFoundError, UncertainError
from extender.kube.events import Recorder
from extender.kube.resources import WORKLOADS
from extender.kube.workqueue import WorkQueue
from extender.placement.ledger.holds import DomainsChanged
from extender.queueing.entries import Setback
from extender.queueing.lifecycle import next_status
from extender.queueing.model.phases import Phase, Trigger
from extender.queueing.model.status_json import read_status, write_status
from extender.queueing.model.workloads import object_key
from extender.queueing.notices import WaitChanged, WorkloadChanged
from extender.sync.queues import QueueSync, WorkloadSeen
from extender.values.objects import Key

_ATTEMPTS = 4
_REFUSED_SECONDS = 30


class WorkloadController:
    """Brings each Workload's stored status in line with its entry in the engine."""

    def __init__(
        self, client: Client, engine: Engine, sync: QueueSync, recorder: Recorder, busy: BusyQueues
    ) -> None:
        self._client = client
        self._sync = sync
        self._queues = engine.queues
        self._recorder = recorder
        self._decisions: WorkQueue[Key] = WorkQueue("workload", self._write_decision, workers=16)
        self._messages = PendingMessages(engine.queues, busy, self._write_message)
        engine.bus.subscribe(WorkloadSeen, lambda notice: self.enqueue(notice.key))
        engine.bus.subscribe(WorkloadChanged, lambda notice: self.enqueue(notice.key))
        engine.bus.subscribe(WaitChanged, lambda notice: self.enqueue(notice.key))
        engine.bus.subscribe(DomainsChanged, lambda notice: self.enqueue(notice.key.workload))

    async def run(self) -> None:
        entries = self._queues.entries
        async with asyncio.TaskGroup() as group:
            group.create_task(self._decisions.run(lambda: [key for key in entries if self._is_urgent(key)]))
            group.create_task(self._messages.run())

    def enqueue(self, key: Key) -> None:
        key = object_key(key)
        if key not in self._queues.entries or self._queues.entries[key].phase is Phase.FINISHED:
            self._messages.discard(key)
            self._decisions.cancel_timer(key)
        elif self._is_urgent(key):
            self._messages.discard(key)
            self._decisions.add(key)
        else:
            self._messages.add(key)

    def _is_urgent(self, key: Key) -> bool:
        """Whether more than a message about its waiting may be due."""
        entry = self._queues.entries[key]
        return entry.workload.seen_as is not Trigger.SEEN_PENDING or entry.assumption is not None

    async def _write_message(self, key: Key) -> bool:
        return not self._is_urgent(key) and await self._write(key)

    async def _write_decision(self, key: Key) -> None:
        try:
            await self._write(key)
        except (ConflictError, NotFoundError, UncertainError):
            # The decision stands. A retry carries the same precondition, so it cannot land twice.
            raise
        except ApiError as error:
            if error.status != 429 and self._decisions.failures(key) >= _ATTEMPTS:
                self._give_up(key, error)
            raise

    def _give_up(self, key: Key, error: ApiError) -> None:
        """Take back an admission that keeps being refused, so that others get its quota for a while."""
        entry = self._queues.entries.get(key)
        if entry is None or (entry.assumption is None and entry.growth is None):
            return
        message = f"cannot write the admission: {error}"
        self._recorder.record(WORKLOADS, key, entry.workload.uid, "Pending", message, warning=True)
        setback = Setback("Pending", message, time.time() + _REFUSED_SECONDS)
        if entry.growth is not None:
            self._queues.undo_growth(key, setback)
            return
        if entry.phase is Phase.EVICTING:
            self._queues.undo(key)
        self._queues.set_aside(key, setback)

    async def _write(self, key: Key) -> bool:
        """Make the write that is due, if one is, and say whether one was."""
        obj = self._sync.workloads.get(key)
        if obj is None or key not in self._queues.entries:
            return False
        now = time.time()
        try:
            stored = read_status(obj)
            update = next_status(self._queues, key, stored, self._sync.settings.wait_for_pods_ready, now)
        except Exception as error:
            if self._queues.entries[key].phase is not Phase.SET_ASIDE:
                self._queues.set_aside_for(key, error)
            return False
        self._decisions.cancel_timer(key)
        if math.isfinite(update.again_at):
            self._decisions.add_after(key, update.again_at - now)
        if update.deactivate:
            patch = {
                "metadata": {"resourceVersion": obj["metadata"]["resourceVersion"]},
                "spec": {"active": False},
            }
            self._sync.workloads.observe(await self._client.patch(WORKLOADS, key, patch))
            return True
        if update.status == stored:
            return False
        write_status(obj, update.status)
        self._sync.workloads.observe(await self._client.replace(WORKLOADS, obj, "status"))
        for reason, message, warning in update.events:
            source = "kueue-workload-controller" if reason.startswith("Evicted") else "kueue-admission"
            self._recorder.record(
                WORKLOADS, key, obj["metadata"]["uid"], reason, message, warning=warning, source=source
            )
        if update.preemptor_event is not None:
            preemptor, (reason, message, _) = update.preemptor_event
            self._recorder.record(
                WORKLOADS, object_key(preemptor.key), preemptor.uid, reason, message, source="kueue-admission"
            )
        return True
