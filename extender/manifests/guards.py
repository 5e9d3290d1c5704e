"""Admission policies that keep tenants from writing what only we may write. They apply while we are down.

Kubernetes' controllers get no general pass, because they create pods and Jobs from tenants' templates.
"""

import json

from extender.devices import keys as device_keys
from extender.dra import pods as dra
from extender.jobs.framework.elastic import SLICE_NAME
from extender.manifests.cel import BY_KUBELET, CREATING, gated, new_or_changed, untouched
from extender.manifests.guard_policy import (
    ONLY_WE,
    WRITES,
    Check,
    from_untrusted,
    guard,
    unless_sender_may_admit,
)
from extender.manifests.inputs import Inputs, Switch
from extender.manifests.pod_webhooks import asks_for_any, names_our_scheduler, pool_terms
from extender.manifests.queue_guards import OWNER_LABELS, queued_pod_checks
from extender.manifests.registration import rule
from extender.queueing import keys
from extender.values.objects import Json

# Whatever its name, a device plugin has to clear node locks and serve every namespace.
_BY_PLUGIN = " || ".join(
    f"authorizer.group('').resource('{resource}').check('patch').allowed()" for resource in ("nodes", "pods")
)
# Whatever its name, a scheduler binds the pods of every namespace.
_BY_SCHEDULER = " || ".join(
    f"authorizer.group('').{resource}.check('create').allowed()"
    for resource in ("resource('pods').subresource('binding')", "resource('bindings')")
)
# Up to so many, it costs less to go through a pod's annotations than through the further vendors' keys.
_FEW_ANNOTATIONS = 64


def pod_guard(inputs: Inputs) -> list[Json]:
    """Protect a pod's allocation and its place in a queue."""
    checks = _allocation_checks(inputs)
    if Switch.FURTHER_VENDORS in inputs.switches:
        checks.append(_further_allocation_check(inputs))
    if Switch.DRA in inputs.switches:
        checks.append(_claims_check())
    if Switch.QUEUEING in inputs.switches:
        checks += unless_sender_may_admit(*queued_pod_checks(inputs))
    # Most writes are a kubelet's, and change none of this.
    parts = (
        "metadata.?annotations",
        "metadata.?labels",
        "metadata.?ownerReferences",
        "spec.?schedulingGates",
    )
    when = f"{new_or_changed(parts)} && {from_untrusted(inputs)}"
    return guard(
        "pods", [rule("v1", ["pods", "pods/status"], WRITES)], when, checks, inputs, None, **_in_pool(inputs)
    )


def binding_guard(inputs: Inputs) -> list[Json]:
    """Refuse a Binding that carries our marks.

    The API server copies a Binding's annotations, and in newer releases its labels, onto the pod.
    """
    annotations = [
        *inputs.fixed_annotations,
        *inputs.consumed_annotations,
        *inputs.reported_annotations,
        dra.REQUESTS,
    ]
    labels = [device_keys.NODE]
    if Switch.QUEUEING in inputs.switches:
        annotations += [keys.WORKLOAD, keys.SUSPENDING_PARENT, SLICE_NAME]
        labels += [keys.POD_SET, keys.MANAGED, keys.QUEUE_NAME, *OWNER_LABELS]
    test = f"{untouched('annotations', annotations)} && {untouched('labels', labels)}"
    if Switch.FURTHER_VENDORS in inputs.switches:
        # A Binding does not say whose pod it is, so other schedulers are told by their rights.
        test += f" && ({untouched('annotations', inputs.further_annotations)} || {_BY_SCHEDULER})"
    check = (test, f"{ONLY_WE} a pod's allocation or its place in a queue, also through a Binding")
    bindings = rule("v1", ["bindings", "pods/binding"])
    return guard("bindings", [bindings], from_untrusted(inputs), [check], inputs, None, **_in_pool(inputs))


def _in_pool(inputs: Inputs) -> dict[str, Json]:
    """Confine a guard to the pool, if there is one. Elsewhere HAMi's scheduler writes the allocations."""
    terms = pool_terms(inputs)
    return {"namespaceSelector": {"matchExpressions": terms}} if terms else {}


def _allocation_checks(inputs: Inputs) -> list[Check]:
    """Protect the annotations that give a pod its cards, and refuse a pod that would skip the scheduler."""
    fixed, consumed = inputs.fixed_annotations, inputs.consumed_annotations
    shared = consumed + inputs.reported_annotations
    opted_out = f"namespaceObject.metadata.?labels[?'{device_keys.WEBHOOK}'].orValue('') == 'ignore'"
    return [
        (
            f"{untouched('annotations', fixed)} && {untouched('labels', [device_keys.NODE])}",
            f"{ONLY_WE} a pod's allocation: {', '.join(fixed)}",
        ),
        (
            f"{untouched('annotations', shared)} || ({_is_plugins_edit(consumed)})",
            f"only vgpu-extender and device plugins may write {', '.join(shared)}",
        ),
        (
            (
                f"oldObject != null || object.spec.?nodeName.orValue('') == '' || {BY_KUBELET}"
                f" || !{asks_for_any(inputs.routed_resources)} || {opted_out}"
            ),
            (
                "spec.nodeName skips the scheduler, so no card would be allocated; "
                "use a nodeSelector on kubernetes.io/hostname instead"
            ),
        ),
    ]


def _further_allocation_check(inputs: Inputs) -> Check:
    """Protect the further vendors' annotations in the same way, but only on the pods that name our scheduler.

    On other pods, Volcano and the vendors' own schedulers and plugins write some of the same keys.
    """
    every = inputs.further_annotations
    now, before = (f"{root}.metadata.?annotations.orValue({{}})" for root in ("object", "oldObject"))
    has_none = (
        f"({CREATING} ? [{now}] : [{now}, {before}])"
        f".all(each, each.size() <= {_FEW_ANNOTATIONS} && !each.exists(key, key in {json.dumps(every)}))"
    )
    is_untouched = untouched("annotations", every)
    by_plugin = (
        f"{untouched('annotations', inputs.further_fixed_annotations)}"
        f" && {_is_plugins_edit(inputs.further_consumed_annotations)}"
    )
    return (
        f"!({names_our_scheduler(inputs)}) || {has_none} || {is_untouched} || ({by_plugin})",
        "only vgpu-extender and device plugins may write the annotations that give a pod its cards",
    )


def _is_plugins_edit(consumed: list[str]) -> str:
    """Test that a device plugin edits an existing pod, and adds no slice to these annotations."""
    only_consumed = (
        f"{json.dumps(consumed)}.all(key, {_slices('object')}.all(s, s == '' || s in {_slices('oldObject')}))"
    )
    return f"oldObject != null && {only_consumed} && ({_BY_PLUGIN})"


def _slices(root: str) -> str:
    """List the slices of cards in the annotation that the CEL variable `key` names."""
    return f"{root}.metadata.?annotations[?key].orValue('').replace(';', ':').split(':')"


def _claims_check() -> Check:
    """Protect the record of what a pod asked for, and the gate that it waits behind, in DRA mode."""
    return (
        (
            f"{CREATING} || ({untouched('annotations', [dra.REQUESTS])}"
            f" && (!{gated('oldObject', dra.GATE)} || {gated('object', dra.GATE)}))"
        ),
        f"{ONLY_WE} the annotation {dra.REQUESTS}, or lift the scheduling gate {dra.GATE}",
    )
