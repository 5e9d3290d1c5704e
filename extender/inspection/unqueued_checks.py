"""The checks of `doctor` on work that names a queue, and that nobody would queue."""

from collections import defaultdict
from collections.abc import Iterator

from extender.answers.wording import some
from extender.inspection.findings import Finding, blocker, warning
from extender.inspection.survey import Survey, Work
from extender.jobs.framework.metadata import controller_of, owners_of, queue_of
from extender.jobs.framework.registry import KUBERNETES_KINDS
from extender.jobs.framework.scope import POD, Scope, workload_of_ancestor
from extender.queueing.keys import MANAGED
from extender.sync.peers import KUEUE
from extender.values.objects import Key, labels_of

_FRAMEWORKS = {kind.kind: kind.framework for kind in KUBERNETES_KINDS}
KEEP_KUEUE = "keep Kueue and set queueing.enabled: false."


def own_kinds(survey: Survey) -> Iterator[Finding]:
    """Find the work of kinds that we support, which the settings would leave unqueued."""
    labelled = [work for work in survey.work() if work.kind in _FRAMEWORKS and queue_of(work.object)]
    if survey.jobs is None:
        if labelled and not survey.peer_signs[KUEUE] and not survey.registrations_of(KUEUE):
            text = (
                f"queueing is off and Kueue does not run, so nobody queues {some(w.name for w in labelled)}"
            )
            yield blocker("unqueued", text, "Start Kueue, or set queueing.enabled: true.")
        return
    scope = survey.jobs.scope
    left_out: dict[str, list[str]] = defaultdict(list)
    slipped_by = []
    for work in labelled:
        if survey.jobs.runs_on_others_workload(work.kind, work.object):
            continue
        if reason := _why_left_out(survey, scope, work):
            left_out[reason].append(work.name)
        elif (
            work.kind == POD
            and MANAGED not in labels_of(work.object)
            and not workload_of_ancestor(work.object)
        ):
            slipped_by.append(work.name)
    for reason, names in left_out.items():
        advice = "Change Kueue's Configuration, move them, or take their queue label off."
        yield blocker("unqueued", f"we would not queue {some(names)}: {reason}", advice)
    if slipped_by:
        text = f"these name a queue, but were started without it and are not charged: {some(slipped_by)}"
        yield warning("unqueued", text, "They run on. To have them queued, create them again.")


def why_namespace_is_left_out(survey: Survey, scope: Scope, namespace: str) -> str:
    if namespace in scope.exempt.values:
        return f"nothing is queued in the namespace {namespace}"
    if not scope.covers(namespace, survey.namespace_labels(namespace)):
        return f"managedJobsNamespaceSelector does not select the namespace {namespace}"
    return ""


def _why_left_out(survey: Survey, scope: Scope, work: Work) -> str:
    if reason := why_namespace_is_left_out(survey, scope, work.namespace):
        return reason
    pods_are_queued = queue_of(work.next_pod) and scope.handles(POD, work.next_pod)
    if not scope.handles(work.kind, work.object) and not pods_are_queued:
        return f"integrations.frameworks lacks {_FRAMEWORKS[work.kind]}"
    return ""


def workloads(survey: Survey) -> Iterator[Finding]:
    """Find the Workloads of jobs that Kueue starts and stops today, and that we would not."""
    sync = survey.listed.sync
    if survey.jobs is None or sync is None:
        return
    scope = survey.jobs.scope
    kinds: dict[str, list[Key]] = defaultdict(list)
    outside_pool = []
    for workload in survey.listed.workloads:
        obj = sync.workloads.get(workload.key)
        if obj is None or not workload.has_pods or not (workload.waiting or workload.admission):
            continue
        owner = controller_of(obj) or owners_of(obj)[0]
        if (owner["apiVersion"], owner["kind"]) in scope.external_frameworks:
            continue  # Its own controller starts and stops it.
        if not survey.is_in_pool(workload.key.namespace):
            outside_pool.append(workload.key)
        elif scope.job_of_workload(obj) is None:
            kinds[f"{owner['kind']} ({owner['apiVersion']})"].append(workload.key)
    for kind, keys in kinds.items():
        text = f"we would neither start nor stop the {kind} of Workloads {some(keys)}"
        yield blocker("job kinds", text, f"Have that kind queued, or let them finish, or {KEEP_KUEUE}")
    if outside_pool:
        text = (
            f"we queue only the pool, and only once Kueue stops. That abandons Workloads {some(outside_pool)}"
        )
        yield blocker("unqueued", text, f"Add their namespaces to the pool, or {KEEP_KUEUE}")
