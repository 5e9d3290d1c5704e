"""The checks of `doctor` on the objects of custom kinds that name a queue."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator

from extender.answers.wording import some
from extender.inspection.findings import Finding, blocker, warning
from extender.inspection.survey import Survey, is_finished
from extender.inspection.unqueued_checks import KEEP_KUEUE, why_namespace_is_left_out
from extender.jobs.framework.kind import Kind
from extender.jobs.framework.metadata import controller_of, is_deleting, owners_of, queue_of
from extender.kube.errors import ApiError, ForbiddenError
from extender.kube.optional_informer import TolerantInformer
from extender.kube.resources import Resource
from extender.queueing.keys import GROUP, QUEUE_NAME
from extender.sync.kinds import informer_of
from extender.values.objects import Json, Key, key_of
from extender.webhooks.unknown_kinds import advice_for


def queued_kinds(survey: Survey) -> Iterator[Finding]:
    """Find what we could not queue, or would leave outside its queue, of the kinds that are turned on."""
    if survey.jobs is None:
        return
    for informer in survey.informers:
        if isinstance(informer, TolerantInformer) and informer.failure is not None:
            text = f"cannot list {informer.resource.plural}: {informer.failure}"
            yield blocker("job kinds", text, "Check its CRD and its operator, or your own rights.")
    for kind in survey.jobs.scope.kinds.values():
        if kind.is_custom:
            yield from _objects_of(survey, kind)


def _objects_of(survey: Survey, kind: Kind) -> Iterator[Finding]:
    jobs, informer = survey.jobs, informer_of(survey.informers, kind)
    left_out: dict[str, list[Key]] = defaultdict(list)
    running = []
    for key in sorted(informer):
        obj = informer.get(key)
        if jobs is None or obj is None or not queue_of(obj) or kind.has_ended(obj) or is_deleting(obj):
            continue
        if not survey.is_in_pool(key.namespace) or kind.is_exempt(obj):
            continue
        if jobs.runs_on_others_workload(kind.name, obj) or jobs.has_workload(kind.name, obj):
            continue
        if reason := why_namespace_is_left_out(survey, jobs.scope, key.namespace):
            left_out[reason].append(key)
        elif kind.runs_unmarked(obj):
            running.append(key)
    for reason, keys in left_out.items():
        advice = "Change Kueue's Configuration, move them, or take their queue label off."
        yield blocker("unqueued", f"we would not queue the {kind.kind} {some(keys)}: {reason}", advice)
    if running:
        text = f"the {kind.kind} {some(running)} was started without its queue, and is not charged"
        yield warning("unqueued", text, "It runs on. To have it queued, create it again.")


async def other_kinds(survey: Survey) -> AsyncIterator[Finding]:
    """Find the objects of kinds that we do not queue, if they name a queue and no Workload shows them."""
    sync, jobs = survey.listed.sync, survey.jobs
    if jobs is None or sync is None:
        return
    with_workload = {
        owner["uid"]
        for workload in survey.unfinished_workloads()
        for owner in owners_of(sync.workloads.get(workload.key) or {"metadata": {}})
    }
    handled = {(kind.api_version, kind.kind) for kind in jobs.scope.kinds.values()}
    for resource in _other_resources(survey.crds, handled | jobs.scope.external_frameworks):
        try:
            labelled = await survey.client.items(resource, labelSelector=QUEUE_NAME)
        except ForbiddenError:
            raise
        except ApiError as error:
            yield warning("job kinds", f"cannot list {resource.plural}: {error}", "Check its CRD.")
            continue
        found = [
            obj
            for obj in labelled
            if survey.is_in_pool(key_of(obj).namespace) and obj["metadata"]["uid"] not in with_workload
        ]
        advice = f"Take the label off, or {advice_for(resource.api_version, resource.kind)}, or {KEEP_KUEUE}"
        if unfinished := [key_of(obj) for obj in found if not is_finished(obj) and not controller_of(obj)]:
            yield blocker("job kinds", f"we would not queue the {resource.kind} {some(unfinished)}", advice)
        elif finished := [key_of(obj) for obj in found if is_finished(obj)]:
            text = f"we would not queue the next {resource.kind} like {some(finished)}"
            yield warning("job kinds", text, advice)


def _other_resources(crds: list[Json], handled: set[tuple[str, str]]) -> Iterator[Resource]:
    """Yield each namespaced custom kind of which no version is handled."""
    for spec in (crd["spec"] for crd in crds):
        served = sorted((each for each in spec["versions"] if each["served"]), key=lambda v: not v["storage"])
        versions, names = [f"{spec['group']}/{each['name']}" for each in served], spec["names"]
        if spec["scope"] != "Namespaced" or spec["group"] == GROUP or not versions:
            continue
        if not any((version, names["kind"]) in handled for version in versions):
            yield Resource(versions[0], names["kind"], names["plural"])
