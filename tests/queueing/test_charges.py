"""What a Workload is charged, by the cards and by Kueue's arithmetic."""

from fractions import Fraction

import pytest

from extender.queueing.settings import Transformation
from extender.values.objects import Key
from tests.harness import container
from tests.queueing.objects import CORES, GPU, MEMORY
from tests.queueing.world import DEFAULTS, World

GPUMEM = "nvidia.com/gpumem"
CARDS = (GPU, MEMORY, CORES)


def world_covering(covered, **settings):
    world = World(**settings)
    world.node("a", 4)
    world.queue("q", {"t4": dict.fromkeys(covered, "1Ti")})
    return world


def charge(template, covered=CARDS, **settings):
    """By covered resource, or the pending message."""
    world = world_covering(covered, **settings)
    world.submit("w", **template)
    world.decide()
    if not world.admitted():
        return world.message("w")
    return tuple(world.assignment("w")["resourceUsage"].get(name) for name in covered)


def containers(*sizes):
    return {"containers": [container(f"c{n}", gpu=gpu, gpumem=mib) for n, (gpu, mib) in enumerate(sizes)]}


@pytest.mark.parametrize(
    ("template", "by_cards", "by_kueue"),
    [
        ({"gpu": 2, "gpumem": 1024, "gpucores": 30}, ("2", "2048", "60"), ("2", "2048", "60")),
        ({"gpu": 1, "gpumem": 1024, "gpucores": 30, "pods": 3}, ("3", "3072", "90"), ("3", "3072", "90")),
        (containers((1, 1000), (1, 3000)), ("2", "4k", None), ("2", "8k", None)),
        (containers((2, 1000), (1, 4000)), ("3", "6k", None), ("3", "15k", None)),
        ({"gpu": 1}, ("1", "15360", "100"), ("1", None, None)),
        ({"gpumem": 4096}, ("1", "4096", None), (None, "4096", None)),
        (
            {"gpu": 1, "gpumem_percentage": 50},
            ("1", "7680", None),
            "resource nvidia.com/gpumem-percentage unavailable in ClusterQueue",
        ),
        (
            {"gpu": 1, "gpumem": 8000, "init": [container("init", gpu=1, gpumem=12000)]},
            ("1", "12k", None),
            ("1", "12k", None),
        ),
        (
            {"gpu": 1, "gpumem": 6000, "init": [container("side", gpu=1, gpumem=6000, sidecar=True)]},
            ("2", "12k", None),
            ("2", "24k", None),
        ),
    ],
)
def test_slices(template, by_cards, by_kueue):
    assert charge(template) == by_cards
    assert charge(template, kueue_arithmetic=True) == by_kueue


def test_a_whole_card_needs_only_the_count_covered():
    assert charge({"gpu": 1}, [GPU]) == ("1",)


def test_a_whole_dcu_is_charged_in_its_own_totals():
    world = world_covering(["hygon.com/dcunum", "hygon.com/total-dcumem", "hygon.com/total-dcucores"])
    world.node("d", mib=65520, kind="dcu")
    world.start("w", dcu=1)
    assert sorted(world.assignment("w")["resourceUsage"].values()) == ["1", "100", "65520"]


def test_a_percentage_is_of_the_largest_card_of_the_flavor():
    world = world_covering(CARDS)
    world.node("larger", mib=20480)
    world.node("other", flavor="a100", mib=81920)
    world.start("w", gpu=1, gpumem_percentage=50)
    assert world.assignment("w")["resourceUsage"][MEMORY] == "10240"


@pytest.mark.parametrize("kueue_arithmetic", [False, True])
@pytest.mark.parametrize(
    ("transformations", "template", "expected"),
    [
        (
            [Transformation(GPUMEM, {MEMORY: Fraction(1)}, GPU)],
            {"gpu": 2, "gpumem": 1024},
            {GPU: "2", GPUMEM: "1024", MEMORY: "2048"},
        ),
        (
            [Transformation("cpu", {"credits": Fraction(1000)})],
            {"cpu": "300m"},
            {"cpu": "300m", "credits": "300"},
        ),
        (
            [Transformation("cpu", {"credits": Fraction(1)}, GPU, True)],
            {"cpu": "300m", "pods": 2},
            {"credits": "2"},
        ),
        ([Transformation("cpu", {"credits": Fraction(-1)}, replace=True)], {"cpu": 1}, {"credits": "0"}),
        (
            [
                Transformation("cpu", {"memory": Fraction(1024)}, replace=True),
                Transformation("memory", {"credits": Fraction(1)}),
            ],
            {"cpu": 1, "memory": "1Ki"},
            {"memory": "2Ki", "credits": "1024"},
        ),
        ([], {"cpu": 1, "pods": 2, "spec": {"overhead": {"cpu": "250m"}}}, {"cpu": "2500m", "pods": "2"}),
    ],
)
def test_transformations(transformations, template, expected, kueue_arithmetic):
    settings = {"transformations": tuple(transformations), "kueue_arithmetic": kueue_arithmetic}
    assert charge(template, list(expected), **settings) == tuple(expected.values())


def test_an_excluded_count_still_multiplies():
    template = {"gpu": 2, "gpumem": 1024, "gpucores": 20}
    assert charge(template, [CORES], exclude_resource_prefixes=(GPU,)) == ("40",)


def test_a_product_beyond_64_bits_is_over_the_maximum():
    huge = (
        *DEFAULTS.queueing.transformations,
        Transformation("cpu", {"credits": Fraction(10**18)}, GPU, True),
    )
    message = charge({"gpu": 2, "cpu": 60}, [GPU, "credits"], transformations=huge)
    assert message.endswith("current podset request (9223372036854775807) > maximum capacity (1099511627776)")


def test_uncovered_resources_are_all_named_unless_they_are_ignored():
    template = {"gpu": 1, "cpu": 1, "memory": "1Gi"}
    assert charge(template, [GPU]) == (
        "resource cpu unavailable in ClusterQueue, resource memory unavailable in ClusterQueue"
    )
    assert charge(template, [GPU], ignore_undeclared=True) == ("1",)


def world_with_defaults(**settings):
    world = world_covering(["cpu"], **settings)
    limits = [{"type": "Container", "defaultRequest": {"cpu": "500m"}, "max": {"cpu": "4"}}]
    world.templates.defaults.set_limit_range(Key("ns", "range"), {"spec": {"limits": limits}})
    world.templates.defaults.set_runtime_class("vm", {"overhead": {"podFixed": {"cpu": "100m"}}})
    return world


POD_LIMIT = {"resources": {"limits": {"cpu": "3"}}}


@pytest.mark.parametrize(
    ("template", "by_kubernetes", "by_kueue"),
    [
        ({}, "500m", "500m"),
        ({"cpu": 2}, "2", "500m"),
        ({"cpu": 2, "spec": {"runtimeClassName": "vm"}}, "2100m", "600m"),
        ({"spec": POD_LIMIT}, "3", "3"),
        ({"cpu": 1, "spec": POD_LIMIT}, "1", "3"),
    ],
)
def test_defaults_are_applied_in_the_order_of_kubernetes_or_of_kueue(template, by_kubernetes, by_kueue):
    for kueue_arithmetic, expected in ((False, by_kubernetes), (True, by_kueue)):
        world = world_with_defaults(kueue_arithmetic=kueue_arithmetic)
        world.start("w", **template)
        assert world.assignment("w")["resourceUsage"] == {"cpu": expected}


def test_a_pod_that_the_api_server_would_refuse_for_its_resources_is_not_admitted():
    world = world_with_defaults()
    over_its_limit = {"name": "main", "resources": {"requests": {"cpu": "2"}, "limits": {"cpu": "1"}}}
    for name, template, problem in (
        ("large", {"cpu": 5}, "resources didn't satisfy"),
        ("inverted", {"containers": [over_its_limit]}, "resources validation"),
    ):
        world.submit(name, **template)
        world.write(name)
        assert world.message(name).startswith(problem)
