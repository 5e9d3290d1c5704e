"""What reads of the Lease prove, on a made-up clock."""

import random

import pytest

from extender.kube.lease import CONFIRMED_SECONDS, POLL_SECONDS, LeaseHistory


def spec(holder, renewed, transitions=0):
    minutes, seconds = divmod(renewed, 60)
    return {
        "holderIdentity": holder,
        "leaseTransitions": transitions,
        "leaseDurationSeconds": 10,
        "renewTime": f"2030-01-01T00:{minutes:02.0f}:{seconds:09.6f}Z",
    }


def follow(history, start, end, record):
    for step in range(int((end - start) / POLL_SECONDS) + 1):
        now = start + step * POLL_SECONDS
        history.observe(record(now), now, now)
    return history


def leader():
    history = follow(LeaseHistory("a"), 0, 5, lambda now: spec("a_1", now))
    assert history.leading(5)
    return history


@pytest.mark.parametrize("holder", ["", "b_1", "ab_1", "a"])
def test_only_our_own_schedulers_lease_counts(holder):
    assert not follow(LeaseHistory("a"), 0, 5, lambda now: spec(holder, now)).leading(5)


def test_a_record_that_was_never_seen_to_change_proves_nothing():
    assert not follow(LeaseHistory("a"), 0, 5, lambda _: spec("a_1", 0)).leading(5)


def test_leading_ends_well_before_a_lease_that_is_not_renewed():
    history = follow(leader(), 5, 11, lambda _: spec("a_1", 5))
    assert history.leading(11)
    assert not follow(history, 11, 12, lambda _: spec("a_1", 5)).leading(12)


def test_a_renewal_that_waited_in_a_buffer_is_as_old_as_its_question():
    history = leader()
    history.observe(spec("a_1", 6), asked=6, answered=30)
    assert not history.leading(30)


def test_a_slow_read_stops_the_writes_but_not_the_term():
    history = leader()
    assert not history.leading(5 + CONFIRMED_SECONDS)
    assert history.term(5 + CONFIRMED_SECONDS) == history.term(5)


def test_a_lease_lost_and_won_again_during_a_pause_is_a_new_term():
    history = leader()
    before = history.term(5)
    assert follow(history, 6, 9, lambda now: spec("a_1", now, 2)).term(9) not in (None, before)


@pytest.mark.usefixtures("untraced")
@pytest.mark.parametrize("seed", range(10))
def test_two_replicas_never_lead_at_once_however_they_pause_and_the_lease_moves(seed):
    rng = random.Random(seed)
    histories = {name: LeaseHistory(name) for name in "ab"}
    reads = {name: (0, 0, spec("", 0)) for name in histories}  # when asked, when answered, and the answer
    holder, transitions, led = "", 0, set()
    for tick in range(12000):
        now = tick / 20
        if rng.random() < (0.01 if holder else 0.2):
            holder = rng.choice([each for each in ("", "a_1", "b_1") if each != holder])
            transitions += bool(holder)
        for name, (asked, answered, answer) in reads.items():
            if answered <= now:
                histories[name].observe(answer, asked, now)
                delay = rng.uniform(0, 6) if rng.random() < 0.05 else POLL_SECONDS
                reads[name] = now, now + delay, spec(holder, now, transitions)
        leaders = {name for name, history in histories.items() if history.leading(now)}
        assert len(leaders) < 2, now
        led |= leaders
    assert led == {"a", "b"}


@pytest.mark.parametrize(("holder", "due"), [("a_1", True), ("", True), ("b_1", False)])
def test_calls_wait_for_a_takeover_unless_another_replica_holds_the_lease(holder, due):
    history = follow(LeaseHistory("a"), 0, 0, lambda now: spec(holder, now) | {"acquireTime": "earlier"})
    assert (history.is_due(), history.leading(0)) == (due, False)
