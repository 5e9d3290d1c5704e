"""Describing a pod to consolidation."""

from functools import lru_cache

from extender.consolidation.pods import CardPod, controller_of, is_movable, is_of_deployment
from extender.sync.pods import Pod
from extender.values.objects import Json
from extender.values.selectors import NodeRules, NodeRulesError, parse_node_rules
from extender.values.timestamps import parse_time

_DEFAULT_GRACE_SECONDS = 30  # Kubernetes'


def as_card_pod(pod: Pod, obj: Json, own_gates: tuple[str, ...], *, volumes_known: bool) -> CardPod | None:
    """Return a pod's record, or None if it can neither be moved nor have room made for it.

    `own_gates` are those that we lift as soon as a pod has cards. Without `volumes_known`, there is no
    telling on which nodes a pod with volume claims could run.
    """
    if not pod.ours or pod.finished or pod.deletion_deadline is not None:
        return None
    if pod.request is None or not pod.request.slices:
        return None
    request, spec = pod.request.with_constraints(pod.constraints), obj["spec"]
    if request.pod_rules.volume_claims and not volumes_known:
        return None
    try:
        rules = _shared(parse_node_rules(spec))
    except NodeRulesError:
        return None
    started = (obj.get("status") or {}).get("startTime")
    is_gated = any(gate["name"] not in own_gates for gate in spec.get("schedulingGates") or ())
    return CardPod(
        key=pod.key,
        uid=pod.uid,
        controller=controller_of(obj),
        request=request,
        rules=rules,
        since=parse_time(started) if started else pod.created_at,
        priority=pod.priority,
        pod_set=pod.pod_set,
        is_waiting=not pod.node and not is_gated,
        is_movable=is_movable(obj),
        is_serving=is_of_deployment(obj),
        grace_seconds=spec.get("terminationGracePeriodSeconds", _DEFAULT_GRACE_SECONDS),
    )


@lru_cache(maxsize=256)
def _shared(rules: NodeRules) -> NodeRules:
    """Return one object for equal rules, which most pods have."""
    return rules
