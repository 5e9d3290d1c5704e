"""Saying in one plain sentence what room work needs, and how near the cluster comes to that."""

from typing import NamedTuple

import numpy as np

from extender.answers.wording import counted, sentence, short_model, some
from extender.devices import mig
from extender.devices.fit import open_profiles
from extender.devices.slices import SliceRequest
from extender.placement.ledger.columns import Mask, per_node
from extender.placement.ledger.simulation import Simulation
from extender.placement.ledger.view import LedgerView
from extender.placement.placer import Placer
from extender.placement.search.gangs import PodSet, Shortfall
from extender.placement.search.pod_sets import Lacking
from extender.placement.search.shortages import (
    CardShortage,
    CountShortage,
    HostShortage,
    NoMatchingNodes,
    Shortage,
    find_shortage,
)
from extender.queueing.admission.reasons import NoPlace
from extender.queueing.wording import describe_host, describe_no_place
from extender.values.quantities import format_amount
from extender.values.steps import Steps

_MODELS_NAMED = 2


class Lack(NamedTuple):
    summary: str
    advice: str = ""
    nearness: float = 0  # the part of what it needs that is there, for choosing among flavors


def describe_lack(
    placer: Placer[Simulation], shortfall: Shortfall, namespace: str, *, when_empty: bool
) -> Steps[Lack]:
    """Describe where a gang stopped fitting. `when_empty` says that all other work is off its nodes."""
    pod_set = shortfall.pod_set
    shortage = yield from find_shortage(placer, shortfall, namespace)
    lack = None
    if isinstance(shortage, NoMatchingNodes):
        lack = _no_matching_node(placer, pod_set)
    elif shortfall.room and isinstance(shortage, CardShortage | CountShortage | HostShortage):
        lack = _too_few_pods(placer, shortfall, shortage, when_empty=when_empty)
    elif isinstance(shortage, HostShortage):
        lack = _host_too_full(shortage, when_empty=when_empty)
    elif isinstance(shortage, CardShortage):
        for wanted in pod_set.request.slices:
            eligible = placer.eligibility.cards(wanted) & pod_set.allowed
            describe = _cards_too_small if when_empty else _cards_too_full
            if eligible.any() and (lack := describe(placer.ledger, wanted, eligible)):
                break
            yield placer.ledger.scan_work
    if lack is not None:
        return lack
    reason = NoPlace(pod_set.name, (), pod_set.pods, shortfall.room, shortage, has_quota=True)
    opening = "would not fit even if all other work ended" if when_empty else "waits for room"
    return Lack(sentence(f"{opening}: {describe_no_place(reason)}"), nearness=shortfall.room / pod_set.pods)


def describe_cards(ledger: LedgerView, wanted: SliceRequest, eligible: Mask) -> str:
    """Say what one container asks for, as in `8 idle A100 cards` or `a T4 card with 4000 MiB free`."""
    kinds = ledger.distinct_kinds(ledger.cards.kind[eligible]).values()
    models = sorted({short_model(kind.type) for kind in kinds if kind.memory_mib >= wanted.memory_mib})
    noun = f"{' or '.join(models)} card".strip() if len(models) <= _MODELS_NAMED else "card"
    if wanted.whole:
        return counted(wanted.count, f"idle {noun}")
    memory = f"{wanted.memory_mib} MiB" if wanted.memory_mib else f"{wanted.percentage}% of the memory"
    cores = f" and {wanted.cores} cores" if wanted.cores else ""
    return f"{counted(wanted.count, noun)} with {memory}{cores} free"


def _no_matching_node(placer: Placer[Simulation], pod_set: PodSet) -> Lack:
    ledger, rules = placer.ledger, pod_set.rules
    for row in np.flatnonzero(placer.eligibility.selected(rules))[:1].tolist():
        if taint := rules.untolerated(ledger.node_at(row).taints):
            summary = f"The nodes that it selects have taints that it does not tolerate, such as {taint.key}."
            return Lack(summary, "Add a toleration, or select other nodes.")
    labels = [f"{each.key}={each.values[0]}" for each in rules.selector if len(each.values) == 1]
    selector = f" ({some(labels)})" if labels else ""
    return Lack(
        f"No node matches its node selector and affinity{selector}.",
        "Correct the selector. For a pool that grows, give the ClusterQueue a ProvisioningRequest check.",
    )


def _too_few_pods(
    placer: Placer[Simulation], shortfall: Shortfall, shortage: Shortage, *, when_empty: bool
) -> Lack:
    pod_set, request = shortfall.pod_set, shortfall.pod_set.request
    lacks_host = isinstance(shortage, HostShortage) or shortfall.counted is Lacking.HOST
    if lacks_host or not request.slices:
        needs = describe_host(tuple(each for each in request.host if each not in request.units))
    else:
        needs = [
            describe_cards(placer.ledger, wanted, placer.eligibility.cards(wanted) & pod_set.allowed)
            for wanted in request.slices[:2]
        ]
    each = f", each with {some(needs)}" if needs else ""
    there = "even empty, its nodes have room for" if when_empty else "there is room for"
    return Lack(
        f"Needs room for {pod_set.pods} pods at once{each}; {there} {shortfall.room}.",
        f"Ask for at most {counted(shortfall.room, 'pod')}.",
        shortfall.room / pod_set.pods,
    )


def _host_too_full(shortage: HostShortage, *, when_empty: bool) -> Lack | None:
    if shortage.most_free is None:
        return None
    ((resource, amount),) = shortage.needed
    needed, most = format_amount(resource, amount), format_amount(resource, shortage.most_free)
    nodes = "a node whose cards would do" if shortage.with_cards else "a node"
    return Lack(
        f"Needs {needed} {resource} for a pod; the most {'' if when_empty else 'free '}on {nodes} is {most}.",
        f"Ask for at most {most} {resource}." if shortage.most_free else "",
        shortage.most_free / amount,
    )


def _cards_too_small(ledger: LedgerView, wanted: SliceRequest, eligible: Mask) -> Lack | None:
    """Describe a container that asks for a larger card, or for more cards, than any node has."""
    cards = ledger.cards
    largest = int(cards.memory_mib[eligible].max())
    if largest < wanted.memory_mib:
        return Lack(
            f"Needs a card with {wanted.memory_mib} MiB, and no card is that large; "
            f"the largest that it may use has {largest} MiB.",
            f"Ask for at most {largest} MiB of each card.",
            largest / wanted.memory_mib,
        )
    if cards.is_mig is not None and (eligible & cards.is_mig).any():  # One such card can serve any count.
        return None
    most = int(per_node(eligible & (cards.memory_mib >= wanted.memory_mib)).max())
    if most < wanted.count:
        return Lack(
            f"Needs {wanted.count} cards in one pod, and no node has {wanted.count} that it may use; "
            f"the most on one node is {most}.",
            f"Divide the work among pods of at most {counted(most, 'card')} each.",
            most / wanted.count,
        )
    return None


def _cards_too_full(ledger: LedgerView, wanted: SliceRequest, eligible: Mask) -> Lack | None:
    """Describe a container for which no node has enough cards with room."""
    cards = ledger.cards
    eligible = eligible & (cards.memory_mib >= wanted.memory_mib)
    best = int(per_node(eligible & cards.with_room(wanted)).max())
    if best >= wanted.count or not eligible.any():
        return None
    needs = f"Needs {describe_cards(ledger, wanted, eligible)}"
    if cards.is_mig is not None and not (eligible & ~cards.is_mig).any():
        return None if best else Lack(f"{needs}; {_largest_instance(ledger, eligible)}.")
    if wanted.count > 1:
        advice = f"Ask for at most {counted(best, 'card')} in a pod." if best else ""
        return Lack(f"{needs} on one node; the best node has {best}.", advice, best / wanted.count)
    if wanted.whole:
        return Lack(f"{needs}; none is idle.")
    return _closest_card(
        ledger, wanted, eligible if cards.is_mig is None else eligible & ~cards.is_mig, needs
    )


def _closest_card(ledger: LedgerView, wanted: SliceRequest, eligible: Mask, needs: str) -> Lack:
    cards = ledger.cards
    memory = np.maximum(wanted.memory_on(cards.memory_mib) - cards.free_memory_mib, 0)
    cores = np.maximum((wanted.cores or cards.cores > 0) - cards.free_cores, 0)
    gaps = memory / np.maximum(cards.memory_mib, 1) + cores / wanted.vendor.cores_per_card
    gaps = np.where(eligible, gaps + (cards.free_slots <= 0), np.inf)
    at = np.unravel_index(gaps.argmin(), gaps.shape)
    free_mib, free_cores = max(0, int(cards.free_memory_mib[at])), max(0, int(cards.free_cores[at]))
    has = f"{free_mib} MiB" + (f" and {free_cores} cores" if wanted.cores or cores[at] else "")
    advice = ""
    if cards.free_slots[at] <= 0:
        has = "no slot"
    elif not (memory[at] or cores[at]):
        return Lack(f"{needs}; those that have it are in use in a way that it cannot share.")
    elif free_mib and (free_cores or not cards.cores[at]):
        advice = f"Ask for at most {has}."
    node = ledger.node_at(int(at[1])).name
    return Lack(f"{needs}; the closest, on node {node}, has {has} free.", advice, 1 - min(1, float(gaps[at])))


def largest_open_profile(ledger: LedgerView, among: Mask) -> tuple[mig.Profile, str] | None:
    """Find the largest MIG instance that one of these cards could still make, and that card's node."""
    cards, best = ledger.cards, None
    positions, rows = np.nonzero(among & (cards.free_slots > 0))
    # Cards that are divided alike can make the same instances.
    _, firsts = np.unique(cards.division[positions, rows], return_index=True)
    for position, row in zip(positions[firsts].tolist(), rows[firsts].tolist(), strict=True):
        node = ledger.node_at(row)
        for profile in open_profiles(node.cards[position].kind, ledger.rooms_at(row)[position]):
            if best is None or profile.memory_mib > best[0].memory_mib:
                best = profile, node.name
    return best


def _largest_instance(ledger: LedgerView, among: Mask) -> str:
    if (best := largest_open_profile(ledger, among)) is None:
        return "no MIG card can make another instance"
    profile, node = best
    return f"the largest free MIG instance is {profile.name} ({profile.memory_mib} MiB), on node {node}"
