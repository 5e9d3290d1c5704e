"""Each ClusterQueue and cohort: its quota, its use and its waiting work, in resources and in cards."""

from collections.abc import Callable, Collection, Sequence

from extender.answers.view import View
from extender.answers.whole_cards import WholeCards
from extender.queueing.model.queues import ClusterQueue, Usage
from extender.queueing.model.workloads import Workload
from extender.values.objects import Json, Key
from extender.values.quantities import CARDS, to_number
from extender.values.steps import Steps, in_batches, sort_in_steps
from extender.values.timestamps import format_time

# Returns the message that the leader last wrote on a Workload.
WrittenReason = Callable[[Key], str]

_WAITING_FOR_A_TENANT = 50  # of one queue. The API server limits the size of the whole answer.
_REASON_FOR_A_TENANT = 500  # characters


class QueueFigures:
    """Describes queues for one answer."""

    def __init__(self, view: View, written_reason: WrittenReason, namespace: str) -> None:
        """With a `namespace`, only its waiting Workloads are listed. All are counted."""
        self._view = view
        self._catalog = view.queues.catalog
        self._reservations = view.queues.reservations
        self._written_reason = written_reason
        self._namespace = namespace
        self._cards = WholeCards(view)
        self._waiting: dict[str, list[Workload]] = {}  # by ClusterQueue, or under "" for the lack of one
        self._totals: dict[str, tuple[float, float]] = {}

    def find_waiting(self) -> Steps[None]:
        """Sort the waiting Workloads into their queues. Call it first."""
        waiting = []
        for entries in in_batches(list(self._view.queues.entries.values())):
            waiting += [
                each.workload for each in entries if each.workload.waiting and not each.workload.top_up
            ]
            yield 1
        for batch in in_batches((yield from sort_in_steps(waiting, key=lambda workload: workload.order))):
            for workload in batch:
                name = self._catalog.cluster_queue_of(workload.queue)
                self._waiting.setdefault(name if name in self._catalog.cluster_queues else "", []).append(
                    workload
                )
            yield 1

    def describe_queue(self, queue: ClusterQueue) -> Steps[Json]:
        totals, inactive = self._reservations.totals(queue.name), self._catalog.why_inactive(queue)
        nominal = {pair: quota.nominal for pair, quota in queue.quotas.items()}
        used, waiting = yield from self._cards_used_and_waiting(queue.name)
        return {
            "name": queue.name,
            "cohort": queue.cohort,
            "inactive": inactive[1] if inactive else "",
            "admitted": totals.admitted,
            "awaitingAdmission": totals.reserving - totals.admitted,
            "waitingCount": len(self._waiting.get(queue.name, ())),
            "cards": _cards(
                used, self._cards.paid_for_by(nominal), self._cards.beyond(totals.reserved, nominal), waiting
            ),
            "quotas": [
                {
                    "flavor": flavor,
                    "resource": resource,
                    "used": figure(resource, totals.reserved.get((flavor, resource), 0)),
                    "nominal": figure(resource, amount),
                }
                for (flavor, resource), amount in nominal.items()
            ],
            "waiting": (yield from self.describe_waiting(queue.name)),
        }

    def describe_cohorts(self, shown: Collection[str]) -> Steps[list[Json]]:
        """Describe the cohorts above these ClusterQueues. Each counts all the queues below it."""
        tree = self._reservations.stored_tree
        wanted = {
            node.name: node for name in shown if name in tree.queues for node in tree.queues[name].path[1:]
        }
        members: dict[str, list[str]] = {name: [] for name in wanted}
        for name, node in tree.queues.items():
            for above in wanted.keys() & {each.name for each in node.path[1:]}:
                members[above].append(name)
            yield 0
        cohorts = []
        for name, node in sorted(wanted.items()):
            used = waiting = 0.0
            for member in members[name]:
                own_used, own_waiting = yield from self._cards_used_and_waiting(member)
                used, waiting = used + own_used, waiting + own_waiting
            nominal: Usage = {}
            for each in (*tree.queues.values(), *tree.cohorts.values()):
                for pair, quota in each.quotas.items() if node in each.path else ():
                    nominal[pair] = nominal.get(pair, 0) + quota.nominal
                yield 0
            borrowed = self._cards.beyond(dict(tree.usage_of(node)), node.total)
            cohorts.append(
                {
                    "name": name,
                    "parent": node.parent.name if node.parent else "",
                    "clusterQueues": sorted(each for each in members[name] if each in shown),
                    "admitted": sum(self._reservations.totals(each).admitted for each in members[name]),
                    "waitingCount": sum(len(self._waiting.get(each, ())) for each in members[name]),
                    "cards": _cards(used, self._cards.paid_for_by(nominal), borrowed, waiting),
                }
            )
        return cohorts

    def describe_waiting(self, queue: str) -> Steps[list[Json]]:
        """List the Workloads that wait in a ClusterQueue or, for "", that have none."""
        rows: list[Json] = []
        is_tenant = self._view.tenant is not None
        for place, workload in enumerate(self._waiting.get(queue, ()), 1):
            yield 0
            if self._namespace not in ("", workload.key.namespace):
                continue
            if is_tenant and len(rows) == _WAITING_FOR_A_TENANT:
                break
            reason = self._catalog.why_inadmissible(workload.queue) or workload.problem
            reason = reason or self._written_reason(workload.key)
            rows.append(
                {
                    "workload": str(workload.key),
                    "localQueue": workload.queue.name,
                    "place": place,
                    "priority": workload.priority,
                    "pods": sum(spec.pods for spec in workload.pod_sets),
                    "cards": round(
                        self._cards.of_workload(workload, workload.pods(), self._first_flavors(queue)), 3
                    ),
                    "queuedAt": format_time(workload.queued_at),
                    "reason": reason[:_REASON_FOR_A_TENANT] if is_tenant else reason,
                }
            )
        return rows

    def _cards_used_and_waiting(self, queue: str) -> Steps[tuple[float, float]]:
        if queue not in self._totals:
            used = waiting = 0.0
            for each in self._reservations.of_queue(queue):
                if (admission := each.workload.admission) is not None:
                    used += self._cards.of_workload(each.workload, each.pods, sorted(admission.flavors()))
                yield 0
            flavors = self._first_flavors(queue)
            for workload in self._waiting.get(queue, ()):
                waiting += self._cards.of_workload(workload, workload.pods(), flavors)
                yield 0
            self._totals[queue] = used, waiting
        return self._totals[queue]

    def _first_flavors(self, name: str) -> Sequence[str]:
        """Return the flavors on which waiting work is counted, which are those of `resourceRequests`."""
        queue = self._catalog.cluster_queues.get(name)
        return [group.flavors[0] for group in queue.groups] if queue else []


def _cards(used: float, nominal: float | None, borrowed: float, waiting: float) -> Json:
    figures = {"used": used, "nominal": nominal, "borrowed": borrowed, "waiting": waiting}
    return {name: None if value is None else round(value, 3) for name, value in figures.items()}


def figure(resource: str, amount: int) -> int | float:
    """Give cards as a fraction. Cpu stays in thousandths, as it was released."""
    return to_number(resource, amount) if resource == CARDS else amount
