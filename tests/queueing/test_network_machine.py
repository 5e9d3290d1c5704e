"""Gangs with topologies and admission checks under any order of events, also in the middle of a search."""

import sys
from collections import Counter
from functools import partial

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from extender.values.conditions import is_true
from tests.queueing.machines import PICK, STEPS, WorldMachine, pick, repeat_until_settled
from tests.queueing.network_world import BLOCK, LEVELS, PREEMPTS, RACK, NetworkWorld, checks
from tests.queueing.topology_oracle import (
    CARD_MIB,
    Shape,
    Wanted,
    fits,
    free_cards,
    hosts_by_rank,
    obeys,
    submit,
)

NODES = {"b1/r1/a": 2, "b1/r1/b": 1, "b1/r1/c": 2, "b1/r2/d": 2, "b2/r1/e": 2, "b2/r1/f": 2}
WHOLE, HALF = Shape(1, CARD_MIB), Shape(1, 7000)
GANGS = [
    [Wanted(1, WHOLE)],
    [Wanted(2, WHOLE, RACK)],
    [Wanted(5, HALF, RACK)],
    [Wanted(4, WHOLE, BLOCK, ((LEVELS[-1], 2),))],
    [Wanted(4, HALF, "", ((RACK, 2),))],
    [Wanted(2, WHOLE, RACK, (), "all"), Wanted(1, HALF, RACK, (), "all")],
]
SEEN = Counter()


class CheckedWorld(NetworkWorld):
    """Checks each status as it is stored."""

    def __init__(self, names):
        self.gangs, self.was_admitted = {}, set()
        super().__init__(NODES, queue=checks(*names) | {"preemption": PREEMPTS})
        self.check_names, self.all_nodes = names, dict(self.nodes)

    def write(self, name):
        before, were_ready = self._assignments(name), self.states(name)
        super().write(name)
        after = self._assignments(name)
        SEEN["replacements"] += bool(before and after and before != after)
        if after:  # The oracle needs the labels of the nodes that are lost, too.
            present, self.nodes = self.nodes, self.all_nodes
            assert obeys(self, self.gangs[name], hosts_by_rank(self, name, self.gangs[name]))
            self.nodes = present
        if is_true(self.objects[name], "Admitted") and name not in self.was_admitted:
            assert after
            assert were_ready == dict.fromkeys(self.check_names, "Ready")
            self.was_admitted.add(name)
            SEEN["admissions after nodes" if "nodes" in self.check_names else "admissions"] += 1

    def release(self, name):
        SEEN[self.condition(name, "Evicted")[1]] += 1
        self.was_admitted.discard(name)
        super().release(name)

    def _assignments(self, name):
        admission = self.objects[name]["status"].get("admission", {})
        return [
            each["topologyAssignment"]
            for each in admission.get("podSetAssignments", ())
            if "topologyAssignment" in each
        ]


class NetworkMachine(WorldMachine):
    """Gangs on one network, in a queue with the checks of these names."""

    def __init__(self, names):
        super().__init__()
        self.world = CheckedWorld(names)
        for gang in GANGS[1:3]:
            self.submit(gang, 0, 0)
        self.world.decide()

    @precondition(lambda self: len(self.world.objects) < 8)
    @rule(gang=st.sampled_from(GANGS), priority=st.integers(0, 2), steps=STEPS)
    def submit(self, gang, priority, steps):
        name = f"w{len(self.world.objects)}"
        self.world.gangs[name] = gang
        submit(self.world, name, gang, priority)
        self.go_on(steps)

    @rule(which=PICK, state=st.sampled_from(["Retry", "Retry", "Rejected"]), steps=STEPS)
    def fail_a_check(self, which, state, steps):
        self.answer_a_check(which, state, steps)

    @rule(which=PICK, state=st.just("Ready"), steps=STEPS)
    def answer_a_check(self, which, state, steps):
        world = self.world
        listed = [(name, check) for name in world.objects for check in world.states(name)]
        for name, check in pick(which, listed):
            world.answer(name, check, state)
        self.go_on(steps)

    @rule(which=PICK, steps=STEPS)
    def start_pods(self, which, steps):
        for name in pick(which, self.world.admitted()):
            self.world.create_pods(name)
        self.go_on(steps)

    @rule(which=PICK, steps=STEPS)
    def end_a_pod(self, which, steps):
        for uid in pick(which, self.world.pods):
            self.world.end_pod(uid)
        self.go_on(steps)

    @rule(which=PICK, steps=STEPS)
    def lose_a_node_or_get_it_back(self, which, steps):
        (path,) = pick(which, NODES)
        if (host := path.rpartition("/")[2]) in self.world.nodes:
            self.world.lose_node(host)
        else:
            self.world.rack_node(path, NODES[path])
        self.go_on(steps)

    @rule(steps=STEPS)
    def wait(self, steps):
        self.world.wait(16)
        self.go_on(steps)

    @rule(keeps_process=st.booleans(), steps=STEPS)
    def restart(self, keeps_process, steps):
        world = self.world
        if keeps_process:
            world.step_down()
            world.take_over()
        else:
            world.restart()
        self.go_on(steps)

    @invariant()
    def no_card_is_overcommitted(self):
        assert all(left >= 0 for cards in free_cards(self.world).values() for left in cards)

    def teardown(self):
        """With all checks Ready, each gang runs whole in its domains, or does not fit."""
        world = self.world
        if sys.exception() is not None:
            return
        while True:
            repeat_until_settled(world, self.let_everyone_act, most_rounds=30)
            for name in world.admitted():
                hosts = Counter(
                    host for each in hosts_by_rank(world, name, world.gangs[name]) for host in each
                )
                assert world.hosts(name) == hosts or hosts.total() == 1
            if not world.admitted():
                break
            world.finish(world.admitted()[0])
        for name, gang in world.gangs.items():
            if world.record(name).waiting or world.record(name).admission:
                assert not fits(world, gang, free_cards(world)), f"{name} waits for nothing"
                world.finish(name)
        world.decide()
        assert not world.ledger.entries

    def let_everyone_act(self):
        world = self.world
        world.decide()
        world.wait(31)
        for name in world.objects:
            for check, state in world.states(name).items():
                if state == "Pending" and world.record(name).admission and not world.record(name).evicted:
                    world.answer(name, check, "Ready")
        world.decide()
        for name in world.admitted():
            world.create_pods(name)
        for name in world.stopping():
            world.release(name)
        for uid in world.terminating():
            world.end_pod(uid)


@pytest.mark.usefixtures("untraced")
def test_gangs_keep_to_their_domains_and_start_only_when_their_checks_are_ready():
    SEEN.clear()
    each_run = settings(stateful_step_count=30, max_examples=settings.default.max_examples // 14)
    for names in [(), ("approval",), ("approval", "nodes")]:
        run_state_machine_as_test(partial(NetworkMachine, names), settings=each_run)
    print(SEEN)
    assert len(+SEEN) == 7
