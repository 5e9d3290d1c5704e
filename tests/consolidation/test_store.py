"""The ConfigMap of moves, on the real API server."""

from extender.consolidation.limits import History
from extender.kube.resources import CONFIG_MAPS
from extender.scheduler.moves.store import NAME, MoveStore
from tests.consolidation.world import MovingWorld
from tests.queueing.objects import GPU, MEMORY
from tests.queueing.world import DEFAULTS


def with_a_planned_move():
    world = MovingWorld()
    world.node("a", cards=2)
    world.queue("q", {"t4": {GPU: 1, MEMORY: 10**6}})
    world.submit("pod", gpu=1, gpumem=2000, gpucores=0)
    world.deploy("pod", "replica-set")
    world.run()
    world.node("b", cards=1)
    world.serve("large", gpu=2)
    world.wait(10)
    world.plan_moves()
    return world.consolidator


async def test_the_next_leader_reads_what_the_last_has_stored(api, client):
    consolidator = with_a_planned_move()
    consolidator.limits.count_failure("other")
    await MoveStore(client, api.namespace, DEFAULTS.devices).save(consolidator)
    (plan,), history = await MoveStore(client, api.namespace, DEFAULTS.devices).load()
    (planned,) = consolidator.plans
    assert (plan.work.name, plan.deadline, history) == (
        "large",
        planned.deadline,
        consolidator.limits.history,
    )
    assert planned.moves[0].admission is not None
    assert [vars(move) for move in plan.moves] == [vars(move) for move in planned.moves]


async def test_what_cannot_be_read_is_reported_and_replaced(api, client, caplog):
    await client.create(CONFIG_MAPS, {"metadata": api.key(NAME)._asdict(), "data": {"moves.json": "{"}})
    store = MoveStore(client, api.namespace, DEFAULTS.devices)
    assert await store.load() == ([], History())
    assert f"cannot read ConfigMap {api.key(NAME)}" in caplog.text
    await store.save(with_a_planned_move())
    plans, _ = await store.load()
    assert len(plans) == 1
