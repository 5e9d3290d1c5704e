"""The hardest inputs for MIG and Ascend cards. `searches` describes the form of a case."""

import random
from dataclasses import replace

from extender.devices.allocations import CardUse
from extender.devices.instances import Instance
from extender.devices.inventory import read_node
from extender.placement.ledger.bookings import Booking
from extender.sync.pods import read_pending_pod
from tests.devices.rig import SETTINGS, simulated_node
from tests.devices.test_ascend import npus
from tests.harness import container, pod
from tests.worst_cases.filter_calls import Scheduler, stored
from tests.worst_cases.searches import PREEMPTS, scaled, world_of


def _mig_use(rng, card):
    """Scatter 1g instances over a card, so that the cluster has every state that they can leave."""
    instances = tuple(
        Instance("1g.5gb", start, 1) for start in sorted(rng.sample(range(7), rng.randint(1, 6)))
    )
    count = len(instances)
    return CardUse(card.kind.vendor, card.uuid, count, 4864 * count, 15 * count, instances)


def _npu_use(rng, card):
    """Put a template on every other card."""
    if rng.random() < 0.5:
        return None
    return CardUse(card.kind.vendor, card.uuid, 1, 16384, 0, (Instance("vir05_1c_16g"),))


def _filter(scale, measuring, kind, use_of, obj):
    """Answer filter and prioritize on 5,000 nodes of 8 cards, which `use_of` leaves partly used."""
    scheduler, rng = Scheduler(0, measuring, SETTINGS), random.Random(0)
    world, model = scheduler.world, read_node(simulated_node("n", 8, kind=kind), SETTINGS.devices)
    for number in range(scaled(5000, scale)):
        name = f"{kind}-{number}"
        cards = tuple(replace(card, uuid=f"{name}-{card.index}") for card in model.cards)
        world.nodes[name] = replace(model, name=name, cards=cards)
        world.ledger.set_node(world.nodes[name])
        usage = tuple(filter(None, (use_of(rng, card) for card in cards)))
        world.engine.pods.bound(f"on-{name}", Booking(name, "ns", (), usage), None)
    world.placer.learn(read_pending_pod(stored(obj), SETTINGS.devices).request)
    list(world.placer.rebuild_tables())
    world.placer.refresh()
    return scheduler.filter(obj)


def many_containers_on_mig_cards(scale, measuring):
    """Each has a size of its own, and together they need nearly all that the emptiest nodes have left."""
    containers = [container(f"c{n}", gpu=1, gpumem=(100, 100, 100, 9000)[n % 4] + n) for n in range(32)]
    reply = _filter(scale, measuring, "mig", _mig_use, pod("many", containers=containers))
    assert reply["NodeNames"] or any("reached its limit" in each for each in reply["FailedNodes"].values())


def many_instances_for_two_containers(scale, measuring):
    containers = [container("small", gpu=14, gpumem=100), container("large", gpu=7, gpumem=9000)]
    assert _filter(scale, measuring, "mig", _mig_use, pod("wide", containers=containers))["NodeNames"]


def npus_in_one_network(scale, measuring):
    assert _filter(scale, measuring, "ascend", _npu_use, pod("four", limits=npus(4)))["NodeNames"]


def gang_that_preempts_for_larger_instances(scale, measuring):
    nodes = scaled(10, scale)
    world = world_of(0, preemption=PREEMPTS)
    for number in range(nodes):
        world.node(f"n{number}", [{"count": 8}], kind="mig")
    world.start(*(f"small-{n}" for n in range(nodes * 8)), pods=7, gpu=1, gpumem=100)
    world.measuring = measuring
    world.submit("large", pods=nodes * 8, priority=1, gpu=1, gpumem=19000)
    world.decide()
    assert nodes * 4 <= len(world.evictions) <= nodes * 8


CASES = {
    "32 containers on 5,000 partly used MIG nodes": many_containers_on_mig_cards,
    "21 instances for two containers on 5,000 MIG nodes": many_instances_for_two_containers,
    "four NPUs of one network on 5,000 Ascend nodes": npus_in_one_network,
    "a gang of 80 that preempts 560 pods on MIG cards": gang_that_preempts_for_larger_instances,
}
