"""Random cohorts, policies, cards and jobs, with restarts, checked after every step."""

import random
from collections import Counter
from typing import NamedTuple

import pytest

from extender.values.conditions import find_condition, is_true
from tests.queueing.objects import GPU, MEMORY
from tests.queueing.oracle import Tree
from tests.queueing.world import World, key

SIZES = {"t4": 15360, "a10": 23028}
PAIRS = [(flavor, resource) for flavor in SIZES for resource in (GPU, MEMORY)]


class Job(NamedTuple):
    queue: str
    priority: int
    pods: int
    min_pods: int | None
    mib: int | None  # None: a whole card

    def charge(self, flavor, pods):
        return {(flavor, GPU): pods, (flavor, MEMORY): pods * (self.mib or SIZES[flavor])}


class CheckedWorld(World):
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.jobs = {}
        super().__init__(starvation_seconds=rng.choice([None, None, 5]))
        for number in range(rng.randint(1, 4)):
            flavor = rng.choice(["t4", "t4", "a10"])
            self.node(f"n{number}", rng.randint(1, 3), flavor, SIZES[flavor])
        self.cohort("root", rng.choice([None, self._quotas(limits=False)]))
        for name in ("left", "right"):
            self.cohort(name, rng.choice([None, self._quotas(limits=True)]), parentName="root")
        for number in range(rng.randint(1, 4)):
            self._random_queue(f"q{number}")

    def _quotas(self, *, limits):
        def quota(unit):
            nominal = self.rng.randint(0, 4)
            borrowing, lending = (self.rng.choice([None, None, self.rng.randint(0, n)]) for n in (3, nominal))
            values = (nominal, borrowing, lending) if limits else (nominal,)
            return tuple(value and value * unit for value in values)

        return {flavor: {GPU: quota(2), MEMORY: quota(8000)} for flavor in SIZES}

    def _random_queue(self, name):
        choice = self.rng.choice
        cohort = choice(["", "root", "left", "left", "right"])
        reclaim = choice(["Never", "LowerPriority", "Any", "Any"])
        borrow = {"policy": choice(["Never", "LowerPriority"]), "maxPriorityThreshold": choice([None, 0])}
        flavors = {
            field: choice(["MayStopSearch", "TryNextFlavor"]) for field in ("whenCanBorrow", "whenCanPreempt")
        }
        if set(flavors.values()) == {"TryNextFlavor"}:
            flavors["preference"] = choice([None, "PreemptionOverBorrowing"])
        self.queue(
            name,
            self._quotas(limits=bool(cohort)),
            cohortName=cohort,
            queueingStrategy=choice(["BestEffortFIFO"] * 4 + ["StrictFIFO"]),
            flavorFungibility=flavors,
            preemption={
                "withinClusterQueue": choice(["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
                "reclaimWithinCohort": reclaim,
                "borrowWithinCohort": {} if reclaim == "Never" else borrow,
            },
        )

    def random_event(self):
        rng, admitted = self.rng, self.admitted()
        stopping = [name for name in self.objects if self.record(name).evicted]
        match rng.choices(range(8), [8, 4, 1, 2, 2, 1, 1, 0.5])[0]:
            case 0:
                self._random_job()
            case 1 if admitted:
                self.bind(rng.choice(admitted))
            case 2 if admitted:
                self.finish(rng.choice(admitted))
            case 3 if stopping:
                self.release(rng.choice(stopping))
            case 4 if self.terminating():
                self.end_pod(rng.choice(self.terminating()))
            case 5 if self.pods:  # It fails, and a later bind replaces it.
                self.end_pod(rng.choice(list(self.pods)))
            case 6:
                self.wait(4)
            case 7:
                self.restart()

    def _random_job(self):
        choice, name = self.rng.choice, f"w{len(self.jobs)}"
        pods = choice([1, 1, 1, 2, 3])
        sizes = [None, 4000, 7680, 7680, 12000]
        job = Job(
            choice(list(self.specs)), choice([0, 0, 1, 2]), pods, choice([None, None, 1]), choice(sizes)
        )
        self.jobs[name] = job
        self.submit(name, job.queue, pods, job.priority, job.min_pods, gpu=1, gpumem=job.mib)

    def charges(self):
        """By Workload that has a stored admission."""
        return {
            name: self.jobs[name].charge(self.flavor_of(name), self.assignment(name)["count"])
            for name, obj in self.objects.items()
            if "admission" in obj["status"] and not is_true(obj, "Finished")
        }

    def tree(self, charges):
        usage = Counter()
        for name, charge in charges.items():
            usage.update({(self.jobs[name].queue, *pair): amount for pair, amount in charge.items()})
        return Tree(self.specs, self.cohorts, usage)

    def fits(self, job, flavor, pods, charges, bookings):
        tree = self.tree(charges)
        room = 0
        for node in self.nodes.values():
            for card in node.cards if node.labels["flavor"] == flavor else ():
                taken = sum(
                    u.memory_mib for booking in bookings for u in booking.usage if u.uuid == card.uuid
                )
                room += max(0, SIZES[flavor] - taken) // (job.mib or SIZES[flavor])
        charge = job.charge(flavor, pods)
        return room >= pods and all(n <= tree.available(job.queue, pair) for pair, n in charge.items())

    def _running(self):
        """The charges and the bookings of Workloads that are admitted and not evicted."""
        admitted = self.admitted()
        charges = {name: charge for name, charge in self.charges().items() if name in admitted}
        owners = {name: self.queues.owners_of(self.record(name)) for name in admitted}
        return charges, {name: [self.ledger.bookings[o] for o in own] for name, own in owners.items()}

    def step(self):
        running, rooms = self._running()
        step = super().step()
        if step and step.evicted:
            self._check_evictions([each.name for each in step.evicted], running, rooms)
        if step is None or step.admitted:
            self._check_usage()
        if step and step.admitted:
            self._check_claims()
        return step

    def _check_claims(self):
        """Nobody, a victim least of all, has been admitted into what a preemptor waits for."""
        running, rooms = self._running()
        bookings = [booking for room in rooms.values() for booking in room]
        for each, claim in self.queues.claims.items():
            (assignment,) = claim.admission.assignments
            job, flavor = self.jobs[each.name], assignment.flavors[GPU]
            assert claim.collecting or self.fits(job, flavor, assignment.pods, running, bookings)

    def _check_usage(self):
        tree = self.tree(self.charges())
        for pair in PAIRS:
            assert all(tree.within_limits(name, pair) for name in (*self.specs, *self.cohorts))
            for name in self.specs:
                assert self.queues.reservations.totals(name).used.get(pair, 0) == tree.used(name, pair)
        taken = Counter()
        for each in self.pods.values():
            taken.update({use.uuid: use.memory_mib for use in each.booking.usage})
        assert all(taken[c.uuid] <= c.kind.memory_mib for node in self.nodes.values() for c in node.cards)

    def _check_evictions(self, victims, running, rooms):
        name = (
            find_condition(self.objects[victims[0]], "Preempted")["message"].split("UID: ")[1].split(",")[0]
        )
        job, policy = self.jobs[name], self.specs[self.jobs[name].queue]["preemption"]
        claims = {}
        for each, claim in self.queues.claims.items():
            if not (claim.collecting and name in claims):  # A later collector must wait its turn.
                claims[each.name] = claim.admission
        (assignment,) = claims.pop(name).assignments
        flavor = assignment.flavors[GPU]
        charges = {n: c for n, c in running.items() if n not in victims}
        bookings = [booking for n in charges for booking in rooms[n]]
        bookings += [self.ledger.bookings[owner] for n in claims for owner in self.holds.claimed(n)]
        charges |= {n: admission.usage() for n, admission in claims.items()}
        assert self.fits(job, flavor, assignment.pods, charges, bookings), "the evictions do not help"
        foreign = [victim for victim in victims if self.jobs[victim].queue != job.queue]
        for victim in victims:
            other = self.jobs[victim]
            if victim in foreign:
                tree = self.tree(running)
                ours = tree.path(job.queue)
                assert ours[-1] == tree.path(other.queue)[-1]
                for node in set(tree.path(other.queue)) - set(ours):
                    assert any(tree.borrows(node, pair) for pair in running[victim]), (
                        f"{node} is not borrowing"
                    )
                rule = policy["reclaimWithinCohort"]
            else:
                rule = policy["withinClusterQueue"]
            newer = other.priority == job.priority and int(victim[1:]) > int(name[1:])
            assert {
                "Any": True,
                "Never": False,
                "LowerPriority": other.priority < job.priority,
                "LowerOrNewerEqualPriority": other.priority < job.priority or newer,
            }[rule]
            spared = charges | {victim: running[victim]}
            if self.fits(job, flavor, assignment.pods, spared, bookings + rooms[victim]):
                # It can only have gone to earn the right to reclaim, or to leave a strict head its quota.
                tree = self.tree(spared | {name: job.charge(flavor, assignment.pods)})
                assert any(tree.borrows(job.queue, pair) for pair in PAIRS), f"{victim} went for nothing"
                assert set(foreign) - {victim} or self.has_strict_queue(), f"{victim} went for nothing"

    def has_strict_queue(self):
        return any(spec["queueingStrategy"] == "StrictFIFO" for spec in self.specs.values())

    def check_nobody_waits_for_nothing(self):
        if self.queues.claims:
            self.wait(10)
            self.run()
        charges = self.charges() | {
            k.name: claim.admission.usage() for k, claim in self.queues.claims.items()
        }
        assert self.settings.starvation_seconds or not self.queues.claims
        for name, job in self.jobs.items():
            if self.record(name).waiting and self.specs[job.queue]["queueingStrategy"] != "StrictFIFO":
                others = {n: charge for n, charge in charges.items() if n != name}
                bookings = [b for o, b in self.ledger.bookings.items() if o not in self.holds.claimed(name)]
                for flavor in SIZES:
                    pods = job.min_pods or job.pods
                    tree = self.tree(others | {name: job.charge(flavor, pods)})
                    if not (self.has_strict_queue() and any(tree.borrows(job.queue, pair) for pair in PAIRS)):
                        assert not self.fits(job, flavor, pods, others, bookings), f"{name} fits {flavor}"


@pytest.mark.parametrize("seed", [*range(40), 101, 118, 136])
def test_limits_hold_evictions_are_needed_and_everything_settles(seed):
    world = CheckedWorld(seed)
    for _ in range(50):
        world.random_event()
        world.decide()
    world.run()
    world.check_nobody_waits_for_nothing()
    while admitted := world.admitted():
        world.finish(world.rng.choice(admitted))
        world.run()
        world.check_nobody_waits_for_nothing()
    assert not world.ledger.bookings
    assert not any(world.queues.reservations.get(key(name)) for name in world.jobs)


@pytest.mark.parametrize("seed", range(20))
def test_the_quota_tree_agrees_with_the_formulas(seed):
    world = CheckedWorld(seed)
    nodes, usage = world.queues.reservations.tree, Counter()
    for _ in range(30):
        name, pair = world.rng.choice(list(nodes)), world.rng.choice(PAIRS)
        # Usage can be over the limits, once a quota has been lowered.
        change = world.rng.randint(-usage[name, *pair], 3 if pair[1] == GPU else 12000)
        usage[name, *pair] += change
        nodes[name].add({pair: change})
        busy, idle = Tree(world.specs, world.cohorts, usage), Tree(world.specs, world.cohorts, {})
        for other, node in nodes.items():
            assert node.available(pair) == busy.available(other, pair)
            assert node.available(pair, when_idle=True) == idle.available(other, pair)
