"""The searches over several pods, on cases small enough for brute force."""

import random
from collections import Counter
from fractions import Fraction
from itertools import combinations, permutations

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

    def __init__(self, seed, residents, gang_size):
        self.rng = rng = random.Random(seed)
        self.nodes = {
            name: Node(name, [self._card(name, n) for n in range(rng.randint(1, 2))], cpu=rng.choice([6, 64]))
            for name in "ab"
        }
        self.engine = cases.engine_for(self.nodes.values(), cases.POLICIES[seed % 3])
        self.residents = {}
        for pod in (self._pod(f"r{n}") for n in range(residents)):
            if placement := self.engine.placer.place(cases.pending(pod).request, NodeRules()):
                self.engine.pods.bound(pod.name, placement.booking, None)
                self.residents[pod.name] = pod, placement
        self.kinds = {name: self._pod(name) for name in "xy"}
        self.gang = rng.choices(list(self.kinds.values()), k=gang_size)
        self.placer = self.engine.placer.simulate()
        everywhere = self.placer.eligibility.nodes(NodeRules())
        self.pod_sets = [
            PodSet(name, cases.pending(pod).request, self.gang.count(pod), everywhere)
            for name, pod in self.kinds.items()
        ]

    def fits_without(self, gone=()):
        used, cpu = self._used([pair for name, pair in self.residents.items() if name not in gone])
        orders = {tuple(pod.name for pod in order) for order in permutations(self.gang)}
        nodes = self.nodes.values()
        return any(oracle.all_fit(nodes, [self.kinds[name] for name in order], used, cpu) for order in orders)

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
            assert cases.assignment_of(node, pod, placement) in oracle.assignments(node, pod, used)
            assert cpu[node.name] + pod.cpu <= node.cpu
            placed.append((pod, placement))

    def _used(self, placed):
        used, cpu = Counter(), Counter()
        for pod, placement in placed:
            node = self.nodes[placement.booking.node]
            used += oracle.charge(node, pod, cases.assignment_of(node, pod, placement))
            cpu[node.name] += pod.cpu
        return used, cpu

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


def test_a_gang_is_placed_exactly_when_all_its_pods_fit_at_once():
    verdicts = Counter()
    for seed in range(300):
        case = Case(seed, residents=seed % 3, gang_size=3)
        plan = run_to_end(place_gang(case.placer, case.pod_sets, "free"))
        placed = not isinstance(plan, Shortfall)
        assert placed == case.fits_without(), seed
        assert case.simulation_is_as_it_was()
        if placed:
            case.check(plan)
        verdicts[placed] += 1
    assert min(verdicts[True], verdicts[False]) > 50


def test_victims_are_found_if_any_would_do_and_each_one_was_needed():
    sizes = Counter()
    for seed in range(250):
        case = Case(seed, residents=7, gang_size=1 + seed % 2)
        candidates = [
            Victim(name, {PodOwner(name): case.engine.pods.entry(name)}, (case.rng.randrange(2),))
            for name in case.residents
            if case.rng.random() < 0.8
        ]
        candidates.sort(key=lambda victim: victim.tier)
        found = run_to_end(VictimSearch(case.placer, case.pod_sets, "free", candidates, NoQuota()).run())
        assert (found is not None) == case.fits_without({victim.name for victim in candidates}), seed
        assert case.simulation_is_as_it_was()
        if found is not None:
            gone = {victim.name for victim in found.victims}
            case.check(found.plan, gone)
            assert not any(case.fits_without(gone - {name}) for name in gone), seed
        sizes[found and min(len(found.victims), 2)] += 1
    assert min(sizes[size] for size in (None, 1, 2)) > 20


class OneQuota(NoQuota):
    """The preemptor lacks some of one resource, of which each victim gives back its own amount."""

    def __init__(self, lacking, amounts):
        self.lacking, self.amounts, self.gone = lacking, amounts, set()

    def evict(self, victim):
        self.gone.add(victim.name)

    def spare(self, victim):
        self.gone.remove(victim.name)

    def reset(self):
        self.gone.clear()

    def fits(self):
        return self.fits_without(self.gone)

    def fits_without(self, gone):
        return sum(self.amounts[name] for name in gone) >= self.lacking


def cost_of(gone, tiers, worths):
    """The highest tier, then the cards that are lost in the higher tier and in the lower, then the count."""
    lost = [sum(worths[name] for name in gone if tiers[name] == tier) for tier in (1, 0)]
    return max((tiers[name] for name in gone), default=-1), *lost, len(gone)


def test_no_set_of_victims_that_would_do_loses_fewer_cards():
    not_the_fewest = 0
    for seed in range(200):
        case = Case(seed, residents=8, gang_size=seed % 3)  # Without pods, only quota is short.
        rng, names = case.rng, list(case.residents)
        tiers = {name: rng.choice([0, 0, 1]) for name in names}
        worths = {name: Fraction(rng.randint(1, 12), 6) for name in names}
        quota = OneQuota(rng.choice([0, 2, 5]), {name: rng.randint(1, 4) for name in names})
        candidates = [
            Victim(
                name,
                {PodOwner(name): case.engine.pods.entry(name)},
                (tiers[name],),
                worth=float(worths[name]),
            )
            for name in sorted(names, key=tiers.get)
        ]
        found = run_to_end(VictimSearch(case.placer, case.pod_sets, "free", candidates, quota).run())
        assert case.simulation_is_as_it_was()
        sets = [gone for size in range(len(names) + 1) for gone in combinations(names, size)]
        enough = [gone for gone in sets if quota.fits_without(gone) and case.fits_without(gone)]
        assert (found is not None) == bool(enough), seed
        if found is not None:
            gone = {victim.name for victim in found.victims}
            case.check(found.plan, gone)
            assert quota.fits_without(gone), seed
            assert cost_of(gone, tiers, worths) == min(cost_of(each, tiers, worths) for each in enough), seed
            not_the_fewest += len(gone) > len(enough[0])
    assert not_the_fewest > 20
