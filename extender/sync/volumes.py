"""Volumes and the labels of namespaces, which hard constraints depend on, from watches into the engine."""

from collections.abc import Callable
from typing import TypeVar

from extender.engine import Engine
from extender.kube.informers import Informers
from extender.kube.resources import (
    CSI_DRIVERS,
    CSI_STORAGE_CAPACITIES,
    NAMESPACES,
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    STORAGE_CLASSES,
)
from extender.placement.constraints.supply import read_capacity
from extender.placement.constraints.volumes import read_storage_class, read_volume, read_volume_claim
from extender.queueing.admission.reasons import Wake
from extender.values.objects import Json, Key, labels_of

K = TypeVar("K")
Record = TypeVar("Record")

VOLUME_RESOURCES = (
    PERSISTENT_VOLUME_CLAIMS,
    PERSISTENT_VOLUMES,
    STORAGE_CLASSES,
    CSI_DRIVERS,
    CSI_STORAGE_CAPACITIES,
)


class VolumeSync:
    """Keeps the records current, and wakes the Workloads that a change may concern."""

    def __init__(self, informers: Informers, engine: Engine) -> None:
        self._queues = engine.queues
        self._namespaces = engine.ledger.namespaces
        self._volumes = engine.placer.checker.volumes
        self._volumes.are_known = True
        informers.of(PERSISTENT_VOLUME_CLAIMS).subscribe(self._on_claim)
        informers.of(PERSISTENT_VOLUMES).subscribe(self._on_volume)
        informers.of(STORAGE_CLASSES).subscribe(self._on_storage_class)
        informers.of(CSI_DRIVERS).subscribe(self._on_driver)
        informers.of(CSI_STORAGE_CAPACITIES).subscribe(self._on_capacity)
        informers.of(NAMESPACES).subscribe(self._on_namespace)

    def _on_claim(self, key: Key, obj: Json | None) -> None:
        if self._update(self._volumes.claims, key, obj, read_volume_claim):
            self._queues.wake_namespace(key.namespace)

    def _on_volume(self, key: Key, obj: Json | None) -> None:
        before = self._volumes.volumes.get(key.name)
        if self._update(self._volumes.volumes, key.name, obj, read_volume):
            for volume in filter(None, (before, self._volumes.volumes.get(key.name))):
                if volume.claim is None:
                    self._wake_the_constrained()
                else:
                    self._queues.wake_namespace(volume.claim.namespace)

    def _on_driver(self, key: Key, obj: Json | None) -> None:
        reports = self._volumes.reports_capacity
        if self._update(reports, key.name, obj, lambda driver: bool(driver["spec"].get("storageCapacity"))):
            self._wake_the_constrained()

    def _on_capacity(self, key: Key, obj: Json | None) -> None:
        if self._update(self._volumes.capacities, key, obj, read_capacity):
            self._wake_the_constrained()

    def _wake_the_constrained(self) -> None:
        """Wake only the Workloads that a constraint stops, since these changes are frequent."""
        self._queues.wake(self._queues.pending, Wake.POD_BOUND)

    def _on_storage_class(self, key: Key, obj: Json | None) -> None:
        if self._update(self._volumes.classes, key.name, obj, read_storage_class):
            self._queues.wake(self._queues.pending, Wake.SETUP)

    def _on_namespace(self, key: Key, obj: Json | None) -> None:
        was_known = key.name in self._namespaces.labels
        changed = self._namespaces.set(key.name, dict(labels_of(obj)) if obj else None)
        if changed and was_known and obj is not None:  # A namespace that is new or gone has no pods.
            self._queues.wake(self._queues.pending, Wake.SETUP)

    def _update(
        self, records: dict[K, Record], key: K, obj: Json | None, read: Callable[[Json], Record]
    ) -> bool:
        """Record an object or its deletion, and say whether that changes anything that we read."""
        record = None if obj is None else read(obj)
        if records.get(key) == record:
            return False
        if record is None:
            del records[key]
        else:
            records[key] = record
        self._volumes.revision += 1
        return True
