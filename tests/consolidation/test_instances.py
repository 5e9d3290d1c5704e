"""Moving a pod from one MIG card to another."""

import pytest

from extender.scheduler.moves.store import MoveStore
from tests.consolidation.world import MovingWorld
from tests.harness.device_config import settings_with

pytestmark = pytest.mark.parametrize("kind", ["mig", "mig-layouts"])


class MigWorld(MovingWorld):
    devices = settings_with().devices


def with_a_planned_move(kind):
    """Two cards have two small instances each, and a pod waits for a whole card."""
    world = MigWorld()
    for node, name in (("a", "x"), ("b", "y")):
        world.node(node, [{}], kind=kind)
        world.serve(name, node, gpu=2, gpumem=4000)
    world.serve("large", gpu=1)
    world.wait(10)
    world.plan_moves()
    return world


def test_the_replacement_gets_the_planned_instances_even_after_a_restart(kind):
    world = with_a_planned_move(kind)
    ((move,),) = (plan.moves for plan in world.consolidator.plans)
    world.store()
    world.restart()
    world.evict_for_moves()
    world.settle_moves()
    assert world.pods[f"{move.uid}'"].booking.usage == move.place.usage
    assert world.node_of("large") == move.old_node
    uses = [
        use for pod in world.pods.values() if pod.booking.node != move.old_node for use in pod.booking.usage
    ]
    assert len({instance.start for use in uses for instance in use.instances}) == 4


async def test_the_config_map_keeps_the_instances(kind, api, client):
    world = with_a_planned_move(kind)
    await MoveStore(client, api.namespace, world.devices).save(world.consolidator)
    (stored,), _ = await MoveStore(client, api.namespace, world.devices).load()
    (use,) = stored.moves[0].place.usage
    assert len(use.instances) == 2
    assert stored.moves[0].place == world.consolidator.plans[0].moves[0].place
