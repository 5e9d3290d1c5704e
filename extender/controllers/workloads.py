"""Writing Workloads' statuses: admissions and evictions at once, and pending messages when there is time."""

import asyncio
import math
import time
from dataclasses import replace

import orjson

from extender.kube.client import Client
from extender.kube.errors import ApiError, ConflictError, NotFoundError, UncertainError
from extender.kube.events import Recorder
from extender.kube.resources import WORKLOADS
from extender.kube.workqueue import WorkQueue
from extender.queueing.lifecycle import review
from extender.sync.queues import QueueSync
from extender.values.objects import Json, Key

_MESSAGE_DELAY = 0.2  # Often the Workload is admitted within it, and the write is saved.
_MESSAGE_INTERVAL = 0.02
_ATTEMPTS = 4
_REFUSED_SECONDS = 30


class WorkloadController:
    def __init__(self, client: Client, sync: QueueSync, recorder: Recorder) -> None:
        self._client = client
        self._sync = sync
        self._queues = sync.queues
        self._recorder = recorder
        self.decisions: WorkQueue[Key] = WorkQueue("workload", self._write_decision, workers=8)
        self._messages: WorkQueue[Key] = WorkQueue("workload-message", self._write_message, workers=1)
        sync.workloads.subscribe(lambda key, _: self.review(key))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(
                self.decisions.run(lambda: [key for key in self._queues.workloads if self._is_urgent(key)])
            )
            group.create_task(
                self._messages.run(lambda: [key for key, w in self._queues.workloads.items() if w.waiting])
            )

    def review(self, key: Key) -> None:
        if key not in self._queues.workloads:
            self.decisions.cancel_timer(key)
        elif self._is_urgent(key):
            self.decisions.add(key)
        else:
            self._messages.add_after(key, _MESSAGE_DELAY)

    def _is_urgent(self, key: Key) -> bool:
        workload = self._queues.workloads[key]
        return not workload.waiting or workload.held_back or key in self._queues.assumed

    async def _write_message(self, key: Key) -> None:
        if key in self._queues.workloads and not self._is_urgent(key) and await self._write(key):
            await asyncio.sleep(_MESSAGE_INTERVAL)

    async def _write_decision(self, key: Key) -> None:
        try:
            await self._write(key)
        except (ConflictError, NotFoundError, UncertainError):
            # The decision stands. A retry carries the same precondition, so it cannot land twice.
            raise
        except ApiError as error:
            if (
                error.status != 429
                and key in self._queues.assumed
                and self.decisions.failures(key) >= _ATTEMPTS
            ):
                self._give_up(key, error)
            raise

    def _give_up(self, key: Key, error: ApiError) -> None:
        """Something refuses the admission, so its quota goes to others for a while."""
        workload = self._queues.workloads[key]
        message = f"cannot write the admission: {error}"
        self._recorder.record(WORKLOADS, key, workload.uid, "Pending", message, warning=True)
        self._queues.forget(key)
        self._queues.set_workload(key, replace(workload, problem=message))
        asyncio.get_running_loop().call_later(_REFUSED_SECONDS, self._sync.outdate, key)
        self._sync.on_news()

    async def _write(self, key: Key) -> bool:
        obj = self._sync.workloads.get(key)
        if obj is None or key not in self._queues.workloads:
            return False
        before = _status_of(obj)
        now = time.time()
        result = review(obj, self._queues, self._sync.settings.wait_for_pods_ready, now)
        self.decisions.cancel_timer(key)
        if math.isfinite(result.again_at):
            self.decisions.add_after(key, result.again_at - now)
        if result.deactivate:
            patch = {
                "metadata": {"resourceVersion": obj["metadata"]["resourceVersion"]},
                "spec": {"active": False},
            }
            self._sync.workloads.observe(await self._client.patch(WORKLOADS, key, patch))
            return True
        if _status_of(obj) == before:
            return False
        self._sync.workloads.observe(await self._client.replace(WORKLOADS, obj, "status"))
        for reason, message, warning in result.events:
            source = "kueue-workload-controller" if reason.startswith("Evicted") else "kueue-admission"
            self._recorder.record(
                WORKLOADS, key, obj["metadata"]["uid"], reason, message, warning=warning, source=source
            )
        return True


def _status_of(obj: Json) -> bytes:
    return orjson.dumps(obj.get("status"))
