"""Random cohorts, policies and cards, with a plain and slow account of what fits them."""

import random
from collections import Counter
from typing import NamedTuple

from extender.queueing.model.workloads import object_key, top_up_key
from extender.queueing.settings import AdmissionFairSharing, FairSharing
from extender.values.conditions import is_true
from tests.queueing.fair_world import BY_USAGE, FINAL, INITIAL, weight
from tests.queueing.objects import GPU, MEMORY
from tests.queueing.oracle import Tree
from tests.queueing.world import World, key

SIZES = {"t4": 15360, "a10": 23028}
SLOTS = 10
WEIGHTS = [0, 0.5, 1, 1, 1, 1, 2, 3]
PAIRS = [(flavor, resource) for flavor in SIZES for resource in (GPU, MEMORY)]


class Job(NamedTuple):
    queue: str
    priority: int
    pods: int
    min_pods: int | None
    mib: int | None  # None: a whole card
    cards: int = 1  # for each pod. Only whole cards come in numbers.

    def charge(self, flavor, pods):
        cards = pods * self.cards
        return {(flavor, GPU): cards, (flavor, MEMORY): cards * (self.mib or SIZES[flavor])}


class RandomWorld(World):
    def __init__(self, seed, *, fair=False):
        self.rng = rng = random.Random(seed)
        self.jobs = {}
        settings = {"starvation_seconds": rng.choice([None, None, 5])}
        if fair:
            settings["fair_sharing"] = FairSharing(rng.choice([(FINAL,), (INITIAL,), (FINAL, INITIAL)]))
            settings["admission_fair_sharing"] = rng.choice([None, AdmissionFairSharing(20, 5)])
        super().__init__(**settings)
        for number in range(rng.randint(1, 4)):
            flavor = rng.choice(["t4", "t4", "a10"])
            self.node(f"n{number}", rng.randint(1, 3), flavor, SIZES[flavor])
        self.cohort("root", rng.choice([None, self.random_quotas(limits=False)]))
        for name in ("left", "right"):
            self.cohort(name, rng.choice([None, self.random_quotas(limits=True)]), parentName="root")
        for number in range(rng.randint(1, 4)):
            self.random_queue(f"q{number}")
        if fair:
            self._compete_for_quota()

    def _compete_for_quota(self):
        """Make fair preemption common: queues that own little, in one tree that has much to lend."""
        choice = self.rng.choice
        most = choice([3, 6, 40])
        self.cohort("root", {flavor: {GPU: 2 * most, MEMORY: 8000 * most} for flavor in SIZES})
        for name in ("left", "right"):
            self.cohort(name, **self.cohorts[name], **weight(choice(WEIGHTS)))
        for name in dict.fromkeys([*self.specs, "q1", "q2"]):
            if name not in self.specs:
                self.random_queue(name)
            reclaim = {"reclaimWithinCohort": choice(["LowerPriority", "Any", "Any", "Any"])}
            self.queue(
                name,
                choice([None, *[{flavor: {GPU: 0, MEMORY: 0} for flavor in SIZES}] * 3]),
                cohortName=choice(["root", "root", "left", "right"]),
                preemption=self.specs[name]["preemption"] | reclaim,
                **weight(choice(WEIGHTS)),
                **BY_USAGE,
            )
            self.local_queue(f"{name}-second", name, **weight(choice(WEIGHTS)))

    def random_quotas(self, *, limits):
        def quota(unit):
            nominal = self.rng.randint(0, 4)
            borrowing, lending = (self.rng.choice([None, None, self.rng.randint(0, n)]) for n in (3, nominal))
            values = (nominal, borrowing, lending) if limits else (nominal,)
            return tuple(value and value * unit for value in values)

        return {flavor: {GPU: quota(2), MEMORY: quota(8000)} for flavor in SIZES}

    def random_queue(self, name):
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
            self.random_quotas(limits=bool(cohort)),
            cohortName=cohort,
            queueingStrategy=choice(["BestEffortFIFO"] * 4 + ["StrictFIFO"]),
            flavorFungibility=flavors,
            preemption={
                "withinClusterQueue": choice(["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
                "reclaimWithinCohort": reclaim,
                "borrowWithinCohort": {} if reclaim == "Never" else borrow,
            },
        )

    def submit_job(self, job):
        name = f"w{len(self.jobs)}"
        self.jobs[name] = job
        has_two = f"{job.queue}-second" in self.local_queues
        queue = f"{job.queue}-second" if has_two and len(self.jobs) % 3 == 0 else job.queue
        self.submit(name, queue, job.pods, job.priority, job.min_pods, gpu=job.cards, gpumem=job.mib)

    def submit_random_job(self):
        choice = self.rng.choice
        pods = choice([1, 1, 1, 2, 3])
        sizes = [None, 4000, 7680, 7680, 12000]
        job = Job(
            choice(list(self.specs)), choice([0, 0, 1, 2]), pods, choice([None, None, 1]), choice(sizes)
        )
        self.submit_job(job)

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
            usage.update(
                {
                    (self.jobs[object_key(key(name)).name].queue, *pair): amount
                    for pair, amount in charge.items()
                }
            )
        return Tree(self.specs, self.cohorts, usage)

    def fits(self, job, flavor, pods, charges, bookings):
        tree = self.tree(charges)
        uses = [use for booking in bookings for use in booking.usage]
        room = 0
        for node in self.nodes.values():
            slices = 0
            for card in node.cards if node.labels["flavor"] == flavor else ():
                taken = [use.memory_mib for use in uses if use.uuid == card.uuid]
                by_memory = (SIZES[flavor] - sum(taken)) // (job.mib or SIZES[flavor])
                slices += 0 if card.kind.unusable else max(0, min(by_memory, SLOTS - len(taken)))
            room += slices // job.cards
        charge = job.charge(flavor, pods)
        return room >= pods and all(n <= tree.available(job.queue, pair) for pair, n in charge.items())

    def may_evict(self, name, victim):
        """Whether the preemptor's policies allow it this victim, going by priority and age."""
        job, other = self.jobs[name], self.jobs[victim]
        policy = self.specs[job.queue]["preemption"]
        is_newer_equal = other.priority == job.priority and int(victim[1:]) > int(name[1:])
        return {
            "Any": True,
            "Never": False,
            "LowerPriority": other.priority < job.priority,
            "LowerOrNewerEqualPriority": other.priority < job.priority or is_newer_equal,
        }[policy["withinClusterQueue" if other.queue == job.queue else "reclaimWithinCohort"]]

    def nominations(self):
        return {each.name: self.queues.entries[each].nomination for each in self.queues.nominated}

    def nominated_places(self, name):
        return {owner: self.ledger.entries[owner].booking for owner in self.engine.nominations.of(key(name))}

    def has_strict_queue(self):
        return any(spec["queueingStrategy"] == "StrictFIFO" for spec in self.specs.values())

    def check_nobody_waits_for_nothing(self):
        charges = self.charges() | {
            k: nomination.admission.usage() for k, nomination in self.nominations().items()
        }
        recoveries = {each.name for each in self.queues.recoveries}
        assert self.settings.starvation_seconds or self.nominations().keys() <= recoveries
        for name, obj in self.objects.items():
            job = self.jobs[name]
            if self.specs[job.queue]["queueingStrategy"] == "StrictFIFO":
                continue
            if self.record(name).waiting:
                for flavor in SIZES:
                    self.check_does_not_fit(name, job, flavor, job.min_pods or job.pods, charges)
            elif name in self.admitted() and not job.min_pods:
                new_pods = obj["spec"]["podSets"][0]["count"] - self.assignment(name)["count"]
                top_up = top_up_key(key(name)).name
                if new_pods and top_up not in recoveries:
                    self.check_does_not_fit(top_up, job, self.flavor_of(name), new_pods, charges)

    def check_does_not_fit(self, name, job, flavor, pods, charges):
        others = {n: charge for n, charge in charges.items() if n != name}
        bookings = [e.booking for o, e in self.ledger.entries.items() if o not in self.nominated_places(name)]
        tree = self.tree(others | {name: job.charge(flavor, pods)})
        if not (self.has_strict_queue() and any(tree.borrows(job.queue, pair) for pair in PAIRS)):
            assert not self.fits(job, flavor, pods, others, bookings), f"{name} fits {flavor}"
