"""What stands in the way of a waiting Workload or an unbound pod, by the server's own judgement."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from extender.devices.requests import RequestError, uncounted_request, unsupported_request
from extender.inspection.snapshot import Snapshot
from extender.inspection.wording import amount, counted, some
from extender.placement.gangs import PodSet, Shortfall, place_gang
from extender.placement.refusals import Refusals
from extender.placement.victims import NoQuota, Victim, choose_victims
from extender.queueing.assessment import Assessor
from extender.queueing.flavors import FlavorSearch
from extender.queueing.model.queues import ClusterQueue
from extender.queueing.model.workloads import Workload
from extender.queueing.preemption import Outcome
from extender.queueing.shortages import describe_shortfall
from extender.sync.pods import read_pending_pod
from extender.values.objects import Json
from extender.values.selectors import parse_node_rules

_HOPELESS = "nothing would help: it does not fit even when all other work has ended"


class Fact(NamedTuple):
    topic: str
    text: str


def place_among(workload: Workload, waiting: Iterable[Workload], where: str) -> Fact:
    others = sorted((each for each in waiting if each.key != workload.key), key=lambda each: each.order)
    ahead = [each.key for each in others if each.order < workload.order]
    behind = f", behind {some(ahead)}" if ahead else ""
    return Fact(
        "Place", f"{len(ahead) + 1} of {len(others) + 1} {where}, priority {workload.priority}{behind}"
    )


def workload_obstacles(snapshot: Snapshot, workload: Workload) -> Iterator[Fact]:
    queues, placer = snapshot.queues, snapshot.cluster.placer
    queue = queues.catalog.cluster_queues.get(queues.catalog.cluster_queue_of(workload.queue))
    if reason := queues.catalog.why_inadmissible(workload.queue) or workload.problem:
        inactive = queue and queues.catalog.why_inactive(queue)
        yield Fact("Blocked", reason + (f": {inactive[1]}" if inactive else ""))
    if reason or queue is None:
        return
    line = queues.pending[queue.name].in_order() if queue.name in queues.pending else []
    strategy = "StrictFIFO" if queue.strict_fifo else "BestEffortFIFO"
    yield place_among(workload, line, f"in ClusterQueue {queue.name} ({strategy})")
    leaving = [pod.uid for pod in snapshot.cluster.pods.values() if pod.booking and pod.deleted_by]
    assessor = Assessor(queues, snapshot.pricing, Refusals(placer), lambda: leaving)
    verdict = assessor.assess(workload, queue)
    if verdict.wait is None:
        yield Fact(
            "Fits", f"there is quota and room now, but {_why_not_yet(snapshot, workload, queue, line)}"
        )
        return
    yield Fact("Short", verdict.wait.message)
    if verdict.wait.set_aside:
        return
    search = FlavorSearch(snapshot.pricing, queue, queues.reservations.tree[queue.name], workload.pod_sets)
    yield from _quotas(snapshot, queue, search)
    if option := next(search.options(preempting=True), None):
        for pod_set in option.pod_sets:
            yield from _closest_card(snapshot, pod_set)
    if verdict.outcome is not None:
        yield Fact("Preempts", _names(snapshot, verdict.outcome))
    elif outcome := assessor.assess(workload, queue, starving=True).outcome:
        yield Fact("Must finish", _names(snapshot, outcome))
    else:
        yield Fact("Must finish", _HOPELESS)


def _why_not_yet(snapshot: Snapshot, workload: Workload, queue: ClusterQueue, line: list[Workload]) -> str:
    queues, waiting = snapshot.queues, snapshot.settings.queueing.wait_for_pods_ready
    if waiting and waiting.block_admission and queues.unready:
        return f"waitForPodsReady blocks admission until these are ready: {some(sorted(queues.unready))}"
    if queue.strict_fifo and line and line[0].order < workload.order:
        return f"the queue is StrictFIFO, so {line[0].key} must be admitted first"
    return "it is not admitted yet. The room may be kept for work ahead of it; if not, run `doctor`"


def _quotas(snapshot: Snapshot, queue: ClusterQueue, search: FlavorSearch) -> Iterator[Fact]:
    node, used = (
        snapshot.queues.reservations.tree[queue.name],
        snapshot.queues.reservations.totals(queue.name),
    )
    next(search.options(preempting=False), None)
    for pair in sorted(search.lacking):
        flavor, resource = pair
        needed, free = search.lacking[pair], max(0, node.available(pair))
        figures = (needed, free, needed - free, used.reserved.get(pair, 0), queue.quotas[pair].nominal)
        text = "needs {}, {} free, {} short (the queue uses {} of {})"
        yield Fact("Quota", f"{resource} in {flavor}: {text.format(*(amount(resource, f) for f in figures))}")


def _names(snapshot: Snapshot, outcome: Outcome) -> str:
    return some(_name(snapshot, name) for name in outcome.victims)


def _name(snapshot: Snapshot, owner: str) -> str:
    if owner in snapshot.pod_keys:
        return f"pod {snapshot.pod_keys[owner]}"
    return f"Workload {snapshot.workload_keys[owner]}" if owner in snapshot.workload_keys else owner


def _closest_card(snapshot: Snapshot, pod_set: PodSet) -> Iterator[Fact]:
    """For each container that no card has room for, the card that comes nearest."""
    ledger = snapshot.cluster.ledger
    cards = ledger.cards
    for wanted in pod_set.request.slices:
        eligible = snapshot.cluster.placer.eligibility.cards(wanted) & pod_set.allowed
        if not eligible.any() or (eligible & cards.with_room(wanted)).any():
            continue
        memory = np.maximum(wanted.memory_on(cards.memory_mib) - cards.free_memory_mib, 0)
        cores = np.maximum(wanted.cores - cards.free_cores, 0)
        gaps = np.where(eligible, memory / np.maximum(cards.memory_mib, 1) + cores / 100, np.inf)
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


def pod_obstacles(snapshot: Snapshot, obj: Json) -> Iterator[Fact]:
    cluster, spec = snapshot.cluster, snapshot.cluster.as_written(obj)["spec"]
    try:
        pod = read_pending_pod(cluster.as_written(obj), cluster.devices)
    except RequestError as error:
        yield Fact("Blocked", str(error))
        return
    if (scheduler := spec.get("schedulerName")) != cluster.scheduler_name and spec is obj["spec"]:
        yield Fact("Scheduler", f"the pod is for {scheduler}, not for {cluster.scheduler_name}")
        return
    if reason := unsupported_request(spec, cluster.devices) or uncounted_request(spec, pod.request):
        yield Fact("Blocked", reason)
        return
    placer, ledger = cluster.placer, cluster.ledger
    pod_set = PodSet("", pod.request, 1, placer.eligibility.nodes(parse_node_rules(spec)))
    if not pod_set.allowed.any():
        yield Fact("Blocked", "no node matches the pod's selector, affinity and tolerations")
        return
    with ledger.trial():
        for hold in list(cluster.holds.available_to(pod.uid, pod.pod_set)):
            ledger.release(hold.owner)
        ledger.release(pod.uid)  # In dra mode its claims come before it is bound.
        found = place_gang(placer, [pod_set], pod.namespace)
        if not isinstance(found, Shortfall):
            node = found[0][1].booking.node
            yield Fact("Fits", f"node {node} has room now. Volumes, ports and pod affinity were not checked")
            return
        yield Fact("Short", describe_shortfall(placer, Refusals(placer), found, [], pod.namespace))
        yield from _closest_card(snapshot, pod_set)
        others = [Victim(owner, (owner,)) for owner in ledger.bookings]
        way = choose_victims(placer, [pod_set], pod.namespace, others, NoQuota())
    yield Fact("Must finish", some(_name(snapshot, v.name) for v in way.victims) if way else _HOPELESS)
