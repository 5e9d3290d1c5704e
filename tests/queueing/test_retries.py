"""A Workload far back in its queue is counted before it is tried again, and must miss no chance by that."""

import pytest

from extender.queueing.admission.retries import CLASSES_REFRESHED
from tests.queueing.objects import GPU, MEMORY
from tests.queueing.world import World

PREEMPTS = {"preemption": {"withinClusterQueue": "LowerPriority"}}


def full_node_and_deep_queue(**spec):
    """Each card runs one Workload. Those that wait all differ, and need more cards than there are."""
    world = World()
    world.node("a", 4)
    world.queue("q", {"t4": {GPU: 99, MEMORY: 10**9}}, **spec)
    world.start(*(f"running-{number}" for number in range(4)), gpu=1, priority=5)
    for number in range(CLASSES_REFRESHED):
        world.submit(f"ahead-{number}", pods=20, gpu=1, gpumem=9000 + number, priority=5)
    return world


def finish_and_run(world, *names):
    for name in names:
        world.finish(name)
        world.run()


@pytest.mark.parametrize("spec", [{}, PREEMPTS])
def test_it_is_not_tried_until_the_count_allows_it_and_is_then_admitted(spec):
    world = full_node_and_deep_queue(**spec)
    world.start("last", pods=3, gpu=1)
    before, first_message = world.attempts, world.message("ahead-0")
    finish_and_run(world, "running-0", "running-1")
    assert world.attempts - before == 2 * CLASSES_REFRESHED
    assert world.message("ahead-0") != first_message
    finish_and_run(world, "running-2")
    assert world.admitted() == ["running-3", "last"]


def test_partial_admission_is_counted_by_its_minimum():
    world = full_node_and_deep_queue()
    world.start("last", pods=4, min_pods=2, gpu=1)
    finish_and_run(world, "running-0", "running-1")
    assert len(world.pods_of("last")) == 2


@pytest.mark.parametrize("queue", ["q", "borrower"])
def test_it_preempts_once_the_free_cards_and_its_victims_are_enough(queue):
    preemption = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}
    world = full_node_and_deep_queue(cohortName="all", preemption=preemption)
    world.queue("borrower", {"t4": {GPU: 0, MEMORY: 0}}, cohortName="all")
    finish_and_run(world, "running-0")
    world.start("low", queue=queue, gpu=1)
    world.start("last", pods=2, gpu=1, priority=3)
    assert not world.evictions
    finish_and_run(world, "running-1")
    assert world.admitted() == ["running-2", "running-3", "last"]
