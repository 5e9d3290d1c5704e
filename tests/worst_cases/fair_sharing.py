"""The worst cases of fair sharing. See `searches` for their form."""

from extender.queueing.settings import AdmissionFairSharing, FairSharing
from tests.queueing.fair_world import BY_USAGE, fair_world, submit_many, weight
from tests.queueing.world import World
from tests.worst_cases.searches import scaled

DEPTH = 8


def victims_in_a_deep_tree(scale, measuring):
    """Queues that each borrow two cards hang at the ends of ten chains of cohorts, and one wants a third."""
    world, nodes = World(fair_sharing=FairSharing()), scaled(40, scale)
    for number in range(nodes):
        world.node(f"n{number}", 8)
    world.cohort("root", {"t4": 8 * nodes})
    for chain in range(10):
        for level in range(DEPTH):
            world.cohort(f"c{chain}-{level}", parentName=f"c{chain}-{level - 1}" if level else "root")
    for number in range(4 * nodes):
        world.queue(f"q{number}", {"t4": 0}, cohortName=f"c{number % 10}-{DEPTH - 1}")
    world.queue("q", {"t4": 0}, cohortName="root", preemption={"reclaimWithinCohort": "Any"}, **weight(10))
    for number in range(8 * nodes):
        world.submit(f"low-{number}", f"q{number // 2}", gpu=1)
    world.run()
    world.measuring = measuring
    world.submit("large", pods=nodes // 4, gpu=8)
    world.decide()
    assert len(world.evictions) == 2 * nodes


def gang_that_the_shares_deny(scale, measuring):
    """Quota is free and the cards are full. The other queues may give up only about half of what it needs."""
    world, nodes = fair_world(dict.fromkeys("abcdq", 0), {"all": 10**4}, cards=8), 4 * scaled(10, scale)
    for number in range(nodes - 1):
        world.node(f"n{number}", 8)
    for queue in "abcd":
        submit_many(world, queue, 2 * nodes)
    world.run()
    world.measuring = measuring
    world.submit("large", pods=nodes // 4, gpu=7)
    world.decide()
    assert not world.evictions


def heads_of_many_queues(scale, measuring):
    """All have a head in one round, and each admission changes the shares of a chain of cohorts."""
    world, queues = World(fair_sharing=FairSharing(), check_fit=False), scaled(200, scale)
    for level in range(DEPTH):
        world.cohort(f"c{level}", {"t4": queues}, parentName=f"c{level - 1}" if level else "")
    for number in range(queues):
        world.queue(f"q{number}", {"t4": 0}, cohortName=f"c{number % DEPTH}", **weight(1 + number))
        world.submit(f"w{number}", f"q{number}", gpu=1)
    world.measuring = measuring
    world.decide()
    assert len(world.admitted()) == queues


def backlog_of_many_local_queues(scale, measuring):
    """Each admission moves its LocalQueue to the back, and a sample moves them all."""
    world, queues = World(admission_fair_sharing=AdmissionFairSharing(3600)), scaled(200, scale)
    world.queue("q", {"t4": queues}, **BY_USAGE)
    for number in range(scaled(25, scale) + 1):
        world.node(f"n{number}", 8)
    for number in range(queues):
        world.local_queue(f"team-{number}")
        for job in range(2):
            world.submit(f"w{number}-{job}", f"team-{number}", gpu=1)
    world.measuring = measuring
    world.decide()
    world.wait(300)
    assert world.admitted() == [f"w{number}-0" for number in range(queues)]


CASES = {
    "fair sharing: 80 victims among 160 queues under 8 levels of cohorts": victims_in_a_deep_tree,
    "fair sharing: a gang that the shares deny, on 40 full nodes": gang_that_the_shares_deny,
    "fair sharing: the heads of 200 queues": heads_of_many_queues,
    "admission fair sharing: 200 LocalQueues": backlog_of_many_local_queues,
}
