"""Checks a cluster from its API objects alone: no card overcommitted, no pod refused by a plugin."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress

from extender.kube.resources import NODES, PODS
from extender.sandbox import hami
from extender.sandbox.blocking import BlockingClient
from extender.sandbox.pods import ADMISSION_ERROR, is_finished, is_sidecar
from extender.values.conditions import is_true
from extender.values.objects import Json, Key, annotations_of, key_of

Usage = Counter[tuple[str, str]]  # By UUID and field of `hami.Share`.


def audit(api: BlockingClient) -> list[str]:
    """Check the cluster, and return one line for each problem."""
    return find_problems(api.items(NODES), api.items(PODS))


def find_problems(nodes: Iterable[Json], pods: Iterable[Json]) -> list[str]:
    problems = []
    users: defaultdict[str, dict[Key, Usage]] = defaultdict(dict)
    for pod in pods:
        if pod["status"].get("reason") == ADMISSION_ERROR:
            problems.append(f"{key_of(pod)} failed with {ADMISSION_ERROR}: {pod['status'].get('message')}")
        elif (name := pod["spec"].get("nodeName")) and not is_finished(pod):
            try:
                users[name][key_of(pod)] = pod_usage(pod)
            except ValueError as error:
                problems.append(f"{key_of(pod)}: {error}")
    for node in nodes:
        problems += _overcommitted(node, users[node["metadata"]["name"]])
    return problems


def pod_usage(pod: Json) -> Usage:
    """Work out what a pod takes of each card.

    That is the larger of its init phase and of its app containers with sidecars. The init phase counts only
    until it ends.
    """
    usage: Usage = Counter()
    init = pod["spec"].get("initContainers", [])
    for vendor in hami.VENDORS:
        slots = hami.parse_slots(annotations_of(pod).get(vendor.allocated, ""))
        # Older schedulers wrote no slots for init containers.
        positional = len(slots) > len(init) + len(pod["spec"]["containers"])
        running: Usage = Counter()
        init_peak: Usage = Counter()
        for position, slot in enumerate(slots):
            if positional and position < len(init) and not is_sidecar(init[position]):
                init_peak |= running + _slot_usage(slot)
            else:
                running += _slot_usage(slot)
        usage += running if is_true(pod, "Initialized") else running | init_peak
    return usage


def _slot_usage(slot: Iterable[hami.Slice]) -> Usage:
    usage: Usage = Counter()
    for each in slot:
        usage.update(
            {(each.uuid, "slots"): 1, (each.uuid, "memory"): each.memory, (each.uuid, "cores"): each.cores}
        )
    return usage


def _overcommitted(node: Json, users: dict[Key, Usage]) -> list[str]:
    """Describe each figure of the node's cards that its pods together exceed."""
    cards: dict[str, hami.Share] = {}
    for vendor in hami.VENDORS:
        with suppress(ValueError):  # A broken registration gives nothing to compare with.
            cards |= hami.registered_cards(node, vendor)
    problems = []
    for (uuid, field), used in sum(users.values(), Counter[tuple[str, str]]()).items():
        if uuid in cards and used > (limit := getattr(cards[uuid], field)):
            shares = ", ".join(
                f"{key} {usage[uuid, field]}" for key, usage in users.items() if usage[uuid, field]
            )
            problems.append(f"{uuid} is overcommitted in {field}: {used} of {limit} ({shares})")
    return problems
