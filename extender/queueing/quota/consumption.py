"""What each LocalQueue has consumed of late, by which admission fair sharing orders a ClusterQueue."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from extender.queueing.model.catalog import Catalog
from extender.queueing.model.consumed import Consumed
from extender.queueing.model.phases import Phase
from extender.queueing.model.queues import Usage
from extender.queueing.quota.reservations import Reservation, Reservations
from extender.queueing.settings import AdmissionFairSharing
from extender.values.objects import Key
from extender.values.quantities import amount_of_one
from extender.values.steps import Steps, in_batches


@dataclass
class _Account:
    """One LocalQueue's figures. The usages are sums over the resources, by `resourceWeights`."""

    consumed: Consumed
    consumed_usage: float = 0
    is_stored: bool = False  # It is as the LocalQueue's status had it.
    penalties: dict[Key, Mapping[str, float]] = field(default_factory=dict)  # of admissions not yet stored
    penalty_usage: float = 0


class Consumption:
    """Keeps a decaying average of each LocalQueue's admitted usage, with Kueue's arithmetic.

    Samples are minutes apart, so each admission also costs an entry penalty at once. Without that, one
    LocalQueue could fill the ClusterQueue between two samples.
    """

    def __init__(
        self,
        settings: AdmissionFairSharing,
        catalog: Catalog,
        reservations: Reservations,
        clock: Callable[[], float],
    ) -> None:
        self.changed: set[Key] = set()  # the LocalQueues whose `rank` may have; emptied by `QueueManager`
        self._settings = settings
        self._catalog = catalog
        self._reservations = reservations
        self._clock = clock
        self._accounts: dict[Key, _Account] = {}
        self._sampled_at: float | None = None  # None in a process that has never admitted

    def consumed(self, queue: Key) -> Consumed | None:
        return self._accounts[queue].consumed if queue in self._accounts else None

    def usage(self, queue: Key) -> float:
        """Return a LocalQueue's usage, for its weight. With a weight of 0 it is infinite."""
        local, account = self._catalog.local_queues.get(queue), self._accounts.get(queue)
        if local is None or account is None:
            return 0
        return (account.consumed_usage + account.penalty_usage) / local.weight if local.weight else math.inf

    def rank(self, queue: Key) -> float:
        """Return a LocalQueue's usage if its ClusterQueue goes by that, and otherwise 0."""
        return self.usage(queue) if self._catalog.is_usage_based(queue) else 0

    def heaviest_first(self, reservations: Iterable[Reservation]) -> Steps[dict[Key, int]]:
        """Number the LocalQueues of these from 0 within each ClusterQueue. Equal usages get one number."""
        usages: dict[str, dict[Key, float]] = {}
        for batch in in_batches(reservations, 32):
            for each in batch:
                queue = each.workload.queue
                usages.setdefault(each.cluster_queue, {})[queue] = self.rank(queue)
            yield 1
        numbered = {}
        for own in usages.values():
            numbers = {usage: number for number, usage in enumerate(sorted(set(own.values()), reverse=True))}
            numbered.update({queue: numbers[usage] for queue, usage in own.items()})
            yield 1 + len(own) // 100
        return numbered

    def observe(self, queue: Key, stored: Consumed | None) -> None:
        """Follow a LocalQueue that has been written or deleted. What its status has counts if it is newer."""
        account, now = self._accounts.get(queue), self._clock()
        if queue not in self._catalog.local_queues:
            self._accounts.pop(queue, None)
            return
        self.changed.add(queue)
        if account is None:
            account = self._accounts[queue] = _Account(Consumed({}, now), is_stored=True)
        if stored is not None and (account.is_stored or stored.at > account.consumed.at):
            self._set_consumed(queue, stored._replace(at=min(stored.at, now)))
            account.is_stored = True

    def sample_all(self) -> Steps[None]:
        """Take a sample of every LocalQueue, if the interval has passed."""
        if self._sampled_at is not None and self._clock() < self._sampled_at + self._settings.interval:
            return
        self._sampled_at = self._clock()
        for queue in list(self._accounts):
            if queue in self._accounts:
                self._sample(queue)
            yield 1

    def follow(self, before: Reservation | None, after: Reservation | None) -> None:
        """Take note of a Workload's reservation, just before it is replaced."""
        for reservation in filter(None, (before, after)):
            self._sample_if_overdue(reservation.workload.queue)
        if before is not None and before.phase is Phase.ASSUMED:
            self._end_penalty(before, is_stored=after is not None and after.workload.admission is not None)
        if after is not None and after.phase is Phase.ASSUMED:
            self._add_penalty(after)

    def _sample_if_overdue(self, queue: Key) -> None:
        """Count usage before it changes if no sample has seen it, as in a replay, which skips idle time."""
        account, is_sampling = self._accounts.get(queue), self._sampled_at is not None
        if account and is_sampling and self._clock() > account.consumed.at + self._settings.interval:
            self._sample(queue)

    def _add_penalty(self, reservation: Reservation) -> None:
        """Charge a Workload that has just got quota as if it had run for one interval."""
        queue = reservation.workload.queue
        account = self._accounts.get(queue)
        if account is None or not self._catalog.is_usage_based(queue):
            return
        part = self._part_replaced(self._settings.interval)
        penalty = {resource: part * amount for resource, amount in _by_resource(reservation.usage).items()}
        account.penalties[reservation.workload.key] = penalty
        account.penalty_usage += self._weighted(penalty)
        self.changed.add(queue)

    def _end_penalty(self, reservation: Reservation, *, is_stored: bool) -> None:
        """Count a Workload's penalty as consumed if its admission is stored, or else drop it."""
        queue, key = reservation.workload.queue, reservation.workload.key
        account = self._accounts.get(queue)
        if account is None or key not in account.penalties:
            return
        penalty = account.penalties.pop(key)
        account.penalty_usage = account.penalty_usage - self._weighted(penalty) if account.penalties else 0
        self.changed.add(queue)
        if is_stored:
            resources = _sum(account.consumed.resources, 1, penalty, 1)
            self._set_consumed(queue, account.consumed._replace(resources=resources))

    def _sample(self, queue: Key) -> None:
        consumed = self._accounts[queue].consumed
        now = max(self._clock(), consumed.at)
        part = self._part_replaced(now - consumed.at)
        kept = 1 - part if self._settings.half_life else 0
        in_use = _by_resource(self._reservations.totals(queue).used)
        self._set_consumed(queue, Consumed(_sum(consumed.resources, kept, in_use, part), now))

    def _set_consumed(self, queue: Key, consumed: Consumed) -> None:
        account = self._accounts[queue]
        account.consumed, account.consumed_usage = consumed, self._weighted(consumed.resources)
        account.is_stored = False
        self.changed.add(queue)

    def _part_replaced(self, seconds: float) -> float:
        """Work out how much of the average the usage of this many seconds makes up."""
        half_life = self._settings.half_life
        return 1 - math.pow(0.5, seconds / half_life) if half_life else 0

    def _weighted(self, resources: Mapping[str, float]) -> float:
        weights = self._settings.resource_weights
        return math.fsum(weights.get(resource, 1) * amount for resource, amount in resources.items())


def _sum(
    first: Mapping[str, float], first_factor: float, second: Mapping[str, float], second_factor: float
) -> dict[str, float]:
    return {
        resource: first_factor * first.get(resource, 0) + second_factor * second.get(resource, 0)
        for resource in {**first, **second}
    }


def _by_resource(usage: Usage) -> dict[str, float]:
    """Add up the flavors, and count each resource in the unit of its quantities, such as whole cpus."""
    amounts: dict[str, float] = {}
    for (_, resource), amount in usage.items():
        amounts[resource] = amounts.get(resource, 0) + amount / amount_of_one(resource)
    return amounts
