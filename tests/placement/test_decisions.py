"""Random histories through filter, commit and the watch, checked at every step against the oracle."""

import random
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest

from extender.devices.allocations import encode_allocation
from extender.placement.ledger.pods import ASSUME_SECONDS
from extender.placement.refusals import Refusal
from extender.sync.pods import read_pod
from extender.values.objects import Key, key_of
from extender.values.steps import run_to_end
from tests.placement import cases, oracle
from tests.placement.oracle import FIELDS, Card, Container, Node, Pod

QUOTA = {"memory": 40000, "cores": 300}


@dataclass
class Resident:
    pod: Pod
    node: Node
    placement: object
    assignment: tuple
    state: str  # assumed, committed, bound or initialized
    since: float = 0
    node_changed: bool = False


class World:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.policy = cases.POLICIES[seed % len(cases.POLICIES)]
        self.nodes = [cases.random_node(self.rng, f"n{n}") for n in range(self.rng.randint(1, 4))]
        self.present = list(self.nodes)
        self.residents = {}
        self.now = self.arrivals = 0
        self.seen = Counter()
        self.restart()

    def restart(self):
        engine = cases.engine_for(self.present, self.policy)
        self.placer, self.pods, self.scheduler = engine.placer, engine.pods, engine.scheduler
        limits = {"nvidia.com/gpumem": QUOTA["memory"], "nvidia.com/gpucores": QUOTA["cores"]}
        self.placer.quotas.set(Key("limited", "quota"), limits)
        self.residents = {r.pod.name: r for r in self._those("bound", "initialized")}
        for resident in self.residents.values():
            self._watch(resident)

    def arrive(self):
        self.arrivals += 1
        pod = cases.random_pod(self.rng, f"p{self.arrivals}", self.nodes)
        self.placer.learn(cases.pending(pod).request)
        list(self.placer.rebuild_tables() if self.arrivals == 8 else ())
        self._filter(pod, None)

    def filter_again(self):
        if assumed := self._one("assumed"):
            self._filter(assumed.pod, self.residents.pop(assumed.pod.name))

    def commit(self):
        if not (assumed := self._one("assumed")):
            return
        node = assumed.node if self.rng.random() < 0.7 else self.rng.choice(self.nodes)
        pod = self.residents.pop(assumed.pod.name).pod
        result = self.scheduler.commit(cases.pending(pod), node.name)
        if isinstance(result, Refusal):
            assert node is not assumed.node or assumed.node_changed, "an assumed place was not honoured"
            assert node not in self.present or not oracle.fits(node, pod, self._used(), self._budget(pod))
        else:
            self._settle(pod, result, assumed, "committed")

    def confirm(self):
        if resident := self._one("committed", "bound"):
            resident.state = "bound" if resident.state == "committed" else "initialized"
            self._watch(resident)

    def fail_bind(self):
        if resident := self._one("committed", "bound"):
            self.pods.withdraw(resident.pod.name)
            if resident.state == "committed":
                del self.residents[resident.pod.name]

    def depart(self):
        if resident := self._one("assumed", "committed", "bound", "initialized"):
            self.pods.release(self.residents.pop(resident.pod.name).pod.name)

    def wait(self):
        self.now += ASSUME_SECONDS * 0.6
        run_to_end(self.pods.expire(self.now))
        for resident in self._those("assumed"):
            if self.now - resident.since >= ASSUME_SECONDS:
                del self.residents[resident.pod.name]

    def change_node(self):
        node = self.rng.choice(self.nodes)
        for resident in self.residents.values():
            resident.node_changed |= resident.node is node
        if node not in self.present:
            self.present.append(node)
        elif node.plain or self.rng.random() < 0.3:
            self.present.remove(node)
            self.placer.ledger.remove_node(node.name)
            return
        else:
            card = self.rng.choice(node.cards)
            card.healthy, card.cordoned = self.rng.choice([(True, False), (False, False), (True, True)])
        self.placer.ledger.set_node(cases.node_record(node))

    def check(self):
        ledger, used = self.placer.ledger, self._used()
        assert {owner.uid for owner in ledger.entries} == self.residents.keys()
        for node in self.present:
            free = [[getattr(card, name) - used[card.uuid, name] for name in FIELDS] for card in node.cards]
            assert min(map(min, free)) >= 0, "a card is overcommitted"
            columns = ledger.cards.free[:, : len(free), ledger.rows[node.name]].T.tolist()
            assert sorted(columns) == sorted(free) if node.plain else columns == free

    def _filter(self, pod, assumed):
        offered = self.rng.sample(self.present, max(0, len(self.present) - self.rng.choice([0, 0, 1])))
        rows = np.array([self.placer.ledger.rows[node.name] for node in offered], np.intp)
        decision = self.scheduler.filter(cases.pending(pod), rows, self.now, explain_all=True)
        refusals = {position: refusal for refusal, group in decision.refusals for position in group.tolist()}
        for position, node in enumerate(offered):
            fits = oracle.fits(node, pod, self._used(), self._budget(pod))
            if assumed and assumed.node is node:  # Those who came later do not displace it.
                fits = fits or not assumed.node_changed or decision.fitting[position]
            assert decision.fitting[position] == fits, (node, pod, self._used(), refusals)
            assert (position in refusals) != fits
            if not fits:
                assert refusals[position].never != oracle.fits(node, pod, Counter())
            self.seen["fits" if fits else "never" if refusals[position].never else "not now"] += 1
        assert (decision.placement is not None) == decision.fitting.any()
        if decision.placement is not None:
            self._settle(pod, decision.placement, assumed, "assumed")

    def _settle(self, pod, placement, assumed, state):
        node = next(node for node in self.present if node.name == placement.booking.node)
        legal = oracle.assignments(node, pod, self._used(), self._budget(pod))
        if assumed and placement == assumed.placement:
            assignment = assumed.assignment
            assert all(card.healthy and not card.cordoned for cards in assignment for card in cards)
        elif node.plain:
            assert not placement.allocation
            assignment = min(legal, key=lambda each: len(oracle.charge(node, pod, each)))
        else:
            assignment = cases.assignment_of(node, pod, placement)
            assert assignment in legal
        self.residents[pod.name] = Resident(pod, node, placement, assignment, state, self.now)

    def _watch(self, resident):
        """The ledger hears of the pod as it would from the API server: by its annotations."""
        obj = cases.pod_object(resident.pod)
        obj["spec"]["nodeName"] = resident.node.name
        initialized = {"type": "Initialized", "status": str(resident.state == "initialized")}
        obj["status"] = {"conditions": [initialized]}
        for vendor, text in encode_allocation(
            resident.placement.allocation, len(resident.assignment)
        ).items():
            obj["metadata"]["annotations"][vendor.allocated_annotation] = text
        self.pods.bound(resident.pod.name, read_pod(key_of(obj), obj, cases.DEVICES, ("ours",)).booking, None)

    def _used(self, residents=None):
        used = Counter()
        for r in self.residents.values() if residents is None else residents:
            used += oracle.charge(r.node, r.pod, r.assignment, initialized=r.state == "initialized")
        return used

    def _budget(self, pod):
        if pod.namespace != "limited":
            return None
        # What a whole card under the vendor's own plugin costs is known only while its node is.
        own = [r for r in self.residents.values() if r.pod.namespace == "limited"]
        used = self._used([r for r in own if not r.node.plain or r.node in self.present])
        return {name: max(0, limit - oracle.total(used, name)) for name, limit in QUOTA.items()}

    def _those(self, *states):
        return [resident for resident in self.residents.values() if resident.state in states]

    def _one(self, *states):
        return self.rng.choice(self._those(*states) or [None])


STEPS = {
    World.arrive: 10,
    World.filter_again: 2,
    World.commit: 7,
    World.confirm: 8,
    World.fail_bind: 1,
    World.depart: 3,
    World.wait: 2,
    World.change_node: 1,
    World.restart: 0.5,
}


@pytest.mark.parametrize("first_seed", [0, 30, 60])
def test_no_card_is_overcommitted_no_room_leaks_and_no_pod_that_fits_is_refused(first_seed):
    seen = Counter()
    for seed in range(first_seed, first_seed + 30):
        print("seed", seed)
        world = World(seed)
        for step in world.rng.choices(list(STEPS), list(STEPS.values()), k=70):
            step(world)
            world.check()
        seen += world.seen
    assert min(seen[verdict] for verdict in ("fits", "never", "not now")) > 100


def test_a_pod_too_large_for_the_exact_search_gets_its_cards_if_filter_passed_the_node():
    """Spreading leads the search astray here, while tightest-first fills every card to the brim."""
    sizes = [10000 + 2 * n for n in range(8)]
    node = Node("a", [Card(f"GPU-a-{n}", "Tesla T4", size) for n, size in enumerate([*sizes, 30000])])
    pod = Pod("p", [Container(memory=size) for size in [*sizes, *[6000] * 5]])
    placement = cases.engine_for([node], cases.POLICIES[2]).scheduler.commit(cases.pending(pod), "a")
    assert [use.memory_mib for use in placement.booking.usage] == [*sizes, 30000]
