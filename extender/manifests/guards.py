"""Admission policies that keep tenants from writing what only we may write. They apply while we are down.

Kubernetes' controllers get no general pass, because they create pods and Jobs from tenants' templates.
The small functions each write a piece of CEL, in which `root` is `object` or `oldObject`.
"""

import json
from collections.abc import Iterable, Sequence

from extender.config.settings import Settings
from extender.devices import keys as device_keys
from extender.dra import pods as dra
from extender.jobs.framework.scope import POD, Scope
from extender.kube.resources import JOBS, POLICIES, POLICY_BINDINGS
from extender.manifests.pod_webhooks import asks_for_any
from extender.manifests.queue_webhooks import NAMES_QUEUE
from extender.manifests.registration import rule
from extender.queueing import keys
from extender.sync.pods import allocation_keys
from extender.values.objects import Json

SERVICE_ACCOUNT = "vgpu-extender"
GUARD_LABEL = "vgpu-extender/guard"

Check = tuple[str, str]  # the CEL that must be true, and the message if it is not

_WRITES = ("CREATE", "UPDATE")
_CREATING = "oldObject == null"
_BY_KUBELET = "'system:nodes' in request.userInfo.groups"
# Whatever its name, a device plugin has to clear node locks and serve every namespace.
_BY_PLUGIN = " || ".join(
    f"authorizer.group('').resource('{resource}').check('patch').allowed()" for resource in ("nodes", "pods")
)
_ONLY_WE = "only vgpu-extender may set or change"
_JOB_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")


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
        scope = Scope(settings.queueing, namespace)
        pods += _queued_pod_checks()
        queues = _policy(
            "job-templates", rule(JOBS.api_version, ["jobs"], _WRITES), untrusted, [_job_template_check()]
        )
        if JOBS.kind in scope.kinds:
            matches = rule(JOBS.api_version, ["jobs", "jobs/status"], _WRITES)
            queues += _policy("queued-jobs", matches, untrusted, _queued_job_checks(scope), scope)
        if POD in scope.kinds:
            queues += _policy("queued-pods", rule("v1", ["pods"]), untrusted, [_starts_gated(scope)], scope)
    # Most writes are a kubelet's, and change none of this.
    parts = (
        "metadata.?annotations",
        "metadata.?labels",
        "metadata.?ownerReferences",
        "spec.?schedulingGates",
    )
    edited = " || ".join((_CREATING, *(f"object.{part} != oldObject.{part}" for part in parts)))
    return [
        *_policy("pods", rule("v1", ["pods", "pods/status"], _WRITES), f"({edited}) && {untrusted}", pods),
        *_policy("bindings", rule("v1", ["bindings", "pods/binding"]), untrusted, bindings),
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
            f"{_untouched('annotations', fixed)} && {_untouched('labels', [device_keys.NODE])}",
            f"{_ONLY_WE} a pod's allocation: {', '.join(fixed)}",
        ),
        (
            (
                f"{_untouched('annotations', consumed + reported)}"
                f" || (oldObject != null && {only_consumed} && ({_BY_PLUGIN}))"
            ),
            f"only vgpu-extender and device plugins may write {', '.join(consumed + reported)}",
        ),
        (
            (
                f"oldObject != null || object.spec.?nodeName.orValue('') == '' || {_BY_KUBELET}"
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
            f"{_CREATING} || ({_untouched('annotations', [dra.REQUESTS])}"
            f" && (!{_gated('oldObject', dra.GATE)} || {_gated('object', dra.GATE)}))"
        ),
        f"{_ONLY_WE} the annotation {dra.REQUESTS}, or lift the scheduling gate {dra.GATE}",
    )


def _binding_checks(settings: Settings) -> list[Check]:
    """Refuse a Binding that carries our marks.

    The API server copies a Binding's annotations, and in newer releases its labels, onto the pod.
    """
    annotations, labels = [*allocation_keys(settings.devices), dra.REQUESTS], [device_keys.NODE]
    if settings.queueing.enabled:
        annotations += [keys.WORKLOAD, keys.SUSPENDING_PARENT]
        labels += [keys.POD_SET, keys.MANAGED, keys.QUEUE_NAME, *_JOB_LABELS]
    return [
        (
            f"{_untouched('annotations', annotations)} && {_untouched('labels', labels)}",
            f"{_ONLY_WE} a pod's allocation or its place in a queue, also through a Binding",
        )
    ]


def _queued_pod_checks() -> list[Check]:
    """Keep a pod from passing for admitted, lifting its own gate, or leaving its queue or its owner."""
    # We wrote the annotation into the Job's template, which has its own guard.
    for_a_job = (
        f"{_CREATING} && {_by('job-controller')} && {_controllers('object')}.exists(o, o.kind == 'Job')"
    )
    unmanaged = f"{_CREATING} || {_entry('oldObject', 'labels', keys.MANAGED)}.orValue('') != 'true'"
    reassigning = _by(
        "generic-garbage-collector", "job-controller", "replicaset-controller", "statefulset-controller"
    )
    unadmitted = f"{_CREATING} || !{_entry('oldObject', 'annotations', keys.WORKLOAD)}.hasValue()"
    return [
        (
            f"{_untouched('annotations', [keys.WORKLOAD])} || ({for_a_job})",
            f"{_ONLY_WE} the annotation {keys.WORKLOAD}, which marks a pod as admitted",
        ),
        (
            f"{_CREATING} || !{_gated('oldObject')} || {_gated('object')}",
            f"the scheduling gate {keys.ADMISSION_GATE} is lifted when the pod is admitted, and not by hand",
        ),
        (
            (
                f"{unmanaged} || ({_untouched('labels', [keys.MANAGED])}"
                f" && {_untouched('annotations', [keys.SUSPENDING_PARENT])}"
                f" && ({_untouched('labels', [keys.QUEUE_NAME])}"
                f" || ({_gated('object')} && {_names_queue('object')})))"
            ),
            f"a pod cannot leave its queue: it keeps {keys.QUEUE_NAME} and the marks that we gave it",
        ),
        (
            # Its owner would replace it, and it would run on beyond the Workload's count.
            (
                f"{unadmitted} || ({_untouched('labels', [keys.POD_SET, *_JOB_LABELS])}"
                f" && ({_controllers('object')} == {_controllers('oldObject')} || {reassigning}))"
            ),
            f"an admitted pod keeps its controller and the labels {keys.POD_SET} and controller-uid",
        ),
    ]


def _starts_gated(scope: Scope) -> Check:
    """Refuse a queued pod that is created without our gate.

    The webhook does not gate a pod that says it is a queued Job's or a kubelet's, so this checks the sender.
    """
    return (
        f"!{_asks(scope, 'object')} || {_gated('object')} || {_by('job-controller')} || {_BY_KUBELET}",
        f"a queued pod must start behind the scheduling gate {keys.ADMISSION_GATE}, unless its Job makes it",
    )


def _job_template_check() -> Check:
    """Keep a Job's template from marking its pods as admitted."""
    return (
        _untouched("annotations", [keys.WORKLOAD], ".spec.template"),
        f"{_ONLY_WE} the annotation {keys.WORKLOAD} in a Job's template",
    )


def _queued_job_checks(scope: Scope) -> list[Check]:
    """Keep a queued Job from being resumed by hand, or from leaving its queue."""
    queued = f"({_asks(scope, 'object')} || (oldObject != null && {_asks(scope, 'oldObject')}))"
    return [
        (
            (
                f"!{queued} || object.spec.?suspend.orValue(false)"
                " || (oldObject != null && !oldObject.spec.?suspend.orValue(false))"
            ),
            "spec.suspend: a queued Job is resumed when it is admitted, and not by hand",
        ),
        (
            (
                f"{_CREATING} || !{_names_queue('oldObject')} || {_untouched('labels', [keys.QUEUE_NAME])}"
                f" || (oldObject.spec.?suspend.orValue(false) && {_names_queue('object')})"
            ),
            f"a Job cannot leave its queue: {keys.QUEUE_NAME} may only name another, while suspended",
        ),
    ]


def _entry(root: str, section: str, key: str) -> str:
    return f"{root}.?metadata.?{section}[?'{key}']"


def _untouched(section: str, names: Iterable[str], path: str = "") -> str:
    """Test that these labels or annotations are as they were or, in a new object, absent."""
    now, before = (f"{root}{path}.?metadata.?{section}[?key]" for root in ("object", "oldObject"))
    return f"{json.dumps([*names])}.all(key, {_CREATING} ? !{now}.hasValue() : {now} == {before})"


def _gated(root: str, gate: str = keys.ADMISSION_GATE) -> str:
    return f"{root}.spec.?schedulingGates.orValue([]).exists(gate, gate.name == '{gate}')"


def _names_queue(root: str) -> str:
    return f"({_entry(root, 'labels', keys.QUEUE_NAME)}.orValue('') != '')"


def _asks(scope: Scope, root: str) -> str:
    """Test that the object is to be queued."""
    return "true" if scope.queues_unlabelled else _names_queue(root)


def _controllers(root: str) -> str:
    return f"{root}.metadata.?ownerReferences.orValue([]).filter(o, o.?controller.orValue(false))"


def _by(*controllers: str) -> str:
    """Test that one of these controllers of Kubernetes sent the request.

    They have accounts of their own, unless the controller manager runs them all under its name.
    """
    users = [
        "system:kube-controller-manager",
        *(f"system:serviceaccount:kube-system:{c}" for c in controllers),
    ]
    return f"request.userInfo.username in {json.dumps(users)}"


def _policy(
    name: str, matches: Json, when: str, checks: Sequence[Check], scope: Scope | None = None
) -> list[Json]:
    """Build a policy and its binding. With a `scope`, it applies to queued objects only."""
    name = f"vgpu-extender-guard-{name}"
    constraints: Json = {"resourceRules": [matches]}
    if scope is not None:
        terms = [
            {"key": term.key, "operator": term.operator, "values": [*term.values]}
            for term in (scope.exempt, *scope.selector)
        ]
        constraints["namespaceSelector"] = {"matchExpressions": terms}
        if not scope.queues_unlabelled:
            constraints["objectSelector"] = NAMES_QUEUE
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": constraints,
        "matchConditions": [{"name": "applies", "expression": when}],
        "validations": [
            {"expression": test, "message": text, "reason": "Forbidden"} for test, text in checks
        ],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    metadata = {"name": name, "labels": {GUARD_LABEL: "true"}}
    return [
        {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "spec": spec}
        for resource, spec in ((POLICIES, policy), (POLICY_BINDINGS, binding))
    ]
