"""The engine's state machine with consolidation, whose searches and commits the events interrupt too."""

from dataclasses import replace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule, run_state_machine_as_test

from extender.placement.ledger.entries import BookingState
from tests.consolidation.world import Moving
from tests.queueing.eventful_world import SEEN, EventfulWorld
from tests.queueing.machines import PICK, STEPS, pick
from tests.queueing.objects import GPU, MEMORY
from tests.queueing.random_world import SIZES, Job
from tests.queueing.test_state_machine import EngineMachine

MOVES_PER_MINUTE = 4


class EventfulMovingWorld(Moving, EventfulWorld):
    """Checks each move."""

    consolidation = replace(Moving.consolidation, wait_seconds=0, moves_per_minute=MOVES_PER_MINUTE)

    def __init__(self, seed):
        self.replaced_at = {}  # by the UID of the replacement
        super().__init__(seed, fair=seed % 3 == 0)

    def evict(self, move):
        (place,) = self.engine.nominations.of(move.name)
        assert self.ledger.entries[place].state is BookingState.NOMINATED
        node = self.nodes[move.place.node]
        for use in move.place.usage:
            (card,) = (card for card in node.cards if card.uuid == use.uuid)
            assert sum(self.memory_in_use(use.uuid)) + use.memory_mib <= card.kind.memory_mib
        pod_set = self.pods[move.uid].pod_set
        if pod_set is None:
            assert self.card_pods[move.uid].is_movable
        else:
            self.at_risk.add(pod_set.workload.name)  # Its replacement may come after the place is given up.
        SEEN["moves"] += 1
        SEEN["moves of queued pods"] += pod_set is not None
        SEEN["moves with quota"] += move.admission is not None
        super().evict(move)

    def submit_like(self, name):
        self.submit_job(self.jobs[name])
        return f"w{len(self.jobs) - 1}"

    def settle(self):
        """Go on until no pod moves any more. With no events in between, every move must serve its purpose."""
        self.search = None
        self._finish_plans()
        for _ in range(50):
            self.plan_moves()
            plans = list(self.consolidator.plans)
            if not plans:
                return
            assert sum(len(plan.moves) for plan in plans) <= MOVES_PER_MINUTE
            failures, waiting = dict(self.consolidator.limits.history.failures), set(self.waiting())
            self._finish_plans()
            assert self.consolidator.limits.history.failures == failures, "work did not start in its room"
            assert set(self.waiting()) <= waiting, "a replacement has no place"
        raise AssertionError(f"pods never stop moving: {self.moved[-12:]}")

    def _finish_plans(self):
        self.evict_for_moves()
        for _ in range(2):
            self.schedule_waiting()
            super().settle()
        self.schedule_waiting()
        for plan in self.consolidator.plans:
            plan.deadline = self.now  # Waiting for it would also run out the time for pods to be ready.
        self.consolidator.end_finished_plans()
        self.schedule_waiting()
        self.store()
        super().settle()


class MovingEngineMachine(EngineMachine):
    """It begins with a small pod on every card, so that whole cards are to be had only by moves."""

    @initialize(seed=st.integers(0, 2**16))
    def set_up(self, seed):
        self.world = world = EventfulMovingWorld(seed)
        self.unqueued = 0
        world.queue("q0", {flavor: {GPU: 12, MEMORY: 10**5} for flavor in SIZES})
        for number in range(sum(len(node.cards) for node in world.nodes.values())):
            self._add_a_small_pod(f"small-{number}")
            (*_, newest) = world.pods.values()
            (use,) = newest.booking.usage
            rest = SIZES[world.nodes[newest.booking.node].labels["flavor"]] - use.memory_mib
            on_its_card = {"nvidia.com/use-gpuuuid": use.uuid}
            filler = world.unqueued(f"filler-{number}", gpu=1, gpumem=rest, annotations=on_its_card)
            world.schedule(filler, world.rows())
        for uid in [uid for uid in world.pods if uid.startswith("filler-")]:
            world.end_pod(uid)
        world.submit_job(Job("q0", 0, world.rng.choice([1, 2]), None, None))
        world.decide()

    def _add_a_small_pod(self, name):
        world = self.world
        match world.rng.choice(["unqueued", "job", "deployment"]):
            case "unqueued":
                world.serve(name, movable=world.rng.random() < 0.8, gpu=1, gpumem=2000)
            case "job":
                world.submit_job(Job("q0", 0, 1, None, 2000))
            case "deployment":
                self.deploy(0, 0)
        world.settle_moves()

    def go_on(self, steps):
        SEEN["interrupted searches"] += self.world.search is not None
        super().go_on(steps)
        for _ in range(steps):
            self.world.advance_search()

    @precondition(EngineMachine.takes_more_work)
    @rule(queue=PICK, steps=STEPS)
    def deploy(self, queue, steps):
        """A Workload that allows partial admission is never resized, as one pod's cannot be."""
        world, (name,) = self.world, pick(queue, self.world.specs)
        world.submit_job(Job(name, 0, 1, 1, 2000))
        world.deploy(f"w{len(world.jobs) - 1}", f"deployment-{len(world.jobs)}")
        self.go_on(steps)

    @rule(cards=st.integers(1, 2), steps=STEPS)
    def create_a_pod_for_whole_cards(self, cards, steps):
        self.unqueued += 1
        self.world.serve(f"whole-{self.unqueued}", gpu=cards)
        self.go_on(steps)

    @rule(steps=STEPS)
    def schedule_the_waiting_pods(self, steps):
        self.world.schedule_waiting()
        self.go_on(steps)

    @rule(evicts=st.booleans(), steps=STEPS)
    def carry_out_the_plans(self, evicts, steps):
        """The server stores its plans before it evicts, and may stop in between."""
        self.world.plan_moves()
        self.world.store()
        if evicts:
            self.world.evict_for_moves()
        self.go_on(steps)

    @rule(steps=STEPS)
    def restart_during_a_move(self, steps):
        self.carry_out_the_plans(steps % 2 == 0, 0)
        self.restart(False, [], steps)
        SEEN["plans taken over"] += len(self.world.consolidator.plans)


@pytest.mark.usefixtures("untraced")
def test_moves_are_safe_serve_their_purpose_and_come_to_an_end():
    SEEN.clear()
    examples = settings.default.max_examples // 5
    run_state_machine_as_test(
        MovingEngineMachine, settings=settings(stateful_step_count=30, max_examples=examples)
    )
    print(SEEN)
    covered = "moves", "moves of queued pods", "moves with quota", "interrupted searches", "plans taken over"
    assert min(SEEN[name] for name in covered) >= 3
