"""Random jobs on MIG and Ascend nodes, with preemption, failing pods and restarts, checked at every step."""

from collections import Counter

import pytest

from tests.placement.mig_cases import MigCases
from tests.placement.vendor_cases import AscendCases
from tests.queueing.vendor_world import VendorWorld


def held_cards(world, names):
    holds = [hold for hold in world.holds() if hold.pod_set.workload.name in names]
    return Counter((hold.pod_set, frozenset(hold.booking.usage)) for hold in holds)


def restart(world):
    """Jobs that have had no pods yet are held the same instances again."""
    started = {pod.name for _, pod, _ in world.given.values()}
    untouched = set(world.admitted()) - started
    before = held_cards(world, untouched)
    world.restart()
    assert held_cards(world, untouched) == before
    world.seen["restored holds"] += before.total()


def replace_a_pod(world, name):
    """The new pod gets what the old one had."""
    world.bind(name)
    before = world.used_by(world.pods_of(name))
    world.end_pod(world.rng.choice(world.pods_of(name)))
    world.decide()
    if name in world.admitted():
        world.bind(name)
        assert world.used_by(world.pods_of(name)) == before
        world.seen["replacements"] += 1


def random_event(world):
    rng, admitted = world.rng, world.admitted()
    match rng.choices(range(10), [8, 3, 1, 3, 2, 1, 2, 2, 1, 2])[0]:
        case 0:
            world.submit_random_job()
        case 1 if admitted:
            world.bind(rng.choice(admitted))
        case 2 if admitted:
            world.finish(rng.choice(admitted))
        case 3 if world.stopping():
            world.release(rng.choice(world.stopping()))
        case 4 if world.terminating():
            world.end_pod(rng.choice(world.terminating()))
        case 5 if world.pods:
            world.end_pod(rng.choice(list(world.pods)))
        case 6 if admitted:
            replace_a_pod(world, rng.choice(admitted))
        case 7:
            world.schedule_unqueued_pod()
        case 8:
            world.wait(4)
        case 9:
            restart(world)


def live(world):
    """Let random events happen, and then let the cluster empty one job at a time."""
    for _ in range(40):
        random_event(world)
        world.decide()
        world.check_room()
        world.check_charges()
        world.seen["terminating victims"] += bool(world.terminating())
    while True:
        world.run()
        world.check_room()
        world.check_charges()
        world.check_nobody_waits_for_nothing()
        if world.admitted():
            world.finish(world.rng.choice(world.admitted()))
        elif world.pods:
            world.end_pod(next(iter(world.pods)))
        else:
            break
    assert not world.ledger.entries
    assert not world.queues.reservations.all()
    world.seen["evictions"] += len(world.evictions)


@pytest.mark.usefixtures("untraced")
@pytest.mark.parametrize("kind", [MigCases, AscendCases])
def test_admitted_jobs_have_room_are_charged_for_it_and_whatever_fits_is_admitted(kind):
    seen = Counter()
    for seed in range(7):
        print("seed", seed)
        world = VendorWorld(seed, kind)
        live(world)
        seen += world.seen
    print(seen)
    assert len(seen) == 7
    assert min(seen.values()) >= 3
