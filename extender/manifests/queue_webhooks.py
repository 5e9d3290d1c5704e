"""Registrations of the queue stage's hooks.

Only objects that are to be queued depend on us. Whatever needs no answer is sorted out by the API server,
so that it neither waits for us nor fails while we are down. Selectors do that where they can: for conditions,
the API server converts the whole object once for each webhook.
"""

import json
from collections.abc import Iterable, Sequence

from extender.jobs.framework.kind import Kind
from extender.jobs.framework.scope import EXTERNAL_CHILDREN, POD
from extender.jobs.framework.validation import VALIDATED_ANNOTATIONS, VALIDATED_LABELS
from extender.manifests.cel import controllers_of, entry, has_controller_of_kind, may_admit
from extender.manifests.inputs import Inputs, Switch
from extender.manifests.registration import rule, webhook
from extender.queueing import keys
from extender.values.objects import Json
from extender.values.paths import FieldPath

MUTATE_PATH = "/mutate-queued"
VALIDATE_PATH = "/validate-queued"
# As an objectSelector, it matches an update if either the old or the new object has the label.
NAMES_QUEUE = {"matchExpressions": [{"key": keys.QUEUE_NAME, "operator": "Exists"}]}
# An empty name counts as none.
_HAS_QUEUE = {
    "matchExpressions": [
        *NAMES_QUEUE["matchExpressions"],
        {"key": keys.QUEUE_NAME, "operator": "NotIn", "values": [""]},
    ]
}
_LACKS_QUEUE_LABEL = {"matchExpressions": [{"key": keys.QUEUE_NAME, "operator": "DoesNotExist"}]}
_HAS_EMPTY_QUEUE_LABEL = {"matchExpressions": [{"key": keys.QUEUE_NAME, "operator": "In", "values": [""]}]}

_LABELS = tuple(("metadata", "labels", key) for key in VALIDATED_LABELS)
_ANNOTATIONS = tuple(("metadata", "annotations", key) for key in VALIDATED_ANNOTATIONS)


def holding(kind: Kind, inputs: Inputs) -> list[Json]:
    """Register the hook that suspends a queued object."""
    if not _is_handled(kind, inputs):
        return []
    when = {"queued": _queued(inputs, kind, "object")}
    selector = {"objectSelector": _HAS_QUEUE} if _is_queued_by_label(kind, inputs) else {}
    if kind.resuspend_on:
        when["relevant"] = _new_or(map(_changed, _LABELS + kind.resuspend_on))
        return [_hook("hold", inputs, kind, MUTATE_PATH, ("CREATE", "UPDATE"), when) | selector]
    return [_hook("hold", inputs, kind, MUTATE_PATH, ("CREATE",), {} if selector else when) | selector]


def defaulting(kind: Kind, inputs: Inputs) -> list[Json]:
    """Register the hook that gives the default queue to an object that names none."""
    if kind.framework not in inputs.switches or Switch.QUEUES_UNLABELLED in inputs.switches:
        return []
    if kind.kind != "Job":
        when = {"not-queued": f"!({_queued(inputs, kind, 'object')})"}
        return [_hook("default", inputs, kind, MUTATE_PATH, ("CREATE",), when)]
    # Jobs come in great numbers. No one selector matches both of the ways in which they can name no queue.
    hook = _hook("default", inputs, kind, MUTATE_PATH, ("CREATE",), {})
    return [
        hook | {"objectSelector": _LACKS_QUEUE_LABEL},
        hook | {"objectSelector": _HAS_EMPTY_QUEUE_LABEL, "name": f"blank-{hook['name']}"},
    ]


def validating(kind: Kind, inputs: Inputs) -> list[Json]:
    """Register the hooks that validate a queued object when it is new, or a field that matters changes."""
    if not _is_handled(kind, inputs):
        return []
    now, before = _queued(inputs, kind, "object"), _queued(inputs, kind, "oldObject")
    queued = f"{now} || (oldObject != null && ({before}))"
    must_name_queue = kind.kind == "Job" and Switch.REQUIRE_QUEUE_NAME in inputs.switches
    if must_name_queue:
        queued = f"oldObject == null || {queued}"
    changes = [*map(_changed, _LABELS + _ANNOTATIONS + kind.validated_fields), *_template_edits(kind)]
    when = {"queued": queued, "relevant": _new_or(changes)}
    if kind.kind == POD and Switch.QUEUES_UNLABELLED not in inputs.switches:
        # Pods are edited often, so a selector sorts their edits out first.
        return [
            _hook("check", inputs, kind, VALIDATE_PATH, ("CREATE",), when),
            _hook("recheck", inputs, kind, VALIDATE_PATH, ("UPDATE",), when)
            | {"objectSelector": NAMES_QUEUE},
        ]
    if _is_queued_by_label(kind, inputs) and not must_name_queue:
        selector = {"objectSelector": _HAS_QUEUE}
        return [
            _hook("check", inputs, kind, VALIDATE_PATH, ("CREATE",), {}) | selector,
            _hook("recheck", inputs, kind, VALIDATE_PATH, ("UPDATE",), when) | selector,
        ]
    return [_hook("check", inputs, kind, VALIDATE_PATH, ("CREATE", "UPDATE"), when)]


def _is_queued_by_label(kind: Kind, inputs: Inputs) -> bool:
    """Whether its queue label alone says if an object of this kind is to be queued."""
    return kind.kind != POD and Switch.QUEUES_UNLABELLED not in inputs.switches


def _is_handled(kind: Kind, inputs: Inputs) -> bool:
    """Whether the kind is turned on. Pods are handled also if a kind that is on has its pods gated."""
    return (Switch.GATES_PODS if kind.kind == POD else kind.framework) in inputs.switches


def _hook(action: str, inputs: Inputs, kind: Kind, path: str, operations: Sequence[str], when: Json) -> Json:
    """Register one hook for one kind. `when` has its match conditions in CEL, by name.

    The pods of an admitted job are never sent to us, so that they can be created while we are down. Nor
    is what an external framework's controller creates. The API server knows who that is, and we do not.
    """
    if kind.kind == POD:
        when = when | {"not-of-an-admitted-job": f"!({_is_of_admitted_job(inputs)})"}
    if kind.kind in EXTERNAL_CHILDREN and Switch.EXTERNAL_FRAMEWORKS in inputs.switches:
        is_child = has_controller_of_kind("object", inputs.external_kinds)
        when = when | {"not-from-an-external-framework": f"!({is_child} && {may_admit()})"}
    return webhook(
        f"{action}-{kind.plural}.queues",
        inputs.target,
        path,
        [rule(kind.api_version, [kind.plural], operations)],
        fail_closed=action != "default",
        when=when,
        namespaceSelector={"matchExpressions": inputs.queued_namespaces},
    )


def _is_of_admitted_job(inputs: Inputs) -> str:
    """Write the CEL for whether a pod has the mark of an admission from its controller's template."""
    is_admitted, is_gated, is_managed = (
        f"{entry('object', section, key)}.hasValue()"
        for section, key in (
            ("annotations", keys.WORKLOAD),
            ("annotations", keys.SUSPENDING_PARENT),
            ("labels", keys.MANAGED),
        )
    )
    of_job = f"o.kind in {json.dumps(inputs.covering_parents)}"
    # The Deployments and StatefulSets of an AppWrapper pass the mark on too.
    of_wrapped = f"o.kind in ['ReplicaSet', 'StatefulSet'] && !{is_gated} && !{is_managed}"
    return f"{is_admitted} && {controllers_of('object')}.exists(o, {of_job} || ({of_wrapped}))"


def _queued(inputs: Inputs, kind: Kind, root: str) -> str:
    """Write the CEL for whether `root`, which is `object` or `oldObject`, is to be queued."""
    reasons = []
    if kind.framework in inputs.switches:
        names_queue = f"{_field(root, _LABELS[0])}.orValue('') != ''"
        reasons.append("true" if Switch.QUEUES_UNLABELLED in inputs.switches else names_queue)
    if kind.kind == POD:
        parent = _field(root, ("metadata", "annotations", keys.SUSPENDING_PARENT))
        reasons.append(f"{parent}.orValue('') in {json.dumps(inputs.gating_parents)}")
    return " || ".join(reasons)


def _new_or(changes: Iterable[str]) -> str:
    """Write the CEL for whether the object is new, or one of these changes is made before its deletion."""
    return f"oldObject == null || (!has(object.metadata.deletionTimestamp) && ({' || '.join(changes)}))"


def _changed(path: FieldPath) -> str:
    return f"{_field('object', path)} != {_field('oldObject', path)}"


def _template_edits(kind: Kind) -> list[str]:
    """Write the CEL for an edit of the pod template. The write that starts a job must not cost a call."""
    edits = [_changed(path) for path in kind.template_paths]
    if not kind.suspend_path:
        return edits
    return [f"({_field('object', kind.suspend_path)}.orValue(false) && {edit})" for edit in edits]


def _field(root: str, path: FieldPath) -> str:
    """Write the CEL for a field as an optional, which is empty if anything on the path is absent."""
    return root + "".join(f".?{part}" if part.isidentifier() else f"[?'{part}']" for part in path)
