"""A gang and a cluster that are small enough for brute force, and the checks of the searches on them."""

import random
from collections import Counter
from itertools import permutations

from extender.placement.ledger.entries import PodOwner
from extender.placement.search.gangs import PodSet, Shortfall, place_gang
from extender.placement.search.victims.evictions import NoQuota, Victim
from extender.placement.search.victims.search import VictimSearch
from extender.values.selectors import NodeRules
from extender.values.steps import run_to_end
from tests.placement import cases, oracle
from tests.placement.oracle import Card, Container, Node, Pod


class Case:
    """Two small nodes, part filled, and a gang that wants in."""

    cases = cases

    def __init__(self, seed, residents, gang_size):
        self.rng = rng = random.Random(seed)
        self.nodes = {name: self._node(name) for name in "ab"}
        self.engine = self.cases.engine_for(self.nodes.values(), cases.POLICIES[seed % 3])
        self.residents = {}
        for pod in (self._pod(f"r{n}") for n in range(residents)):
            if placement := self.engine.placer.place(self.cases.pending(pod).request, NodeRules()):
                self.engine.pods.bound(pod.name, placement.booking, None)
                self.residents[pod.name] = pod, placement
        self.kinds = {name: self._pod(name) for name in "xy"}
        self.gang = rng.choices(list(self.kinds.values()), k=gang_size)
        self.placer = self.engine.placer.simulate()
        everywhere = self.placer.eligibility.nodes(NodeRules())
        self.pod_sets = [
            PodSet(name, self.cases.pending(pod).request, self.gang.count(pod), everywhere)
            for name, pod in self.kinds.items()
        ]

    def fits_without(self, gone=()):
        used, cpu = self._used([pair for name, pair in self.residents.items() if name not in gone])
        orders = {tuple(pod.name for pod in order) for order in permutations(self.gang)}
        nodes = self.nodes.values()
        return any(oracle.all_fit(nodes, [self.kinds[name] for name in order], used, cpu) for order in orders)

    def fits_on(self, node, pods):
        return oracle.all_fit([node], pods, *self._used(self.residents.values()))

    def random_candidates(self):
        """Most of the residents, in two tiers."""
        candidates = [
            Victim(name, {PodOwner(name): self.engine.pods.entry(name)}, (self.rng.randrange(2),))
            for name in self.residents
            if self.rng.random() < 0.8
        ]
        return sorted(candidates, key=lambda victim: victim.tier)

    def simulation_is_as_it_was(self):
        live, simulation = self.engine.ledger, self.placer.ledger
        same_entries = all(live.entries_on(name) == simulation.entries_on(name) for name in self.nodes)
        return same_entries and (live.cards.block == simulation.cards.block).all()

    def check(self, plan, gone=()):
        assert Counter(pod_set.name for pod_set, _ in plan) == Counter(pod.name for pod in self.gang)
        placed = [pair for name, pair in self.residents.items() if name not in gone]
        for pod_set, placement in plan:
            pod, node = self.kinds[pod_set.name], self.nodes[placement.booking.node]
            used, cpu = self._used(placed)
            assert oracle.is_legal(node, pod, self.cases.assignment_of(node, pod, placement), used)
            assert cpu[node.name] + pod.cpu <= node.cpu
            placed.append((pod, placement))

    def _used(self, placed):
        used, cpu = Counter(), Counter()
        for pod, placement in placed:
            node = self.nodes[placement.booking.node]
            used += oracle.charge(node, pod, self.cases.assignment_of(node, pod, placement))
            cpu[node.name] += pod.cpu
        return used, cpu

    def _node(self, name):
        cards = [self._card(name, n) for n in range(self.rng.randint(1, 2))]
        return Node(name, cards, cpu=self.rng.choice([6, 64]))

    def _card(self, node, index):
        model = self.rng.choice(["Tesla T4", "NVIDIA A10"])
        return Card(f"GPU-{node}-{index}", model, cases.MODELS[model])

    def _pod(self, name):
        choice = self.rng.choice
        memory = choice([3000, 5000, 7000, 12000, None])
        cores = choice([None, 30, 50]) if memory else None
        return Pod(
            name, [Container(count=choice([1, 1, 1, 2]), memory=memory, cores=cores)], cpu=choice([1, 3])
        )


def check_gang(case):
    """Check that the gang is placed exactly if it fits, and say whether it was."""
    plan = run_to_end(place_gang(case.placer, case.pod_sets, "free"))
    placed = not isinstance(plan, Shortfall)
    assert placed == case.fits_without()
    assert case.simulation_is_as_it_was()
    if placed:
        case.check(plan)
    return placed


def check_victims(case):
    """Check that victims are found if any would do, and that each is needed. Count them up to 2."""
    candidates = case.random_candidates()
    found = run_to_end(VictimSearch(case.placer, case.pod_sets, "free", candidates, NoQuota()).run())
    assert (found is not None) == case.fits_without({victim.name for victim in candidates})
    assert case.simulation_is_as_it_was()
    if found is None:
        return None
    gone = {victim.name for victim in found.victims}
    case.check(found.plan, gone)
    assert not any(case.fits_without(gone - {name}) for name in gone)
    return min(len(gone), 2)
