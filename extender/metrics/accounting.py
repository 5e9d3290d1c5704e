"""Card-seconds: each bound pod's share of cards, times the time for which it has them."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from extender.devices.allocations import CardUse
from extender.devices.cards import Card, CardKind
from extender.devices.slices import SliceRequest
from extender.metrics.card_users import CardUsers, has_cards
from extender.metrics.exposition import counter, labels
from extender.metrics.meters import Meters
from extender.placement.ledger.bookings import Booking
from extender.placement.ledger.ledger import RoomChanged
from extender.queueing.notices import WorkloadChanged
from extender.queueing.quota.card_shares import cards_charged
from extender.sync.cluster import Cluster, PodChanged
from extender.sync.pods import Pod
from extender.values.objects import Key
from extender.values.quantities import CARDS, amount_of_one
from extender.values.steps import Steps

_ONE_CARD = amount_of_one(CARDS)


class _Team(NamedTuple):
    namespace: str
    local_queue: str = ""
    cluster_queue: str = ""


class _Charge(NamedTuple):
    """What one pod adds to the counters in each second."""

    team: _Team
    shares: tuple[tuple[str, int], ...]  # by model, in thousandths of a card


class Accounting:
    """Keeps the rate of each counter equal to the shares of the pods that it covers.

    A pod's own changes count at once. Its node and its Workload can be seen later than the pod, and they
    can affect many pods, so their changes wait for `catch_up`.
    """

    def __init__(
        self, cluster: Cluster, users: CardUsers, leading: Callable[[], bool], clock: Callable[[], float]
    ) -> None:
        self._cluster = cluster
        self._users = users
        self._meters: Meters[tuple[_Team, str]] = Meters(leading, clock)
        self._charges: dict[Key, _Charge] = {}
        self._cards_of: dict[str, tuple[Card, ...]] = {}  # by node, as its pods were last charged
        self._without_queue: dict[Key, set[Key]] = {}  # pods, by the Workload that has yet to name it
        self._changed_nodes: set[str] = set()
        self._changed_workloads: set[Key] = set()
        bus = cluster.engine.bus
        bus.subscribe(PodChanged, self._on_pod)
        bus.subscribe(RoomChanged, lambda notice: self._changed_nodes.add(notice.node))
        bus.subscribe(WorkloadChanged, self._on_workload)

    def catch_up(self) -> Steps[None]:
        """Charge anew the pods whose cards or Workloads have changed. Call it at least once a second."""
        self._meters.tick()
        for _ in range(len(self._changed_nodes)):
            name = self._changed_nodes.pop()
            cards, before = self._cards_on(name), self._cards_of.pop(name, ())
            if cards:
                self._cards_of[name] = cards
            if cards != before:
                yield from self._charge_anew([pod.key for pod in self._users.on(name)])
            yield 1
        for _ in range(len(self._changed_workloads)):
            yield from self._charge_anew(list(self._without_queue.get(self._changed_workloads.pop(), ())))

    def counters(self, *, for_prometheus: bool) -> Iterator[str]:
        yield from counter(
            "vgpu_extender_card_seconds_total",
            "Bound pods' shares of cards, times the seconds for which they had them.",
            (
                (labels(**team._asdict(), model=model), total / _ONE_CARD)
                for (team, model), total in self._meters.totals(for_prometheus=for_prometheus)
            ),
        )

    def _on_workload(self, notice: WorkloadChanged) -> None:
        if notice.key in self._without_queue:
            self._changed_workloads.add(notice.key)

    def _on_pod(self, notice: PodChanged) -> None:
        before, pod = notice
        if before and pod and (before.booking, before.pod_set) == (pod.booking, pod.pod_set):
            return
        if before is not None:
            self._stop_awaiting_queue(before)
        if pod is not None and has_cards(pod):
            self._charge(pod)
        elif before is not None:
            self._set_charge(before.key, None)

    def _charge_anew(self, keys: list[Key]) -> Steps[None]:
        for key in keys:
            if (pod := self._cluster.pods.get(key)) is not None and has_cards(pod):
                self._charge(pod)
            yield 1

    def _charge(self, pod: Pod) -> None:
        known = self._charges.get(pod.key)
        # A pod keeps its queue while it terminates, whatever has become of its Workload.
        team = known.team if known and known.team.cluster_queue else self._team_of(pod)
        if team.cluster_queue:
            self._stop_awaiting_queue(pod)
        elif pod.pod_set is not None:
            self._without_queue.setdefault(pod.pod_set.workload, set()).add(pod.key)
        shares = shares_by_model(pod.booking, self._cards_on(pod.node)) if pod.booking else {}
        self._set_charge(pod.key, _Charge(team, tuple(shares.items())))

    def _set_charge(self, key: Key, charge: _Charge | None) -> None:
        before = self._charges.pop(key, None)
        if charge is not None:
            self._charges[key] = charge
            for model, share in charge.shares:
                self._meters.change_rate((charge.team, model), share)
        if before is not None:
            for model, share in before.shares:
                self._meters.change_rate((before.team, model), -share)

    def _team_of(self, pod: Pod) -> _Team:
        queues = self._cluster.engine.queues
        entry = queues.entries.get(pod.pod_set.workload) if pod.pod_set else None
        if entry is None:
            return _Team(pod.key.namespace)
        local_queue = entry.workload.queue
        cluster_queue = queues.catalog.cluster_queue_of_workload(local_queue, entry.workload.admission)
        return _Team(pod.key.namespace, local_queue.name, cluster_queue)

    def _stop_awaiting_queue(self, pod: Pod) -> None:
        if pod.pod_set is not None and (pods := self._without_queue.get(pod.pod_set.workload)):
            pods.discard(pod.key)
            if not pods:
                del self._without_queue[pod.pod_set.workload]

    def _cards_on(self, name: str) -> tuple[Card, ...]:
        node = self._cluster.engine.ledger.node(name)
        return node.cards if node else ()


def shares_by_model(booking: Booking, cards: tuple[Card, ...]) -> Counter[str]:
    """Work out how much of a node's cards a booking has, in thousandths of a card."""
    kinds = {card.uuid: card.kind for card in cards}
    shares: Counter[str] = Counter()
    for use in booking.usage:
        if (kind := kinds.get(use.uuid)) is not None:
            shares[kind.type] += min(_share_of(use, kind), _ONE_CARD)
    for vendor, count in booking.unnamed:
        for kind in [kind for kind in kinds.values() if kind.vendor is vendor][:count]:
            shares[kind.type] += _ONE_CARD
    return shares


def _share_of(use: CardUse, kind: CardKind) -> int:
    if kind.geometry is not None and use.instances:
        profiles = [kind.geometry.profile_of(instance) for instance in use.instances]
        if all(profiles):
            return sum(_slice_share(kind, each.memory_mib, each.cores) for each in filter(None, profiles))
    return _slice_share(kind, use.memory_mib, use.cores)


@lru_cache(maxsize=4096)
def _slice_share(kind: CardKind, memory_mib: int, cores: int) -> int:
    """Return what quota in cards charges for such a slice, in a flavor of this kind of card alone."""
    # A card that registers no memory is given out only whole.
    percentage = 0 if kind.memory_mib else 100
    wanted = SliceRequest(kind.vendor, memory_mib=memory_mib, percentage=percentage, cores=cores)
    return cards_charged([(wanted, [kind])])
