"""The value policy's tables and caches, on a ledger that keeps changing."""

import random
from dataclasses import replace

import numpy as np
import pytest

from extender.devices.cards import UNHEALTHY, CardKind
from extender.devices.vendors.table import HYGON
from extender.placement.ledger.bookings import Booking, host_fits, rooms_left
from extender.placement.policies.mix import Mix, downsample
from extender.placement.search.containers import fits
from extender.values.steps import run_to_end
from tests.harness.builders import container
from tests.placement.policies.cluster import A100, T4, Cluster, ask

KINDS = (
    T4,
    A100,
    replace(T4, unusable=UNHEALTHY),
    replace(T4, memory_mib=0, slots=1, mode="", whole_only=True),
    replace(T4, cores=0),
    replace(T4, cores=300, slots=2),
    replace(T4, memory_mib=2**24, cores=2**24),
    CardKind(HYGON, "DCU-K100", 64000, slots=4),
)


def any_request(rng):
    def some_slice():
        return {
            "gpu": rng.choice((1, 1, 2)),
            "gpumem": rng.randrange(1, 20000),
            "gpucores": rng.choice((0, 30, 100)),
        }

    return rng.choice(
        (
            lambda: ask(**some_slice(), cpu=rng.choice((1, 500)), memory="4Gi"),
            lambda: ask(gpu=rng.choice((1, 2, 300)), cpu=2),
            lambda: ask(gpumem_percentage=40, annotations={"hami.io/gpu-scheduler-policy": "spread"}),
            lambda: ask(containers=[container(**some_slice()), container(dcu=1)]),
            lambda: ask(containers=[container(**some_slice()), container(**some_slice())]),
            lambda: ask(init=[container(**some_slice())]),
            lambda: ask(gpumem=2**24, cpu="9e12"),
            lambda: ask(cpu=4),
        )
    )()


def disturb(cluster, rng):
    ledger, name = cluster.ledger, f"n{rng.randrange(24)}-"
    match rng.randrange(5):
        case 0:
            ledger.remove_node(name)
        case 1 if ledger.entries:  # Twice the room, as when a preemptor is nominated for it.
            cluster.book(rng.choice(list(ledger.entries.values())).booking)
        case 2:
            cluster.book(Booking(name, host=(("cpu", 10**6),)))
        case _:
            cluster.add(name, *rng.choices(KINDS, k=rng.choice((0, 2, 4, 12))), cpus=rng.choice((0, 8, 256)))


@pytest.mark.usefixtures("untraced")
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(4))
def test_every_pod_that_fits_is_placed_while_the_ledger_changes_during_a_rebuild(seed):
    rng, cluster = random.Random(seed), Cluster()
    placer, ledger = cluster.placer, cluster.ledger
    rebuild, placed = placer.rebuild_tables(), 0
    for _ in range(250):
        disturb(cluster, rng)
        request = any_request(rng)
        placer.learn(request)
        if any(next(rebuild, True) for _ in range(40)):
            rebuild = placer.rebuild_tables()
        expected = [
            row
            for name, row in ledger.rows.items()
            if fits(node := ledger.node_at(row), rooms_left(node, ledger.bookings_on(name)), request)
            and host_fits(node, ledger.bookings_on(name), request.units)
        ]
        rows = np.array(list(ledger.rows.values()), np.intp)
        rows = rows[placer.fitting(request, rows)]
        assert rows.tolist() == expected
        if expected:
            assert np.isfinite(placer.costs(request, rows)).all()
            cluster.book(placer.place_on(placer.best(request, rows), request).booking)
            placed += 1
    assert placed > 100


@pytest.mark.parametrize("policy", ["value", "binpack"])
def test_costs_follow_a_simulation_and_its_rollback(policy):
    cluster = Cluster(node_policy=policy)
    for name in "ab":
        cluster.add(name, T4, T4)
    request, rows = ask(gpumem=5000), np.arange(2)
    cluster.teach(request)
    before = cluster.placer.costs(request, rows).tolist()
    placer = cluster.placer.simulate()
    placer.ledger.plan(placer.place_on(1, request).booking)
    assert placer.costs(request, rows)[1] < before[1]
    assert cluster.placer.costs(request, rows).tolist() == before
    run_to_end(placer.ledger.rollback(0))
    assert placer.costs(request, rows).tolist() == before


def test_a_few_rows_cost_what_they_cost_among_all():
    rng, cluster = random.Random(0), Cluster()
    for number in range(16):
        cluster.add(f"n{number}-", T4, A100, T4)
        cluster.put(f"n{number}-", ask(gpumem=rng.randrange(1000, 15000)))
    requests = ask(gpumem=5000), ask(gpu=2), ask(containers=[container(gpumem=3000), container(gpumem=9000)])
    cluster.teach(*requests)
    for request in requests:
        among_all = cluster.placer.costs(request, np.arange(16))[[3, 9]]
        assert cluster.placer.costs(request, np.array([3, 9])) == pytest.approx(among_all)


def test_a_rebuild_with_nothing_due_takes_no_step():
    cluster = Cluster()
    cluster.add("n", T4)
    assert cluster.rebuild_tables() == 0
    cluster.placer.learn(ask(gpu=1))
    assert cluster.rebuild_tables() > 0
    assert cluster.rebuild_tables() == 0


def test_the_mix_stays_small_and_keeps_its_weight_and_its_common_requests():
    mix, common = Mix(), ask(gpu=1)
    for mib in range(1, 2001):
        mix.add(ask(gpumem=mib))
        mix.add(common)
    list(mix.fold(half_life_pods=100))
    assert len(mix.weights) <= 512
    assert mix.total == pytest.approx(4000)
    assert mix.weights[common] == 2000


@pytest.mark.parametrize("weighed", [0, 1, 5, 6])
def test_downsampling_copes_with_keys_that_weigh_nothing(weighed):
    kept = downsample({size: int(size < weighed) for size in range(100)}, 10, lambda size: size)
    assert len(kept) <= 10
    assert {size: weight for size, weight in kept.items() if weight} == dict.fromkeys(range(weighed), 1)


def test_downsampling_keeps_the_mean():
    kept = downsample({size: 1 + size % 3 for size in range(1000)} | {5000: 500}, 200, lambda size: size)
    assert kept[5000] == 500
    assert sum(kept.values()) == pytest.approx(2499)
    assert sum(size * weight for size, weight in kept.items()) == pytest.approx(3_498_667, rel=0.01)
