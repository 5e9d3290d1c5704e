"""Choosing a node and cards for a pod. The server, the queue and the replay all come through here."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from extender.devices.cards import Node
from extender.devices.fit import Room
from extender.devices.preferences import Preferences
from extender.devices.requests import PodRequest, SliceRequest
from extender.placement.bookings import Placement, placement_on, rooms_left
from extender.placement.columns import Cards, Floats, Mask, Rows, free_fields
from extender.placement.eligibility import Eligibility
from extender.placement.feasibility import fitting
from extender.placement.ledger import Ledger
from extender.placement.policies.base import Policy
from extender.placement.policies.fullness import Fullness
from extender.placement.policies.topology import choices_by_links
from extender.placement.policies.value import Value
from extender.placement.quotas import NamespaceQuotas
from extender.placement.search import Choice, allocations, choices_in_order
from extender.placement.settings import PlacementSettings
from extender.placement.trial import Trial, roomy
from extender.values.selectors import NodeRules

_TIE = 1e-5
_NO_PREFERENCES = Preferences()


class Placer:
    """It only reads the ledger. The caller books what it returns."""

    def __init__(self, ledger: Ledger, settings: PlacementSettings) -> None:
        self.ledger = ledger
        self.settings = settings
        self.eligibility = Eligibility(ledger)
        self.quotas = NamespaceQuotas(ledger)
        binpack, spread = Fullness(ledger, spread=False), Fullness(ledger, spread=True)
        self._value = Value(ledger, self.eligibility, settings, fallback=binpack)
        self.policies: dict[str, Policy] = {"value": self._value, "binpack": binpack, "spread": spread}

    def configure(self, settings: PlacementSettings) -> None:
        """Change the policy and its weights, and keep what has been learned."""
        self.settings = settings
        self._value.configure(settings)

    def learn(self, request: PodRequest) -> None:
        """Count a pod in the request mix. Call it once for each pod seen, placed or not."""
        self._value.learn(request)

    def study(self) -> Iterator[None]:
        """Rebuild the tables that are due, in short steps between which the ledger may change."""
        return self._value.study()

    def refresh(self) -> None:
        """Do now what the next decision would begin with."""
        self._value.refresh()

    def place(self, request: PodRequest, rules: NodeRules, namespace: str = "") -> Placement | None:
        """The best place, checking the node and its cpu and memory as kube-scheduler would."""
        rows = self.candidates(request, rules, namespace)
        return self.place_on(self.best(request, rows), request, namespace) if len(rows) else None

    def candidates(self, request: PodRequest, rules: NodeRules, namespace: str = "") -> Rows:
        rows = np.flatnonzero(self.eligibility.nodes(rules) & self.ledger.hosts_with_room(request.host))
        return rows[self.fitting(request, rows, namespace)]

    def fitting(self, request: PodRequest, rows: Rows, namespace: str = "") -> Mask:
        """For each of `rows`, whether its cards have room. Cpu and memory are not checked."""
        budget = self.quotas.budget(namespace, request)
        if budget or len(request.slices) < 2:
            return fitting(self.ledger, self.eligibility, request, rows, budget)
        mask = roomy(self.ledger, self.eligibility, request)[rows]
        mask[~mask] = fitting(self.ledger, self.eligibility, request, rows[~mask], None)
        return mask

    def costs(self, request: PodRequest, rows: Rows) -> Floats:
        """The policy's cost of each of `rows`, all of which must fit."""
        policy = self.policies[request.preferences.node_policy or self.settings.node_policy]
        return policy.node_costs(self._trial(request, rows))

    def best(self, request: PodRequest, rows: Rows, costs: Floats | None = None) -> int:
        """The cheapest of `rows`. Ties go to the fullest node, then to the first row."""
        if len(rows) > 1:
            costs = self.costs(request, rows) if costs is None else costs
            rows = rows[costs <= costs.min() + _TIE]
        if len(rows) > 1:
            costs = self.policies["binpack"].node_costs(self._trial(request, rows))
            rows = rows[costs <= costs.min() + _TIE]
        return int(rows.min())

    def place_on(self, row: int, request: PodRequest, namespace: str = "") -> Placement | None:
        return next(self.placements_on(row, request, namespace), None)

    def placements_on(self, row: int, request: PodRequest, namespace: str = "") -> Iterator[Placement]:
        """Every different way to serve the pod from one node's cards, best first."""
        node = self.ledger.node_at(row)
        rooms = rooms_left(node, self.ledger.bookings_on(node.name).values())
        chooser = partial(self._choices, node, row, request.preferences)
        for allocation in allocations(node, rooms, request, self.quotas.budget(namespace, request), chooser):
            yield placement_on(node, request, allocation, namespace)

    def _trial(self, request: PodRequest, rows: Rows) -> Trial:
        policy = next(
            self.policies[name] for name in self._gpu_policies(request.preferences) if name in self.policies
        )
        costs = partial(policy.card_costs, preferences=request.preferences)
        return Trial(self.ledger, self.eligibility, request, rows, costs, policy)

    def _gpu_policies(self, preferences: Preferences) -> tuple[str, ...]:
        """The pod's chain; then the cluster's, unless the pod says how to sort; then binpack for ties."""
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
        if len(candidates) == wanted.count:
            return choices_in_order(node, wanted, candidates)
        chain = self._gpu_policies(preferences)
        unlike = len({(id(node.cards[card].kind), node.cards[card].numa, rooms[card]) for card in candidates})
        keys: dict[int, tuple[float, ...]] = dict.fromkeys(candidates, ())
        columns = self._card_costs(row, chain, preferences, wanted, rooms)
        # Once only cards that are alike still tie, the rest of the chain cannot change the order.
        while len(set(keys.values())) < unlike and (column := next(columns, None)):
            keys = {card: (*key, column[card]) for card, key in keys.items()}
        order = sorted(candidates, key=keys.__getitem__)
        return (choices_by_links if "topology-aware" in chain else choices_in_order)(node, wanted, order)

    def _card_costs(
        self,
        row: int,
        chain: Sequence[str],
        preferences: Preferences,
        wanted: SliceRequest,
        rooms: Sequence[Room],
    ) -> Iterator[list[float]]:
        """For each policy of the chain that sorts, the cost of each of the node's cards."""
        cards = Cards(self.ledger.cards.block[:, : len(rooms), row : row + 1].copy())
        cards.block[5:, :, 0] = free_fields(rooms)
        for name in chain:
            if name == "numa":
                yield (-cards.numa[:, 0]).tolist()
            elif name in self.policies:
                yield self.policies[name].card_costs(cards, wanted, preferences).round(6)[:, 0].tolist()
