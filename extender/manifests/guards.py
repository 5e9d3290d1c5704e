"""Admission policies that keep tenants from writing what only we may write. They apply while we are down.

Kubernetes' controllers get no general pass, because they create pods and Jobs from tenants' templates.
"""

import json

from extender.config.settings import Settings
from extender.devices import keys as device_keys
from extender.dra import pods as dra
from extender.jobs.framework.elastic import SLICE_NAME
from extender.jobs.framework.scope import Scope
from extender.manifests.cel import BY_KUBELET, CREATING, gated, untouched
from extender.manifests.guard_policy import ONLY_WE, WRITES, Check, guard, unless_sender_may_admit
from extender.manifests.pod_webhooks import asks_for_any
from extender.manifests.queue_guards import JOB_LABELS, queue_guards, queued_pod_checks
from extender.manifests.registration import rule
from extender.queueing import keys
from extender.sync.pods import allocation_keys
from extender.values.objects import Json

SERVICE_ACCOUNT = "vgpu-extender"

# Whatever its name, a device plugin has to clear node locks and serve every namespace.
_BY_PLUGIN = " || ".join(
    f"authorizer.group('').resource('{resource}').check('patch').allowed()" for resource in ("nodes", "pods")
)


def guards(settings: Settings, namespace: str) -> list[Json]:
    """Build every policy with its binding. Our account, trusted ones and `system:masters` are exempt."""
    accounts = sorted({f"{namespace}/{SERVICE_ACCOUNT}", *settings.trusted_service_accounts})
    users = [f"system:serviceaccount:{account.replace('/', ':')}" for account in accounts]
    untrusted = (
        f"!('system:masters' in request.userInfo.groups || request.userInfo.username in {json.dumps(users)})"
    )
    pods, bindings = _allocation_checks(settings), _binding_checks(settings)
    if settings.dra:
        pods.append(_claims_check())
    queues = []
    if settings.queueing.enabled:
        pods += unless_sender_may_admit(*queued_pod_checks())
        queues = queue_guards(Scope(settings.queueing, namespace), untrusted)
    # Most writes are a kubelet's, and change none of this.
    parts = (
        "metadata.?annotations",
        "metadata.?labels",
        "metadata.?ownerReferences",
        "spec.?schedulingGates",
    )
    edited = " || ".join((CREATING, *(f"object.{part} != oldObject.{part}" for part in parts)))
    return [
        *guard("pods", rule("v1", ["pods", "pods/status"], WRITES), f"({edited}) && {untrusted}", pods),
        *guard("bindings", rule("v1", ["bindings", "pods/binding"]), untrusted, bindings),
        *queues,
    ]


def _allocation_checks(settings: Settings) -> list[Check]:
    """Protect the annotations that give a pod its cards, and refuse a pod that would skip the scheduler."""
    consumed = [vendor.to_allocate_annotation for vendor in settings.devices.vendors]
    reported = [device_keys.BIND_PHASE, device_keys.MIG_ALLOCATIONS]
    fixed = [key for key in allocation_keys(settings.devices) if key not in (*consumed, *reported)]
    only_consumed = (
        f"{json.dumps(consumed)}.all(key, {_slices('object')}.all(s, s == '' || s in {_slices('oldObject')}))"
    )
    opted_out = f"namespaceObject.metadata.?labels[?'{device_keys.WEBHOOK}'].orValue('') == 'ignore'"
    return [
        (
            f"{untouched('annotations', fixed)} && {untouched('labels', [device_keys.NODE])}",
            f"{ONLY_WE} a pod's allocation: {', '.join(fixed)}",
        ),
        (
            (
                f"{untouched('annotations', consumed + reported)}"
                f" || (oldObject != null && {only_consumed} && ({_BY_PLUGIN}))"
            ),
            f"only vgpu-extender and device plugins may write {', '.join(consumed + reported)}",
        ),
        (
            (
                f"oldObject != null || object.spec.?nodeName.orValue('') == '' || {BY_KUBELET}"
                f" || !{asks_for_any(settings.devices.resources)} || {opted_out}"
            ),
            (
                "spec.nodeName skips the scheduler, so no card would be allocated; "
                "use a nodeSelector on kubernetes.io/hostname instead"
            ),
        ),
    ]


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


def _binding_checks(settings: Settings) -> list[Check]:
    """Refuse a Binding that carries our marks.

    The API server copies a Binding's annotations, and in newer releases its labels, onto the pod.
    """
    annotations, labels = [*allocation_keys(settings.devices), dra.REQUESTS], [device_keys.NODE]
    if settings.queueing.enabled:
        annotations += [keys.WORKLOAD, keys.SUSPENDING_PARENT, SLICE_NAME]
        labels += [keys.POD_SET, keys.MANAGED, keys.QUEUE_NAME, *JOB_LABELS]
    return [
        (
            f"{untouched('annotations', annotations)} && {untouched('labels', labels)}",
            f"{ONLY_WE} a pod's allocation or its place in a queue, also through a Binding",
        )
    ]
