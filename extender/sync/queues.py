"""Kueue's objects, and the namespaces and defaults that they depend on, from watches into the engine."""

from collections.abc import Sequence
from typing import NamedTuple

from extender.kube import resources
from extender.kube.informers import Informers
from extender.kube.resources import Resource
from extender.queueing.dry_runs import DryRuns
from extender.queueing.model.admission_checks import read_admission_check
from extender.queueing.model.consumed import read_consumed
from extender.queueing.model.queues import (
    read_cluster_queue,
    read_cohort,
    read_flavor,
    read_local_queue,
    read_topology,
)
from extender.queueing.model.status import ConditionType, HeldCards
from extender.queueing.model.status_json import read_status
from extender.queueing.model.templates import TemplateReader
from extender.queueing.model.workloads import (
    Workload,
    object_key,
    read_templates,
    read_workload,
    unchanged_templates,
    unreadable_workload,
)
from extender.queueing.notices import WorkDue
from extender.queueing.settings import QueueingSettings
from extender.sync.cluster import Cluster
from extender.values.conditions import find_condition, is_true
from extender.values.objects import Json, Key, labels_of
from extender.values.steps import Steps


class QueueObjectSeen(NamedTuple):
    """One of the objects that set the queues up has been written or deleted, and the engine knows."""

    resource: Resource
    key: Key


class WorkloadSeen(NamedTuple):
    """The same for a Workload. Its record may not have changed."""

    key: Key


class QueueSync:
    """Reads each object into its record, and keeps the objects for the controllers that write them back."""

    def __init__(self, informers: Informers, cluster: Cluster, settings: QueueingSettings) -> None:
        self.settings = settings
        self._queues = cluster.engine.queues
        self._consolidator = cluster.engine.consolidator
        self._bus = cluster.engine.bus
        self.templates = TemplateReader(
            cluster.devices, cluster.mode.as_written, kueue_arithmetic=settings.kueue_arithmetic
        )
        self._outdated: set[Key] = set()
        self.dry_runs: DryRuns | None = None  # Without them, pods are judged by their templates.
        self.flavors = informers.of(resources.RESOURCE_FLAVORS, keep=True)
        self.cluster_queues = informers.of(resources.CLUSTER_QUEUES, keep=True)
        self.local_queues = informers.of(resources.LOCAL_QUEUES, keep=True)
        self.workloads = informers.of(resources.WORKLOADS, keep=True)
        self.cohorts = informers.of(resources.COHORTS, keep=True)
        self.topologies = informers.of(resources.TOPOLOGIES, keep=True)
        self.admission_checks = informers.of(resources.ADMISSION_CHECKS, keep=True)
        self.topologies.subscribe(self._on_topology)
        self.admission_checks.subscribe(self._on_admission_check)
        self.flavors.subscribe(self._on_flavor)
        self.cluster_queues.subscribe(self._on_cluster_queue)
        self.local_queues.subscribe(self._on_local_queue)
        self.workloads.subscribe(self._on_workload)
        self.cohorts.subscribe(self._on_cohort)
        informers.of(resources.NAMESPACES).subscribe(self._on_namespace)
        informers.of(resources.LIMIT_RANGES).subscribe(self._on_limit_range)
        informers.of(resources.RUNTIME_CLASSES).subscribe(self._on_runtime_class)

    def held_cards_of(self, key: Key) -> Sequence[HeldCards]:
        obj = self.workloads.get(key)
        return read_status(obj).held_cards if obj else ()

    def reason_written_on(self, key: Key) -> str:
        """Return why a Workload waits, as its status has it."""
        condition = find_condition(self.workloads.get(key) or {}, ConditionType.QUOTA_RESERVED)
        return str(condition.get("message", "")) if condition else ""

    def reread(self) -> Steps[None]:
        """Read again the Workloads whose pods a dry run, a LimitRange or a RuntimeClass may have changed."""
        if self.dry_runs is not None:
            self._outdated |= self.dry_runs.changed
            self.dry_runs.changed.clear()
        while self._outdated:
            key = object_key(self._outdated.pop())
            self._on_workload(key, self.workloads.get(key), afresh=True)
            yield 2

    def _on_flavor(self, key: Key, obj: Json | None) -> None:
        self._queues.set_flavor(key.name, read_flavor(obj) if obj else None)
        self._bus.publish(QueueObjectSeen(resources.RESOURCE_FLAVORS, key))

    def _on_topology(self, key: Key, obj: Json | None) -> None:
        self._queues.set_topology(key.name, read_topology(obj) if obj else None)
        self._bus.publish(QueueObjectSeen(resources.TOPOLOGIES, key))

    def _on_admission_check(self, key: Key, obj: Json | None) -> None:
        self._queues.set_admission_check(key.name, read_admission_check(obj) if obj else None)
        self._bus.publish(QueueObjectSeen(resources.ADMISSION_CHECKS, key))

    def _on_cohort(self, key: Key, obj: Json | None) -> None:
        self._queues.set_cohort(key.name, read_cohort(obj, self.settings) if obj else None)
        self._bus.publish(QueueObjectSeen(resources.COHORTS, key))

    def _on_cluster_queue(self, key: Key, obj: Json | None) -> None:
        self._queues.set_cluster_queue(key.name, read_cluster_queue(obj, self.settings) if obj else None)
        self._bus.publish(QueueObjectSeen(resources.CLUSTER_QUEUES, key))

    def _on_local_queue(self, key: Key, obj: Json | None) -> None:
        self._queues.set_local_queue(key, read_local_queue(obj) if obj else None, read_consumed(obj or {}))
        self._bus.publish(QueueObjectSeen(resources.LOCAL_QUEUES, key))

    def _on_namespace(self, key: Key, obj: Json | None) -> None:
        self._queues.set_namespace(key.name, dict(labels_of(obj)) if obj else None)

    def _on_workload(self, key: Key, obj: Json | None, *, afresh: bool = False) -> None:
        entry = self._queues.entries.get(key)
        known = entry.workload if entry else None
        try:
            if self.dry_runs is not None and (obj is None or is_true(obj, ConditionType.FINISHED)):
                self.dry_runs.release(key)
            self._queues.set_workload(key, self._read_workload(obj, known, afresh=afresh) if obj else None)
        except Exception as error:
            # One that has quota keeps its last record, and so its charge.
            if obj is not None and (known is None or known.waiting):
                self._queues.set_workload(key, unreadable_workload(obj))
            self._queues.set_aside_for(key, error)
        self._consolidator.workload_seen(key)
        self._bus.publish(WorkloadSeen(key))

    def _read_workload(self, obj: Json, known: Workload | None, *, afresh: bool) -> Workload:
        dry_runs = None if is_true(obj, ConditionType.FINISHED) else self.dry_runs
        templates = None if known is None or afresh else unchanged_templates(known, obj)
        if templates is None:
            templates = read_templates(obj, self.templates, dry_runs.real_pods(obj) if dry_runs else None)
        workload = read_workload(obj, templates, self.settings, known)
        if dry_runs is not None:
            dry_runs.schedule(workload)
        return workload

    def _on_limit_range(self, key: Key, obj: Json | None) -> None:
        self.templates.defaults.set_limit_range(key, obj)
        for queue, members in self._queues.members.items():
            if queue.namespace == key.namespace:
                self._outdated |= members
        self._bus.publish(WorkDue())

    def _on_runtime_class(self, key: Key, obj: Json | None) -> None:
        self.templates.defaults.set_runtime_class(key.name, obj)
        self._outdated.update(*self._queues.members.values())
        self._bus.publish(WorkDue())
