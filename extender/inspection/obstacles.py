"""What stands in the way of a waiting Workload or an unbound pod, by the server's own judgement."""

from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from extender.devices import mig
from extender.devices.cards import Card, Node
from extender.devices.fit import open_profiles
from extender.devices.requests import uncounted_request, unsupported_request
from extender.devices.slices import RequestError
from extender.inspection.fair_sharing import fair_sharing_facts
from extender.inspection.listed_cluster import ListedCluster
from extender.inspection.wording import amount, counted, some
from extender.placement.ledger.columns import Mask
from extender.placement.ledger.entries import PodOwner, Preemptor
from extender.placement.ledger.simulation import Simulation
from extender.placement.ledger.view import LedgerView
from extender.placement.placer import Placer
from extender.placement.pod_scheduler import PendingPod
from extender.placement.search.gangs import PodSet, Shortfall, place_gang
from extender.placement.search.shortages import find_shortage
from extender.placement.search.victims.evictions import NoQuota, Victim
from extender.placement.search.victims.search import VictimSearch
from extender.queueing.admission.candidates import names_of
from extender.queueing.admission.outcomes import Fit, NoFit, Preempt, PreemptionCause
from extender.queueing.admission.pending import Pending
from extender.queueing.admission.reasons import NoPlace, QuotaShortage
from extender.queueing.model.queues import ClusterQueue
from extender.queueing.model.workloads import Workload
from extender.queueing.wording import describe_no_place, describe_wait, describe_work_limit
from extender.sync.pods import read_pending_pod
from extender.values.objects import Json, Key
from extender.values.selectors import NodeRulesError, parse_node_rules
from extender.values.steps import WorkLimitError, run_to_end, within_budget

_HOPELESS = "nothing would help: it does not fit even when all other work has ended"
_ORDER = attrgetter("order")


class Fact(NamedTuple):
    topic: str
    text: str


def place_among(
    workload: Workload, waiting: Iterable[Workload], where: str, place_of: Callable[[Workload], Any] = _ORDER
) -> Fact:
    """Give the Workload's position among those that wait."""
    others = sorted((each for each in waiting if each.key != workload.key), key=place_of)
    ahead = [each.key for each in others if place_of(each) < place_of(workload)]
    behind = f", behind {some(ahead)}" if ahead else ""
    return Fact(
        "Place", f"{len(ahead) + 1} of {len(others) + 1} {where}, priority {workload.priority}{behind}"
    )


def workload_obstacles(listed: ListedCluster, workload: Workload) -> Iterator[Fact]:
    """Say where a waiting Workload stands in its queue, and what judging it now comes to."""
    queues = listed.queues
    queue = queues.catalog.cluster_queues.get(queues.catalog.cluster_queue_of(workload.queue))
    if reason := queues.catalog.why_inadmissible(workload.queue) or workload.problem:
        inactive = queue and queues.catalog.why_inactive(queue)
        yield Fact("Blocked", reason + (f": {inactive[1]}" if inactive else ""))
    if reason or queue is None:
        return
    pending = queues.pending.get(queue.name) or Pending()
    line = pending.in_order()
    strategy = "StrictFIFO" if queue.strict_fifo else "BestEffortFIFO"
    yield place_among(workload, line, f"in ClusterQueue {queue.name} ({strategy})", pending.place_of)
    yield from (Fact(*each) for each in fair_sharing_facts(queues, workload, queue))
    try:
        yield from _judgement(listed, workload, queue, line)
    except WorkLimitError:
        yield Fact("Short", describe_work_limit(listed.engine.judge.work_budget(workload)))


def _judgement(
    listed: ListedCluster, workload: Workload, queue: ClusterQueue, line: list[Workload]
) -> Iterator[Fact]:
    judge, nominator = listed.engine.judge, listed.nominator(workload, queue)
    outcome = run_to_end(judge.judge(nominator.snapshot, workload, queue, None))
    if outcome is None or isinstance(outcome, Fit):
        yield Fact("Fits", f"there is quota and room now, but {_why_not_yet(listed, workload, queue, line)}")
        return
    no_fit = outcome if isinstance(outcome, NoFit) else outcome.no_fit
    yield Fact("Short", describe_wait(no_fit))
    if not no_fit.blocks_strict_fifo:  # Its namespace is not selected, so nothing else was looked at.
        return
    yield from _quotas(listed, queue, no_fit)
    for option in run_to_end(nominator.assigner(workload.pod_sets).options(preempting=True))[:1]:
        for pod_set in option.pod_sets:
            yield from _closest_card(nominator.snapshot.placer, pod_set)
    if isinstance(outcome, Preempt):
        by_share = any(
            each.eviction.cause is PreemptionCause.IN_COHORT_FAIR_SHARING for each in outcome.targets
        )
        unless = ", unless that would close a circle of earlier preemptions" if by_share else ""
        yield Fact("Preempts", _names(listed, outcome.awaited) + unless)
        return
    collecting = run_to_end(within_budget(nominator.collect(no_fit), judge.work_budget(workload)))
    yield Fact("Must finish", _names(listed, collecting.awaited) if collecting else _HOPELESS)


def _why_not_yet(listed: ListedCluster, workload: Workload, queue: ClusterQueue, line: list[Workload]) -> str:
    queues, waiting = listed.queues, listed.settings.queueing.wait_for_pods_ready
    if waiting and waiting.block_admission and queues.unready:
        return f"waitForPodsReady blocks admission until these are ready: {some(sorted(queues.unready))}"
    place_of = (queues.pending.get(queue.name) or Pending()).place_of
    if queue.strict_fifo and line and place_of(line[0]) < place_of(workload):
        return f"the queue is StrictFIFO, so {line[0].key} must be admitted first"
    return "it is not admitted yet. The room may be kept for work ahead of it; if not, run `doctor`"


def _quotas(listed: ListedCluster, queue: ClusterQueue, no_fit: NoFit) -> Iterator[Fact]:
    """Give the figures of each quota that is short."""
    reservations = listed.queues.reservations
    lacking: dict[tuple[str, str], int] = {}
    for reason in no_fit.reasons:
        if isinstance(reason, QuotaShortage):
            pair = reason.flavor, reason.resource
            lacking[pair] = max(lacking.get(pair, 0), reason.needed)
    for pair, needed in sorted(lacking.items()):
        flavor, resource = pair
        free = max(0, reservations.tree.available(queue.name, pair))
        used = reservations.totals(queue.name).reserved.get(pair, 0)
        figures = (needed, free, needed - free, used, queue.quotas[pair].nominal)
        text = "needs {}, {} free, {} short (the queue uses {} of {})"
        yield Fact("Quota", f"{resource} in {flavor}: {text.format(*(amount(resource, f) for f in figures))}")


def _names(listed: ListedCluster, victims: Iterable[Preemptor]) -> str:
    names = []
    for victim in victims:
        if isinstance(victim, Key):
            names.append(f"Workload {victim}")
        else:
            names.append(f"pod {listed.pod_keys[victim]}" if victim in listed.pod_keys else victim)
    return some(dict.fromkeys(names))


def _closest_card(placer: Placer[LedgerView], pod_set: PodSet) -> Iterator[Fact]:
    """Name, for each container that no card has room for, the card that comes nearest."""
    ledger = placer.ledger
    cards = ledger.cards
    for wanted in pod_set.request.slices:
        eligible = placer.eligibility.cards(wanted) & pod_set.allowed
        if not eligible.any() or (eligible & cards.with_room(wanted)).any():
            continue
        if cards.is_mig is not None and (eligible & cards.is_mig).any():
            yield from _largest_instance(ledger, eligible & cards.is_mig)
            if not (eligible := eligible & ~cards.is_mig).any():
                continue
        memory = np.maximum(wanted.memory_on(cards.memory_mib) - cards.free_memory_mib, 0)
        cores = np.maximum(wanted.cores - cards.free_cores, 0)
        gaps = np.where(
            eligible, memory / np.maximum(cards.memory_mib, 1) + cores / wanted.vendor.cores_per_card, np.inf
        )
        at = position, row = np.unravel_index(gaps.argmin(), gaps.shape)
        node = ledger.node_at(int(row))
        lacks = [f"{gap} {unit}" for gap, unit in ((memory[at], "MiB"), (cores[at], "cores")) if gap]
        yield Fact(
            "Card",
            f"the closest is {node.cards[position].uuid} on node {node.name}, with "
            f"{cards.free_memory_mib[at]} MiB, {cards.free_cores[at]} cores and "
            f"{counted(int(cards.free_slots[at]), 'slot')} free"
            + (f": {' and '.join(lacks)} short" if lacks else ""),
        )


def _largest_instance(ledger: LedgerView, among: Mask) -> Iterator[Fact]:
    """Name the largest MIG instance that one of these cards could still make."""
    best: tuple[mig.Profile, Card, Node] | None = None
    for row in np.flatnonzero(among.any(axis=0)).tolist():
        node = ledger.node_at(row)
        for position, (card, room) in enumerate(zip(node.cards, ledger.rooms_at(row), strict=True)):
            for profile in open_profiles(card.kind, room) if among[position, row] else ():
                if best is None or profile.memory_mib > best[0].memory_mib:
                    best = profile, card, node
    if best is None:
        yield Fact("Card", "no MIG card can make another instance")
    else:
        profile, card, node = best
        where = f"on {card.uuid} of node {node.name}"
        yield Fact(
            "Card", f"the largest free MIG instance is {profile.name} ({profile.memory_mib} MiB) {where}"
        )


def pod_obstacles(listed: ListedCluster, obj: Json) -> Iterator[Fact]:
    """Say why an unbound pod has no node, or where it would fit."""
    cluster, written = listed.cluster, listed.cluster.mode.as_written(obj)
    spec = written["spec"]
    try:
        pod, rules = read_pending_pod(written, cluster.devices), parse_node_rules(spec)
    except (RequestError, NodeRulesError) as error:
        yield Fact("Blocked", str(error))
        return
    if (scheduler := spec.get("schedulerName")) not in cluster.profiles and spec is obj["spec"]:
        yield Fact("Scheduler", f"the pod is for {scheduler}, not for {cluster.profiles[0]}")
        return
    if reason := unsupported_request(spec, cluster.devices) or uncounted_request(spec, pod.request):
        yield Fact("Blocked", reason)
        return
    placer = _simulate_for(listed, pod)
    pod_set = PodSet("", pod.request, 1, placer.eligibility.nodes(rules), rules)
    if not pod_set.allowed.any():
        yield Fact("Blocked", "no node matches the pod's selector, affinity and tolerations")
        return
    found = run_to_end(place_gang(placer, [pod_set], pod.namespace))
    if not isinstance(found, Shortfall):
        node = found[0].placement.booking.node
        unchecked = "" if placer.checker.volumes.are_known else ". Volumes were not checked"
        yield Fact("Fits", f"node {node} has room now{unchecked}")
        return
    shortage = run_to_end(find_shortage(placer, found, pod.namespace))
    yield Fact("Short", describe_no_place(NoPlace("", (), 1, 0, shortage)))
    yield from _closest_card(placer, pod_set)
    way = run_to_end(
        VictimSearch(placer, [pod_set], pod.namespace, _everyone(placer.ledger), NoQuota()).run()
    )
    yield Fact("Must finish", _names(listed, (victim.name for victim in way.victims)) if way else _HOPELESS)


def _simulate_for(listed: ListedCluster, pod: PendingPod) -> Placer[Simulation]:
    """Make a simulation in which whatever is kept for the pod is free."""
    pods, placer = listed.engine.pods, listed.engine.placer.simulate()
    for node, owners in pods.kept_for(pod.uid, pod.pod_set).items():
        for owner in owners:
            placer.ledger.release(owner, node)
    if (entry := pods.entry(pod.uid)) is not None:  # In dra mode it gets its cards before it is bound.
        placer.ledger.release(PodOwner(pod.uid), entry.booking.node)
    return placer


def _everyone(simulation: Simulation) -> list[Victim]:
    """Make a candidate of each booking, named for its pod or else for its Workload."""
    victims = []
    for node in simulation.rows:
        for owner, entry in simulation.entries_on(node).items():
            names = names_of(owner, entry) or [str(owner)]
            victims.append(Victim(names[-1], {owner: entry}))
    return victims
