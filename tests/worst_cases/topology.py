"""The hardest gangs for placement by topology. The cases are run as those of `searches` are."""

from extender.values.topology import HOSTNAME
from tests.harness import container
from tests.queueing.network_world import BLOCK, PREEMPTS, RACK, NetworkWorld, slices
from tests.worst_cases.searches import scaled

NODES_IN_A_RACK = 20


def blocks_of(nodes, blocks=5, **queue):
    """Return a cluster of 8-card nodes in three levels."""
    world = NetworkWorld(queue=queue)
    for number in range(nodes):
        world.rack_node(f"b{number * blocks // nodes}/r{number // NODES_IN_A_RACK}/n{number}", 8)
    return world


def in_use_here_and_there(nodes):
    """Every third node has a pod, and no two of those have the same room."""
    world = blocks_of(nodes)
    for number in range(0, nodes, 3):
        world.schedule(world.unqueued(f"p{number}", gpu=1, gpumem=1 + number), world.rows(f"n{number}"))
    return world


def _blocks_of(world, name):
    return {world.nodes[host].labels[BLOCK] for host, _ in world.domains(name)}


def _gang_in_a_block(scale, measuring, request):
    world, pods = in_use_here_and_there(scaled(5000, scale)), scaled(512, scale)
    world.measuring = measuring
    world.gang("g", pods, {"required": BLOCK} | request, gpu=8)
    world.decide()
    assert (len(world.domains("g")), len(_blocks_of(world, "g"))) == (pods, 1)


def gang_of_512_by_8_in_a_block(scale, measuring):
    _gang_in_a_block(scale, measuring, {})


def gang_of_512_by_8_in_slices(scale, measuring):
    _gang_in_a_block(scale, measuring, slices(RACK, 3))


def gang_that_no_rack_holds(scale, measuring):
    """By count each node has room for two of its pods, but the cards serve only one."""
    world = blocks_of(scaled(1000, scale))
    world.measuring = measuring
    sizes = (9000, 9000, 9000, 7000, 7000, 6500)
    containers = [container(f"c{n}", gpu=1, gpumem=mib) for n, mib in enumerate(sizes)]
    world.submit("g", pods=2 * NODES_IN_A_RACK, containers=containers)
    world.objects["g"]["spec"]["podSets"][0]["topologyRequest"] = {"required": RACK}
    world.publish("g")
    world.decide()
    assert "the best rack has room for" in world.message("g")


def victims_in_the_last_rack(scale, measuring):
    """Every other rack has one pod that may not be evicted, and so looks nearly as easy to free."""
    world = blocks_of(scaled(10, scale) * NODES_IN_A_RACK, blocks=1, preemption=PREEMPTS)
    for number, host in enumerate(world.nodes):
        stays = number % NODES_IN_A_RACK == 0 and number < len(world.nodes) - NODES_IN_A_RACK
        for card in range(4):
            selector = {"nodeSelector": {HOSTNAME: host}}
            world.gang(f"{host}-{card}", 1, priority=9 * (stays and card == 0), gpu=2, spec=selector)
    world.run()
    world.measuring = measuring
    world.gang("urgent", NODES_IN_A_RACK, {"required": RACK}, priority=5, gpu=8)
    world.decide()
    assert len(world.evictions) == 4 * NODES_IN_A_RACK


def lost_rack_of_a_large_gang(scale, measuring):
    nodes, pods = scaled(1000, scale), scaled(6000, scale)
    world = blocks_of(nodes, blocks=1)
    world.gang("g", pods, {"required": BLOCK} | slices(HOSTNAME, 8))
    world.decide()
    world.measuring = measuring
    for host, _ in world.domains("g")[:NODES_IN_A_RACK]:
        world.lose_node(host)
    world.decide()
    assert dict(world.domains("g")) == world.held_hosts("g")
    world.restart()
    world.decide()
    assert dict(world.domains("g")) == world.held_hosts("g")
    assert world.held_hosts("g").total() == pods


CASES = {
    "512 x 8 cards in a block, on 5,000 nodes": gang_of_512_by_8_in_a_block,
    "the same in slices of 3 to a rack": gang_of_512_by_8_in_slices,
    "a gang that 50 racks only seem to hold": gang_that_no_rack_holds,
    "the victims in the last of 10 full racks": victims_in_the_last_rack,
    "a Job of 6,000 pods that loses a rack": lost_rack_of_a_large_gang,
}
