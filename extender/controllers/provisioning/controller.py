"""Answering the provisioning checks of Workloads: their requests, and their entries in the status."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace

from extender.controllers.provisioning.checks import ProvisioningChecks
from extender.controllers.provisioning.planning import Planning, has_places
from extender.controllers.provisioning.requests import RefusedError, Requests
from extender.kube.client import Client
from extender.kube.errors import ApiError
from extender.kube.events import Recorder
from extender.kube.informers import Informers
from extender.kube.pacing import run_paced
from extender.kube.resources import WORKLOADS
from extender.kube.workqueue import WorkQueue
from extender.provisioning import requests, states
from extender.provisioning.config import Fault, RequestConfig
from extender.provisioning.demands import Demand, Order, needed_pods
from extender.provisioning.requests import Request
from extender.provisioning.states import CheckView, Step
from extender.provisioning.templates import TemplateWriter
from extender.queueing.model.status import CheckState, CheckStatus
from extender.queueing.model.status_json import read_status, write_status
from extender.queueing.model.workloads import Workload
from extender.sync.cluster import Cluster
from extender.sync.queues import QueueSync, WorkloadSeen
from extender.values.objects import Json, Key, key_of
from extender.values.steps import Steps, in_batches

_SOURCE = "kueue-provisioning-request-controller"
_MAX_MESSAGE = 4096


class ProvisioningController:
    """Makes the requests that Workloads with quota need, and reports what becomes of them."""

    def __init__(
        self, client: Client, informers: Informers, cluster: Cluster, sync: QueueSync, recorder: Recorder
    ) -> None:
        self._client = client
        self._engine = engine = cluster.engine
        self._sync = sync
        self._recorder = recorder
        self._queue: WorkQueue[Key] = WorkQueue("provisioning", self._reconcile)
        self._checks = ProvisioningChecks(client, informers)
        self._requests = Requests(client, informers, self._on_request)
        advertises_cards = not cluster.mode.why_not_at_filter()
        self._planning = Planning(engine, self._requests, self._queue.add, advertises_cards=advertises_cards)
        self._writer = TemplateWriter(
            cluster.devices, cluster.mode.undo_rewrite, advertises_cards=advertises_cards
        )
        self._refused: set[Key] = set()  # the Workloads whose last request could not be made
        self._new_setup = asyncio.Event()
        self._checks.on_change = self._new_setup.set
        engine.bus.subscribe(WorkloadSeen, self._on_workload)

    async def run(self) -> None:
        try:
            self._checks.read_all()
            # Judged alone, a Workload would count on room that others have counted on before it.
            await run_paced(self._note_all_demands())
            async with asyncio.TaskGroup() as group:
                for part in (self._checks, self._queue, self._planning):
                    group.create_task(part.run())
                await asyncio.sleep(0)
                while True:
                    self._new_setup.clear()
                    await run_paced(self._enqueue_all())
                    await self._new_setup.wait()
        finally:
            self._planning.forget()
            self._refused.clear()

    # Which Workloads to look at.

    def _on_workload(self, notice: WorkloadSeen) -> None:
        if self._concerns_us(notice.key):
            self._queue.add(notice.key)

    def _on_request(self, workload: Key) -> None:
        self._queue.add(workload)
        self._planning.wake()

    def _concerns_us(self, key: Key) -> bool:
        if key in self._planning or key in self._refused or self._requests.of(key):
            return True
        workload = self._with_quota(key) if self._checks.configs else None
        if workload is None or workload.admission is None or workload.admitted:
            return False
        queue = self._engine.queues.catalog.cluster_queues.get(workload.admission.cluster_queue)
        return queue is not None and not self._checks.configs.keys().isdisjoint(queue.checks)

    def _enqueue_all(self) -> Steps[None]:
        for batch in in_batches(self._sync.workloads):
            for key in filter(self._concerns_us, batch):
                self._queue.add(key)
            yield 1

    def _note_all_demands(self) -> Steps[None]:
        for key in self._sync.workloads if self._checks.configs else ():
            if self._concerns_us(key):
                # Its reconciliation will fail in the same way, and say so.
                with suppress(Exception):
                    self._note_demands(key, self._views(key, self._sync.workloads.get(key)))
            yield 1

    # Reading one Workload.

    def _with_quota(self, key: Key) -> Workload | None:
        entry = self._engine.queues.entries.get(key)
        if entry is None or entry.workload.admission is None or entry.workload.evicted:
            return None
        return entry.workload

    def _views(self, key: Key, obj: Json | None) -> list[CheckView]:
        """Describe each of the Workload's checks that is ours and is active."""
        workload = self._with_quota(key)
        if obj is None or workload is None or workload.admission is None:
            return []
        owned = [each for each in self._requests.of(key) if each.workload_uid == workload.uid]
        views = []
        for name, status in read_status(obj).admission_checks.items():
            if isinstance(config := self._checks.configs.get(name), RequestConfig):
                pod_sets = needed_pods(workload, workload.admission, config, self._engine.queues.catalog)
                view = CheckView(name, status, config, workload, pod_sets, has_places(self._engine, key))
                request = view.current_among(owned, requests.parameters_for(obj, config))
                views.append(replace(view, request=request))
        return views

    def _note_demands(self, key: Key, views: list[CheckView]) -> dict[str, Demand]:
        demands = [view.demand(was_refused=key in self._refused) for view in views]
        by_check = {each.check: each for each in demands if each is not None}
        self._planning.set_demands(key, list(by_check.values()))
        if not by_check:
            self._refused.discard(key)
        return by_check

    def _next_step(self, view: CheckView, demand: Demand | None, now: float) -> Step:
        outcome = None if demand is None else self._planning.outcome_for(demand)
        if not isinstance(outcome, Exception):
            return states.next_step(view, outcome, now)
        if view.request is not None:
            return states.next_step(view, None, now)
        return Step(states.pending(view.status, _failure_message(outcome), now))

    def _inactive_entries(self, obj: Json, workload: Workload, now: float) -> dict[str, CheckStatus]:
        entries = {}
        for name, status in read_status(obj).admission_checks.items():
            is_open = not workload.admitted and status.state in (CheckState.PENDING, CheckState.READY)
            if is_open and isinstance(self._checks.configs.get(name), Fault):
                entries[name] = states.pending(status, states.INACTIVE, now)
        return entries

    # Writing.

    async def _reconcile(self, key: Key) -> None:
        """Write the entries, delete the requests that no longer count, and make the missing ones."""
        obj, workload, now = self._sync.workloads.get(key), self._with_quota(key), time.time()
        views = self._views(key, obj)
        demands = self._note_demands(key, views)
        if obj is None or workload is None:
            await self._delete(self._requests.of(key))
            return
        steps = [(view, self._next_step(view, demands.get(view.name), now)) for view in views]
        entries = self._inactive_entries(obj, workload, now) | {
            view.name: step.status for view, step in steps
        }
        if await self._write_entries(obj, entries):
            return  # The new version is reconciled in its turn.
        current = [view.request for view, step in steps if view.request is not None and not step.withdraw]
        unused = [each for each in self._requests.of(key) if each not in current]
        if unused and not workload.admitted:  # Running pods may depend on a request, whatever its config.
            await self._delete(unused)
            return
        for request in current:
            await self._requests.hand_over_templates(request)
        for view, step in steps:
            if step.again_at is not None:
                self._queue.add_after(key, step.again_at - now)
            if step.order is not None:
                with self._planning.placing(key, step.order):
                    await self._request(obj, view, demands[view.name], step.order)

    async def _delete(self, unused: list[Request]) -> None:
        for request in unused:
            await self._requests.delete(request)

    async def _request(self, obj: Json, view: CheckView, demand: Demand, order: Order) -> None:
        """Make a check's request. If that fails, the check's message says why, and it is tried again."""
        key, name = key_of(obj), requests.request_name(key_of(obj).name, view.name, view.attempt)
        annotations = requests.annotations_for(order, view.workload.reserved_at)
        try:
            stand_ins = await run_paced(self._writer.stand_ins(obj, demand, order))
            was_made = await self._requests.create(
                *requests.new_objects(obj, name, view.config, stand_ins, annotations)
            )
        except Exception as error:
            if isinstance(error, RefusedError) or not isinstance(error, ApiError):
                self._refused.add(key)
                message = _failure_message(error)
                if await self._write_entries(
                    obj, {view.name: states.pending(view.status, message, time.time())}
                ):
                    self._record(obj, "FailedCreate", message, warning=True)
            raise
        self._refused.discard(key)
        if was_made:
            self._record(obj, "ProvisioningRequestCreated", f'Created ProvisioningRequest: "{name}"')

    async def _write_entries(self, obj: Json, entries: dict[str, CheckStatus]) -> bool:
        """Store the entries that have changed, and say whether any has. Other checks' stay as they are."""
        status = read_status(obj)
        before = status.admission_checks
        if all(before[name] == entry for name, entry in entries.items()):
            return False
        write_status(obj, replace(status, admission_checks={**before, **entries}))
        self._sync.workloads.observe(await self._client.replace(WORKLOADS, obj, "status"))
        for name, entry in entries.items():
            if entry.state is not before[name].state:
                change = f"Admission check {name} updated state from {before[name].state} to {entry.state}"
                self._record(obj, "AdmissionCheckUpdated", f"{change} with message: {entry.message}")
        return True

    def _record(self, obj: Json, reason: str, message: str, *, warning: bool = False) -> None:
        uid = obj["metadata"]["uid"]
        self._recorder.record(WORKLOADS, key_of(obj), uid, reason, message, warning=warning, source=_SOURCE)


def _failure_message(error: Exception) -> str:
    if isinstance(error, RefusedError):
        return str(error)[:_MAX_MESSAGE]
    return f"vgpu-extender cannot work out a request for this Workload: {error!r}"[:_MAX_MESSAGE]
