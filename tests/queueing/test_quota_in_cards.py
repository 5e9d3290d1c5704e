"""Queues that cover `vgpu-extender/cards`."""

from fractions import Fraction

import pytest

from extender.queueing.settings import Transformation
from extender.values.quantities import CARDS
from tests.harness import container
from tests.queueing.objects import CORES, GPU, HALF, MEMORY
from tests.queueing.test_charges import GPUMEM, charge, containers
from tests.queueing.world import DEFAULTS, World


def world_with(quota, cards=4, **settings):
    world = World(**settings)
    if cards:
        world.node("a", cards)
    world.queue("q", {"t4": {CARDS: quota}})
    return world


def charged(world, **template):
    world.submit("w", **template)
    world.decide()
    return world.assignment("w")["resourceUsage"][CARDS]


@pytest.mark.parametrize(
    "settings",
    [{}, {"kueue_arithmetic": True}, {"exclude_resource_prefixes": ("nvidia.com/", "vgpu-extender/")}],
    ids=["default", "kueue", "excluded"],
)
@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ({"gpu": 2}, "2"),
        ({"gpu": 1, "gpumem": 7680, "gpucores": 10}, "500m"),
        ({"gpu": 2, "gpumem": 1024, "gpucores": 30}, "600m"),
        ({"gpu": 1, "gpumem": 1024, "gpucores": 100}, "1"),
        ({"gpu": 1, "gpucores": 10}, "1"),  # It gets all the memory.
        ({"gpumem": 3840, "pods": 3}, "750m"),
        ({"gpu": 1, "gpumem_percentage": 50}, "500m"),
        ({"gpu": 3, "gpumem": 5120}, "1"),
        ({"gpu": 1, "gpumem": 1}, "1m"),
        (containers((1, 3840), (2, 7680)), "1250m"),
        (HALF | {"init": [container("init", gpu=1, gpumem=11520)]}, "750m"),
        (HALF | {"init": [container("side", gpu=1, gpumem=3840, sidecar=True)]}, "750m"),
        ({}, None),
    ],
)
def test_a_slice_is_charged_the_larger_of_its_shares(template, expected, settings):
    assert charge(template, [CARDS, "pods"], **settings)[0] == expected


@pytest.mark.parametrize(
    ("template", "expected"), [({"dcu": 1}, "1"), ({"dcu": 1, "dcumem": 16380, "dcucores": 20}, "250m")]
)
def test_dcus_are_cards_too(template, expected):
    world = world_with(1)
    world.node("d", mib=65520, kind="dcu")
    assert charged(world, **template) == expected


@pytest.mark.parametrize("slices", range(1, 11))
def test_the_equal_slices_that_fill_a_card_fill_a_quota_of_one(slices):
    world = world_with(1)
    world.start(*(f"w{n}" for n in range(slices + 1)), gpu=1, gpumem=15360 // slices)
    assert len(world.admitted()) == slices
    assert world.message(f"w{slices}").startswith(f"insufficient unused quota for {CARDS} in flavor t4")


def test_the_other_resources_are_charged_where_they_are_covered_and_cpu_must_be():
    template = HALF | {"gpucores": 10}
    assert charge(template, [CARDS, GPU, MEMORY, CORES]) == ("500m", "1", "7680", "10")
    assert charge(template | {"cpu": 1}, [CARDS]) == "resource cpu unavailable in ClusterQueue"


def test_only_a_queue_that_covers_cards_shows_them():
    world = world_with("250m")
    world.queue("classic", {"t4": {GPU: 0, MEMORY: 0}})
    world.start("in-cards", **HALF)
    world.start("classic", queue="classic", **HALF)
    shown = {name: obj["status"]["resourceRequests"][0]["resources"] for name, obj in world.objects.items()}
    assert shown == {"in-cards": {CARDS: "500m"}, "classic": {GPU: "1", MEMORY: "7680"}}
    assert world.message("in-cards").endswith("(500m) > maximum capacity (250m)")


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        pytest.param({"gpumem": 7680}, "500m", id="either card holds it"),
        pytest.param({"gpumem": 20480}, "250m", id="only the large card holds it"),
        pytest.param({"gpumem_percentage": 10}, "100m", id="a percentage"),
        pytest.param(
            {"gpumem": 8192, "spec": {"nodeSelector": {"size": "large"}}}, "100m", id="it selects the large"
        ),
    ],
)
def test_the_smallest_card_that_the_pod_could_get_counts(template, expected):
    world = world_with(1)
    world.node("large", mib=81920, labels={"size": "large"})
    world.node("of-another-flavor", flavor="other", mib=8192)
    assert charged(world, gpu=1, **template) == expected


@pytest.mark.parametrize(
    ("labels", "template", "expected"),
    [
        ({}, {"gpumem": 4096}, "1"),
        ({}, {"gpumem_percentage": 20, "gpucores": 30}, "300m"),
        ({"nvidia.com/gpu.memory": "16384"}, {"gpumem": 4096}, "250m"),
        ({"nvidia.com/gpu.memory": "0"}, {"gpumem": 4096}, "1"),
    ],
)
def test_a_flavor_without_cards_goes_by_its_label_or_charges_a_whole_card(labels, template, expected):
    world = world_with(1, cards=0, check_fit=False)
    world.node("of-another-flavor", flavor="other", mib=81920)
    world.flavor("t4", nodeLabels={"flavor": "t4"} | labels)
    assert charged(world, gpu=1, **template) == expected


def test_a_share_is_of_what_an_oversubscribed_card_registers():
    world = world_with(1, cards=[{"memory": 30720, "cores": 200}])
    assert charged(world, gpu=1, gpumem=7680, gpucores=80) == "400m"


def test_an_output_must_be_covered_only_if_more_than_cards_go_into_it():
    both = tuple(Transformation(name, {"credits": Fraction(1)}) for name in (GPUMEM, "cpu"))
    assert charge(HALF, [CARDS], transformations=both) == ("500m",)
    refused = charge(HALF | {"cpu": 1}, [CARDS, "cpu"], transformations=both)
    assert refused == "resource credits unavailable in ClusterQueue"


@pytest.mark.parametrize(("factor", "expected"), [("-1", "500m"), ("1/10", "500m"), ("3/4", "750m")])
def test_a_transformation_can_only_raise_the_charge(factor, expected):
    transformations = (*DEFAULTS.queueing.transformations, Transformation(GPU, {CARDS: Fraction(factor)}))
    assert charge(HALF, [CARDS], transformations=transformations) == (expected,)


@pytest.mark.parametrize(("written", "expected"), [("0", "2"), ("1", "2"), ("3", "3")])
def test_a_pod_that_names_the_resource_can_only_raise_its_charge(written, expected):
    main = {"name": "main", "resources": {"limits": {GPU: "2", CARDS: written}}}
    assert charged(world_with(4, check_fit=False), containers=[main]) == expected


def test_the_charge_follows_an_elastic_workload_and_survives_a_restart():
    world = world_with(1)
    world.start("w", gpu=1, gpumem=5120)
    for pods, expected in ((3, "999m"), (4, "999m"), (2, "666m")):
        world.resize("w", pods)
        world.run()
        world.restart()
        assert world.assignment("w")["resourceUsage"] == {CARDS: expected}


def test_reclaimable_pods_give_their_share_back():
    world = world_with(1)
    world.start("gang", pods=2, **HALF)
    world.start("waiting", **HALF)
    assert world.admitted() == ["gang"]
    world.objects["gang"]["status"]["reclaimablePods"] = [{"name": "main", "count": 1}]
    world.publish("gang")
    world.decide()
    assert world.admitted() == ["gang", "waiting"]


def test_a_cohort_lends_fractions_of_cards():
    world = world_with(0)
    world.cohort("all", {"t4": {CARDS: "1500m"}})
    world.queue("q", cohortName="all")
    world.start("w0", "w1", "w2", "w3", **HALF)
    assert world.admitted() == ["w0", "w1", "w2"]
