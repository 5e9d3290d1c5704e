"""Checks a cluster from its API objects alone: no card or instance overbooked, no pod refused."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress

from extender.kube.resources import NODES, PODS
from extender.sandbox import hami, instances
from extender.sandbox.blocking import BlockingClient
from extender.sandbox.pods import ADMISSION_ERROR, is_finished, passing_slots
from extender.values.conditions import is_true
from extender.values.objects import Json, Key, annotations_of, key_of

Usage = Counter[tuple[str, str]]  # By UUID and field of `hami.Share`.
_Slots = list[list[hami.Slice]]


def audit(api: BlockingClient) -> list[str]:
    """Check the cluster, and return one line for each problem."""
    return find_problems(api.items(NODES), api.items(PODS))


def find_problems(nodes: Iterable[Json], pods: Iterable[Json]) -> list[str]:
    problems = []
    users: defaultdict[str, dict[Key, Usage]] = defaultdict(dict)
    held: defaultdict[str, list[instances.Holding]] = defaultdict(list)
    for pod in pods:
        if pod["status"].get("reason") == ADMISSION_ERROR:
            problems.append(f"{key_of(pod)} failed with {ADMISSION_ERROR}: {pod['status'].get('message')}")
        elif (name := pod["spec"].get("nodeName")) and not is_finished(pod):
            try:
                users[name][key_of(pod)] = pod_usage(pod)
                problems += instances.find_clashes(pod, held[name])
                held[name] += instances.holdings_of(pod)
            except ValueError as error:
                problems.append(f"{key_of(pod)}: {error}")
    for node in nodes:
        problems += _overcommitted(node, users[node["metadata"]["name"]])
    return problems


def pod_usage(pod: Json) -> Usage:
    """Work out what a pod takes of each card.

    That is the larger of its init phase and of its app containers with sidecars. The init phase counts only
    until it ends. A MIG instance counts for the pod's whole life, and once however many containers use it.
    """
    usage: Usage = Counter()
    for vendor in hami.VENDORS:
        if vendor.allocated not in annotations_of(pod):
            continue
        slots = hami.parse_slots(annotations_of(pod)[vendor.allocated])
        if vendor == hami.NVIDIA:
            slots, lasting = _split_off_instances(pod, slots)
            usage += _slot_usage(lasting)
        passing = passing_slots(pod, len(slots))
        running: Usage = Counter()
        init_peak: Usage = Counter()
        for position, slot in enumerate(slots):
            if position in passing:
                init_peak |= running + _slot_usage(slot)
            else:
                running += _slot_usage(slot)
        usage += running if is_true(pod, "Initialized") else running | init_peak
    return usage


def _split_off_instances(pod: Json, slots: _Slots) -> tuple[_Slots, list[hami.Slice]]:
    """Return the slots without their MIG instances, and one slice for each distinct instance."""
    booked = {(each.container, each.device): each.instance for each in instances.holdings_of(pod)}
    rest: _Slots = [[] for _ in slots]
    lasting: dict[instances.Instance, hami.Slice] = {}
    for container, slot in enumerate(slots):
        for device, each in enumerate(slot):
            if (container, device) in booked:
                lasting[booked[container, device]] = each
            else:
                rest[container].append(each)
    return rest, list(lasting.values())


def _slot_usage(slot: Iterable[hami.Slice]) -> Usage:
    usage: Usage = Counter()
    for each in slot:
        usage.update(
            {(each.card, "slots"): 1, (each.card, "memory"): each.memory, (each.card, "cores"): each.cores}
        )
    return usage


def _overcommitted(node: Json, users: dict[Key, Usage]) -> list[str]:
    """Describe each figure of the node's cards that its pods together exceed."""
    cards: dict[str, Json] = {}
    for vendor in hami.VENDORS:
        with suppress(ValueError):  # A broken registration gives nothing to compare with.
            cards |= hami.card_records(node, vendor)
    problems = []
    for (uuid, field), used in sum(users.values(), Counter[tuple[str, str]]()).items():
        # A profile's cores are rounded up, so those of a full MIG card may add up to more than the card has.
        if uuid not in cards or (field == "cores" and cards[uuid].get("mode") == hami.MIG_MODE):
            continue
        if used > (limit := getattr(hami.size_of(cards[uuid]), field)):
            shares = ", ".join(
                f"{key} {usage[uuid, field]}" for key, usage in users.items() if usage[uuid, field]
            )
            problems.append(f"{uuid} is overcommitted in {field}: {used} of {limit} ({shares})")
    return problems
