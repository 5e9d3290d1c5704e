"""Who has preempted whom, so that fair sharing cannot go round in a circle.

Kueue's rules compare shares at one moment, and a victim that is admitted again changes those. With several
resources, or cards that fit only some jobs, the same few Workloads can so evict each other for ever.

In such a loop every preemptor is also a victim, so its preemptions form a circle. The history lets the search
refuse the one that would close it. It covers a tree of cohorts only since its work last changed by itself.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field

from extender.queueing.model.catalog import Catalog
from extender.queueing.model.phases import Trigger
from extender.queueing.model.workloads import Workload
from extender.queueing.quota.reservations import Reservations
from extender.queueing.quota.tree import QuotaNode
from extender.values.steps import Steps

_ENDED = (Trigger.SEEN_FINISHED, Trigger.SEEN_INACTIVE)


def likeness_of(workload: Workload) -> Hashable:
    """Return what a Workload shares with its copies, such as the one that replaces a Deployment's pod."""
    return workload.queue, workload.priority, workload.pod_sets


@dataclass
class _Preemptions:
    """The preemptors of each victim in one tree of cohorts."""

    by_likeness: dict[Hashable, set[Hashable]] = field(default_factory=dict)
    by_uid: dict[str, set[str]] = field(default_factory=dict)


class PreemptionHistory:
    def __init__(self, catalog: Catalog, reservations: Reservations) -> None:
        self._catalog = catalog
        self._reservations = reservations
        self._by_root: dict[QuotaNode | None, _Preemptions] = {}

    def __bool__(self) -> bool:
        return bool(self._by_root)

    def clear(self) -> None:
        self._by_root.clear()

    def add(self, preemptor: Workload, victim: Workload) -> None:
        preemptions = self._by_root.setdefault(self._root_of(preemptor), _Preemptions())
        preemptions.by_uid.setdefault(victim.uid, set()).add(preemptor.uid)
        if likeness_of(victim) != likeness_of(preemptor):  # Among copies, only an older one can preempt.
            preemptions.by_likeness.setdefault(likeness_of(victim), set()).add(likeness_of(preemptor))

    def follow(self, before: Workload, after: Workload | None) -> list[str]:
        """Forget a tree's preemptions if this Workload has ended or been edited, and list its queues then."""
        root = self._root_of(before)
        if root not in self._by_root or before.top_up is not None or before.seen_as in _ENDED:
            return []
        if after is None or after.uid != before.uid or after.seen_as in _ENDED:
            was_victim = self._by_root[root].by_uid.pop(before.uid, None) is not None
            if was_victim and (before.evicted or before.waiting):
                return []  # That is how a pod's eviction ends.
        elif (after.queue, after.priority, after.pods()) == (before.queue, before.priority, before.pods()):
            return []
        del self._by_root[root]
        return self._reservations.tree.cohort_members(self._cluster_queue_of(before))

    def has_preempted(self, preemptor: Workload, victim: Workload) -> bool:
        preemptions = self._by_root.get(self._root_of(preemptor))
        return preemptions is not None and preemptor.uid in preemptions.by_uid.get(victim.uid, ())

    def displacers_of(self, workload: Workload) -> Steps[set[Hashable]]:
        """Find the likenesses of those who preempted a Workload's like, of their preemptors, and so on."""
        preemptors = self._by_root.get(self._root_of(workload), _Preemptions()).by_likeness
        found: set[Hashable] = set()
        unvisited = [likeness_of(workload)]
        while unvisited:
            new = preemptors.get(unvisited.pop(), set()) - found
            found |= new
            unvisited += new
            yield 1 + len(new) // 16
        return found

    def _cluster_queue_of(self, workload: Workload) -> str:
        return self._catalog.cluster_queue_of_workload(workload.queue, workload.admission)

    def _root_of(self, workload: Workload) -> QuotaNode | None:
        queue = self._reservations.tree.queues.get(self._cluster_queue_of(workload))
        return queue.path[-1] if queue else None
