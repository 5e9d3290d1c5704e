"""The worst cases of consolidation. See `searches` for their form."""

from tests.consolidation.world import MovingWorld
from tests.queueing.objects import GPU, MEMORY
from tests.worst_cases.searches import scaled


def _with_small_pods(nodes, pods_on_each, *, spare_cards):
    world = MovingWorld(moves_per_minute=256)
    for number in range(nodes):
        world.node(f"n{number}", 8)
        for position in range(pods_on_each):
            world.serve(f"p{number}-{position}", f"n{number}", gpu=1, gpumem=1000 + position)
    for number in range(spare_cards):
        world.node(f"spare{number}", 1)
    return world


def gang_behind_small_pods(scale, measuring):
    """Each node has two small pods, so each pod of the gang needs moves of its own."""
    nodes, pods = scaled(100, scale), scaled(10, scale)
    world = _with_small_pods(nodes, 2, spare_cards=pods)
    world.queue("q", {"t4": {GPU: 10**6, MEMORY: 10**9}})
    world.start("gang", pods=pods, gpu=8)
    world.measuring = measuring
    assert len(world.consolidate()) == 2 * pods
    world.settle_moves()
    assert world.admitted() == ["gang"]


def backlog_that_no_move_helps(scale, measuring):
    """Every node could be cleared, but only by more moves than one pod may cause."""
    world = _with_small_pods(scaled(10, scale), 12, spare_cards=2)
    for number in range(scaled(2000, scale)):
        world.serve(f"waiting-{number}", gpu=8, cpu=f"{1 + number}m")
    world.measuring = measuring
    assert world.consolidate() == []


CASES = {
    "moves for a gang of 10 x 8 cards on 100 nodes": gang_behind_small_pods,
    "a search for moves with 2,000 different pods that none helps": backlog_that_no_move_helps,
}
