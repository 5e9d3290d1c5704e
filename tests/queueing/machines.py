"""What the state machines have in common: their choices, the admission cycle's rules, and settling."""

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

PICK = st.integers(0, 11)  # which of the candidates that there are at the time
STEPS = st.sampled_from([0, 0, 1, 3, 6, 10, 15, 25, 40, 70])  # of the admission cycle, after an event


def pick(number, candidates):
    """Choose one of the candidates, as a list that is empty if there are none."""
    candidates = list(candidates)
    return [candidates[number % len(candidates)]] if candidates else []


def repeat_until_settled(world, let_everyone_act, most_rounds):
    """Repeat a round until it changes no object and no pod."""
    for _ in range(most_rounds):
        before = repr((world.objects, world.pods))
        let_everyone_act()
        if repr((world.objects, world.pods)) == before:
            return
    raise AssertionError(f"it never settles: {world.evictions[-12:]}")


class WorldMachine(RuleBasedStateMachine):
    """Each rule is one event, and then a few steps of the admission cycle."""

    world = None

    def go_on(self, steps):
        for _ in range(steps):
            self.world.advance()

    @rule(which=PICK, steps=STEPS)
    def store_a_decision(self, which, steps):
        for name in pick(which, self.world.unwritten):
            self.world.write(name)
        self.go_on(steps)

    @rule()
    def let_the_cycle_finish(self):
        self.world.decide()

    @rule(which=PICK, steps=STEPS)
    def stop_an_evicted_job(self, which, steps):
        for name in pick(which, self.world.stopping()):
            self.world.release(name)
        self.go_on(steps)
