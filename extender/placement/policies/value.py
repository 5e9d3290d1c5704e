"""The `value` policy: put a pod where the cluster loses the least of what it can still hand out.

docs/packing.md explains the terms of a node's worth. A decision only reads tables, which a background task
rebuilds.
"""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from copy import copy
from itertools import islice
from typing import Self

import numpy as np

from extender.devices.preferences import Preferences
from extender.devices.requests import PodRequest
from extender.devices.slices import SliceRequest
from extender.placement.eligibility import Eligibility
from extender.placement.ledger.columns import Cards, Floats, per_node
from extender.placement.ledger.view import LedgerView
from extender.placement.policies.base import Policy
from extender.placement.policies.card_worth import Worths, build_card_worth
from extender.placement.policies.demand import Demand
from extender.placement.policies.large_nodes import LargeNodes, price_large_nodes, weigh_multi_card_pods
from extender.placement.policies.mix import Mix
from extender.placement.policies.node_worth import NodeWorth, Tables
from extender.placement.policies.scarcity import kind_sets, multi_card_room
from extender.placement.policies.stranding import HOST_RESOURCES, build_stranding
from extender.placement.search.greedy import GreedyFit, steady_slices
from extender.placement.settings import PlacementSettings

_NEW_SHARE = 0.5  # Tables are rebuilt when the new pods are this share of those in the mix.
_NODES_PER_CHANGE = 32  # Prices are renewed after one change for this many nodes.
_WAITING_PODS = 256  # that are looked at
_NUDGE = 1e-4
_BACKLOG = 100.0
_LAST_IDLE = 2.0
_UNFIT = np.float32(1e9)
_CARD_TIE = np.float32(4e-6)
_MOST = 2**61


class Value:
    """Gives a place the worth that its node would lose. Until it has tables, `fallback` decides."""

    def __init__(
        self, ledger: LedgerView, eligibility: Eligibility, settings: PlacementSettings, fallback: Policy
    ) -> None:
        self._ledger = ledger
        self._eligibility = eligibility
        self._settings = settings
        self._fallback = fallback
        self._mix = Mix()
        self._worth: NodeWorth | None = None
        self._large_nodes: LargeNodes | None = None
        self._large_nodes_for: object = None  # all that they were priced from
        self._departures_seen = 0
        self._tables_due = False
        self._priced = settings, -1  # and the ledger's revision then
        self._last_opening: tuple[object, np.float32] = None, np.float32(0)
        self._most_free = dict.fromkeys(HOST_RESOURCES, 0)

    def on(self, ledger: LedgerView, eligibility: Eligibility) -> Self:
        other, worth = copy(self), self._current()
        other._ledger, other._eligibility = ledger, eligibility
        other._fallback = self._fallback.on(ledger, eligibility)
        other._worth = None if worth is None else worth.on(ledger)
        return other

    def configure(self, settings: PlacementSettings) -> None:
        self._settings = settings

    def learn(self, request: PodRequest) -> None:
        # Pods without cards would only push the others out of the mix.
        if request.slices:
            self._mix.add(request)

    def rebuild_tables(self, waiting: Iterable[PodRequest]) -> Iterator[None]:
        """Rebuild the tables and prices that are due.

        If that fails, the mix is forgotten before the exception goes on. Whichever request caused it
        would otherwise make every later try fail too.
        """
        waiting_pods = Counter(islice(waiting, _WAITING_PODS))
        try:
            yield from self._rebuild_tables()
            yield from self._price_large_nodes(waiting_pods)
        except Exception:
            self._mix, self._worth = Mix(), None
            raise

    def _rebuild_tables(self) -> Iterator[None]:
        """Fold new pods into the mix, rebuild the tables if that is due, and then renew the prices."""
        settings, ledger, mix = self._settings, self._ledger, self._mix
        if mix.unfolded > _NEW_SHARE * min(mix.total, settings.half_life_pods):
            self._tables_due = True
            yield from mix.fold(settings.half_life_pods)
        if not mix.total or "value" not in (settings.node_policy, *settings.gpu_policies):
            return
        priced_with, priced_at = self._priced
        changed = ledger.revision - priced_at > len(ledger.rows) // _NODES_PER_CHANGE
        worth = self._worth
        if (
            worth is None
            or self._tables_due
            or self._current() is None
            or (changed and self._outgrown(worth))
        ):
            tables = yield from self._build()
            worth = NodeWorth(ledger, tables, np.ones(len(tables.cards.worths), np.float32))
            yield from worth.fill()
        elif priced_with == settings and not changed:
            return
        yield
        revision, worth = ledger.revision, worth.repriced(settings)
        yield from worth.fill()
        if not np.isfinite(worth.total).all():
            raise ArithmeticError("the request mix gives some node a worth that is not a number")
        self._worth, self._priced, self._tables_due = worth, (settings, revision), False

    def _price_large_nodes(self, waiting_pods: Counter[PodRequest]) -> Iterator[None]:
        """Renew the cost of using large nodes, if anything that it depends on has changed."""
        ledger, weight = self._ledger, self._settings.large_nodes
        self._mix.departures += ledger.departures - self._departures_seen
        self._departures_seen = ledger.departures
        if (worth := self._current()) is None:
            return
        seen, turnover = worth.tables.demand, round(self._mix.turnover, 1)
        inputs = seen, waiting_pods, turnover, weight, ledger.table.revision
        if inputs == self._large_nodes_for:
            return
        waiting = seen.emptied()
        yield from waiting.read(waiting_pods)
        yield
        weights = weigh_multi_card_pods(seen, waiting, turnover)
        self._large_nodes = price_large_nodes(ledger, weights, weight) if any(weights.values()) else None
        self._large_nodes_for = inputs

    def refresh(self) -> None:
        if (worth := self._current()) is not None:
            worth.refresh()

    def card_costs(self, cards: Cards, wanted: SliceRequest, preferences: Preferences) -> Floats:
        if (worth := self._current()) is None:
            return self._fallback.card_costs(cards, wanted, preferences)
        costs: Worths = worth.cards.now(cards) - worth.cards.after(cards, wanted)
        costs += (cards.free_slots == cards.slots) * self._opening_cost(worth, wanted)
        return costs.astype(np.float64)

    def node_costs(self, fit: GreedyFit) -> Floats:
        request, rows, ledger = fit.request, fit.rows, self._ledger
        if (worth := self._current()) is None:
            if request.slices:
                return self._fallback.node_costs(fit)
            return np.asarray(ledger.cards.kind[0].take(rows) > 0, np.float64)
        worth.refresh()
        cards, idle_cards = worth.of_cards.take(rows), worth.idle_cards.take(rows, axis=1)
        if request.slices:
            lost, opened, extra = (self._by_value if fit.card_policy is self else self._by_other)(worth, fit)
            cards -= lost
            idle_cards -= opened
            if self._large_nodes is not None:
                extra = extra + self._large_nodes.at(rows, worth.idle).astype(np.float32)
        else:  # All else being equal, it stays away from nodes that have cards to give.
            extra = (cards > 0) * np.float32(_NUDGE)
        cpu, memory = (
            ledger.free(name).take(rows) - min(request.amount(name), _MOST) for name in HOST_RESOURCES
        )
        costs: Worths = worth.total.take(rows) - worth.of(rows, cards, idle_cards, cpu, memory) + extra
        return np.asarray(costs, np.float64)

    def _current(self) -> NodeWorth | None:
        """Return the tables, unless there are none yet or a kind of card has arrived that they lack."""
        worth = self._worth
        return worth if worth is not None and len(worth.prices) == len(self._ledger.kinds) else None

    def _opening_cost(self, worth: NodeWorth, wanted: SliceRequest) -> np.float32:
        """Work out the extra cost of slicing an idle card. It is highest for the last one."""
        if wanted.whole:
            return np.float32(0)
        case = worth, self._ledger.revision, wanted
        if case != self._last_opening[0]:  # Choosing the card asks what choosing the node just did.
            worth.refresh()
            idle = max(1, int(np.count_nonzero(worth.idle & self._eligibility.cards(wanted))))
            cost = _NUDGE + _BACKLOG * worth.backlog**3 + _LAST_IDLE * worth.prices.max() / idle**2
            self._last_opening = case, np.float32(cost)
        return self._last_opening[1]

    def _by_value(self, worth: NodeWorth, fit: GreedyFit) -> tuple[Worths, Worths, Worths]:
        """Work out by node what its cheapest cards lose, how many were idle, and what opening them costs."""
        cards, before, idle, rows = self._ledger.cards, worth.by_card, worth.idle, fit.rows
        few = len(rows) * 3 < before.shape[1]  # Otherwise gathering them costs more than it saves.
        if few:
            cards, before, idle = fit.before, before.take(rows, 1), idle.take(rows, 1)
        slices = steady_slices(fit.request)
        if len(slices) > 1:
            cards = cards.copy()
        sums = np.zeros((3, before.shape[1]), np.float32)
        for wanted in slices:
            eligible = fit.eligible(wanted) if few else self._eligibility.cards(wanted)
            opening, after = self._opening_cost(worth, wanted), worth.cards.after(cards, wanted)
            costs = before - after
            costs += idle * opening
            costs += ~(eligible & cards.with_room(wanted)) * _UNFIT
            if wanted is not slices[-1]:  # The next container must know which card it was, so break ties.
                costs += np.arange(len(costs), dtype=np.float32)[:, None] * _CARD_TIE
            cheapest = (
                costs.min(axis=0)[None] if wanted.count == 1 else np.sort(costs, axis=0)[: wanted.count]
            )
            chosen = costs <= cheapest[-1]
            opened = np.maximum(len(cheapest) - per_node(chosen & ~idle).astype(np.float32), 0)
            sums += cheapest.sum(axis=0) - opened * opening, opened, opened * opening
            if wanted is not slices[-1]:
                cards.give(chosen, wanted)
                before, idle = before + (after - before) * chosen, idle & ~chosen
        lost, opened, extra = sums if few else sums.take(rows, axis=1)
        # Where only the exact search finds a way, the loss is not known, so it is taken to be everything.
        return np.minimum(lost, worth.of_cards.take(rows)), opened, extra

    def _by_other(self, worth: NodeWorth, fit: GreedyFit) -> tuple[Worths, Worths, Worths]:
        """Work out the same as `_by_value`, for when another policy chooses the cards."""
        before, after = fit.before, fit.after
        lost = worth.of_cards.take(fit.rows) - worth.cards.now(after).sum(axis=0)
        opened = per_node((before.free_slots == after.slots) & (after.free_slots < after.slots)).astype(
            np.float32
        )
        return lost, opened, opened * self._opening_cost(worth, fit.request.slices[0])

    def _most(self, resource: str) -> int:
        """Return the most of a resource that a node with cards has been seen to have free."""
        free = self._ledger.free(resource) * (self._ledger.cards.kind[0] > 0)
        self._most_free[resource] = int(free.max(initial=self._most_free[resource]))
        return self._most_free[resource]

    def _outgrown(self, worth: NodeWorth) -> bool:
        """Whether some node has more cards, cpu or memory than the stranding tables cover."""
        width, tables = len(self._ledger.cards.kind), worth.tables
        return not (
            tables.cpu.covers(width, self._most("cpu")) and tables.memory.covers(width, self._most("memory"))
        )

    def _build(self) -> Generator[None, None, Tables]:
        """Build all the tables from the mix."""
        kind, kinds = self._ledger.cards.kind, list(self._ledger.kinds)
        demand = Demand(kinds, np.bincount(kind.ravel(), minlength=len(kinds)).tolist())
        yield from demand.read(self._mix.weights)
        cards = yield from build_card_worth(demand, len(kinds))
        cpu = yield from build_stranding(demand.host_demands, "cpu", len(kind), self._most("cpu"))
        memory = yield from build_stranding(demand.host_demands, "memory", len(kind), self._most("memory"))
        yield
        sets, room = kind_sets(demand, len(kinds)), multi_card_room(demand, len(kinds))
        return Tables(demand, cards, cpu, memory, sets, room)
