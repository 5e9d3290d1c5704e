"""Choosing a node and cards for a pod. The server, the queue and the replay all come through here."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from typing import Generic, TypeVar, cast

import numpy as np

from extender.devices.cards import Node
from extender.devices.fit import Room
from extender.devices.preferences import Preferences
from extender.devices.requests import PodRequest
from extender.devices.slices import SliceRequest
from extender.placement.constraints.census import Census, SimulatedCensus
from extender.placement.constraints.checker import Checker
from extender.placement.constraints.volumes import Volumes
from extender.placement.domain_tree import DomainTrees
from extender.placement.eligibility import Eligibility
from extender.placement.ledger.bookings import Placement, placement_on
from extender.placement.ledger.columns import Cards, Floats, Mask, Rows
from extender.placement.ledger.ledger import Ledger
from extender.placement.ledger.simulation import Simulation
from extender.placement.ledger.view import LedgerView
from extender.placement.policies.base import Policy
from extender.placement.policies.fullness import Fullness
from extender.placement.policies.topology import choices_by_links
from extender.placement.policies.value import Value
from extender.placement.resource_quotas import Allowance, ResourceQuotas
from extender.placement.search.choices import Choice, choices_in_order
from extender.placement.search.containers import allocations
from extender.placement.search.counting import counted_slices, largest_in_one_group
from extender.placement.search.feasibility import MAX_CONTAINERS_TIMES_NODES, Feasibility, feasibility
from extender.placement.search.greedy import GreedyFit
from extender.placement.settings import PlacementSettings
from extender.values.selectors import NodeRules
from extender.values.steps import run_to_end

View = TypeVar("View", bound=LedgerView, covariant=True)

_TIE = 1e-5
_NO_PREFERENCES = Preferences()


class Placer(Generic[View]):
    """Finds the places where one pod fits, and ranks them by the policies.

    It only reads its ledger, which is the live one or a simulation. The caller books what it returns.
    Every method takes one short step, whatever the pod.
    """

    def __init__(self, ledger: View, settings: PlacementSettings) -> None:
        self.ledger = ledger
        self.settings = settings
        self.eligibility = Eligibility(ledger)
        self.trees = DomainTrees()
        self.quotas = ResourceQuotas()
        self.checker = Checker(Census(ledger), self.eligibility, Volumes(), self.quotas)
        binpack, spread = Fullness(ledger, spread=False), Fullness(ledger, spread=True)
        self._value = Value(ledger, self.eligibility, settings, fallback=binpack)
        self.policies: dict[str, Policy] = {"value": self._value, "binpack": binpack, "spread": spread}

    def simulate(self: "Placer[Ledger]") -> "Placer[Simulation]":
        """Return a placer that chooses as this one does, on a simulation of the ledger as it is now."""
        other = cast("Placer[Simulation]", copy(self))
        other.ledger = self.ledger.simulate()
        other.eligibility = self.eligibility.on(other.ledger)
        other.checker = self.checker.on(SimulatedCensus(other.ledger, self.checker.census), other.eligibility)
        other.policies = {
            name: policy.on(other.ledger, other.eligibility) for name, policy in self.policies.items()
        }
        return other

    def configure(self, settings: PlacementSettings) -> None:
        """Change the policy and its weights, and keep what has been learned."""
        self.settings = settings
        self._value.configure(settings)

    def learn(self, request: PodRequest) -> None:
        """Count a pod in the request mix. Call it once for each pod seen, placed or not."""
        self._value.learn(request)

    def rebuild_tables(self, waiting: Iterable[PodRequest] = ()) -> Iterator[None]:
        """Rebuild the policy's tables that are due, in short steps between which the ledger may change.

        `waiting` has a request for each pod that waits for room. It is read in the first step.
        """
        return self._value.rebuild_tables(waiting)

    def refresh(self) -> None:
        """Bring the policy's figures up to date now, so that the next decision need not."""
        self._value.refresh()

    def place(
        self, request: PodRequest, rules: NodeRules, namespace: str = "", among: Mask | None = None
    ) -> Placement | None:
        """Find the best place, checking the node, its room and the constraints as kube-scheduler would.

        For a pod with constraints, the step is short only after `Checker.prepare`.
        """
        allowed = self.eligibility.nodes(rules) & self.ledger.hosts_with_room(request.host)
        if among is not None:
            allowed &= among
        if self.checker.applies_to(request):
            allowed &= run_to_end(self.checker.open_rows(request, rules))
        rows = np.flatnonzero(allowed)
        rows = rows[self.fitting(request, rows, namespace)]
        return self.place_on(self.best(request, rows), request, namespace) if len(rows) else None

    def allowance(self, request: PodRequest, namespace: str) -> Allowance | None:
        return self.quotas.allowance(self.ledger, namespace, request)

    def feasibility(self, request: PodRequest, rows: Rows, namespace: str = "") -> Feasibility:
        """Decide for each of the rows whether its cards have room. Cpu and memory are not checked."""
        return feasibility(self.ledger, self.eligibility, request, rows, self.allowance(request, namespace))

    def fitting(self, request: PodRequest, rows: Rows, namespace: str = "") -> Mask:
        """Mark the rows whose cards were found to have room."""
        return self.feasibility(request, rows, namespace).fits

    def costs(self, request: PodRequest, rows: Rows) -> Floats:
        """Return the policy's cost of each of the rows, all of which must fit."""
        name = request.preferences.node_policy or self.settings.node_policy
        containers = len(request.slices)
        if name == "value" and containers > 3 and containers * len(rows) > MAX_CONTAINERS_TIMES_NODES:
            name = "binpack"  # It costs the same for any number of containers.
        fit = self._greedy_fit(request, rows)
        costs = self.policies[name].node_costs(fit)
        if self.ledger.cards.divisions and len(rows) and (drawbacks := self._drawbacks(fit)).any():
            costs = costs + drawbacks * (1 + np.ptp(costs))
        return costs

    def best(self, request: PodRequest, rows: Rows, costs: Floats | None = None) -> int:
        """Choose the cheapest of the rows. Ties go to the fullest node, then to the first row."""
        if len(rows) > 1:
            costs = self.costs(request, rows) if costs is None else costs
            rows = rows[costs <= costs.min() + _TIE]
        if len(rows) > 1:
            costs = self.policies["binpack"].node_costs(self._greedy_fit(request, rows))
            rows = rows[costs <= costs.min() + _TIE]
        return int(rows.min())

    def place_on(self, row: int, request: PodRequest, namespace: str = "") -> Placement | None:
        return next(self.placements_on(row, request, namespace), None)

    def placements_on(self, row: int, request: PodRequest, namespace: str = "") -> Iterator[Placement]:
        """Yield every different way to serve the pod from one node's cards, best first."""
        node = self.ledger.node_at(row)
        rooms = self.ledger.rooms_at(row)
        chooser = partial(self._choices, node, row, request.preferences)
        for allocation in allocations(node, rooms, request, self.allowance(request, namespace), chooser):
            yield placement_on(node, request, allocation, namespace)

    def _drawbacks(self, fit: GreedyFit) -> Floats:
        """Count for each node the reasons to try all others first, whatever the policy.

        One is that a container's cards would span groups. The other is that the pod would have to wait for
        a terminating pod's MIG instance to go.
        """
        drawbacks = np.zeros(len(fit.rows))
        if fit.request.slices and (losing := self.ledger.rows_losing_instances()):
            drawbacks += np.isin(fit.rows, list(losing))
        for wanted in counted_slices(fit.request):
            if wanted.count > 1 and not wanted.takes_modules and fit.before.group.any():
                candidates = fit.eligible(wanted) & fit.before.with_room(wanted)
                together = largest_in_one_group(fit.before, candidates & (fit.before.group > 0))
                drawbacks += (together > 0) * np.maximum(wanted.count - together.astype(np.float64), 0)
        return drawbacks

    def _greedy_fit(self, request: PodRequest, rows: Rows) -> GreedyFit:
        policy = next(
            self.policies[name] for name in self._gpu_policies(request.preferences) if name in self.policies
        )
        costs = partial(policy.card_costs, preferences=request.preferences)
        return GreedyFit(self.ledger, self.eligibility, request, rows, costs, policy)

    def _gpu_policies(self, preferences: Preferences) -> tuple[str, ...]:
        """List the policies that rank a node's cards, each breaking the ties of the one before.

        The pod's own come first. The cluster's follow, unless the pod says how to sort. Last is binpack.
        """
        own = preferences.gpu_policies
        sorts = any(name in self.policies for name in own)
        cluster = () if sorts else self.settings.gpu_policies
        if preferences.weights != _NO_PREFERENCES.weights:  # They weigh fullness, which `value` ignores.
            cluster = tuple(name for name in cluster if name != "value")
        return tuple(dict.fromkeys((*own, *cluster, "binpack")))

    def _choices(
        self,
        node: Node,
        row: int,
        preferences: Preferences,
        wanted: SliceRequest,
        rooms: Sequence[Room],
        candidates: list[int],
    ) -> Iterable[Choice]:
        """Order the sets of cards that one container could take, by the policies."""
        if len(candidates) == wanted.count:
            return choices_in_order(node, wanted, candidates)
        chain = self._gpu_policies(preferences)
        unlike = len({(id(node.cards[card].kind), node.cards[card].numa, rooms[card]) for card in candidates})
        keys: dict[int, tuple[float, ...]] = dict.fromkeys(candidates, ())
        columns = self._card_costs(node, row, chain, preferences, wanted, rooms)
        # Once only cards that are alike still tie, the rest of the chain cannot change the order.
        while len(set(keys.values())) < unlike and (column := next(columns, None)):
            keys = {card: (*key, column[card]) for card, key in keys.items()}
        order = sorted(candidates, key=keys.__getitem__)
        kind = node.cards[order[0]].kind  # Links are between whole cards, and groups say more than they do.
        by_links = "topology-aware" in chain and kind.geometry is None and not node.cards[order[0]].group
        return (choices_by_links if by_links else choices_in_order)(node, wanted, order)

    def _card_costs(
        self,
        node: Node,
        row: int,
        chain: Sequence[str],
        preferences: Preferences,
        wanted: SliceRequest,
        rooms: Sequence[Room],
    ) -> Iterator[list[float]]:
        """Yield, for each policy of the chain that sorts, the cost of each of the node's cards."""
        every = self.ledger.cards
        cards = Cards(every.block[:, : len(rooms), row : row + 1].copy(), every.divisions)
        cards.set_rooms(0, node.cards, rooms)
        for name in chain:
            if name == "numa":
                yield (-cards.numa[:, 0]).tolist()
            elif name in self.policies:
                yield self.policies[name].card_costs(cards, wanted, preferences).round(6)[:, 0].tolist()
