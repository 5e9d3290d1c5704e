"""Whether and where a gang fits a small cluster, found by trying every way. It uses none of our search."""

from collections import Counter
from functools import cache
from itertools import combinations, product
from typing import NamedTuple

from tests.queueing.network_world import LEVELS, layers, pod_set

CARD_MIB, SLOTS = 15360, 10


class Shape(NamedTuple):
    """One pod: so many distinct cards, with so many MiB of each."""

    cards: int
    mib: int


class Wanted(NamedTuple):
    pods: int
    shape: Shape
    required: str = ""
    slices: tuple = ()  # (level, size), widest first
    group: str = ""


@cache
def node_takes(free, shapes):
    """Whether pods of these shapes fit on cards that have this many MiB free."""
    if not shapes:
        return True
    (cards, mib), *rest = shapes
    for chosen in combinations([card for card, left in enumerate(free) if left >= mib], cards):
        after = sorted(left - mib * (card in chosen) for card, left in enumerate(free))
        if node_takes(tuple(after), tuple(rest)):
            return True
    return False


def free_cards(world, without=()):
    """Return by node the MiB that its pods leave of each card, but for the pods of some Workloads."""
    used = Counter()
    for pod in world.pods.values():
        if pod.pod_set is None or pod.pod_set.workload.name not in without:
            used.update({use.uuid: use.memory_mib for use in pod.booking.usage})
    return {
        name: tuple(sorted(CARD_MIB - used[card.uuid] for card in node.cards if not card.kind.unusable))
        for name, node in world.nodes.items()
    }


def path(world, host, level):
    return tuple(world.nodes[host].labels[each] for each in LEVELS[: LEVELS.index(level) + 1])


def obeys(world, pod_sets, hosts):
    """Whether pod sets keep their rules, given the node of each rank of each."""
    domains_of_groups = {}
    for number, (wanted, by_rank) in enumerate(zip(pod_sets, hosts, strict=True)):
        if wanted.required:
            own = domains_of_groups.setdefault(wanted.group or number, set())
            own.update(path(world, host, wanted.required) for host in by_rank)
        for level, size in wanted.slices:
            for first in range(0, len(by_rank), size):
                if len({path(world, host, level) for host in by_rank[first : first + size]}) > 1:
                    return False
    return all(len(domains) == 1 for domains in domains_of_groups.values())


def placements(world, pod_sets, free):
    """Yield every choice of a node for each rank that keeps the rules and fits the cards."""
    in_order = sorted(free, key=lambda host: path(world, host, LEVELS[-1]))
    choices = [_ways_to_spread(in_order, wanted, free) for wanted in pod_sets]
    for hosts in product(*choices):
        if not obeys(world, pod_sets, hosts):
            continue
        shapes = {host: [] for host in free}
        for wanted, by_rank in zip(pod_sets, hosts, strict=True):
            for host in by_rank:
                shapes[host].append(wanted.shape)
        if all(node_takes(free[host], tuple(own)) for host, own in shapes.items()):
            yield hosts


def fits(world, pod_sets, free):
    return next(placements(world, pod_sets, free), None) is not None


def room_on(free, shape):
    pods = 0
    while node_takes(free, (shape,) * (pods + 1)):
        pods += 1
    return pods


def room_by_domain(world, level, shape, free):
    room = Counter()
    for host, cards in free.items():
        room[path(world, host, level)] += room_on(cards, shape)
    return room


def _ways_to_spread(hosts, wanted, free):
    """List the nodes by rank for each way to share the pods out. Ranks follow the order of the nodes."""
    ways = [()]
    for host in hosts:
        most = room_on(free[host], wanted.shape)
        ways = [way + (host,) * pods for way in ways for pods in range(min(most, wanted.pods - len(way)) + 1)]
    return [way for way in ways if len(way) == wanted.pods]


def submit(world, name, gang, priority=0):
    def request(wanted):
        return {"required": wanted.required, "podSetGroupName": wanted.group} | layers(*wanted.slices)

    def amounts(wanted):
        return {"gpu": wanted.shape.cards, "gpumem": wanted.shape.mib}

    first, *others = gang
    also = [pod_set("second", each.pods, request(each), **amounts(each)) for each in others]
    world.gang(name, first.pods, request(first), also=also, priority=priority, **amounts(first))


def hosts_by_rank(world, name, gang):
    return [[host for host, pods in world.domains(name, n) for _ in range(pods)] for n in range(len(gang))]
