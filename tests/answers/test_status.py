"""The figures of `status`, and the screen that shows them."""

import pytest
from rich.console import Console

from extender.answers.errors import QuestionError
from extender.answers.wording import printable
from extender.inspection.bars import detail_lines
from extender.inspection.status_screen import glance
from extender.values.quantities import CARDS
from tests.answers.asking import A100, cordon, look_from_outside, status
from tests.queueing.objects import GPU, MEMORY
from tests.queueing.timed_world import TimedWorld


def screen(parts, width=80):
    console = Console(width=width, color_system=None)
    with console.capture() as captured:
        for part in parts:
            console.print(part)
    return captured.get()


@pytest.fixture
def world():
    """Two teams in a cohort. One counts cards, and the other MiB and slices."""
    world = TimedWorld()
    world.node("t4-0", 2)
    world.node("t4-1", [{}, {"health": False}])
    for name in ("a100-0", "a100-1"):
        world.node(name, [A100 | {"count": 4}], flavor="a100")
    cordon(world, "a100-1")
    world.queue("red", {"a100": {CARDS: 1}}, cohortName="all")
    world.queue("lender", {"a100": {CARDS: 3}}, cohortName="all")
    world.queue("blue", {"t4": {GPU: 100, MEMORY: 2 * 15360}}, cohortName="all")
    world.start("whole", queue="red", gpu=2)
    world.start("half", queue="red", gpu=1, gpumem=40960)
    world.start("waits", queue="red", gpu=2, pods=2)
    world.start("quarters", queue="blue", gpu=2, gpumem=3840)
    return world


def test_each_model_has_its_idle_cards_idle_nodes_and_largest_slice(world):
    fields = ("cards", "usedCards", "idleCards", "unusableCards", "nodes", "idleNodes")
    a100, t4 = status(world)["models"]
    assert [a100[each] for each in fields] == [8, 2.5, 1, 4, 2, 0]
    assert [t4[each] for each in fields] == [4, 0.5, 1, 1, 2, 0]
    assert t4["largestFreeSlice"] == {"memoryMiB": 15360, "cores": 100, "node": "t4-1"}


def test_queues_and_cohorts_are_in_cards_whatever_they_count(world):
    found = status(world)
    cards = {each["name"]: each["cards"] for each in (*found["clusterQueues"], *found["cohorts"])}
    assert cards["red"] == {"used": 2.5, "nominal": 1, "borrowed": 1.5, "waiting": 4}
    assert cards["blue"] == {"used": 0.5, "nominal": 2, "borrowed": 0, "waiting": 0}
    assert cards["all"] == {"used": 3, "nominal": 6, "borrowed": 0, "waiting": 4}


def test_a_drained_node_and_an_unhealthy_card_are_marked(world):
    found = status(world)
    assert [each["text"] for each in found["problems"]] == [
        "node a100-1 is cordoned",
        "node t4-1, card 1: unhealthy",
    ]
    detail = screen(detail_lines(found, 80, with_queues=False))
    assert "Node a100-1  NVIDIA A100\n  cordoned\n" in detail
    assert "CardNotHealth" in detail


@pytest.mark.parametrize(
    ("filters", "nodes", "queues"),
    [
        ({"node": "t4-1"}, ["t4-1"], ["blue"]),
        ({"model": "a100"}, ["a100-0", "a100-1"], ["lender", "red"]),
        ({"queue": "blue"}, ["t4-0"], ["blue"]),
        ({"queue": "all"}, ["a100-0", "t4-0"], ["blue", "lender", "red"]),
        ({"namespace": "elsewhere"}, [], []),
    ],
)
def test_a_filter_leaves_the_nodes_and_queues_that_it_concerns(world, filters, nodes, queues):
    found = status(world, **filters)
    assert [each["name"] for each in found["nodes"]] == nodes
    assert [each["name"] for each in found["clusterQueues"]] == queues


@pytest.mark.parametrize("filters", [{"node": "typo"}, {"model": "typo"}, {"queue": "typo"}])
def test_a_filter_that_names_nothing_is_an_error(world, filters):
    with pytest.raises(QuestionError, match="typo"):
        status(world, **filters)


def test_a_queue_that_is_full_of_something_other_than_cards_is_pointed_out():
    world = TimedWorld()
    world.node("a", 4)
    world.queue("q", {"t4": {GPU: 1, MEMORY: 10**6}})
    world.start("first", "second", gpu=1, gpumem=500)
    [problem] = status(world)["problems"]
    assert problem["text"] == f"ClusterQueue q has used up its {GPU} in flavor t4"


def test_cards_that_are_kept_for_a_starving_job_are_not_idle():
    world = TimedWorld()
    world.node("a", 4)
    world.queue("q", {"t4": 9})
    world.start("running", gpu=1)
    world.starve(gpu=4)
    look_from_outside(world)
    found = status(world)
    assert [found["models"][0][each] for each in ("usedCards", "idleCards", "keptCards")] == [1, 0, 3]
    assert found["models"][0]["largestFreeSlice"] is None
    assert found["problems"][0]["text"] == "kept for Workload ns/large: room on a"
    assert screen(detail_lines(found, 80, with_queues=False)).count("▒ kept for ns/large") == 4
    assert "ns/large" not in str(status(world, tenant="other"))


@pytest.mark.parametrize(("width", "height"), [(80, 24), (50, 16), (200, 60)])
def test_it_fits_one_screen_at_any_size(width, height):
    world = TimedWorld()
    for number in range(70):
        world.node(f"node-with-a-long-name-{number}" * 2, [{"model": f"Model {number}", "health": False}])
        world.queue(f"queue-with-a-long-name-{number}", {"t4": 1}, cohortName=f"cohort-{number % 7}")
    world.start("waits", queue="queue-with-a-long-name-33", gpu=1)
    lines = screen(glance(status(world), width, height), width).splitlines()
    assert len(lines) == height - 2
    assert max(map(len, lines)) <= width
    assert sum(line.startswith("and ") for line in lines) == 3
    assert ("queue-with-a-long-name-33" in "".join(lines)) or width < 80


def test_text_cannot_command_a_terminal():
    assert printable("a\x1b[2Jb\x9bc\n") == "a [2Jb c "
