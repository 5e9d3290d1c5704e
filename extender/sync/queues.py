"""Kueue's objects, and the namespaces and defaults that they depend on, from their watches into `Queues`."""

import time
from collections.abc import Callable, Iterator

from extender.kube import resources
from extender.kube.informer import Informer, Subscriber
from extender.kube.informers import Informers
from extender.queueing.cycle import Cycle
from extender.queueing.held_cards import decode_held_cards
from extender.queueing.model.queues import read_cluster_queue, read_cohort, read_flavor, read_local_queue
from extender.queueing.model.templates import TemplateReader
from extender.queueing.model.workloads import read_workload
from extender.queueing.settings import QueueingSettings
from extender.queueing.state import Queues
from extender.sync.cluster import Cluster
from extender.sync.pods import Pod
from extender.values.objects import Json, Key, labels_of


class QueueSync:
    def __init__(self, informers: Informers, cluster: Cluster, settings: QueueingSettings) -> None:
        self.cluster = cluster
        self.settings = settings
        self.queues = queues = Queues(cluster.holds)
        self.cycle = Cycle(queues, cluster.placer, settings, self._terminating_pods)
        self.on_news: Callable[[], None] = lambda: None  # The cycle may have something to do.
        self._templates = TemplateReader(cluster.devices, cluster.as_written)
        self._terminating: dict[str, Pod] = {}
        self._outdated: set[Key] = set()
        self.flavors = informers.of(resources.RESOURCE_FLAVORS, keep=True)
        self.cluster_queues = informers.of(resources.CLUSTER_QUEUES, keep=True)
        self.local_queues = informers.of(resources.LOCAL_QUEUES, keep=True)
        self.workloads = informers.of(resources.WORKLOADS, keep=True)
        self.cohorts = informers.of(resources.COHORTS, keep=True)
        subscriptions: list[tuple[Informer, Subscriber]] = [
            (self.flavors, lambda key, obj: queues.set_flavor(key.name, read_flavor(obj) if obj else None)),
            (self.cohorts, lambda key, obj: queues.set_cohort(key.name, read_cohort(obj) if obj else None)),
            (
                self.cluster_queues,
                lambda key, obj: queues.set_cluster_queue(key.name, read_cluster_queue(obj) if obj else None),
            ),
            (
                self.local_queues,
                lambda key, obj: queues.set_local_queue(key, read_local_queue(obj) if obj else None),
            ),
            (
                informers.of(resources.NAMESPACES),
                lambda key, obj: queues.set_namespace(key.name, dict(labels_of(obj)) if obj else None),
            ),
            (informers.of(resources.LIMIT_RANGES), self._on_limit_range),
            (informers.of(resources.RUNTIME_CLASSES), self._on_runtime_class),
            (self.workloads, self._on_workload),
        ]
        for informer, subscriber in subscriptions:
            informer.subscribe(subscriber)
            informer.subscribe(lambda _key, _obj: self.on_news())
        cluster.ledger.on_room(lambda _: self.on_news())
        cluster.pod_listeners.append(self._on_pod)
        cluster.quota_listeners.append(self._on_resource_quota)

    def restore_holds(self) -> Iterator[None]:
        """Hold again, step by step, what admitted Workloads record. The pods must be known by now."""
        self.queues.holds.disown(self._terminating)  # They may be from before an eviction.
        for key in [reservation.workload.key for reservation in self.queues.reservations]:
            self.restore(key, self.workloads.get(key))
            yield

    def outdate(self, key: Key) -> None:
        self._outdated.add(key)

    def reread(self) -> Iterator[None]:
        """Read outdated Workloads again, step by step. A LimitRange, say, changes what they ask."""
        while self._outdated:
            key = self._outdated.pop()
            self._on_workload(key, self.workloads.get(key))
            yield

    def restore(self, key: Key, obj: Json | None) -> None:
        # A Workload without the field was admitted on quota alone, perhaps by Kueue, and is left so.
        workload, held = self.queues.workloads.get(key), ((obj or {}).get("status") or {}).get("heldCards")
        if held and workload and workload.admission and not workload.evicted:
            self.queues.hold(key, decode_held_cards(held, workload, self.cluster.ledger))

    def _on_workload(self, key: Key, obj: Json | None) -> None:
        known = self.queues.workloads.get(key)
        self.queues.set_workload(
            key, read_workload(obj, self._templates, self.settings, known) if obj else None
        )

    def _on_limit_range(self, key: Key, obj: Json | None) -> None:
        self._templates.set_limit_range(key, obj)
        for queue, members in self.queues.members.items():
            if queue.namespace == key.namespace:
                self._outdated |= members

    def _on_runtime_class(self, key: Key, obj: Json | None) -> None:
        self._templates.set_runtime_class(key.name, obj)
        self._outdated.update(*self.queues.members.values())

    def _on_resource_quota(self, namespace: str) -> None:
        catalog = self.queues.catalog
        self.queues.retry(
            {catalog.cluster_queue_of(key) for key in self.queues.members if key.namespace == namespace}
        )
        self.on_news()

    def _on_pod(self, before: Pod | None, pod: Pod | None) -> None:
        if before is not None:
            self._terminating.pop(before.uid, None)
        if pod is None or pod.booking is None:
            return
        if pod.deleted_by is not None:
            self._terminating[pod.uid] = pod
        if before is None or before.booking is None:
            self.cycle.check_holds(pod.node)  # It may have taken the cpu under one.
            self.on_news()

    def _terminating_pods(self) -> list[str]:
        now = time.time()
        return [uid for uid, pod in self._terminating.items() if not pod.is_stuck(now)]
