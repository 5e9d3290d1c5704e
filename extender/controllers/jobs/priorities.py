"""Priority classes, and passing an edited value on to the Workloads of that class."""

from collections.abc import Callable
from functools import partial

from extender.jobs.framework.scope import Scope
from extender.jobs.framework.workloads import POD_CLASS, WORKLOAD_CLASS, PriorityClass, class_of
from extender.kube.client import Client
from extender.kube.informers import Informers
from extender.kube.resources import PRIORITY_CLASSES, WORKLOAD_PRIORITY_CLASSES, WORKLOADS
from extender.kube.workqueue import WorkQueue
from extender.values.conditions import is_true
from extender.values.objects import Json, Key


class Priorities:
    def __init__(
        self, client: Client, informers: Informers, scope: Scope, changed: Callable[[], None]
    ) -> None:
        self._client = client
        self._scope = scope
        self._changed = changed
        self._values: dict[PriorityClass, int] = {}
        self._defaults: set[PriorityClass] = set()
        self._followers: dict[Key, PriorityClass] = {}
        self._queue = WorkQueue("priority of Workload", self._follow, workers=1)
        self._informers = {
            WORKLOAD_CLASS: informers.of(WORKLOAD_PRIORITY_CLASSES),
            POD_CLASS: informers.of(PRIORITY_CLASSES),
        }
        for kind, informer in self._informers.items():
            informer.subscribe(partial(self._on_class, kind))
        self._workloads = informers.of(WORKLOADS, keep=True)
        self._workloads.subscribe(self._on_workload)

    def value(self, source: PriorityClass) -> int | None:
        return self._values.get(source)

    def global_default(self) -> PriorityClass | None:
        return min(self._defaults, key=lambda source: (self._values[source], source), default=None)

    async def look_up(self, kind: str, name: str) -> None:
        """Read a class that may be too new for the watch."""
        informer = self._informers[kind]
        if found := await self._client.find(informer.resource, Key("", name)):
            informer.observe(found)

    async def run(self) -> None:
        await self._queue.run(lambda: list(self._followers))

    def _on_class(self, kind: str, key: Key, obj: Json | None) -> None:
        source = PriorityClass(kind, key.name)
        before = self._values.pop(source, None)
        self._defaults.discard(source)
        if obj is None:
            return
        self._values[source] = obj.get("value", 0)
        if obj.get("globalDefault"):
            self._defaults.add(source)
        if self._values[source] != before:
            self._changed()
            for workload, followed in self._followers.items():
                if followed == source:
                    self._queue.add(workload)

    def _on_workload(self, key: Key, workload: Json | None) -> None:
        before = self._followers.pop(key, None)
        if workload is None or is_true(workload, "Finished"):
            return
        source = class_of(workload)
        if source and source.kind == WORKLOAD_CLASS and self._scope.job_of_workload(workload):
            self._followers[key] = source
            # Not on every change, so that a priority set by hand stays until the class is edited.
            if source != before and workload["spec"].get("priority") != self.value(source):
                self._queue.add(key)

    async def _follow(self, key: Key) -> None:
        workload = self._workloads.get(key) if key in self._followers else None
        value = self.value(self._followers[key]) if workload else None
        if workload and value is not None and workload["spec"].get("priority") != value:
            workload["spec"]["priority"] = value
            self._workloads.observe(await self._client.replace(WORKLOADS, workload))
