"""Why a Workload waits in its queue, by the admission cycle's own judgement."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from extender.answers.explain.causes import find_cause, free_by, is_hopeless
from extender.answers.explain.fair_sharing import fair_sharing_facts
from extender.answers.explain.what_if import Need, WhatIf
from extender.answers.explanation import Cause, Explanation, Fact
from extender.answers.view import View
from extender.answers.wording import sentence, some
from extender.placement.ledger.entries import Preemptor
from extender.queueing.admission.outcomes import Fit, NoFit, Outcome, Preempt, PreemptionCause
from extender.queueing.admission.pending import Pending
from extender.queueing.admission.reasons import TooManyPods, UncoveredResource, Wake
from extender.queueing.entries import Nomination
from extender.queueing.model.queues import ClusterQueue, FlavorResource
from extender.queueing.model.workloads import Workload
from extender.queueing.quota.tree import QuotaTree
from extender.queueing.wording import describe_wait, describe_work_limit
from extender.values.objects import Key
from extender.values.quantities import MAX_AMOUNT
from extender.values.steps import Steps, WorkLimitError, in_batches, sort_in_steps, within_budget

_CHOICES_EXPLAINED = 8  # of flavors


class Judgement(NamedTuple):
    explanation: Explanation
    outcome: Outcome | None = None


class _UnlimitedQuota(QuotaTree):
    """Lets the choices of flavors be listed whatever their quota."""

    def available(self, queue: str, pair: FlavorResource, *, when_idle: bool = False) -> int:
        return MAX_AMOUNT**2


def judge_waiting(
    view: View, workload: Workload, old_replicas: Collection[Preemptor] = ()
) -> Steps[Judgement]:
    """Explain a Workload that waits, or one that does not exist yet."""
    if blocked := why_blocked(view, workload):
        return Judgement(blocked)
    catalog = view.queues.catalog
    queue = catalog.cluster_queues[catalog.cluster_queue_of(workload.queue)]
    ahead, place = yield from _place_in_queue(view, workload, queue)
    try:
        judgement = yield from _judge(view, workload, queue, ahead, old_replicas)
    except WorkLimitError:
        limit = describe_work_limit(view.judge.work_budget(workload))
        judgement = Judgement(Explanation(Cause.UNKNOWN, sentence(limit)))
    judgement.explanation.facts[:0] = [place, *fair_sharing_facts(view, workload, queue)]
    return judgement


def why_blocked(view: View, workload: Workload) -> Explanation | None:
    """Find what keeps a Workload from being tried at all."""
    catalog = view.queues.catalog
    queue = catalog.cluster_queues.get(catalog.cluster_queue_of(workload.queue))
    if workload.gated_by:
        return Explanation(Cause.BLOCKED, f"Its admission is gated by {workload.gated_by}.")
    if workload.queue not in catalog.local_queues:
        others = sorted(key.name for key in catalog.local_queues if key.namespace == workload.key.namespace)
        advice = (
            f"Name one that does: {some(others)}." if others else "An operator can create the LocalQueue."
        )
        return Explanation(Cause.BLOCKED, f"LocalQueue {workload.queue.name} doesn't exist.", [advice])
    if reason := catalog.why_inadmissible(workload.queue):
        inactive = queue and catalog.why_inactive(queue)
        return Explanation(Cause.BLOCKED, sentence(reason + (f": {inactive[1]}" if inactive else "")))
    if queue is not None and not catalog.selects(queue, workload.key.namespace):
        summary = f"The namespaceSelector of ClusterQueue {queue.name} does not select its namespace."
        return Explanation(Cause.BLOCKED, summary, ["An operator can label the namespace."])
    return Explanation(Cause.BLOCKED, sentence(workload.problem)) if workload.problem else None


def waiting_ahead(view: View, workload: Workload, queue: ClusterQueue) -> Steps[list[Key]]:
    """List the Workloads that are ahead of this one in its ClusterQueue, in their order."""
    pending = view.queues.pending.get(queue.name) or Pending()
    own, places = pending.place_of(workload), {}
    for peers in list(pending.classes.values()):
        for batch in in_batches(list(peers.workloads)):
            places.update({each.key: place for each in batch if (place := pending.place_of(each)) < own})
            yield 1
    return (yield from sort_in_steps(places, key=places.__getitem__))


def keep_quota_for_heads(view: View, queue: ClusterQueue) -> Steps[list[Key]]:
    """Keep from borrowers what the heads of the cohort's StrictFIFO queues wait for, as the cycle does."""
    heads = []
    for name in view.queues.reservations.tree.cohort_members(queue.name):
        other, pending = view.queues.catalog.cluster_queues.get(name), view.queues.pending.get(name)
        if name == queue.name or not (other and other.strict_fifo and pending):
            continue
        if view.queues.catalog.why_inactive(other):
            continue
        peers = min(pending.classes.values(), key=lambda each: pending.place_of(each.workloads[0]))
        head = peers.workloads[0]
        snapshot = yield from view.judge.snapshots.take(head.key)
        outcome = yield from view.judge.judge(snapshot, head, other, None)
        if isinstance(outcome, NoFit) and outcome.lent_out is not None:
            view.judge.kept_for_heads.keep(name, peers, outcome.lent_out)
            heads.append(head.key)
    return heads


def _place_in_queue(view: View, workload: Workload, queue: ClusterQueue) -> Steps[tuple[list[Key], Fact]]:
    ahead = yield from waiting_ahead(view, workload, queue)
    pending = view.queues.pending.get(queue.name) or Pending()
    total = len(pending) + (pending.class_of(workload.key) is None)
    strategy = "StrictFIFO" if queue.strict_fifo else "BestEffortFIFO"
    text = (
        f"{len(ahead) + 1} of {total} in ClusterQueue {queue.name} ({strategy}), priority {workload.priority}"
    )
    return ahead, Fact("Place", f"{text}, behind {view.name(ahead)}" if ahead else text)


def _judge(
    view: View,
    workload: Workload,
    queue: ClusterQueue,
    ahead: Sequence[Key],
    old_replicas: Collection[Preemptor],
) -> Steps[Judgement]:
    heads = yield from keep_quota_for_heads(view, queue)
    snapshot = yield from view.judge.snapshots.take(workload.key)
    outcome = yield from view.judge.judge(snapshot, workload, queue, None)
    held_up = why_held_up(view, queue, ahead)
    if held_up is not None and isinstance(outcome, Fit | Preempt):
        return Judgement(replace(held_up, admission=outcome.assignment.admission), outcome)
    if isinstance(outcome, Fit):
        return Judgement(Explanation(Cause.STARTING, "There is quota and room for it now."), outcome)
    if isinstance(outcome, Preempt):
        return Judgement(_preempting(view, outcome), outcome)
    if outcome and any(isinstance(reason, UncoveredResource | TooManyPods) for reason in outcome.reasons):
        return Judgement(_cannot_be_admitted(queue, outcome), outcome)
    explanation = yield from why_no_fit(view, workload, queue, old_replicas)
    if explanation.cause is Cause.STARTING and heads:
        kept = f"The quota that it would borrow is kept for {view.name(heads)}, first in a StrictFIFO queue."
        explanation = Explanation(Cause.KEPT_FOR_OTHERS, kept)
    elif explanation.cause is Cause.STARTING and outcome is not None:
        explanation = Explanation(Cause.UNKNOWN, sentence(describe_wait(outcome)))
    if held_up is not None and not is_hopeless(explanation):
        explanation.facts.append(Fact("Also", held_up.summary))
    return Judgement(explanation, outcome)


def why_held_up(view: View, queue: ClusterQueue, ahead: Sequence[Key]) -> Explanation | None:
    """Find what holds a Workload up whether or not it fits."""
    if view.queues.is_blocked():
        unready = view.name(sorted(view.queues.unready))
        return Explanation(
            Cause.BEHIND_OTHERS,
            f"Nothing is admitted until the pods of {unready} are ready (waitForPodsReady).",
        )
    if queue.strict_fifo and ahead:
        return Explanation(
            Cause.BEHIND_OTHERS,
            f"Waits behind {view.name(ahead[:1])}, since ClusterQueue {queue.name} is StrictFIFO.",
            ["A higher priority would put it ahead."],
        )
    return None


def _preempting(view: View, outcome: Preempt) -> Explanation:
    verb = "Makes room by preempting" if outcome.targets else "Waits for the pods to leave of"
    explanation = Explanation(Cause.PREEMPTING, f"{verb} {view.name(outcome.awaited)}.")
    if any(each.eviction.cause is PreemptionCause.IN_COHORT_FAIR_SHARING for each in outcome.targets):
        unless = "it does not preempt if that would close a circle of earlier preemptions"
        explanation.facts.append(Fact("Fair sharing", unless))
    return explanation


def _cannot_be_admitted(queue: ClusterQueue, no_fit: NoFit) -> Explanation:
    uncovered = dict.fromkeys(each.resource for each in no_fit.reasons if isinstance(each, UncoveredResource))
    if not uncovered:
        return Explanation(Cause.BLOCKED, sentence(describe_wait(no_fit)))
    return Explanation(
        Cause.BLOCKED,
        f"Asks for {some(uncovered)}, for which ClusterQueue {queue.name} has no quota.",
        ["Do not ask for that, or have an operator add it to the ClusterQueue's coveredResources."],
    )


def why_no_fit(
    view: View, workload: Workload, queue: ClusterQueue, old_replicas: Collection[Preemptor] = ()
) -> Steps[Explanation]:
    """Explain a Workload that the judge has turned down. It is `STARTING` if quota and room show no cause."""
    snapshot = yield from view.judge.snapshots.take(workload.key)
    nominator = view.judge.nominator(snapshot, workload, queue)
    unlimited = replace(snapshot, quota=_UnlimitedQuota((), {}))
    # With partial admission it starts as soon as its smallest size does.
    least = [spec._replace(pods=min(spec.pods, spec.min_pods or spec.pods)) for spec in workload.pod_sets]
    assigner = view.judge.nominator(unlimited, workload, queue).assigner(least)
    options = yield from assigner.options(preempting=False)
    no_fit = NoFit(tuple(assigner.reasons), wake=Wake.SETUP)
    if not options:
        return Explanation(
            Cause.BLOCKED, sentence(f"no flavor of its queue suits it: {describe_wait(no_fit)}")
        )
    needs = [
        Need(workload.key.namespace, nominator.to_place(option), option.admission)
        for option in options[:_CHOICES_EXPLAINED]
    ]
    what_if = WhatIf(view, snapshot)
    explanation = yield from find_cause(what_if, needs, old_replicas)
    if is_hopeless(explanation) or explanation.cause in (Cause.OWN_OLD_REPLICAS, Cause.STARTING):
        return explanation
    entry = view.queues.entries.get(workload.key)
    if entry is not None and entry.nomination is not None:
        _note_own_nomination(view, workload.key, entry.nomination, explanation)
    else:
        explanation.free_by = yield from free_by(what_if, needs)
    if explanation.cause is Cause.KEPT_FOR_OTHERS:
        return explanation
    collecting = yield from within_budget(nominator.collect(no_fit), view.judge.work_budget(workload))
    if collecting is not None:
        explanation.help.append(f"It would fit after the end of {view.name(collecting.awaited)}.")
    return explanation


def _note_own_nomination(view: View, key: Key, nomination: Nomination, explanation: Explanation) -> None:
    nominations = view.engine.nominations
    nodes = dict.fromkeys(owner.node for owner in nominations.first_places([key]))
    where = f" on {some(nodes)}" if nodes else ""
    how = "as it frees, since it has waited long" if nomination.collecting else "while other work makes way"
    explanation.facts.append(Fact("Kept", f"room{where} is kept for it {how}"))
    complete_at = nominations.backfill.complete_at(key)
    if complete_at is not None and complete_at > view.engine.clock():
        explanation.free_by = math.ceil(complete_at)
