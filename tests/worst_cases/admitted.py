"""The worst cases of Workloads that are admitted already, and of dry runs. See `searches` for their form."""

from tests.queueing.objects import GPU
from tests.queueing.test_dry_runs import WorldWithDryRuns
from tests.worst_cases.searches import PREEMPTS, full_of_one_card_jobs, scaled, world_of


def lose_nodes(world, count):
    lost = {f"n{number}" for number in range(count)}
    for name in sorted(lost):
        world.remove_node(name)
    for uid in [uid for uid, pod in world.pods.items() if pod.booking.node in lost]:
        world.end_pod(uid)


def gang_loses_half_its_nodes(scale, measuring):
    nodes, pods = scaled(125, scale), scaled(64, scale)
    world = world_of(pods, preemption=PREEMPTS)
    world.start("gang", pods=pods, gpu=8, priority=9)
    for number in range(pods, nodes):
        world.node(f"n{number}", 8)
    for number in range(8 * (nodes - pods)):
        world.submit(f"low-{number}", gpu=1)
    world.run()
    world.measuring = measuring
    lose_nodes(world, pods // 2)
    world.decide()
    assert len(world.evictions) == 8 * (pods // 2)


def many_jobs_lose_their_nodes(scale, measuring):
    """Five Jobs end afterwards, one at a time."""
    nodes = scaled(250, scale)
    world = full_of_one_card_jobs(nodes)
    world.measuring = measuring
    lose_nodes(world, nodes // 2)
    world.decide()
    stranded = len(world.engine.holds.incomplete)
    for pod in list(world.pods.values())[:5]:
        world.finish(pod.pod_set.workload.name)
        world.decide()
    assert len(world.engine.holds.incomplete) == stranded - 5 == 8 * (nodes // 2) - 5


def many_workloads_wait_to_grow(scale, measuring):
    world = full_of_one_card_jobs(scaled(125, scale))
    ending, *growing = world.objects
    world.measuring = measuring
    for name in growing:
        world.resize(name, 2)
    world.decide()
    world.finish(ending)
    world.decide()
    assert sum(world.assignment(name)["count"] for name in growing) == len(growing) + 1


def dry_runs_of_distinct_templates(scale, measuring):
    world, calls = WorldWithDryRuns(), 0
    world.node("a")
    world.queue("q", {"t4": {GPU: 0}})
    for number in range(scaled(5000, scale)):
        with measuring():
            world.submit(f"w{number}", gpu=1, labels={"run": str(number)})
    world.measuring = measuring
    world.runs.outdate(None)
    world.drive(world.runs.renew(expired_too=True))
    with measuring():
        world.runs.note_overdue()
    while run := world.take():
        with measuring():
            world.runs.answer(run, world.runs.request_for(run, world.objects[min(run.users).name]))
            world.publish(world.runs.changed.pop().name)
        calls += 1
    assert calls == len(world.objects)


CASES = {
    "a gang of 64 x 8 cards loses half its nodes, and preempts": gang_loses_half_its_nodes,
    "1,000 Jobs lose their nodes in a full cluster": many_jobs_lose_their_nodes,
    "1,000 Workloads wait to grow": many_workloads_wait_to_grow,
    "dry runs of 5,000 distinct templates": dry_runs_of_distinct_templates,
}
