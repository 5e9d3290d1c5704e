"""HAMi's fit rules by brute force, over plain data. It shares no code with the product, and is slow."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations, pairwise, permutations, product

FIELDS = ("slots", "memory", "cores")


@dataclass
class Card:
    uuid: str
    model: str
    memory: int
    cores: int = 100
    slots: int = 10
    numa: int = 0
    healthy: bool = True
    cordoned: bool = False
    all_cores: int = 100  # A container that asks for so many, of a card that has so many, wants it alone.


@dataclass
class Node:
    name: str
    cards: list[Card]
    plain: bool = False  # NVIDIA's own plugin
    cpu: int = 64

    def ways(self, pod, used, _budget, among):
        """Every assignment for which the cards have room. Other kinds of node have rules of their own."""
        options = []
        for position, container in enumerate(pod.containers):
            cards = self.cards if among is None else among[position]
            accepted = [card for card in cards if accepts(self, pod, container, card)]
            choices = combinations(accepted, container.count)
            options.append([cards for cards in choices if keeps_to_numa(pod, cards)])
        for assignment in product(*options):
            if self.plugin_serves(pod, assignment, used) and _has_room(pod, assignment, used):
                yield assignment

    def plugin_serves(self, pod, assignment, _used):
        return _passes_units_on(pod, assignment)

    def is_overcommitted(self, used):
        return any(used[card.uuid, name] > getattr(card, name) for card in self.cards for name in FIELDS)

    def usage(self, pod, assignment, initialized):
        running, peak = Counter(), Counter()
        for container, cards in zip(pod.containers, assignment, strict=True):
            if container.phase != "init":
                running += _use(container, cards)
            elif not initialized or self.plain:  # Kubelet keeps whole cards for the pod's life.
                peak |= running + _use(container, cards)
        return peak | running


@dataclass
class Container:
    phase: str = "app"
    count: int = 1
    memory: int | None = None
    percentage: int | None = None
    cores: int | None = None

    @property
    def all_memory(self):
        return not self.memory and self.percentage in (None, 100)

    def size_on(self, card):
        memory = self.memory or card.memory * (self.percentage or 100) // 100
        return memory, (100 if self.all_memory else 0) if self.cores is None else self.cores


@dataclass
class Pod:
    name: str
    containers: list[Container]  # in the order in which they start
    namespace: str = "free"
    use_models: list[str] = field(default_factory=list)
    nouse_uuids: list[str] = field(default_factory=list)
    numa_bind: bool = False
    mutex: bool = False
    cpu: int = 0
    queued: bool = False


def assignments(node, pod, used, budget=None, among=None):
    """Every legal tuple of cards for each container. `used` counts by (uuid, field).

    `among` narrows the search to some cards for each container.
    """
    if not _has_units(node, pod, used):
        return
    for assignment in node.ways(pod, used, budget, among):
        if is_within(budget, charge(node, pod, assignment)):
            yield assignment


def fits(node, pod, used, budget=None):
    return next(assignments(node, pod, used, budget), None) is not None


def is_legal(node, pod, assignment, used, budget=None):
    return next(assignments(node, pod, used, budget, among=assignment), None) is not None


def charge(node, pod, assignment, *, initialized=False):
    """The most that the pod uses of each card at any moment still to come."""
    return node.usage(pod, assignment, initialized) + Counter({(node.name, "units"): _units(pod)})


def total(used, name):
    return sum(amount for (_, each), amount in used.items() if each == name)


def all_fit(nodes, pods, used, cpu_used):
    """Whether the pods, in this order, all have a place at once."""
    tried = set()

    def rest_fits(placed, used, cpu_used):
        if placed == len(pods):
            return True
        state = placed, frozenset(used.items()), frozenset(cpu_used.items())
        if state in tried:
            return False
        tried.add(state)
        pod = pods[placed]
        return any(
            rest_fits(
                placed + 1, used + charge(node, pod, assignment), cpu_used + Counter({node.name: pod.cpu})
            )
            for node in nodes
            if cpu_used[node.name] + pod.cpu <= node.cpu
            for assignment in assignments(node, pod, used)
        )

    return rest_fits(0, used, cpu_used)


def _units(pod):
    """The units that the kubelet's device manager takes for the pod, all of which it keeps to the end."""
    taken = reusable = 0
    for container in pod.containers:
        reused = min(reusable, container.count)
        taken += container.count - reused
        reusable += container.count - reused if container.phase == "init" else -reused
    return taken


def _has_units(node, pod, used):
    return not _units(pod) or used[node.name, "units"] + _units(pod) <= sum(card.slots for card in node.cards)


def _passes_units_on(pod, assignment):
    """Whether each init container has all the cards of the next container with any, or only such cards."""
    given = [(each, {c.uuid for c in cards}) for each, cards in zip(pod.containers, assignment, strict=True)]
    return all(
        container.phase != "init" or cards <= next_cards or cards >= next_cards
        for (container, cards), (_, next_cards) in pairwise(pair for pair in given if pair[1])
    )


def accepts(node, pod, container, card):
    whole = container.all_memory and container.size_on(card)[1] in (0, 100)
    return (
        card.healthy
        and not card.cordoned
        and (whole or not node.plain)
        and (not pod.use_models or card.model in pod.use_models)
        and card.uuid not in pod.nouse_uuids
    )


def keeps_to_numa(pod, cards):
    return not pod.numa_bind or len({card.numa for card in cards}) <= 1


def _has_room(pod, assignment, used):
    given = list(zip(pod.containers, assignment, strict=True))
    beside = Counter(used)
    for container, cards in given:
        if container.phase == "sidecar":
            beside += _use(container, cards)
        elif container.phase == "init" and not _in_turn(pod, [(container, cards)], beside):
            return False
    steady = [pair for pair in given if pair[0].phase != "init" and pair[1]]
    return any(_in_turn(pod, order, used) for order in permutations(steady))


def _in_turn(pod, order, used):
    for container, cards in order:
        for card in cards:
            memory, cores = container.size_on(card)
            users, used_memory, used_cores = (used[card.uuid, name] for name in FIELDS)
            if (
                users >= card.slots
                or (pod.mutex and users)
                or card.memory - used_memory < memory
                or card.cores - used_cores < cores
                or (cores == card.cores == card.all_cores and users)
                or (cores == 0 and card.cores != 0 and used_cores == card.cores)
            ):
                return False
        used = used + _use(container, cards)
    return True


def _use(container, cards):
    return Counter(
        {
            (card.uuid, name): amount
            for card in cards
            for name, amount in zip(FIELDS, (1, *container.size_on(card)), strict=True)
        }
    )


def is_within(budget, used):
    return all(total(used, name) <= left for name, left in (budget or {}).items())
