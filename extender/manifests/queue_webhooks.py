"""Registrations of the queue stage's hooks.

Only objects that are to be queued depend on us. Whatever needs no answer is sorted out by the API server,
so that it neither waits for us nor fails while we are down.
"""

from collections.abc import Iterable, Sequence

from extender.jobs.framework.job import FieldPath, Kind
from extender.jobs.framework.scope import EXTERNAL_CHILDREN, KINDS, POD, Scope
from extender.jobs.framework.validation import VALIDATED_ANNOTATIONS, VALIDATED_LABELS
from extender.manifests.cel import has_controller_of_kind, may_admit
from extender.manifests.registration import WebhookTarget, rule, webhook
from extender.queueing import keys
from extender.queueing.settings import QueueingSettings
from extender.values.objects import Json

MUTATE_PATH = "/mutate-queued"
VALIDATE_PATH = "/validate-queued"
# As an objectSelector, it matches an update if either the old or the new object has the label.
NAMES_QUEUE = {"matchExpressions": [{"key": keys.QUEUE_NAME, "operator": "Exists"}]}

_LABELS = tuple(("metadata", "labels", key) for key in VALIDATED_LABELS)
_ANNOTATIONS = tuple(("metadata", "annotations", key) for key in VALIDATED_ANNOTATIONS)


def mutating(target: WebhookTarget, settings: QueueingSettings) -> list[Json]:
    """Register the hooks that suspend queued objects, and those that give others the default queue."""
    scope = Scope(settings, target.namespace)
    hooks = []
    for kind in _kinds(scope):
        when = {"queued": _queued(scope, kind, "object")}
        if kind.resuspend_on:
            when["relevant"] = _new_or(map(_changed, _LABELS + kind.resuspend_on))
        operations = ("CREATE", "UPDATE") if kind.resuspend_on else ("CREATE",)
        hooks.append(_hook("hold", target, scope, kind, MUTATE_PATH, operations, when))
    # These come second, so that an object which gets the default queue is not sent twice.
    for kind in () if scope.queues_unlabelled else scope.kinds.values():
        when = {"not-queued": f"!({_queued(scope, kind, 'object')})"}
        hooks.append(_hook("default", target, scope, kind, MUTATE_PATH, ("CREATE",), when))
    return hooks


def validating(target: WebhookTarget, settings: QueueingSettings) -> list[Json]:
    """Register the hooks that validate a queued object when it is new, or a field that matters changes."""
    scope = Scope(settings, target.namespace)
    hooks = []
    for kind in _kinds(scope):
        now, before = _queued(scope, kind, "object"), _queued(scope, kind, "oldObject")
        queued = f"{now} || (oldObject != null && ({before}))"
        if settings.require_queue_name and kind.kind == "Job":
            queued = f"oldObject == null || {queued}"
        changes = [*map(_changed, _LABELS + _ANNOTATIONS + kind.validated_fields), *_template_edits(kind)]
        when = {"queued": queued, "relevant": _new_or(changes)}
        if kind.kind == POD and not scope.queues_unlabelled:
            # Pods are edited often, and a selector costs the API server far less than a condition.
            edits = _hook("recheck", target, scope, kind, VALIDATE_PATH, ("UPDATE",), when)
            hooks.append(_hook("check", target, scope, kind, VALIDATE_PATH, ("CREATE",), when))
            hooks.append(edits | {"objectSelector": NAMES_QUEUE})
        else:
            hooks.append(_hook("check", target, scope, kind, VALIDATE_PATH, ("CREATE", "UPDATE"), when))
    return hooks


def _kinds(scope: Scope) -> list[Kind]:
    """List the kinds that are turned on, and pods too if a kind that is on has its pods gated."""
    return [kind for kind in KINDS if kind.kind in scope.kinds or (kind.kind == POD and scope.gating_parents)]


def _hook(
    action: str,
    target: WebhookTarget,
    scope: Scope,
    kind: Kind,
    path: str,
    operations: Sequence[str],
    when: Json,
) -> Json:
    """Register one hook for one kind. `when` has its match conditions in CEL, by name.

    The pods of an admitted Job are never sent to us, so that they can be created while we are down. Nor
    is what an external framework's controller creates. The API server knows who that is, and we do not.
    """
    parents = [each.kind for each in scope.kinds.values() if each.covers_children]
    if kind.kind == POD and parents:
        admitted = _field("object", ("metadata", "annotations", keys.WORKLOAD))
        controlled = f"o.?controller.orValue(false) && o.kind in {parents}"
        owned = f"object.metadata.?ownerReferences.orValue([]).exists(o, {controlled})"
        when = when | {"not-of-an-admitted-job": f"!({admitted}.hasValue() && {owned})"}
    if scope.external_frameworks and kind.kind in EXTERNAL_CHILDREN:
        is_child = has_controller_of_kind("object", scope.external_frameworks)
        when = when | {"not-from-an-external-framework": f"!({is_child} && {may_admit()})"}
    expressions = [
        {"key": each.key, "operator": each.operator} | ({"values": [*each.values]} if each.values else {})
        for each in (scope.exempt, *scope.selector)
    ]
    return webhook(
        f"{action}-{kind.plural}.queues",
        target,
        path,
        [rule(kind.api_version, [kind.plural], operations)],
        fail_closed=action != "default",
        when=when,
        namespaceSelector={"matchExpressions": expressions},
    )


def _queued(scope: Scope, kind: Kind, root: str) -> str:
    """Write the CEL for whether `root`, which is `object` or `oldObject`, is to be queued."""
    reasons = []
    if kind.kind in scope.kinds:
        reasons.append("true" if scope.queues_unlabelled else f"{_field(root, _LABELS[0])}.orValue('') != ''")
    if kind.kind == POD and scope.gating_parents:
        parent = _field(root, ("metadata", "annotations", keys.SUSPENDING_PARENT))
        reasons.append(f"{parent}.orValue('') in {scope.gating_parents}")
    return " || ".join(reasons)


def _new_or(changes: Iterable[str]) -> str:
    """Write the CEL for whether the object is new, or one of these changes is made before its deletion."""
    return f"oldObject == null || (!has(object.metadata.deletionTimestamp) && ({' || '.join(changes)}))"


def _changed(path: FieldPath) -> str:
    return f"{_field('object', path)} != {_field('oldObject', path)}"


def _template_edits(kind: Kind) -> list[str]:
    """Write the CEL for an edit of the pod template. The write that starts a job must not cost a call."""
    if not kind.template_path:
        return []
    if not kind.suspend_path:
        return [_changed(kind.template_path)]
    return [f"({_field('object', kind.suspend_path)}.orValue(false) && {_changed(kind.template_path)})"]


def _field(root: str, path: FieldPath) -> str:
    """Write the CEL for a field as an optional, which is empty if anything on the path is absent."""
    return root + "".join(f".?{part}" if part.isidentifier() else f"[?'{part}']" for part in path)
