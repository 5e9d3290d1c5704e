"""The inputs that are hardest on the engine. The tests count their work, and the benchmark times it.

A case takes a scale, 1 or a tenth, and `measuring`, which it enters for each step that the server's event
loop would take. It builds its cluster first, unmeasured, and fails if the result is not the right one.
"""

import orjson

from extender.placement.refusals import Cause
from extender.queueing.admission.nominator import MAX_PODS
from extender.values.conditions import find_condition
from tests.harness import container, pod
from tests.queueing.objects import CORES, GPU, MEMORY
from tests.queueing.world import World, key

ETCD_LIMIT_BYTES = 1_572_864
PREEMPTS = {"withinClusterQueue": "LowerPriority"}


def scaled(number, scale):
    return max(1, round(number * scale))


def world_of(nodes, *, cards=8, settings=None, node=None, **queue):
    world = World(**settings or {})
    for number in range(nodes):
        world.node(f"n{number}", cards, **node or {})
    world.queue("q", {"t4": {GPU: 10**6, MEMORY: 10**9, CORES: 10**9}}, **queue)
    return world


def full_of_one_card_jobs(nodes, **options):
    world = world_of(nodes, **options)
    for number in range(8 * nodes):
        world.submit(f"low-{number}", gpu=1)
    world.run()
    assert len(world.pods) == 8 * nodes
    return world


def _urgent_job(nodes, pods, cards, measuring, *, until_it_runs=True):
    world = full_of_one_card_jobs(nodes, preemption=PREEMPTS)
    world.measuring = measuring
    world.submit("urgent", pods=pods, gpu=cards, priority=9)
    world.decide()
    assert len(world.evictions) == pods * cards
    if until_it_runs:
        world.wait(10)  # The nomination is planned again while the victims are leaving.
        world.run()
        assert (len(world.pods_of("urgent")), len(world.evictions)) == (pods, pods * cards)


def urgent_job_of_16_by_8(scale, measuring):
    _urgent_job(scaled(125, scale), scaled(16, scale), 8, measuring)


def victims_for_64_by_8(scale, measuring):
    _urgent_job(scaled(125, scale), scaled(64, scale), 8, measuring, until_it_runs=False)


def urgent_job_of_200_pods(scale, measuring):
    nodes = scaled(25, scale)
    _urgent_job(nodes, 8 * nodes, 1, measuring)


def victims_of_many_sizes(scale, measuring):
    """No two Jobs are worth the same, so there is always a cheaper set to try."""
    nodes, pods = scaled(125, scale), scaled(16, scale)
    world = world_of(nodes, preemption=PREEMPTS)
    for number in range(8 * nodes):
        world.submit(f"low-{number}", gpu=1, gpumem=8000 + 7 * number)
    world.run()
    world.measuring = measuring
    world.submit("urgent", pods=pods, gpu=8, priority=9)
    world.decide()
    assert set(world.evictions) == {f"low-{number}" for number in range(8 * pods)}


def starving_job_of_16_by_8(scale, measuring):
    pods = scaled(16, scale)
    world = full_of_one_card_jobs(scaled(125, scale), settings={"starvation_seconds": 60})
    world.measuring = measuring
    world.submit("large", pods=pods, gpu=8)
    world.decide()
    world.wait(61)
    world.decide()
    assert "Collecting room" in world.message("large")
    collected = {owner.node for owner in world.engine.nominations.of(key("large"))}
    assert len(collected) == pods
    world.submit("late", gpu=1)
    for each in [each for each in world.pods.values() if each.booking.node in collected]:
        world.finish(each.pod_set.workload.name)
        world.decide()
    assert ("large" in world.admitted(), "late" in world.admitted(), world.evictions) == (True, False, [])


def partly_used(nodes):
    """Each node has 8 cards of 15,360 MiB, and no two have the same room."""
    world = world_of(nodes)
    for number in range(nodes):
        world.schedule(world.unqueued(f"p{number}", gpu=1, gpumem=1 + number), world.rows(f"n{number}"))
    return world


def pod_of_9_containers(scale, measuring):
    world = partly_used(scaled(1000, scale))
    world.measuring = measuring
    containers = [container(f"c{number}", gpu=1, gpumem=8000) for number in range(9)]
    decision = world.schedule(world.unqueued("nine", containers=containers), world.rows())
    assert [refusal.cause for refusal, _ in decision.refusals] == [Cause.NEVER_TOGETHER]


def job_of_100_000_empty_pods(scale, measuring):
    pods = scaled(100_000, scale)
    world = world_of(scaled(1000, scale))
    world.measuring = measuring
    world.submit("many", pods=pods)
    world.decide()
    if pods > MAX_PODS:
        assert f"at most {MAX_PODS} can be given places" in world.message("many")
    else:
        assert world.admitted() == ["many"]


def partial_admission_of_10_000(scale, measuring):
    nodes = scaled(125, scale)
    world = world_of(nodes)
    world.measuring = measuring
    world.submit("elastic", pods=scaled(10_000, scale), min_pods=1, gpu=1, gpumem=3000)
    world.decide()
    assert world.assignment("elastic")["count"] == nodes * 8 * 5


def _life_of_a_large_job(pods, measuring):
    """It is admitted, outlives a restart with all its places, and is deleted."""
    world = world_of(pods // 80 + 1)
    world.measuring = measuring
    world.submit("large", pods=pods, gpu=1, gpumem=1500)
    world.decide()
    assert world.admitted() == ["large"]
    assert len(orjson.dumps(world.objects["large"])) < ETCD_LIMIT_BYTES / 2
    world.restart()
    world.decide()
    assert len(world.ledger.entries) == pods
    world.finish("large")
    world.decide()
    assert not world.ledger.entries


def job_of_24_000_pods(scale, measuring):
    _life_of_a_large_job(scaled(24_000, scale), measuring)


def job_of_the_most_pods(scale, measuring):
    _life_of_a_large_job(scaled(MAX_PODS, scale), measuring)


def backlog_under_churn(scale, measuring):
    """A Job ends after every 50 attempts, which is far more often than every half second."""
    backlog = scaled(2000, scale)
    world = world_of(scaled(30, scale))
    running = [f"running-{number}" for number in range(8 * scaled(30, scale))]
    for name in running:
        world.submit(name, gpu=1, gpumem=8000)
    world.run()
    world.measuring = measuring
    for number in range(backlog):  # Each needs every card of the cluster, so no ending helps it.
        world.submit(f"large-{number}", pods=len(running), gpu=1, gpumem=9000 + number)
    world.submit("small", gpu=1, gpumem=1000)
    before = world.attempts
    while world.record("small").admission is None:
        assert world.attempt() is not None, "it has been passed over"
        if (world.attempts - before) % 50 == 0:
            world.finish(running.pop())
        assert world.attempts - before < backlog + 100, "the sweep keeps starting over"


def one_card_for_3000_refused_pods(scale, measuring):
    world = world_of(scaled(100, scale))
    for number in range(8 * len(world.nodes)):
        world.schedule(world.unqueued(f"running-{number}", gpu=1), world.rows())
    refused = world.engine.refused_pods
    for number in range(scaled(3000, scale)):
        pending = world.unqueued(f"refused-{number}", gpu=1, gpumem=4000 + number)
        refused.add(key(pending.uid), pending, 0, world.rows(), world.now + number)
    world.measuring = measuring
    node = world.pods["running-0"].booking.node
    world.end_pod("running-0")
    woken = world.drive(refused.take_those_that_fit([node]))
    assert [each.pod.uid for each in woken] == ["refused-0", "refused-1", "refused-2"]


def eight_pod_sets_on_64_flavors(scale, measuring):
    """Those are the most that the API allows. Only the last pod set can never fit."""
    world, flavors = World(), [f"flavor-{number}" for number in range(scaled(64, scale))]
    for flavor in flavors:
        world.node(flavor, 8, flavor)
    world.queue("q", {flavor: {GPU: 99} for flavor in flavors}, preemption=PREEMPTS)
    world.measuring = measuring
    sizes = [*[1] * 6, 9]
    others = [{"name": f"set-{n}", "template": pod("p", gpu=size)} for n, size in enumerate(sizes)]
    world.submit("wide", gpu=1, also=others)
    world.decide()
    assert "needs 9 distinct GPUs" in find_condition(world.objects["wide"], "QuotaReserved")["message"]


CASES = {
    "an urgent Job of 16 x 8 cards on 125 full nodes": urgent_job_of_16_by_8,
    "the victims for 64 x 8 cards on 125 full nodes": victims_for_64_by_8,
    "the cheapest victims among 1,000 sizes": victims_of_many_sizes,
    "an urgent Job of 200 pods on 25 full nodes": urgent_job_of_200_pods,
    "a starving Job of 16 x 8 cards on 125 nodes": starving_job_of_16_by_8,
    "a pod of 9 containers on 1,000 nodes": pod_of_9_containers,
    "a Job of 100,000 pods with no requests": job_of_100_000_empty_pods,
    "partial admission of 10,000 pods": partial_admission_of_10_000,
    "a Job of 24,000 pods": job_of_24_000_pods,
    "2,000 distinct Workloads under churn": backlog_under_churn,
    "one free card and 3,000 refused pods": one_card_for_3000_refused_pods,
    "8 pod sets on 64 flavors": eight_pod_sets_on_64_flavors,
    "a Job of the most pods": job_of_the_most_pods,
}
