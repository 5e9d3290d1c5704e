"""Why a pod that is past any queue has no node."""

from collections.abc import Collection

from extender.answers.explain.causes import find_cause, free_by, is_hopeless
from extender.answers.explain.what_if import Need, WhatIf
from extender.answers.explanation import Cause, Explanation
from extender.answers.view import View
from extender.placement.ledger.entries import PodOwner, Preemptor
from extender.placement.pod_scheduler import PendingPod
from extender.placement.search.gangs import PodSet
from extender.placement.search.victims.evictions import NoQuota, Victim
from extender.placement.search.victims.search import VictimSearch
from extender.queueing.admission.candidates import names_of
from extender.queueing.model.workloads import top_up_key
from extender.values.objects import Key
from extender.values.selectors import NodeRules
from extender.values.steps import Steps


def judge_unplaced(
    view: View, pod: PendingPod, rules: NodeRules, old_replicas: Collection[Preemptor] = ()
) -> Steps[Explanation]:
    own_work: Preemptor = pod.pod_set.workload if pod.pod_set else pod.uid
    what_if = yield from _with_own_room_free(view, pod)
    pod_set = PodSet("", pod.request, 1, what_if.placer.eligibility.nodes(rules), rules)
    need = Need(pod.namespace, [pod_set], own_work=own_work)
    explanation = yield from find_cause(what_if, [need], old_replicas)
    if is_hopeless(explanation) or explanation.cause in (Cause.OWN_OLD_REPLICAS, Cause.STARTING):
        return explanation
    explanation.free_by = yield from free_by(what_if, [need])
    if explanation.cause is not Cause.KEPT_FOR_OTHERS:
        others = yield from _other_work(what_if, own_work)
        if way := (
            yield from VictimSearch(what_if.placer, [pod_set], pod.namespace, others, NoQuota()).run()
        ):
            names = view.name(victim.name for victim in way.victims)
            explanation.help.append(f"It would fit after the end of {names}.")
    return explanation


def _with_own_room_free(view: View, pod: PendingPod) -> Steps[WhatIf]:
    """Take a snapshot without what is kept for the pod, or for its Workload's missing pods."""
    own_key = top_up_key(pod.pod_set.workload) if pod.pod_set else Key("", "")
    snapshot = yield from view.judge.snapshots.take(own_key)
    simulation, pods = snapshot.placer.ledger, view.engine.pods
    kept = [(owner, node) for node, owners in pods.kept_for(pod.uid, pod.pod_set).items() for owner in owners]
    if (entry := pods.entry(pod.uid)) is not None:  # In dra mode it gets its cards before it is bound.
        kept.append((PodOwner(pod.uid), entry.booking.node))
    for owner, node in kept:
        simulation.release(owner, node)
        yield 1
    return WhatIf(view, snapshot)


def _other_work(what_if: WhatIf, own_work: Preemptor) -> Steps[list[Victim]]:
    """Make a candidate of each booking of other work, named for its pod or else for its Workload."""
    simulation, victims = what_if.placer.ledger, []
    for node in simulation.rows:
        for owner, entry in simulation.entries_on(node).items():
            names = names_of(owner, entry) or [str(owner)]
            if own_work not in names:
                victims.append(Victim(names[-1], {owner: entry}))
        yield 1
    return victims
