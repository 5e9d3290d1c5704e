"""What `explain` says of a waiting Workload's standing under either kind of fair sharing."""

from collections.abc import Iterator

from extender.answers.explanation import Fact
from extender.answers.view import View
from extender.queueing.model.queues import ClusterQueue
from extender.queueing.model.workloads import Workload
from extender.queueing.quota.shares import share_of
from extender.queueing.quota.tree import QuotaNode, QuotaTree


def fair_sharing_facts(view: View, workload: Workload, queue: ClusterQueue) -> Iterator[Fact]:
    queues = view.queues
    if queues.consumption is not None and queue.usage_based:
        usage = queues.consumption.usage(workload.queue)
        text = f"{usage:.4g} for LocalQueue {workload.queue.name}; lower usage goes before priority"
        yield Fact("Usage", text)
    tree = queues.reservations.stored_tree
    if queues.settings.fair_sharing is None or not queue.cohort:
        return
    own = tree.queues[queue.name]
    for node in own.path[:-1]:
        kind = "ClusterQueue" if node is own else "cohort"
        text = f"{_figure(tree, node)} for {kind} {node.name}, of weight {node.weight:g}"
        nodes = (*tree.queues.values(), *tree.cohorts.values())
        if others := [other for other in nodes if other.parent is node.parent and other is not node]:
            highest = max(others, key=lambda other: share_of(tree, other))
            text += f"; the highest beside it is {_figure(tree, highest)}"
            if view.tenant is None:  # Queues are often named for teams.
                text += f", for {highest.name}"
        yield Fact("Share", text)


def _figure(tree: QuotaTree, node: QuotaNode) -> str:
    share = share_of(tree, node)
    return "infinite" if share.is_infinite else str(share.rounded())
