"""Priority classes, and passing an edited value on to the Workloads of that class."""

import asyncio
from collections.abc import Callable
from functools import partial

from extender.controllers.jobs.feeder import Feeder
from extender.jobs.framework.priority import POD_CLASS, WORKLOAD_CLASS, PriorityClass, read_priority_class
from extender.jobs.framework.scope import Scope
from extender.kube.client import Client
from extender.kube.informers import Informers
from extender.kube.resources import PRIORITY_CLASSES, WORKLOAD_PRIORITY_CLASSES, WORKLOADS
from extender.kube.workqueue import WorkQueue
from extender.queueing.model.status import ConditionType
from extender.values.conditions import is_true
from extender.values.grouping import Grouping
from extender.values.objects import Json, Key


class Priorities:
    """Knows the value of every priority class, and keeps the Workloads of jobs at their class's value.

    Only a WorkloadPriorityClass is followed, since the value of a PriorityClass cannot be edited.
    `on_value` is called with a class when it appears or its value changes.
    """

    def __init__(
        self, client: Client, informers: Informers, scope: Scope, on_value: Callable[[PriorityClass], None]
    ) -> None:
        self._client = client
        self._scope = scope
        self._on_value = on_value
        self._values: dict[PriorityClass, int] = {}
        self._defaults: set[PriorityClass] = set()
        self._followers: Grouping[Key, PriorityClass] = Grouping()  # the unfinished Workloads of each class
        self._queue = WorkQueue("priority of Workload", self._update_workload, workers=1)
        self._feeder = Feeder(self._queue.add)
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
        """Return the default PriorityClass. Of several, Kubernetes takes the lowest."""
        return min(self._defaults, key=lambda source: (self._values[source], source), default=None)

    async def look_up(self, source: PriorityClass) -> None:
        """Read a class that may be too new for the watch."""
        informer = self._informers[source.kind]
        if found := await self._client.find(informer.resource, Key("", source.name)):
            informer.observe(found)

    async def run(self) -> None:
        def feed_all() -> None:
            self._feeder.add_all(self._followers.members())

        async with asyncio.TaskGroup() as group:
            # The queue starts first, since it takes no keys before.
            group.create_task(self._queue.run(), name="update-priorities")
            group.create_task(self._feeder.run(feed_all), name="feed-priorities")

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
            self._on_value(source)
            self._feeder.add_all(self._followers.members_of(source))

    def _on_workload(self, key: Key, workload: Json | None) -> None:
        source = self._class_to_follow(workload) if workload else None
        before = self._followers.move(key, source)
        # Not on every change, so that a priority set by hand stays until the class is edited.
        if (
            workload
            and source
            and source != before
            and workload["spec"].get("priority") != self.value(source)
        ):
            self._feeder.add(key)

    def _class_to_follow(self, workload: Json) -> PriorityClass | None:
        source = read_priority_class(workload["spec"])
        if source is None or source.kind != WORKLOAD_CLASS or is_true(workload, ConditionType.FINISHED):
            return None
        return source if self._scope.job_of_workload(workload) else None

    async def _update_workload(self, key: Key) -> None:
        source = self._followers.group_of(key)
        value = self.value(source) if source else None
        workload = None if value is None else self._workloads.get(key)
        if workload is not None and workload["spec"].get("priority") != value:
            body = workload | {"spec": workload["spec"] | {"priority": value}}
            self._workloads.observe(await self._client.replace(WORKLOADS, body))
