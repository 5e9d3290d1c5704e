"""What the value policy decides."""

from dataclasses import replace

import pytest

from extender.devices.cards import CardKind
from extender.devices.vendors.table import HYGON
from tests.harness.builders import container
from tests.placement.policies.cluster import A100, T4, Cluster, ask

WHOLE = ask(gpu=1)
ON_A100 = {"nvidia.com/use-gputype": "A100"}


def with_free(*free_mib, **settings):
    """One node, whose cards have this much free."""
    cluster = Cluster(**settings)
    cluster.add("n", *[T4] * len(free_mib))
    for free in free_mib:
        cluster.put("n", ask(gpumem=16000 - free))
    return cluster


def test_with_no_history_it_decides_as_binpack_does():
    clusters = Cluster(), Cluster(node_policy="binpack", gpu_policies=("binpack",))
    for cluster in clusters:
        for name in "abc":
            cluster.add(name, T4, A100)
        cluster.rebuild_tables()
    for step in range(40):
        request = ask(gpu=1 + step % 3 // 2, gpumem=1000 + step * 2777 % 14000, gpucores=step % 4 * 10)
        assert clusters[0].run(request) == clusters[1].run(request)


@pytest.mark.parametrize("one_node", [True, False])
@pytest.mark.parametrize(
    "history",
    [(), (4000,), (12000,), (4000, 12000), (1000,), (9000, 7000, 16000)],
    ids=str,
)
def test_two_small_pods_leave_a_card_whole(history, one_node):
    cluster = Cluster()
    for name, kinds in {"a": (T4, T4)}.items() if one_node else {"a": (T4,), "b": (T4,)}.items():
        cluster.add(name, *kinds)
    cluster.teach(*(ask(gpumem=mib) for mib in history))
    for request in (ask(gpumem=4000), ask(gpumem=4000), WHOLE):
        cluster.teach(request, times=1)
        assert cluster.run(request)


@pytest.mark.parametrize(("usual_mib", "card"), [(5001, "n1"), (5002, "n0")])
def test_it_keeps_a_remainder_that_the_usual_pod_fits_to_the_mib(usual_mib, card):
    cluster = with_free(5001, 8000)
    cluster.teach(ask(gpumem=usual_mib))
    assert cluster.where(ask(gpumem=2000)) == card


def test_it_forgets_an_old_mix():
    cluster = with_free(5000, 9000, half_life_pods=20)
    cluster.teach(ask(gpumem=5000), times=1000)
    assert cluster.where(ask(gpumem=2000)) == "n1"
    for _ in range(10):
        cluster.teach(ask(gpumem=9000), ask(gpumem=8900), times=10)
    assert cluster.where(ask(gpumem=4500)) == "n0"
    assert cluster.where(ask(gpumem=2000)) == "n0"


def test_a_burst_counts_alike_however_long_it_is():
    cluster = with_free(5000, 8000, half_life_pods=10)
    for request in [ask(gpumem=5000)] * 900 + [ask(gpumem=5500)] * 100:
        cluster.placer.learn(request)
    cluster.rebuild_tables()
    assert cluster.where(ask(gpumem=2800)) == "n1"


@pytest.mark.parametrize(
    "pod",
    [
        {"gpu": 2, "gpumem": 2000},
        {"containers": [container("a", gpumem=2500), container("b", gpumem=2500)]},
    ],
    ids=["several cards", "several containers"],
)
def test_larger_pods_also_use_room_that_nothing_else_wants(pod):
    cluster = Cluster()
    for name, free in (("fuller", 5000), ("odd", 8000)):
        cluster.add(name, T4, T4)
        for _ in range(2):
            cluster.put(name, ask(gpumem=16000 - free))
    cluster.teach(ask(gpumem=5000))
    assert cluster.where(ask(**pod)) == "odd0 odd1"


def test_a_pod_that_takes_any_model_leaves_the_scarce_one_even_on_a_mixed_node():
    cluster = Cluster()
    cluster.add("n", A100, T4)
    assert cluster.where(WHOLE) == "n0"
    cluster.teach(ask(gpu=1, annotations=ON_A100), WHOLE)
    assert cluster.where(WHOLE) == "n1"


def test_a_sixteen_card_node_is_kept_for_the_pods_that_need_it():
    cluster = Cluster()
    cluster.add("large", *[T4] * 16)
    cluster.add("small", *[T4] * 8)
    cluster.teach(ask(gpu=16), WHOLE)
    assert cluster.where(WHOLE) == "small0"


def test_dcus_have_a_mix_of_their_own():
    cluster = Cluster()
    cluster.add("n", *[CardKind(HYGON, "DCU-K100", 16000, slots=4)] * 2)
    for taken in (11000, 8000):
        cluster.put("n", ask(dcu=1, dcumem=taken, dcucores=10))
    cluster.teach(ask(dcu=1, dcumem=5000, dcucores=10), *[ask(gpumem=8000)] * 9)
    assert cluster.where(ask(dcu=1, dcumem=2000, dcucores=10)) == "n1"


@pytest.mark.parametrize("resource", [{"cpu": 12}, {"memory": "48Gi"}], ids=str)
def test_a_pod_without_cards_goes_where_it_strands_none(resource):
    cluster = Cluster()
    cluster.add("tight", T4, T4, cpus=16, gib=64)
    cluster.add("ample", T4, T4)
    cluster.teach(ask(gpu=1, cpu=8, memory="32Gi"))
    assert cluster.where(ask(**resource)) == "ample"


@pytest.mark.parametrize("history", [(), (WHOLE,)], ids=["no history", "history"])
def test_a_pod_without_cards_prefers_a_node_without_cards(history):
    cluster = Cluster()
    cluster.add("cards", T4, T4)
    cluster.add("plain")
    cluster.run(WHOLE)
    cluster.teach(*history)
    assert cluster.where(ask(cpu=1)) == "plain"


@pytest.mark.parametrize(
    ("annotations", "card"),
    [
        ({}, "n1"),
        ({"hami.io/gpu-scheduler-policy": "binpack"}, "n0"),
        ({"hami.io/gpu-scheduler-policy": "spread"}, "n2"),
        ({"hami.io/device-scoring-weights": "slot=1,core=1,memory=3"}, "n0"),
    ],
)
def test_a_pods_own_card_policy_wins(annotations, card):
    cluster = with_free(5000, 8000, 11000)
    cluster.teach(ask(gpumem=5000))
    assert cluster.where(ask(gpumem=2000, annotations=annotations)) == card


def test_a_pods_own_node_policy_wins():
    cluster = with_free(8000)
    cluster.add("empty", T4)
    cluster.teach(ask(gpumem=2000))
    assert cluster.where(ask(gpumem=2000)) == "n0"
    assert (
        cluster.where(ask(gpumem=2000, annotations={"hami.io/node-scheduler-policy": "spread"})) == "empty0"
    )


def test_new_settings_apply_to_the_mix_already_learned():
    cluster = Cluster(node_policy="binpack", gpu_policies=("binpack",))
    cluster.add("n", A100, T4)
    cluster.teach(ask(gpu=1, annotations=ON_A100))
    for scarcity, card in ((4, "n1"), (0, "n0")):
        cluster.placer.configure(replace(Cluster().placer.settings, scarcity=scarcity))
        cluster.rebuild_tables()
        assert cluster.where(ask(gpu=1, gpumem_percentage=100, gpucores=0)) == card
