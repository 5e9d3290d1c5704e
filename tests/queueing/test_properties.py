"""Random cohorts, policies, cards and jobs, with restarts, checked after every step."""

from collections import Counter

import pytest

from extender.queueing.quota.shares import share_of
from tests.queueing.objects import GPU
from tests.queueing.oracle import Tree
from tests.queueing.random_world import PAIRS, RandomWorld
from tests.queueing.world import key


class CheckedWorld(RandomWorld):
    """Checks each decision as it is made. Nothing happens in the middle of an attempt."""

    def random_event(self):
        rng, admitted = self.rng, self.admitted()
        stopping = self.stopping()
        match rng.choices(range(8), [8, 4, 1, 2, 2, 1, 1, 0.5])[0]:
            case 0:
                self.submit_random_job()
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

    def _running(self):
        """The charges and the bookings of Workloads that are admitted and not evicted."""
        admitted = self.admitted()
        charges = {name: charge for name, charge in self.charges().items() if name in admitted}
        entries = [entry for entry in self.ledger.entries.values() if entry.pod_set]
        return charges, {
            name: [e.booking for e in entries if e.pod_set.workload == key(name)] for name in admitted
        }

    def attempt(self):
        running, rooms = self._running()
        attempt = super().attempt()
        if attempt and attempt.evicted:
            self._check_evictions(attempt.evicted, running, rooms)
        if attempt is None or attempt.admitted:
            self._check_usage()
        if attempt and attempt.admitted:
            self._check_nominations()
        return attempt

    def _check_nominations(self):
        """Nobody, a victim least of all, has been admitted into what a preemptor waits for."""
        running, rooms = self._running()
        bookings = [booking for room in rooms.values() for booking in room]
        for each, nomination in self.nominations().items():
            (assignment,) = nomination.admission.assignments
            job, flavor = self.jobs[each], assignment.flavors[GPU]
            assert nomination.collecting or self.fits(job, flavor, assignment.pods, running, bookings)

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
        name = self.preemptor_of[victims[0]]
        job = self.jobs[name]
        nominated = {}
        for each, nomination in self.nominations().items():
            if not (nomination.collecting and name in nominated):  # A later collector must wait its turn.
                nominated[each] = nomination.admission
        (assignment,) = nominated.pop(name).assignments
        flavor = assignment.flavors[GPU]
        charges = {n: c for n, c in running.items() if n not in victims}
        bookings = [booking for n in charges for booking in rooms[n]]
        bookings += [booking for n in nominated for booking in self.nominated_places(n).values()]
        charges |= {n: admission.usage() for n, admission in nominated.items()}
        assert self.fits(job, flavor, assignment.pods, charges, bookings), "the evictions do not help"
        foreign = [victim for victim in victims if self.jobs[victim].queue != job.queue]
        for victim in victims:
            other = self.jobs[victim]
            if victim in foreign:
                tree = self.tree(running)
                self._check_shares(name, victim, tree, charges | {name: job.charge(flavor, assignment.pods)})
                ours = tree.path(job.queue)
                assert ours[-1] == tree.path(other.queue)[-1]
                for node in set(tree.path(other.queue)) - set(ours):
                    assert any(tree.borrows(node, pair) for pair in running[victim]), (
                        f"{node} is not borrowing"
                    )
            assert self.may_evict(name, victim)
            spared = charges | {victim: running[victim]}
            if self.fits(job, flavor, assignment.pods, spared, bookings + rooms[victim]):
                # It can only have gone to earn the right to reclaim, or to leave a strict head its quota.
                tree = self.tree(spared | {name: job.charge(flavor, assignment.pods)})
                assert any(tree.borrows(job.queue, pair) for pair in PAIRS), f"{victim} went for nothing"
                assert set(foreign) - {victim} or self.has_strict_queue(), f"{victim} went for nothing"

    def _check_shares(self, name, victim, before, charges_after):
        """A preemptor that borrows ends with a lower share than its victim's side had."""
        if self.condition(victim, "Preempted")[1] == "InCohortFairSharing":
            ours, theirs = before.sides(self.jobs[name].queue, self.jobs[victim].queue)
            assert self.tree(charges_after).share(ours, PAIRS) < before.share(theirs, PAIRS)

    def check_when_settled(self):
        if self.nominations():  # They are planned again after a while.
            self.wait(10)
            self.run()
        self.check_nobody_waits_for_nothing()


@pytest.mark.usefixtures("untraced")
@pytest.mark.parametrize(
    ("seed", "fair"),
    [(seed, False) for seed in (*range(40), 101, 118, 136)] + [(seed, True) for seed in range(2)],
)
def test_limits_hold_evictions_are_needed_and_everything_settles(seed, fair):
    world = CheckedWorld(seed, fair=fair)
    for _ in range(50):
        world.random_event()
        world.decide()
    world.run()
    world.check_when_settled()
    while admitted := world.admitted():
        world.finish(world.rng.choice(admitted))
        world.run()
        world.check_when_settled()
    assert not world.ledger.entries
    assert not any(world.queues.reservations.get(key(name)) for name in world.jobs)


@pytest.mark.parametrize("seed", range(20))
def test_the_quota_tree_agrees_with_the_formulas(seed):
    world = CheckedWorld(seed, fair=seed % 2)
    tree, usage = world.queues.reservations.tree, Counter()
    for _ in range(30):
        name, pair = world.rng.choice(list(tree.queues)), world.rng.choice(PAIRS)
        # Usage can be over the limits, once a quota has been lowered.
        change = world.rng.randint(-usage[name, *pair], 3 if pair[1] == GPU else 12000)
        usage[name, *pair] += change
        tree.add(name, {pair: change})
        busy, idle = Tree(world.specs, world.cohorts, usage), Tree(world.specs, world.cohorts, {})
        for other in tree.queues:
            assert tree.available(other, pair) == busy.available(other, pair)
            assert tree.available(other, pair, when_idle=True) == idle.available(other, pair)
        for other, node in (tree.queues | tree.cohorts).items():
            assert share_of(tree, node) == busy.share(other, PAIRS)
