"""Deciding which Workloads need new nodes, and how many.

An autoscaler cannot tell that. It sees neither slices nor holds, and a node's `nvidia.com/gpu` is a number of
cards in a template from zero, but a number of slots in one that is copied from a node. So we do the sums.
Pods go first to the room that is free now, then to what is left on the nodes that others have asked for, and
only then to nodes of their own.

All the demands are judged on one simulation, so that no two count on the same room. Nothing is kept from one
pass to the next: as nodes arrive, pods simply begin to fit.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from extender.devices.cards import Node
from extender.placement.ledger.entries import Owner
from extender.placement.ledger.simulation import Simulation
from extender.placement.placer import Placer
from extender.placement.search.gangs import PodSet, Shortfall, book_gang, largest_first
from extender.provisioning.demands import (
    Demand,
    HasRoom,
    NeededPods,
    NoNodeHelps,
    Order,
    OrderedCards,
    OrderedPods,
    SharesNodes,
    Standing,
    Verdict,
)
from extender.provisioning.new_nodes import Batch, first_that_holds, pack
from extender.provisioning.node_shapes import NodeShape, is_count_labelled, possible_shapes, sample_nodes
from extender.provisioning.on_order import Growth, cards_in_pool, cards_to_come, pool_name
from extender.queueing.admission.judge import BASE_WORK, WORK_PER_POD
from extender.values.selectors import NodeRules
from extender.values.steps import Steps, in_batches, within_budget
from extender.values.topology import HOSTNAME

MAX_JUDGED_NODES = 2000  # that one template names. Each term of a pod's own affinity repeats them.
MAX_SHARED_BATCHES = 8  # Of nodes on order that differ in their filling, only the last are tried.

_TRIES_FOR_A_PART = 3

Batches = dict[NodeRules, list[Batch]]


class Planner:
    """One pass over the demands. Give them to `judge` in the order of their standings."""

    def __init__(self, placer: Placer[Simulation], *, advertises_cards: bool = True) -> None:
        """Without `advertises_cards`, as under DRA, nodes have no count resource."""
        self._placer = placer
        self._advertises_cards = advertises_cards
        self._growth: dict[str, list[Growth]] = {}  # by pool
        self._on_order: Batches = {}
        self._samples: dict[NodeRules, list[Node]] = {}
        self._hostnames: dict[NodeRules, tuple[str, ...] | None] = {}

    def expect(self, oldest_first: Iterable[Growth]) -> Steps[None]:
        """Take note of the requests whose nodes may be on their way."""
        for batch in in_batches(oldest_first):
            for growth in batch:
                self._growth.setdefault(growth.pool, []).append(growth)
            yield 1

    def leave_out(self, owners: Iterable[tuple[Owner, str]]) -> Steps[None]:
        """Free the bookings of these owners on these nodes: room that is kept for the demands themselves."""
        for owner, node in owners:
            self._placer.ledger.release(owner, node)
            yield 1

    def judge(self, demand: Demand, *, keeps_room: bool = True) -> Steps[Verdict]:
        """Judge a demand, or raise `WorkLimitError`. With `keeps_room`, later ones find its room taken."""
        if not any(each.request.slices for each in demand.pod_sets):
            return Order(tuple(OrderedPods(each.name, each.pods, True) for each in demand.pod_sets))
        ledger = self._placer.ledger
        batches: Batches = {}
        checkpoint = ledger.checkpoint()
        budget = BASE_WORK + WORK_PER_POD * sum(each.pods for each in demand.pod_sets)
        try:
            verdict = yield from within_budget(self._judge(demand, batches), budget)
        except Exception:
            yield from ledger.rollback(checkpoint)
            raise
        is_stuck = isinstance(verdict, Order) and demand.standing is Standing.REFUSED
        if is_stuck or isinstance(verdict, NoNodeHelps) or not keeps_room:
            yield from ledger.rollback(checkpoint)
        elif demand.can_be_split:
            self._note_order(demand, batches)
        return verdict

    def _note_order(self, demand: Demand, batches: Batches) -> None:
        """Let later demands share the nodes. One that has made its request will ask for no further ones."""
        for rules, of_pool in batches.items():
            kept = [
                each for each in of_pool if not each.opened_for or demand.standing is not Standing.REQUESTED
            ]
            self._on_order[rules] = [each._replace(opened_for="") for each in kept[-MAX_SHARED_BATCHES:]]

    def _judge(self, demand: Demand, batches: Batches) -> Steps[Verdict]:
        pod_sets = []
        for needed in demand.pod_sets:
            pod_sets.append(self._pod_set(needed))
            yield self._placer.ledger.scan_work
        may_use_free_room = demand.config.accepts_free_room or demand.standing is Standing.REQUESTED
        if may_use_free_room and not isinstance(
            (yield from book_gang(self._placer, pod_sets, "")), Shortfall
        ):
            return HasRoom()

        ordered: dict[str, OrderedPods] = {}
        for pod_set in largest_first(pod_sets):
            if (yield from self._autoscaler_can_count(pod_set)):
                ordered[pod_set.name] = OrderedPods(pod_set.name, pod_set.pods, counts_cards=True)
                continue
            pods = pod_set.pods - ((yield from self._book_part(pod_set)) if demand.can_be_split else 0)
            own_pods = yield from self._put_on_new_nodes(demand, pod_set._replace(pods=pods), batches)
            if own_pods is None:
                return NoNodeHelps(pod_set.name)
            if own_pods:
                ordered[pod_set.name] = OrderedPods(pod_set.name, own_pods, counts_cards=False)
        if not ordered:
            return SharesNodes() if batches else HasRoom()
        return (yield from self._order(demand, ordered, batches))

    def _pod_set(self, needed: NeededPods) -> PodSet:
        """Describe pods for a search, without the ResourceQuotas, against which no new node would help."""
        request = needed.request
        if request.constraints is not None:
            request = request.with_constraints(replace(request.constraints, quota_use=None))
        allowed = self._placer.eligibility.nodes(needed.rules)
        return PodSet(needed.name, request, needed.pods, allowed, needed.rules, topology=needed.topology)

    def _autoscaler_can_count(self, pod_set: PodSet) -> Steps[bool]:
        """Whether the pods ask only for what their nodes advertise truly, as far as we know of the nodes."""
        request = pod_set.request
        if not request.slices:
            return True
        if not self._advertises_cards or not all(wanted.whole for wanted in request.slices):
            return False
        if samples := (yield from self._samples_for(pod_set.rules)):
            return all(card.kind.whole_only for node in samples for card in node.cards)
        return not is_count_labelled(request, pod_set.rules)

    def _book_part(self, pod_set: PodSet) -> Steps[int]:
        """Book as many of the pods as the free room holds, and return their number."""
        pods = pod_set.pods
        for _ in range(_TRIES_FOR_A_PART):
            found = yield from book_gang(self._placer, [pod_set._replace(pods=pods)], "")
            if not isinstance(found, Shortfall):
                return pods
            pods = min(found.room, pods - 1)
            if pods <= 0:
                break
        return 0

    def _put_on_new_nodes(self, demand: Demand, pod_set: PodSet, batches: Batches) -> Steps[int | None]:
        """Add pods to the batches, and count those that need further nodes. None: no node holds one."""
        if not pod_set.pods:
            return 0
        request, rules = pod_set.request, pod_set.rules
        shapes = possible_shapes(request, rules, (yield from self._samples_for(rules)))
        shape = yield from first_that_holds(shapes, request)
        if shape is None:
            return None
        if rules not in batches:
            batches[rules] = (yield from self._nodes_on_order(rules, shape)) if demand.can_be_split else []
        # Packing knows nothing of what keeps pods apart. For their own nodes, the autoscaler sees to that.
        apart = request.pod_rules.anti_affinity or request.pod_rules.spreads or request.pod_rules.ports
        may_share = not apart or demand.standing is Standing.REQUESTED
        closed = [each for each in batches[rules] if not (may_share or each.opened_for)]
        usable = [each for each in batches[rules] if may_share or each.opened_for]
        empty = Batch(shape, copies=pod_set.pods, opened_for=pod_set.name)
        packed = yield from pack([*usable, empty], request, pod_set.pods)
        batches[rules] = closed + packed.batches
        return packed.own_pods

    def _nodes_on_order(self, rules: NodeRules, shape: NodeShape) -> Steps[list[Batch]]:
        if rules in self._on_order:
            return self._on_order[rules]
        growth = self._growth.get(pool_name(rules), [])
        cards = cards_to_come(growth, self._cards_in_pool(rules))
        yield self._placer.ledger.scan_work + len(growth) // 100
        return [Batch(shape, math.ceil(cards / len(shape.node.cards)))] if cards else []

    def _order(self, demand: Demand, ordered: dict[str, OrderedPods], batches: Batches) -> Steps[Order]:
        pod_sets = [each for each in demand.pod_sets if each.name in ordered]
        cards, judged, growth = [], {}, []
        for needed in pod_sets:
            if ordered[needed.name].counts_cards:
                continue
            judged[needed.name] = yield from self._hostnames_for(needed.rules)
            opened = [each for each in batches[needed.rules] if each.opened_for == needed.name]
            if copies := sum(each.copies for each in opened):
                shape = opened[0].shape
                cards.append(OrderedCards(needed.name, shape, copies))
                before = self._cards_in_pool(needed.rules)
                growth.append(Growth(pool_name(needed.rules), before, copies * len(shape.node.cards)))
                yield self._placer.ledger.scan_work
        pods = tuple(ordered[each.name] for each in pod_sets)
        return Order(pods, tuple(cards), judged, tuple(growth) if demand.can_be_split else ())

    def _cards_in_pool(self, rules: NodeRules) -> int:
        return cards_in_pool(self._placer.ledger, self._placer.eligibility, rules)

    def _samples_for(self, rules: NodeRules) -> Steps[Sequence[Node]]:
        if rules not in self._samples:
            self._samples[rules] = yield from sample_nodes(
                self._placer.ledger, self._placer.eligibility, rules
            )
        return self._samples[rules]

    def _hostnames_for(self, rules: NodeRules) -> Steps[tuple[str, ...] | None]:
        """Name the nodes that the rules select, or return None if they are too many for a template."""
        if rules not in self._hostnames:
            rows = np.flatnonzero(self._placer.eligibility.selected(rules)).tolist()
            self._hostnames[rules] = None
            if len(rows) * max(1, len(rules.terms)) <= MAX_JUDGED_NODES:
                nodes = map(self._placer.ledger.node_at, rows)
                self._hostnames[rules] = tuple(sorted(each.labels.get(HOSTNAME, each.name) for each in nodes))
            yield 1 + min(len(rows), MAX_JUDGED_NODES) // 100
        return self._hostnames[rules]
