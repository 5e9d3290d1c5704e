"""The world that the state machines drive. It checks each decision, and counts the kinds that it has seen."""

from collections import Counter

from extender.queueing.admission.outcomes import PreemptionCause
from extender.queueing.model.phases import Phase
from extender.queueing.notices import WorkloadChanged
from tests.queueing.machines import repeat_until_settled
from tests.queueing.random_world import RandomWorld

SEEN = Counter()


class EventfulWorld(RandomWorld):
    """Checks each admission and eviction, and knows which Workloads may have lost their places."""

    def __init__(self, seed, *, fair=False):
        self.at_risk = set()
        self.reprioritized, self.adopted_at = set(), {}
        self.disturbed_round = None
        super().__init__(seed, fair=fair)
        self.shapes = {name: (len(node.cards), node.labels["flavor"]) for name, node in self.nodes.items()}

    def restart(self):
        super().restart()
        self.engine.bus.subscribe(WorkloadChanged, self._check_decision)

    def take_over(self):
        if self.at_risk:  # A hold that has moved is restored to where it was, which another may have by now.
            self.disturb()
        super().take_over()

    def disturb(self):
        """Note an event that can spoil holds, those that the present round is booking included."""
        self.at_risk |= {reservation.workload.key.name for reservation in self.queues.reservations.all()}
        self.disturbed_round = self.round

    def write(self, name):
        before = self.charges()
        super().write(name)
        if name in self.adopted_at and self.record(name).evicted:
            is_overdue = self.now > self.adopted_at.pop(name) + self.settings.wait_for_pods_ready.timeout
            assert self.condition(name, "Evicted")[1] == "Preempted" or is_overdue, f"{name} is stopped"
        had = before.get(name, {})
        for pair, amount in self.charges().get(name, {}).items():
            if amount > had.get(pair, 0):
                available = self.tree(before).available(self.jobs[name].queue, pair)
                assert amount - had.get(pair, 0) <= available, f"{name} is over the quota"
                SEEN["growths"] += bool(had)

    def schedule(self, pending, rows):
        decision = super().schedule(pending, rows)
        if decision.placement:
            booking = self.pods[pending.uid].booking
            usable = {card.uuid for card in self.nodes[booking.node].cards if not card.kind.unusable}
            assert {use.uuid for use in booking.usage} <= usable
        return decision

    def start_pods(self, name):
        refusals = self.create_pods(name)
        assert not refusals or name in self.at_risk, f"{name} is admitted, but cannot run: {refusals}"

    def memory_in_use(self, uuid):
        return [use.memory_mib for pod in self.pods.values() for use in pod.booking.usage if use.uuid == uuid]

    def settle(self):
        """Let everyone act until nothing more happens, even with the passing of time."""
        repeat_until_settled(self, self._let_everyone_act, most_rounds=50)

    def _let_everyone_act(self):
        self.wait(11)
        self.drive(self.engine.pods.expire(self.now))
        self.decide()
        for name in self.admitted():
            self.start_pods(name)
        for name in self.stopping():
            self.release(name)
        for uid in self.terminating():
            self.end_pod(uid)
        self.decide()

    def _check_decision(self, notice):
        name = notice.key.name
        has_grown = notice.after is Phase.ADMITTED and self.queues.entries[notice.key].growth
        if has_grown and self.round is self.disturbed_round:
            self.at_risk.add(name)
        if notice.after is Phase.NOMINATED:
            SEEN["recoveries"] += notice.key in self.queues.recoveries
        if notice.after is notice.before:
            return
        if notice.after is Phase.ASSUMED:
            self.at_risk.discard(name)
            if self.round is self.disturbed_round:
                self.at_risk.add(name)
            (assignment,) = self.queues.entries[notice.key].assumption.admission.assignments
            job = self.jobs[name]
            assert (job.min_pods or job.pods) <= assignment.pods <= job.pods
            SEEN["partial admissions" if assignment.pods < job.pods else "admissions"] += 1
            SEEN["gangs"] += assignment.pods > 2
        elif notice.after is Phase.EVICTING:
            preemptor, tree = self.preemptor_of[name], self.tree({})
            assert name in self.reprioritized or self.may_evict(preemptor, name)
            assert tree.path(self.jobs[name].queue)[-1] == tree.path(self.jobs[preemptor].queue)[-1]
            SEEN["evictions"] += 1
            if self.queues.entries[notice.key].eviction.cause is PreemptionCause.IN_COHORT_FAIR_SHARING:
                SEEN["fair evictions"] += 1
