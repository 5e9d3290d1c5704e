"""The webhooks and the guards that all custom kinds share.

A rule that names a kind whose CRD is missing matches nothing, so none of this waits for a CRD.
"""

import json
from collections.abc import Sequence

from extender.jobs.framework import elastic
from extender.jobs.framework.validation import VALIDATED_ANNOTATIONS, VALIDATED_LABELS
from extender.jobs.kinds import leaderworkerset
from extender.kube.resources import DEPLOYMENTS, JOBS, PODS, STATEFUL_SETS
from extender.manifests.cel import (
    CREATING,
    by_operator,
    controllers_of,
    entry,
    has_controller_among,
    may_admit,
    names_queue,
    operates,
    sent_by,
    untouched,
)
from extender.manifests.guard_policy import (
    HAD_CUSTOM_CONTROLLER,
    ONLY_WE,
    WRITES,
    Check,
    from_untrusted,
    guard,
    unless_operator_or_admitter,
)
from extender.manifests.inputs import SERVICE_ACCOUNT, Inputs, Switch
from extender.manifests.queue_webhooks import MUTATE_PATH, NAMES_QUEUE, VALIDATE_PATH
from extender.manifests.registration import rule, webhook
from extender.queueing import keys
from extender.values.objects import Json
from extender.webhooks.queues import VALIDATE_OWNER_PATH
from extender.webhooks.unknown_kinds import UNKNOWN_KIND_PATH

_SPEC_CHANGED = "object.metadata.generation != oldObject.metadata.generation"
_HAS_ANY = "exists(each, each.exists(admission, size(admission) > 0))"
# The kinds of Kubernetes' own that an operator may create. Of a ReplicaSet, our webhooks see only the pods.
_CHILDREN = (PODS, JOBS, DEPLOYMENTS, STATEFUL_SETS)


def mutating(inputs: Inputs) -> list[Json]:
    """Register the hooks that suspend a new object, and that keep our marks in an edited one."""
    if Switch.CUSTOM_KINDS not in inputs.switches:
        return []
    creations, queued = inputs.custom_creations, _queued(inputs, "object")
    relabelled = f"!{untouched('labels', [keys.QUEUE_NAME])}"
    respecified = "object.?spec != oldObject.?spec"  # The generation grows only after the mutating hooks.
    edited = {"queued": queued, "edited": f"{_not_by_us(inputs)} && ({respecified} || {relabelled})"}
    hooks = [
        _hook("hold-custom-kinds", inputs, MUTATE_PATH, creations, {"queued": queued}, fail_closed=True),
        # While we are down, the guard refuses an edit that would need this.
        _hook("keep-custom-kinds", inputs, MUTATE_PATH, inputs.custom_updates, edited, fail_closed=False),
    ]
    if Switch.QUEUES_UNLABELLED not in inputs.switches:
        unqueued = {"not-queued": f"!{queued}"}
        hooks.append(
            _hook("default-custom-kinds", inputs, MUTATE_PATH, creations, unqueued, fail_closed=False)
        )
    return hooks


def validating(inputs: Inputs) -> list[Json]:
    """Register the hooks that check a queued object, and the owner that anybody but an operator names."""
    if Switch.CUSTOM_KINDS not in inputs.switches:
        return []
    kept = f"{untouched('labels', VALIDATED_LABELS)} && {untouched('annotations', VALIDATED_ANNOTATIONS)}"
    # The edits of a running job are the reconciler's to judge, so that an autoscaler does not depend on us.
    edited = f"!({kept}) || ({_SPEC_CHANGED} && {_waits(inputs, 'object')} && {_not_by_us(inputs)})"
    checked = {
        "queued": f"{_queued(inputs, 'object')} || (oldObject != null && {_queued(inputs, 'oldObject')})",
        "relevant": f"{CREATING} || (!has(object.metadata.deletionTimestamp) && ({edited}))",
    }
    writes = [*inputs.custom_creations, *inputs.custom_updates]
    has_owner = f"{has_controller_among('object', inputs.custom_kinds)} && {from_untrusted(inputs)}"
    posing = {
        "not-from-its-operator": f"{has_owner} && !{by_operator(inputs.custom_kinds)}",
        "not-from-an-admitter": f"{has_owner} && !{may_admit()}",
    }
    children = [*(rule(each.api_version, [each.plural]) for each in _CHILDREN), *inputs.custom_creations]
    return [
        _hook("check-custom-kinds", inputs, VALIDATE_PATH, writes, checked, fail_closed=True),
        # Most of what it is sent has nothing to do with a queue. The guards stop what has, while we are down.
        _hook("check-owners", inputs, VALIDATE_OWNER_PATH, children, posing, fail_closed=False),
    ]


def unknown_kinds(inputs: Inputs) -> list[Json]:
    """Register the hook that hears of every other kind that names a queue, and may have pods."""
    group, kind = "request.resource.group", "[object.apiVersion, object.kind]"
    is_custom = f"{group}.contains('.') && !{group}.endsWith('.k8s.io') && {group} != '{keys.GROUP}'"
    when = {
        "may-have-pods": f"({is_custom}) || request.resource.resource in ['cronjobs', 'daemonsets']",
        "not-queued": f"!({kind} in {json.dumps(inputs.queued_kinds)})",
        "not-external": f"!({kind} in {json.dumps(inputs.external_kinds)})",
    }
    # An object that is older than this replica is heard of when its status is next written.
    everything = rule("*/*", ["*", "*/status"], WRITES) | {"scope": "Namespaced"}
    hook = _hook("unknown-kinds", inputs, UNKNOWN_KIND_PATH, [everything], when, fail_closed=False)
    return [hook | {"objectSelector": NAMES_QUEUE}]


def custom_job_guard(inputs: Inputs) -> list[Json]:
    """Keep a custom job in its queue, and its templates from being marked as admitted by anybody else."""
    if Switch.CUSTOM_KINDS not in inputs.switches:
        return []
    variables = {
        "templates": _templates(inputs, "object"),
        "oldTemplates": f"{CREATING} ? [] : {_templates(inputs, 'oldObject')}",
        "admissions": _admissions("variables.templates"),
        "oldAdmissions": _admissions("variables.oldTemplates"),
        "isAdmitted": f"variables.admissions.{_HAS_ANY}",
        "wasAdmitted": f"variables.oldAdmissions.{_HAS_ANY}",
        "waits": _waits(inputs, "object"),
        "waited": f"{CREATING} || {_waits(inputs, 'oldObject')}",
        "byOwnOperator": operates("request.resource.group", "request.resource.resource"),
    }
    checks = unless_operator_or_admitter(*_admission_checks())
    when = f"({CREATING} || {_SPEC_CHANGED} || {controllers_of('object')} != {controllers_of('oldObject')})"
    applies = f"{when} && {from_untrusted(inputs)}"
    policies = guard("custom-templates", inputs.guarded_rules, applies, checks, inputs, variables)

    selectors: dict[str, Json] = {"namespaceSelector": {"matchExpressions": inputs.queued_namespaces}}
    if Switch.QUEUES_UNLABELLED not in inputs.switches:
        selectors["objectSelector"] = NAMES_QUEUE
    writes = [*inputs.custom_creations, *inputs.custom_updates]
    # The webhook judges an operator's new child. One that it has queued singly is ours to resume.
    checks = unless_operator_or_admitter(*_queue_checks(), only_if=f"{CREATING} || variables.isAdmitted")
    return policies + guard(
        "queued-custom-jobs", writes, from_untrusted(inputs), checks, inputs, variables, **selectors
    )


def _admission_checks() -> list[Check]:
    """Protect what a start wrote into the templates, and the children that an admitted job has."""
    may_lack = "(variables.waits || !variables.wasAdmitted)"
    is_unchanged = "variables.oldAdmissions.exists(before, admission in before)"
    old_controllers = controllers_of("oldObject")
    # An autoscaler changes the counts of the cluster that an elastic RayJob or RayService has made.
    is_scaled = (
        f"{_is_elastic('oldObject')} && {old_controllers}[0].apiVersion == object.apiVersion"
        " && variables.templates == variables.oldTemplates && variables.waits == variables.waited"
    )
    return [
        (
            (
                "variables.admissions.all(each, each.all(admission,"
                f" (size(admission) == 0 && {may_lack}) || {is_unchanged}))"
                " || (variables.wasAdmitted && variables.byOwnOperator)"
            ),
            (
                f"{ONLY_WE} the annotation {keys.WORKLOAD} in a pod template; a running job that has "
                "it cannot get new templates, nor other marks, nodeSelectors, tolerations or scheduling gates"
            ),
        ),
        (
            (
                f"!variables.wasAdmitted || !{HAD_CUSTOM_CONTROLLER} || variables.byOwnOperator"
                f" || ({controllers_of('object')} == {old_controllers}"
                f" && (!({_SPEC_CHANGED}) || ({is_scaled})))"
            ),
            "this is part of an admitted job, so only that job's operator may change it",
        ),
    ]


def _queue_checks() -> list[Check]:
    return [
        (
            "variables.waits || !variables.waited",
            "a queued job is resumed when it is admitted, and not by hand",
        ),
        (
            (
                f"{CREATING} || !{names_queue('oldObject')} || {untouched('labels', [keys.QUEUE_NAME])}"
                f" || (variables.waited && {names_queue('object')})"
            ),
            f"a job cannot leave its queue: {keys.QUEUE_NAME} may only name another, while suspended",
        ),
        (
            f"{CREATING} || {_is_elastic('object')} == {_is_elastic('oldObject')}",
            f"the annotation {keys.ELASTIC_JOB} of a queued job cannot change",
        ),
    ]


def child_job_guard(inputs: Inputs) -> list[Json]:
    """Keep a Job that runs on a custom job's Workload within it. We do not follow such a Job."""
    if Switch.CUSTOM_KINDS not in inputs.switches:
        return []
    is_admitted = f"{entry('oldObject.spec.template', 'annotations', keys.WORKLOAD)}.hasValue()"
    check = (
        (
            f"{controllers_of('object')} == {controllers_of('oldObject')}"
            " && object.spec.parallelism <= oldObject.spec.parallelism"
            " && (object.spec.?suspend.orValue(false) || !oldObject.spec.?suspend.orValue(false))"
        ),
        "this is part of an admitted job, so only that job's operator may resume, enlarge or detach it",
    )
    is_child = has_controller_among("oldObject", inputs.custom_kinds)
    when = f"{is_admitted} && {is_child} && {from_untrusted(inputs)}"
    matches = rule(JOBS.api_version, ["jobs", "jobs/status"], ["UPDATE"])
    return guard("child-jobs", [matches], when, unless_operator_or_admitter(check), inputs)


def replica_template_guard(inputs: Inputs) -> list[Json]:
    """Keep the templates that Kubernetes' replica controllers copy from passing for an operator's."""
    if Switch.CUSTOM_KINDS not in inputs.switches:
        return []
    groups = leaderworkerset.KIND
    by_groups_operator = operates(repr(groups.group), repr(groups.plural))
    parent = entry("object.spec.template", "annotations", keys.SUSPENDING_PARENT)
    is_unmarked = untouched("annotations", [keys.WORKLOAD], ".spec.template")
    checks = unless_operator_or_admitter(
        (
            f"{is_unmarked} || {sent_by('deployment-controller')} || variables.byGroupsOperator",
            f"{ONLY_WE} the annotation {keys.WORKLOAD} in a pod template",
        ),
        (
            (
                f"{parent}.orValue('') != '{groups.framework}' || variables.byGroupsOperator"
                " || (oldObject != null && object.spec.template == oldObject.spec.template)"
            ),
            "only the operator of LeaderWorkerSets may make pods for their groups",
        ),
    )
    matches = rule(DEPLOYMENTS.api_version, ["deployments", "replicasets", "statefulsets"], WRITES)
    variables = {"byGroupsOperator": by_groups_operator}
    return guard("replica-templates", [matches], from_untrusted(inputs), checks, inputs, variables)


GUARDS = (custom_job_guard, child_job_guard, replica_template_guard)


def _hook(
    name: str, inputs: Inputs, path: str, rules: Sequence[Json], when: dict[str, str], *, fail_closed: bool
) -> Json:
    selector = {"matchExpressions": inputs.queued_namespaces}
    return webhook(
        f"{name}.queues",
        inputs.target,
        path,
        rules,
        fail_closed=fail_closed,
        when=when,
        namespaceSelector=selector,
    )


def _not_by_us(inputs: Inputs) -> str:
    return f"request.userInfo.username != 'system:serviceaccount:{inputs.target.namespace}:{SERVICE_ACCOUNT}'"


def _queued(inputs: Inputs, root: str) -> str:
    return "true" if Switch.QUEUES_UNLABELLED in inputs.switches else names_queue(root)


def _is_elastic(root: str) -> str:
    return f"({entry(root, 'annotations', keys.ELASTIC_JOB)}.orValue('') == 'true')"


def _waits(inputs: Inputs, root: str) -> str:
    return f"[dyn({root})].exists(job, {', '.join(inputs.waits_terms)})"


def _templates(inputs: Inputs, root: str) -> str:
    """Write the CEL for all the pod templates that the object has, as a list of lists."""
    lists = f"[dyn({root})].map(job, {', '.join(inputs.templates_terms)})[0]"
    return f"{lists}.map(each, each.filter(template, dyn(template) != null && size(template) > 0))"


def _admissions(templates: str) -> str:
    """Write the CEL that turns each template into what a start wrote there, or an empty list.

    An AppWrapper keeps these fields side by side, with no `metadata` and `spec` around them.
    """
    metadata, spec = "t[?'metadata'].orValue(t)", "t[?'spec'].orValue(t)"
    workload = f"{metadata}[?'annotations'][?'{keys.WORKLOAD}']"
    parts = (
        f"{workload}.value()",
        f"{metadata}[?'annotations'][?'{elastic.SLICE_NAME}'].orValue('')",
        f"{metadata}[?'labels'][?'{keys.POD_SET}'].orValue('')",
        f"{spec}[?'nodeSelector'].orValue({{}})",
        f"{spec}[?'tolerations'].orValue([])",
        *(
            f"{spec}[?'schedulingGates'].orValue([]).exists(gate, gate.name == '{gate}')"
            for gate in (elastic.GATE, keys.TOPOLOGY_GATE)
        ),
    )
    admission = f"[{', '.join(f'dyn({part})' for part in parts)}]"
    return f"{templates}.map(each, each.map(t, {workload}.hasValue() ? {admission} : []))"
