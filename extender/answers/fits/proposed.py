"""Whether a Workload that does not exist would start at once, where, and at what charge."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from extender.answers.explain.causes import find_cause
from extender.answers.explain.waiting_workloads import judge_waiting
from extender.answers.explain.what_if import Need, WhatIf
from extender.answers.explanation import Cause, Explanation, Fact
from extender.answers.status.queues import figure
from extender.answers.view import View
from extender.answers.whole_cards import WholeCards
from extender.answers.wording import continuing, nodes_named, sentence, some
from extender.placement.search.gangs import PodSet, Shortfall
from extender.placement.search.pod_sets import Plan
from extender.queueing.admission.outcomes import Fit, Preempt
from extender.queueing.model.real_pods import RealPod
from extender.queueing.model.status import Admission
from extender.queueing.model.workloads import Workload, read_templates, read_workload
from extender.values.objects import Json
from extender.values.steps import Steps
from extender.values.timestamps import format_time

_NODES_LISTED = 256
_LAST = 2**62


def proposed_workload(view: View, namespace: str, obj: Json, real_pods: Sequence[Json] = ()) -> Workload:
    """Read the `spec` and annotations of a Workload as if it had just been created."""
    metadata = {
        "namespace": namespace,
        "name": "(proposed)",  # No object can have this name.
        "uid": "",
        "creationTimestamp": format_time(view.engine.clock()),
        "annotations": (obj.get("metadata") or {}).get("annotations") or {},
        "ownerReferences": [{"kind": "Job"}],  # So its pods need places, and are yet to be created.
    }
    obj = {"metadata": metadata, "spec": obj["spec"]}
    templates = read_templates(obj, view.templates, [RealPod(pod=pod or None) for pod in real_pods])
    workload = read_workload(obj, templates, view.queues.settings)
    return replace(workload, queued_at=view.engine.clock(), arrival=_LAST)


def judge_proposed(view: View, workload: Workload) -> Steps[Json]:
    """Say what would become of it. One that names no queue needs only room."""
    if not workload.queue.name:
        return (yield from _judge_without_queue(view, workload))
    explanation, outcome = yield from judge_waiting(view, workload)
    if explanation.cause not in (Cause.STARTING, Cause.PREEMPTING) or not isinstance(outcome, Fit | Preempt):
        explanation.summary = f"Would not start at once: {continuing(explanation.summary)}"
        charge = _charge(view, workload, explanation.admission) if explanation.admission else {}
        return as_answer(explanation, workload.queue.name) | charge
    admission = outcome.assignment.admission
    queue = view.queues.catalog.cluster_queues[admission.cluster_queue]
    if isinstance(outcome, Preempt):
        explanation.summary = f"Would start after the end or the preemption of {view.name(outcome.awaited)}."
    elif checks := queue.checks_on(admission.flavors()):
        summary = f"Would get its quota at once, and then wait for the admission check {some(checks)}."
        explanation = replace(explanation, cause=Cause.ADMISSION_CHECK, summary=summary)
    else:
        explanation.summary = _would_start(workload, sum(admission.pods().values()), outcome.assignment.plan)
    if outcome.assignment.borrowing:
        explanation.facts.append(
            Fact("Borrows", f"from cohort {queue.cohort}, so it may be preempted for that")
        )
    return as_answer(explanation, workload.queue.name, outcome.assignment.plan) | _charge(
        view, workload, admission
    )


def _judge_without_queue(view: View, workload: Workload) -> Steps[Json]:
    if workload.problem:
        return as_answer(Explanation(Cause.BLOCKED, sentence(workload.problem)))
    what_if = WhatIf(view, (yield from view.judge.snapshots.take(workload.key)))
    allowed = what_if.placer.eligibility.nodes
    pod_sets = [
        PodSet(spec.name, spec.template.request, spec.pods, allowed(spec.rules), spec.rules)
        for spec in workload.pod_sets
    ]
    need = Need(workload.key.namespace, pod_sets)
    found = yield from what_if.place(need)
    if isinstance(found, Shortfall):
        explanation, found = (yield from find_cause(what_if, [need])), ()
        explanation.summary = f"Not all of its pods would start: {continuing(explanation.summary)}"
    else:
        explanation = Explanation(Cause.STARTING, _would_start(workload, len(found), found))
    explanation.facts.append(
        Fact("Queue", "none: its pods would be placed one by one, and charged to no quota")
    )
    return as_answer(explanation, plan=found)


def _would_start(workload: Workload, pods: int, plan: Plan) -> str:
    wanted, nodes = sum(workload.pods().values()), _pods_by_node(plan)
    part = f" with {pods} of its {wanted} pods" if pods < wanted else ""
    if not nodes:
        return f"Would be admitted at once{part}; its queue does not check that there is room."
    return f"Would start at once{part}, on {nodes_named(nodes)}."


def _pods_by_node(plan: Plan) -> Counter[str]:
    return Counter(each.placement.booking.node for each in plan)


def as_answer(explanation: Explanation, local_queue: str = "", plan: Plan = ()) -> Json:
    """Build what `fits --json` prints for one job, as yet without a charge."""
    places = [{"node": node, "pods": pods} for node, pods in _pods_by_node(plan).most_common(_NODES_LISTED)]
    return explanation.as_json() | {
        "starts": explanation.cause is Cause.STARTING,
        "localQueue": local_queue or None,
        "places": places,
        "charge": [],
        "cards": None,
    }


def _charge(view: View, workload: Workload, admission: Admission) -> Json:
    cards = WholeCards(view).of_workload(workload, admission.pods(), sorted(admission.flavors()))
    charge = [
        {"flavor": flavor, "resource": resource, "amount": figure(resource, amount)}
        for (flavor, resource), amount in admission.usage().items()
    ]
    return {"charge": charge, "cards": round(cards, 3)}
