"""The checks of `doctor` on work that names a queue, and that nobody would queue."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator

from extender.inspection.findings import Finding, blocker, warning
from extender.inspection.survey import Survey, Work, is_finished
from extender.inspection.wording import some
from extender.jobs.framework.metadata import controller_of, owners_of, queue_of
from extender.jobs.framework.scope import KINDS, POD, Scope
from extender.kube.resources import JOBS, Resource
from extender.queueing.keys import MANAGED, QUEUE_NAME
from extender.sync.peers import KUEUE
from extender.values.objects import Json, Key, key_of, labels_of

_FRAMEWORKS = {kind.kind: kind.framework for kind in KINDS}
# The API groups of the other kinds that Kueue queues.
_OTHER_GROUPS = (
    "jobset.x-k8s.io",
    "kubeflow.org",
    "leaderworkerset.x-k8s.io",
    "ray.io",
    "sparkoperator.k8s.io",
    "trainer.kubeflow.org",
    "workload.codeflare.dev",
)
_KEEP_KUEUE = "keep Kueue and set queueing.enabled: false."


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
        if _runs_on_parents_workload(survey, scope, work):
            continue
        if reason := _why_left_out(survey, scope, work):
            left_out[reason].append(work.name)
        elif work.kind == POD and MANAGED not in labels_of(work.object):
            slipped_by.append(work.name)
    for reason, names in left_out.items():
        advice = "Change Kueue's Configuration, move them, or take their queue label off."
        yield blocker("unqueued", f"we would not queue {some(names)}: {reason}", advice)
    if slipped_by:
        text = f"these name a queue, but were started without it and are not charged: {some(slipped_by)}"
        yield warning("unqueued", text, "They run on. To have them queued, create them again.")


def _runs_on_parents_workload(survey: Survey, scope: Scope, work: Work) -> bool:
    if scope.external_parent(work.kind, work.object):
        return True
    owner = controller_of(work.object)
    if owner is None or owner["kind"] != JOBS.kind:
        return False
    parent = survey.informers.of(JOBS).get(Key(work.namespace, owner["name"]))
    return parent is None or scope.asks_for_queue(parent) or bool(scope.external_parent(JOBS.kind, parent))


def _why_left_out(survey: Survey, scope: Scope, work: Work) -> str:
    if work.namespace in scope.exempt.values:
        return f"nothing is queued in the namespace {work.namespace}"
    if not scope.covers(work.namespace, survey.namespace_labels(work.namespace)):
        return f"managedJobsNamespaceSelector does not select the namespace {work.namespace}"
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
        yield blocker("job kinds", text, f"Let them finish and stop using that kind, or {_KEEP_KUEUE}")
    if outside_pool:
        text = (
            f"we queue only the pool, and only once Kueue stops. That abandons Workloads {some(outside_pool)}"
        )
        yield blocker("unqueued", text, f"Add their namespaces to the pool, or {_KEEP_KUEUE}")


async def other_kinds(survey: Survey) -> AsyncIterator[Finding]:
    """Find the objects of kinds that we lack, if they name a queue and no Workload shows them."""
    sync = survey.listed.sync
    if survey.jobs is None or sync is None:
        return
    with_workload = {
        owner["uid"]
        for workload in survey.unfinished_workloads()
        for owner in owners_of(sync.workloads.get(workload.key) or {"metadata": {}})
    }
    for resource in _other_resources(survey.crds):
        if (resource.api_version, resource.kind) in survey.jobs.scope.external_frameworks:
            continue
        found = [
            obj
            for obj in await survey.client.items(resource, labelSelector=QUEUE_NAME)
            if survey.is_in_pool(key_of(obj).namespace) and obj["metadata"]["uid"] not in with_workload
        ]
        advice = f"Stop using that kind, or {_KEEP_KUEUE}"
        if unfinished := [key_of(obj) for obj in found if not is_finished(obj) and not controller_of(obj)]:
            yield blocker("job kinds", f"we would not queue the {resource.kind} {some(unfinished)}", advice)
        elif finished := [key_of(obj) for obj in found if is_finished(obj)]:
            text = f"we would not queue the next {resource.kind} like {some(finished)}"
            yield warning("job kinds", text, advice)


def _other_resources(crds: list[Json]) -> Iterator[Resource]:
    for spec in (crd["spec"] for crd in crds):
        served = sorted((each for each in spec["versions"] if each["served"]), key=lambda v: not v["storage"])
        if spec["group"] in _OTHER_GROUPS and served:
            names = spec["names"]
            yield Resource(f"{spec['group']}/{served[0]['name']}", names["kind"], names["plural"])
