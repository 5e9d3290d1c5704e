"""The worst cases of a tenant's questions, which the leader answers. See `searches` for their form."""

from extender.answers.explanation import Cause
from tests.answers.asking import explain, largest, status
from tests.queueing.timed_world import TimedWorld
from tests.worst_cases.searches import scaled


def questions_to_a_full_cluster(scale, measuring):
    """Every card is taken by work with a time limit, and the gangs that are asked about need all of them."""
    world, nodes = TimedWorld(), scaled(200, scale)
    for number in range(nodes):
        world.node(f"n{number}", 2)
    world.queue("q", {"t4": 10**6})
    for number in range(nodes):
        world.submit(f"running-{number}", gpu=2, limit=1000 + number)
    world.run()
    for number in range(scaled(1000, scale)):
        world.submit(f"waiting-{number}", gpu=1, gpumem=1000 + number)
    world.submit("all", pods=nodes, gpu=2)
    world.submit("more", pods=nodes + 1, gpu=2)
    world.measuring = measuring
    assert explain(world, "all", tenant="ns").free_by == world.now + 1000 + nodes - 1
    assert explain(world, "more", tenant="ns").cause is Cause.NEVER_FITS
    assert status(world, tenant="ns")["clusterQueues"][0]["waitingCount"] == scaled(1000, scale) + 2


def what_fits_an_idle_cluster(scale, measuring):
    world, nodes = TimedWorld(), scaled(120, scale)
    for number in range(nodes):
        world.node(f"n{number}", 8)
    world.queue("q", {"t4": 10**6})
    world.measuring = measuring
    assert largest(world)["flavors"][0]["largestGangs"][0]["pods"] == 8 * nodes


CASES = {
    "`explain` and `status` for gangs of 200 full nodes, behind 1,000": questions_to_a_full_cluster,
    "`fits` on 960 idle cards": what_fits_an_idle_cluster,
}
