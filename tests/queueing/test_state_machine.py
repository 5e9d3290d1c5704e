"""The engine under any order of events, which also come in the middle of its searches and commits.

Safety is checked after every rule. At the end the events stop, and whatever fits must be admitted.
"""

import sys
from collections import Counter

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from extender.devices.allocations import CardUse
from extender.devices.vendors.nvidia import NVIDIA
from extender.placement.ledger.bookings import Booking
from extender.placement.ledger.entries import BookingState, PodOwner
from extender.queueing.admission import retries
from tests.queueing.eventful_world import SEEN, EventfulWorld
from tests.queueing.fair_world import weight
from tests.queueing.machines import PICK, STEPS, WorldMachine, pick
from tests.queueing.objects import as_kueue_left
from tests.queueing.random_world import SIZES, SLOTS, WEIGHTS, Job
from tests.queueing.world import Pod, key

SLICES = st.sampled_from([None, None, 2000, 4000, 7680, 12000])
LEFT_BY_KUEUE = st.lists(st.sampled_from([None, "WaitForStart", "WaitForRecovery"]), max_size=2)
MOST_WORKLOADS = 16  # The checks at the end take the square of their number.


class EngineMachine(WorldMachine):
    """Random queues and jobs, on nodes and cards that come and go."""

    @initialize(seed=st.integers(0, 2**16), running=st.integers(0, 8))
    def set_up(self, seed, running):
        self.world = world = EventfulWorld(seed)
        self.unqueued = 0
        for _ in range(running):
            world.submit_job(
                Job(world.rng.choice(list(world.specs)), 0, 1, None, world.rng.choice([None, 7680]))
            )
        world.decide()

    def go_on(self, steps):
        SEEN["interruptions"] += self.world.round is not None
        super().go_on(steps)

    def takes_more_work(self):
        return len(self.world.objects) < MOST_WORKLOADS

    @precondition(takes_more_work)
    @rule(
        queue=PICK,
        priority=st.integers(0, 2),
        pods=st.sampled_from([1, 1, 2, 3, 4, 7]),
        is_partial=st.booleans(),
        mib=SLICES,
        cards=st.sampled_from([1, 1, 2]),
        steps=STEPS,
    )
    def submit(self, queue, priority, pods, is_partial, mib, cards, steps):
        (name,) = pick(queue, self.world.specs)
        self.world.submit_job(Job(name, priority, pods, 1 if is_partial else None, mib, 1 if mib else cards))
        self.go_on(steps)

    @precondition(takes_more_work)
    @rule(queue=PICK, pods=st.integers(1, 5), mib=SLICES, steps=STEPS)
    def submit_urgent(self, queue, pods, mib, steps):
        self.submit(queue, 3, pods, False, mib, 1, steps)

    @rule(which=PICK, steps=STEPS)
    def start_pods(self, which, steps):
        for name in pick(which, self.world.admitted()):
            self.world.start_pods(name)
        self.go_on(steps)

    @rule(which=PICK, steps=STEPS)
    def finish(self, which, steps):
        for name in pick(which, self.world.admitted()):
            self.world.finish(name)
        self.go_on(steps)

    @rule(which=PICK, steps=STEPS)
    def delete(self, which, steps):
        world = self.world
        for name in pick(which, world.objects):
            del world.objects[name]
            world.unwritten.pop(name, None)
            world.queues.set_workload(key(name), None)
            for uid in world.pods_of(name):
                world.pods[uid].terminating = True
                world.show_pod(uid)
        self.go_on(steps)

    @rule(which=PICK, priority=st.integers(0, 3), steps=STEPS)
    def change_priority(self, which, priority, steps):
        world = self.world
        for name in pick(which, world.objects):
            world.jobs[name] = world.jobs[name]._replace(priority=priority)
            world.reprioritized.add(name)
            obj = world.objects[name]
            obj["spec"]["priority"] = priority
            obj["metadata"]["generation"] = obj["metadata"].get("generation", 1) + 1
            world.publish(name)
        self.go_on(steps)

    @rule(which=PICK, change=st.sampled_from([-2, -1, 1, 1, 1, 2]), steps=STEPS)
    def resize(self, which, change, steps):
        world = self.world
        for name in pick(which, [name for name in world.admitted() if not world.jobs[name].min_pods]):
            world.jobs[name] = world.jobs[name]._replace(pods=max(1, world.jobs[name].pods + change))
            world.resize(name, world.jobs[name].pods)
        self.go_on(steps)

    @rule(which=PICK, steps=STEPS)
    def grow_by_one_pod(self, which, steps):
        """With `resize` alone, a run seldom gets as far as the admission of a growth."""
        self.world.decide()
        self.resize(which, 1, steps)
        self.world.decide()

    @rule(which=PICK, steps=STEPS)
    def change_quota(self, which, steps):
        """What was decided under the old quota is stored first, so that the oracle judges it by that."""
        world = self.world
        for name in list(world.unwritten):
            world.write(name)
        (name,) = pick(which, world.specs)
        world.queue(name, world.random_quotas(limits=False))
        self.go_on(steps)

    @rule(which=PICK, only_terminating=st.booleans(), steps=STEPS)
    def end_a_pod(self, which, only_terminating, steps):
        for uid in pick(which, self.world.terminating() if only_terminating else self.world.pods):
            self.world.end_pod(uid)
        self.go_on(steps)

    @rule(mib=SLICES, binds=st.booleans(), steps=STEPS)
    def schedule_an_unqueued_pod(self, mib, binds, steps):
        world, self.unqueued = self.world, self.unqueued + 1
        pending = world.unqueued(f"unqueued-{self.unqueued}", gpu=1, gpumem=mib)
        if binds:
            SEEN["unqueued pods"] += bool(world.schedule(pending, world.rows()).placement)
        else:
            world.engine.scheduler.filter(pending, world.rows(), world.now)
        self.go_on(steps)

    @rule(which=PICK, steps=STEPS)
    def bind_a_pod_behind_our_back(self, which, steps):
        """It takes a card that no pod has, whatever is held there."""
        world, self.unqueued = self.world, self.unqueued + 1
        idle = [(n, c) for n in world.nodes.values() for c in n.cards if not world.memory_in_use(c.uuid)]
        for node, card in pick(which, idle):
            world.disturb()
            uid, use = f"foreign-{self.unqueued}", CardUse(NVIDIA, card.uuid, 1, 9000, 0)
            world.pods[uid] = Pod(None, Booking(node.name, "ns", (), (use,)))
            world.show_pod(uid)
        self.go_on(steps)

    @rule(which=PICK, steps=STEPS)
    def lose_a_node(self, which, steps):
        world = self.world
        for name in pick(which, world.nodes):
            world.disturb()
            del world.nodes[name]
            world.ledger.remove_node(name)
            for uid in [uid for uid, pod in world.pods.items() if pod.booking.node == name]:
                world.end_pod(uid)
            SEEN["lost nodes"] += 1
        self.go_on(steps)

    @rule(which=PICK, broken=st.none() | st.integers(0, 1), steps=STEPS)
    def register_a_node(self, which, broken, steps):
        """A node that was lost comes back, or one of a node's cards fails or recovers."""
        world = self.world
        (name,) = pick(which, world.shapes)
        cards, flavor = world.shapes[name]
        if broken is not None:
            world.disturb()
            SEEN["lost cards"] += 1
        world.node(name, [{"memory": SIZES[flavor], "health": n != broken} for n in range(cards)], flavor)
        self.go_on(steps)

    @rule(steps=STEPS)
    def wait(self, steps):
        self.world.wait(6)
        self.world.drive(self.world.engine.pods.expire(self.world.now))
        self.go_on(steps)

    @rule(keeps_process=st.booleans(), left_by_kueue=LEFT_BY_KUEUE, steps=STEPS)
    def restart(self, keeps_process, left_by_kueue, steps):
        """Decisions that are not stored are lost, whether the process ends or only the lead."""
        world = self.world
        for name, reason in zip(() if keeps_process else world.admitted(), left_by_kueue, strict=False):
            as_kueue_left(world, name, reason)
            world.adopted_at[name] = world.now
            world.disturb()  # Nothing is held for it, so its pods may take what is held for others.
            SEEN["adoptions"] += 1
        if keeps_process:
            world.step_down()
            assert all(entry.state.is_firm for entry in world.ledger.entries.values())
            world.unwritten.clear()
            world.take_over()
        else:
            world.restart()
        SEEN["restarts"] += 1
        self.go_on(steps)

    @invariant()
    def no_card_is_overcommitted(self):
        for node in self.world.nodes.values():
            for card in node.cards:
                taken = self.world.memory_in_use(card.uuid)
                assert sum(taken) <= card.kind.memory_mib
                assert len(taken) <= SLOTS

    @invariant()
    def the_ledger_has_exactly_the_bound_pods(self):
        firm = {owner: e.booking for owner, e in self.world.ledger.entries.items() if e.state.is_firm}
        assert firm == {PodOwner(uid): pod.booking for uid, pod in self.world.pods.items()}

    @invariant()
    def admitted_work_has_room_of_its_own(self):
        """Each pod that has yet to come has a hold, and the holds fit beside all pods."""
        world = self.world
        entries = world.ledger.entries.values()
        safe = {name for name in world.admitted() if name not in world.at_risk}
        places = [entry for entry in entries if entry.pod_set and entry.pod_set.workload.name in safe]
        for name in safe:
            own = [entry for entry in places if entry.pod_set.workload.name == name]
            assert len(own) >= world.assignment(name)["count"], f"{name} lacks a place"
        held = [entry for entry in places if entry.state is BookingState.HELD]
        pods = [entry for entry in entries if entry.state.is_firm]
        taken = Counter()
        for use in (use for entry in held + pods for use in entry.booking.usage):
            taken[use.uuid] += use.memory_mib
        for card in (card for node in world.nodes.values() for card in node.cards):
            assert taken[card.uuid] <= card.kind.memory_mib

    def teardown(self):
        """Whatever fits is admitted, at each stage of the cluster's emptying. Then nothing is left booked."""
        world = self.world
        if world is None or sys.exception() is not None:
            return
        while True:
            world.settle()
            world.check_nobody_waits_for_nothing()
            self.no_card_is_overcommitted()
            if world.admitted():
                world.finish(world.admitted()[0])
            elif world.pods:
                world.end_pod(next(iter(world.pods)))
            else:
                break
        assert not world.ledger.entries
        assert not world.queues.reservations.all()


class FairEngineMachine(EngineMachine):
    """The same with fair sharing. One queue begins with all the cards, and the others ask for some."""

    @initialize(seed=st.integers(0, 2**16), mib=SLICES)
    def set_up(self, seed, mib):
        self.world, self.unqueued = EventfulWorld(seed, fair=True), 0
        for _ in range(6):
            self.world.submit_job(Job("q0", 0, 1, None, None))
        self.world.decide()
        for queue in ("q1", "q2"):
            self.world.submit_job(Job(queue, 1, 1, None, mib))

    @rule(which=PICK, value=st.sampled_from(WEIGHTS), steps=STEPS)
    def change_weight(self, which, value, steps):
        (name,) = pick(which, self.world.specs)
        self.world.queue(name, **weight(value))
        self.go_on(steps)


@pytest.mark.usefixtures("untraced")
def test_the_engine_is_safe_and_settles_with_fair_sharing():
    SEEN.clear()
    examples = settings.default.max_examples // 6
    run_state_machine_as_test(
        FairEngineMachine, settings=settings(stateful_step_count=30, max_examples=examples)
    )
    print(SEEN)
    assert SEEN["fair evictions"] >= 10


@pytest.mark.usefixtures("untraced")  # The other tests must reach the coverage floor without it.
@pytest.mark.parametrize(
    "small_steps", [False, True], ids=["as it is", "with every gang large and every queue deep"]
)
def test_the_engine_is_safe_and_admits_whatever_fits(monkeypatch, small_steps):
    if small_steps:
        for name, module in list(sys.modules.items()):
            for constant in ("BOOKINGS_PER_STEP", "SCORED_PODS"):
                if name.startswith("extender.") and hasattr(module, constant):
                    monkeypatch.setattr(module, constant, 1)
        monkeypatch.setattr(retries, "CLASSES_REFRESHED", 0)
    SEEN.clear()
    run_state_machine_as_test(EngineMachine, settings=settings(stateful_step_count=60))
    print(SEEN)
    assert len(SEEN) == 12
    assert min(SEEN.values()) >= 20
