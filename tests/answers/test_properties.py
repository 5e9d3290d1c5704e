"""The answers, against the plain account of `RandomWorld` and against what the cycle then does."""

import pytest

from extender.answers.explain.causes import is_hopeless
from extender.answers.explanation import Cause
from tests.answers.asking import explain, fits, largest, look_from_outside, status
from tests.queueing.random_world import SIZES, Job, RandomWorld

SEEDS = range(40)
pytestmark = pytest.mark.usefixtures("untraced")


def busy_world(seed):
    world = RandomWorld(seed)
    for _ in range(10):
        world.submit_random_job()
        world.run()
        world.wait(3)
    world.run()
    return world


def waiting(world):
    return [name for name in world.objects if world.record(name).waiting]


def state_of(world):
    return dict(world.ledger.entries), world.queues.reservations.all(), world.ledger.revision


@pytest.mark.parametrize("seed", SEEDS)
def test_work_is_called_hopeless_exactly_if_it_would_not_fit_an_empty_cluster(seed):
    world = busy_world(seed)
    before = state_of(world)
    for name in waiting(world):
        job, explanation = world.jobs[name], explain(world, name)
        could_fit = any(world.fits(job, flavor, job.min_pods or job.pods, {}, []) for flavor in SIZES)
        assert is_hopeless(explanation) is not could_fit, explanation
        assert explanation.cause not in (Cause.STARTING, Cause.UNKNOWN), explanation
        assert "ns/" not in str(explain(world, name, tenant="other"))
    status(world)
    assert state_of(world) == before


@pytest.mark.parametrize("seed", SEEDS)
def test_an_onlooker_sees_the_room_that_the_leader_keeps(seed):
    world = busy_world(seed)
    models, causes = status(world)["models"], [explain(world, name).cause for name in waiting(world)]
    look_from_outside(world)
    assert status(world)["models"] == models
    assert [explain(world, name).cause for name in waiting(world)] == causes


@pytest.mark.parametrize("seed", SEEDS)
def test_the_largest_sizes_are_those_of_the_plain_account(seed):
    world = busy_world(seed)
    charges = world.charges() | {name: each.admission.usage() for name, each in world.nominations().items()}
    bookings = [entry.booking for entry in world.ledger.entries.values()]
    for queue in world.specs:
        for found in largest(world, queue)["flavors"]:
            flavor, mib = found["flavor"], found["largestSliceMiB"]
            gang = found["largestGangs"][0]["pods"] if found["largestGangs"] else 0

            def would_fit(mib, pods, queue=queue, flavor=flavor):
                return world.fits(Job(queue, 0, pods, None, mib), flavor, pods, charges, bookings)

            assert not mib or would_fit(mib, 1)
            assert not gang or would_fit(None, gang)
            if not world.has_strict_queue():  # The account does not know what is kept for a queue's head.
                assert not would_fit(mib + 1, 1)
                assert not would_fit(None, gang + 1)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_manifest_starts_at_once_exactly_if_fits_said_so(seed):
    world = busy_world(seed)
    job = Job(
        world.rng.choice(list(world.specs)), 0, world.rng.choice([1, 2]), None, world.rng.choice([500, 4000])
    )
    answer = fits(world, job.queue, job.pods, gpu=1, gpumem=job.mib)
    world.submit_job(job)
    name, evictions = list(world.jobs)[-1], len(world.evictions)
    world.decide()
    if len(world.evictions) == evictions and answer["cause"] != "Preempting":
        assert (name in world.admitted()) is answer["starts"], answer
    else:
        assert not answer["starts"]
