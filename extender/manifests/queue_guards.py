"""The guards that keep work in its queue, and within what it is charged."""

from extender.jobs.framework import elastic
from extender.jobs.kinds import batch, leaderworkerset, pod
from extender.kube.resources import JOBS
from extender.manifests.cel import (
    BY_KUBELET,
    CREATING,
    controllers_of,
    entry,
    gated,
    has_controller_of_kind,
    names_queue,
    new_or_changed,
    operates,
    sent_by,
    untouched,
)
from extender.manifests.guard_policy import (
    BY_OPERATOR,
    ONLY_WE,
    WRITES,
    Check,
    from_untrusted,
    guard,
    unless_operator_or_admitter,
    unless_sender_may_admit,
)
from extender.manifests.inputs import Inputs, Switch
from extender.manifests.queue_webhooks import NAMES_QUEUE
from extender.manifests.registration import rule
from extender.queueing import keys
from extender.values.objects import Json

# The labels by which a Job or a LeaderWorkerSet knows its pods.
OWNER_LABELS = (
    "controller-uid",
    "batch.kubernetes.io/controller-uid",
    leaderworkerset.NAME_LABEL,
    leaderworkerset.GROUP_INDEX_LABEL,
)

_LIFTED_WHEN = {
    keys.ADMISSION_GATE: "is admitted",
    elastic.GATE: "is admitted",
    keys.TOPOLOGY_GATE: "has its domain",
}


def queued_pod_checks(inputs: Inputs) -> list[Check]:
    """Keep a pod from passing for admitted, lifting its own gate, or leaving its queue or its owner."""
    # The annotation is copied from a template, which has its own guard.
    copied = f"({sent_by('job-controller')} && {controllers_of('object')}.exists(o, o.kind == 'Job'))"
    if Switch.CUSTOM_KINDS in inputs.switches:
        copied += f" || {sent_by('replicaset-controller', 'statefulset-controller')} || {BY_OPERATOR}"
    unmanaged = f"{CREATING} || {entry('oldObject', 'labels', keys.MANAGED)}.orValue('') != 'true'"
    reassigning = sent_by(
        "generic-garbage-collector", "job-controller", "replicaset-controller", "statefulset-controller"
    )
    unadmitted = f"{CREATING} || !{entry('oldObject', 'annotations', keys.WORKLOAD)}.hasValue()"
    return [
        *_group_checks(inputs),
        (
            f"{untouched('annotations', [keys.WORKLOAD])} || ({CREATING} && ({copied}))",
            f"{ONLY_WE} the annotation {keys.WORKLOAD}, which marks a pod as admitted",
        ),
        *(
            (
                f"{CREATING} || !{gated('oldObject', gate)} || {gated('object', gate)}",
                f"the scheduling gate {gate} is lifted when the pod {when}, and not by hand",
            )
            for gate, when in _LIFTED_WHEN.items()
        ),
        (
            (
                f"{unmanaged} || ({untouched('labels', [keys.MANAGED])}"
                f" && {untouched('annotations', [keys.SUSPENDING_PARENT])}"
                f" && ({untouched('labels', [keys.QUEUE_NAME])}"
                f" || ({gated('object')} && {names_queue('object')})))"
            ),
            f"a pod cannot leave its queue: it keeps {keys.QUEUE_NAME} and the marks that we gave it",
        ),
        (
            # Its owner would replace it, and it would run on beyond the Workload's count.
            (
                f"{unadmitted} || ({untouched('labels', [keys.POD_SET, keys.MANAGED, *OWNER_LABELS])}"
                f" && {untouched('annotations', [elastic.SLICE_NAME])}"
                f" && ({controllers_of('object')} == {controllers_of('oldObject')} || {reassigning}))"
            ),
            f"an admitted pod keeps its controller, its controller-uid, and marks such as {keys.POD_SET}",
        ),
    ]


def _group_checks(inputs: Inputs) -> list[Check]:
    """Keep a pod of any size from taking a place in the group of a LeaderWorkerSet."""
    if Switch.CUSTOM_KINDS not in inputs.switches:
        return []
    groups = leaderworkerset.KIND
    is_in_group, was_in_group = (
        f"({entry(root, 'annotations', keys.SUSPENDING_PARENT)}.orValue('') == '{groups.framework}')"
        for root in ("object", "oldObject")
    )
    return [
        (
            (
                f"!{is_in_group} || {sent_by('statefulset-controller')}"
                f" || (oldObject != null && {was_in_group} && {untouched('labels', OWNER_LABELS)})"
                f" || {operates(repr(groups.group), repr(groups.plural))}"
            ),
            "only the operator of LeaderWorkerSets may put a pod into one of their groups",
        )
    ]


def _queued_pod_guard(inputs: Inputs) -> list[Json]:
    """Refuse a queued pod that is created without our gate.

    The webhook does not gate a pod that says it is a queued Job's or a kubelet's, so this checks the sender.
    """
    if pod.KIND.framework not in inputs.switches:
        return []
    # `queued_pod_checks` vouches for the mark of an admitted pod.
    is_admitted = f"{entry('object', 'annotations', keys.WORKLOAD)}.hasValue()"
    check = (
        (
            f"!{_asks(inputs, 'object')} || {gated('object')} || {is_admitted}"
            f" || {sent_by('job-controller')} || {BY_KUBELET}"
        ),
        f"a queued pod must start behind the scheduling gate {keys.ADMISSION_GATE}, unless its job makes it",
    )
    return _guard_of_queued("queued-pods", rule("v1", ["pods"]), [check], inputs)


def _job_template_guard(inputs: Inputs) -> list[Json]:
    """Keep a Job's template from marking its pods as admitted."""
    check = (
        untouched("annotations", [keys.WORKLOAD], ".spec.template"),
        f"{ONLY_WE} the annotation {keys.WORKLOAD} in a Job's template",
    )
    jobs = rule(JOBS.api_version, ["jobs"], WRITES)
    return guard("job-templates", [jobs], from_untrusted(inputs), unless_operator_or_admitter(check), inputs)


def _queued_job_guard(inputs: Inputs) -> list[Json]:
    """Keep a queued Job from being resumed by hand, from leaving its queue, and elastic if it is."""
    if batch.KIND.framework not in inputs.switches:
        return []
    is_elastic, was_elastic = (
        f"({entry(root, 'annotations', keys.ELASTIC_JOB)}.orValue('') == 'true')"
        for root in ("object", "oldObject")
    )
    queued = f"({_asks(inputs, 'object')} || (oldObject != null && {_asks(inputs, 'oldObject')}))"
    checks = [
        (
            (
                f"!{queued} || object.spec.?suspend.orValue(false)"
                " || (oldObject != null && !oldObject.spec.?suspend.orValue(false))"
            ),
            "spec.suspend: a queued Job is resumed when it is admitted, and not by hand",
        ),
        (
            (
                f"{CREATING} || !{names_queue('oldObject')} || {untouched('labels', [keys.QUEUE_NAME])}"
                f" || (oldObject.spec.?suspend.orValue(false) && {names_queue('object')})"
            ),
            f"a Job cannot leave its queue: {keys.QUEUE_NAME} may only name another, while suspended",
        ),
        (
            f"{CREATING} || {is_elastic} == {was_elastic}",
            f"the annotation {keys.ELASTIC_JOB} of a queued Job cannot change",
        ),
    ]
    writes = rule(JOBS.api_version, ["jobs", "jobs/status"], WRITES)
    # Most writes are the Job controller's, and change none of this.
    parts = ("metadata.?labels", "metadata.?annotations", "spec.?suspend")
    return _guard_of_queued("queued-jobs", writes, checks, inputs, only_if=new_or_changed(parts))


def _external_job_guard(inputs: Inputs) -> list[Json]:
    """Keep a Job that runs on another controller's Workload within it. We do not follow such a Job."""
    if Switch.EXTERNAL_FRAMEWORKS not in inputs.switches:
        return []
    is_external, was_external = (
        has_controller_of_kind(root, inputs.external_kinds) for root in ("object", "oldObject")
    )
    by_collector = sent_by("generic-garbage-collector")
    checks = unless_sender_may_admit(
        (
            f"{controllers_of('object')} == {controllers_of('oldObject')} || {by_collector}",
            "only an external framework's controller may take a Job into it, or out of it",
        ),
        (
            (
                "object.spec.parallelism <= oldObject.spec.parallelism"
                " && (object.spec.?suspend.orValue(false) || !oldObject.spec.?suspend.orValue(false))"
            ),
            "only an external framework's controller may resume its Job, or raise its parallelism",
        ),
    )
    matches = rule(JOBS.api_version, ["jobs", "jobs/status"], ["UPDATE"])
    when = f"({is_external} || {was_external}) && {from_untrusted(inputs)}"
    return guard("external-jobs", [matches], when, checks, inputs)


def _resize_guard(inputs: Inputs) -> list[Json]:
    """Keep a queued pod from outgrowing its charge in place. No sender is exempt: nothing would charge it."""
    marks = (("labels", keys.MANAGED), ("labels", keys.POD_SET), ("annotations", keys.WORKLOAD))
    queued = " || ".join(f"{entry('oldObject', section, key)}.hasValue()" for section, key in marks)
    tests = [
        f"object.spec.?{field}.orValue([]).all(new, oldObject.spec.?{field}.orValue([]).all(old,"
        f" new.name != old.name || {_no_request_rises('dyn(new)', 'dyn(old)')}))"
        for field in ("initContainers", "containers")
    ]
    tests.append(_no_request_rises("dyn(object.spec)", "dyn(oldObject.spec)"))
    message = "a queued pod's requests cannot be raised in place: its quota covers only the old ones"
    resizes = rule("v1", ["pods/resize"], ["UPDATE"])
    return guard("pod-resizes", [resizes], queued, [(" && ".join(tests), message)], inputs)


GUARDS = (_job_template_guard, _queued_job_guard, _queued_pod_guard, _external_job_guard, _resize_guard)


def _guard_of_queued(
    name: str, matches: Json, checks: list[Check], inputs: Inputs, only_if: str = ""
) -> list[Json]:
    """Build a guard that applies to queued objects only, and perhaps only if some CEL is true."""
    selectors: dict[str, Json] = {"namespaceSelector": {"matchExpressions": inputs.queued_namespaces}}
    if Switch.QUEUES_UNLABELLED not in inputs.switches:
        selectors["objectSelector"] = NAMES_QUEUE
    # The webhook judges an operator's new child. One that it has queued singly is ours to resume.
    is_admitted = f"{entry('dyn(object).?spec.?template', 'annotations', keys.WORKLOAD)}.hasValue()"
    waived = unless_operator_or_admitter(*checks, only_if=f"{CREATING} || {is_admitted}")
    when = f"{from_untrusted(inputs)} && {only_if}" if only_if else from_untrusted(inputs)
    return guard(name, [matches], when, waived, inputs, None, **selectors)


def _no_request_rises(new: str, old: str) -> str:
    """Compare the requests of two containers, or those of two pods as a whole."""
    now, before = (f"{each}.?resources.?requests.orValue({{}})" for each in (new, old))
    return (
        f"{now}.all(name, !quantity(string({now}[name]))"
        f".isGreaterThan(quantity(string({before}[?name].orValue('0')))))"
    )


def _asks(inputs: Inputs, root: str) -> str:
    """Test that the object is to be queued."""
    return "true" if Switch.QUEUES_UNLABELLED in inputs.switches else names_queue(root)
