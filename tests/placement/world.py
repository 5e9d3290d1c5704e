"""A random history through filter, commit and the watch, checked at every step against the oracle."""

import random
from collections import Counter
from dataclasses import dataclass

import numpy as np

from extender.devices.allocations import Handover, by_vendor
from extender.placement.ledger.pods import ASSUME_SECONDS
from extender.placement.refusals import Refusal
from extender.sync.pods import read_pod
from extender.values.objects import Key, key_of
from extender.values.steps import run_to_end
from tests.placement import oracle
from tests.placement.cases import POLICIES
from tests.placement.oracle import FIELDS, Node, Pod

STEPS = {
    "arrive": 10,
    "filter_again": 2,
    "commit": 7,
    "confirm": 8,
    "fail_bind": 1,
    "depart": 3,
    "wait": 2,
    "change_node": 1,
    "restart": 0.5,
}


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
    """`cases` makes its nodes and pods: it is the module of that name, or one of `vendor_cases`."""

    weights = STEPS

    def __init__(self, seed, cases):
        self.cases = cases
        self.rng = random.Random(seed)
        self.policy = POLICIES[seed % len(POLICIES)]
        self.nodes = [self.cases.random_node(self.rng, f"n{n}") for n in range(self.rng.randint(1, 4))]
        self.present = list(self.nodes)
        self.residents = {}
        self.now = self.arrivals = 0
        self.seen = Counter()
        self.restart()

    def live(self, steps):
        for name in self.rng.choices(list(self.weights), list(self.weights.values()), k=steps):
            getattr(self, name)()
            self.check()

    def restart(self):
        engine = self.cases.engine_for(self.present, self.policy)
        self.placer, self.pods, self.scheduler = engine.placer, engine.pods, engine.scheduler
        quota, vendor = self.cases.QUOTA, self.cases.VENDOR
        limits = {vendor.memory_resource: quota["memory"], vendor.cores_resource: quota["cores"]}
        self.placer.quotas.set(Key("limited", "quota"), limits)
        self.residents = {r.pod.name: r for r in self._those("bound", "initialized")}
        for resident in self.residents.values():
            self._watch(resident)

    def arrive(self):
        self.arrivals += 1
        pod = self.cases.random_pod(self.rng, f"p{self.arrivals}", self.nodes)
        self.placer.learn(self.cases.pending(pod).request)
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
        result = self.scheduler.commit(self.cases.pending(pod), node.name)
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
            card.healthy, card.cordoned = self.rng.choice(self.cases.CARD_STATES)
        self.placer.ledger.set_node(self.cases.node_record(node))

    def check(self):
        ledger, used = self.placer.ledger, self._used()
        assert {owner.uid for owner in ledger.entries} == self.residents.keys()
        for node in self.present:
            assert not node.is_overcommitted(used)
            free = [[getattr(card, name) - used[card.uuid, name] for name in FIELDS] for card in node.cards]
            columns = ledger.cards.free[:, : len(free), ledger.rows[node.name]].T.tolist()
            assert sorted(columns) == sorted(free) if node.plain else columns == free

    def check_refusal(self, refusal, node, pod):
        assert refusal.never != oracle.fits(node, pod, Counter())

    def _filter(self, pod, assumed):
        offered = self.rng.sample(self.present, max(0, len(self.present) - self.rng.choice([0, 0, 1])))
        rows = np.array([self.placer.ledger.rows[node.name] for node in offered], np.intp)
        decision = self.scheduler.filter(self.cases.pending(pod), rows, self.now, explain_all=True)
        refusals = {position: refusal for refusal, group in decision.refusals for position in group.tolist()}
        for position, node in enumerate(offered):
            fits = oracle.fits(node, pod, self._used(), self._budget(pod))
            if assumed and assumed.node is node:  # Those who came later do not displace it.
                fits = fits or not assumed.node_changed or decision.fitting[position]
            assert decision.fitting[position] == fits, (node, pod, self._used(), refusals)
            assert (position in refusals) != fits
            if not fits:
                self.check_refusal(refusals[position], node, pod)
            self.seen["fits" if fits else "never" if refusals[position].never else "not now"] += 1
        assert (decision.placement is not None) == decision.fitting.any()
        if decision.placement is not None:
            self._settle(pod, decision.placement, assumed, "assumed")

    def _settle(self, pod, placement, assumed, state):
        node = next(node for node in self.present if node.name == placement.booking.node)
        used, budget = self._used(), self._budget(pod)
        if assumed and placement == assumed.placement:
            assignment = assumed.assignment
            given = {each.uuid for cards in assignment for each in cards}
            assert all(card.healthy and not card.cordoned for card in node.cards if card.uuid in given)
        elif node.plain:
            assert not placement.allocation
            legal = oracle.assignments(node, pod, used, budget)
            assignment = min(legal, key=lambda each: len(oracle.charge(node, pod, each)))
        else:
            assignment = self.cases.assignment_of(node, pod, placement)
            assert oracle.is_legal(node, pod, assignment, used, budget), (node, pod, assignment, used)
        self.residents[pod.name] = Resident(pod, node, placement, assignment, state, self.now)

    def _watch(self, resident):
        """The ledger hears of the pod as it would from the API server: by its annotations."""
        obj = self.cases.pod_object(resident.pod)
        obj["spec"]["nodeName"] = resident.node.name
        initialized = {"type": "Initialized", "status": str(resident.state == "initialized")}
        obj["status"] = {"conditions": [initialized]}
        cards = {card.uuid: card for card in self.cases.node_record(resident.node).cards}
        for vendor, own in by_vendor(resident.placement.allocation).items():
            handover = Handover(own, len(resident.assignment), resident.node.name, cards, self.now)
            obj["metadata"]["annotations"] |= vendor.behaviour.write_allocation(vendor, handover)
        booking = read_pod(key_of(obj), obj, self.cases.DEVICES, ("ours",)).booking
        self.pods.bound(resident.pod.name, booking, None)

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
        return {name: max(0, limit - oracle.total(used, name)) for name, limit in self.cases.QUOTA.items()}

    def _those(self, *states):
        return [resident for resident in self.residents.values() if resident.state in states]

    def _one(self, *states):
        return self.rng.choice(self._those(*states) or [None])
