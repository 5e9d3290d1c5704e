"""Random MIG nodes in both of HAMi's protocols, with the A100's geometry or an odd one, and their pods."""

import random
from functools import cache

from extender.sandbox.catalogue import A100_PROFILES
from extender.sandbox.description import Card as DescribedCard
from extender.sandbox.nodes import node_object
from tests.harness.device_config import A100_LAYOUTS, settings_with
from tests.placement import cases
from tests.placement.mig_oracle import Instance, MigCard, MigNode
from tests.placement.oracle import Container
from tests.placement.vendor_cases import Cases, pod_of, random_phases

A100, CARD_MIB = "A100-SXM4-40GB", 40960
ODD_SIZES = [4000, 5000, 10000, 10000, 20000, 30000, 36864, 40000]  # 36864 MiB is 90% of a card.
MOST_INSTANCES = 5  # of one pod, which keeps the oracle fast


def _odd_profiles(rng):
    """Memory, cores and size are unrelated, so a larger profile may fit where a smaller does not."""
    profiles = []
    for number in range(rng.randint(1, 4)):
        size = rng.randint(1, 3)
        starts = rng.sample(range(7 - size), rng.randint(1, 4))
        placements = [{"start": start, "size": size} for start in starts]
        figures = {"memoryMB": rng.choice(ODD_SIZES), "core": rng.choice([0, 15, 30, 60]), "sliceCount": size}
        profiles.append({"name": f"{size}g.odd{number}", "placements": placements} | figures)
    return profiles


def _odd_layouts(rng):
    def entry():
        memory, core = rng.choice(ODD_SIZES), rng.choice([0, 15, 30, 60])
        return {"name": f"{memory}-{core}", "memory": memory, "core": core, "count": rng.randint(1, 2)}

    return [[entry() for _ in range(rng.randint(1, 3))] for _ in range(rng.randint(1, 3))]


# By model. No model's name is part of another's.
PROFILES = {A100: A100_PROFILES} | {f"P{n:03}": _odd_profiles(random.Random(n)) for n in range(60)}
LAYOUTS = {A100: A100_LAYOUTS} | {f"L{n:03}": _odd_layouts(random.Random(n)) for n in range(30)}


def instances_by_placement(uuid, model):
    instances = []
    for profile in PROFILES[model]:
        for place in profile["placements"]:
            positions = frozenset(range(place["start"], place["start"] + place["size"]))
            instances.append(
                Instance(uuid, profile["memoryMB"], profile["core"], positions, None, profile["name"])
            )
    return instances


def instances_by_layout(uuid, model):
    instances = []
    for layout, entries in enumerate(LAYOUTS[model]):
        in_order = [entry for entry in entries for _ in range(entry["count"])]
        for position, entry in enumerate(in_order):
            instances.append(Instance(uuid, entry["memory"], entry["core"], frozenset([position]), layout))
    return instances


def instance_of(uuid, memory, cores, instance):
    """One of the product's slices, in the oracle's terms."""
    positions = frozenset(range(instance.start, instance.start + instance.size))
    return Instance(
        uuid, memory, cores, positions, instance.layout if instance.layout >= 0 else None, instance.profile
    )


@cache
def _settings():
    known = [{"models": [model], "allowedGeometries": layouts} for model, layouts in LAYOUTS.items()]
    return settings_with({"nvidia": {"knownMigGeometries": known}})


class MigCases(Cases):
    """A few nodes share their cards by software, as in a cluster that has MIG on only some."""

    def __init__(self, _rng):
        self.QUOTA = {"memory": 60000, "cores": 150}
        super().__init__(_settings(), "NVIDIA")

    def random_node(self, rng, name, most_cards=3):
        if most_cards > 2 and rng.random() < 0.15:
            return cases.random_node(rng, name)
        models, instances = rng.choice([(PROFILES, instances_by_placement), (LAYOUTS, instances_by_layout)])
        own = [rng.choice([A100, rng.choice(list(models))]) for _ in range(rng.choice([1, 1, 2]))]
        slots, cards = rng.choice([3, 7, 10]), []
        for number in range(rng.randint(1, most_cards)):
            uuid, model = f"GPU-{name}-{number}", rng.choice(own)
            figures = CARD_MIB, 100, slots, rng.randrange(2)
            cards.append(MigCard(uuid, model, *figures, instances=instances(uuid, model)))
        return MigNode(name, cards)

    def random_pod(self, rng, name, nodes):
        containers, phases = [], random_phases(rng)
        for number, phase in enumerate(phases, 1):
            spare = MOST_INSTANCES - sum(each.count for each in containers) - (len(phases) - number)
            container = Container(phase, min(rng.choice([1, 1, 1, 2, 2, 3]), spare))
            container.cores = rng.choice([None, None, 20, 100])
            if rng.random() < 0.2:
                container.percentage = rng.choice([None, 10, 25, 50, 95, 100])
            else:
                container.memory = rng.choice([1000, 4000, 4864, 5000, 8000, 8000, 10240, 20000, 40500])
            containers.append(container)
        pod = pod_of(rng, name, containers, nodes)
        pod.numa_bind = rng.random() < 0.2
        return pod

    def has_one_size(self, nodes, pod):
        """Whether each container's instances have the same memory and cores wherever it goes."""
        cards = [card for node in nodes for card in node.cards]
        for container in pod.containers:
            instances = [each for card in cards for each in card.instances_for(pod, container)]
            if len({(each.memory, each.cores) for each in instances}) > 1:
                return False
        return True

    def node_object(self, node):
        group = cases.node_group(node)
        if not isinstance(node, MigNode):
            return node_object(group)
        if node.cards[0].instances[0].layout is not None:
            return node_object(group.model_copy(update={"kind": "mig-layouts"}))
        cards = [
            DescribedCard(**card.model_dump() | {"mig_profiles": PROFILES[card.model]})
            for card in group.cards
        ]
        return node_object(group.model_copy(update={"kind": "mig", "cards": cards}))

    def assignment_of(self, node, pod, placement):
        if not isinstance(node, MigNode):
            return cases.assignment_of(node, pod, placement)
        given = {each.position: each.slices for each in placement.allocation}
        slices = [given.get(position, ()) for position in range(len(pod.containers))]
        assert [len(each) for each in slices] == [container.count for container in pod.containers]
        return tuple(tuple(instance_of(*each) for each in own) for own in slices)
