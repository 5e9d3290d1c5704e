"""The worst cases of backfill. See `searches` for their form."""

from tests.queueing.timed_world import TimedWorld
from tests.worst_cases.searches import scaled


def backlog_behind_a_collecting_gang(scale, measuring):
    """All nodes but one come free, while nearly all the work that waits is too long or too wide."""
    world, nodes = TimedWorld(), scaled(130, scale)
    for number in range(nodes):
        world.node(f"n{number}", 2)
    world.queue("q", {"t4": 10**6})
    for number in range(nodes):
        world.submit(f"running-{number}", gpu=2, limit=1000)
    world.run()
    world.starve(pods=nodes, gpu=2)
    for number in range(scaled(1000, scale)):
        world.submit(f"long-{number}", gpu=1, limit=5000)
    for number in range(scaled(60, scale)):
        world.submit(f"wide-{number}", gpu=3, limit=100 + number)
    world.submit("short", gpu=1, limit=100)
    world.decide()
    assert len(world.queues.pending["q"].classes) == scaled(60, scale) + 3
    world.measuring = measuring
    for number in range(1, nodes):
        world.finish(f"running-{number}")
    world.decide()
    assert "short" in world.admitted()
    assert world.start_pod("pod", 100, gpu=1)


CASES = {"backfill under a gang that collects 130 nodes": backlog_behind_a_collecting_gang}
