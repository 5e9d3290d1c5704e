"""Where a pod or a job stands. What its own namespace tells comes first, since a tenant can read no more."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from extender.config.settings import Settings
from extender.inspection.listed_cluster import ListedCluster, list_cluster
from extender.inspection.obstacles import Fact, place_among, pod_obstacles, workload_obstacles
from extender.inspection.reserved import awaits_admission, what_it_awaits
from extender.inspection.wording import counted, describe_instance, some
from extender.jobs.framework.group_keys import group_of
from extender.jobs.framework.kind import Kind
from extender.jobs.framework.metadata import controller_of, owners_of, prebuilt_workload_of, queue_of
from extender.jobs.framework.scope import Scope
from extender.kube.client import Client
from extender.kube.errors import ForbiddenError, NotFoundError
from extender.kube.resources import EVENTS, JOBS, PODS, WORKLOADS
from extender.modes import mode_for
from extender.queueing import keys
from extender.queueing.model.templates import TemplateReader
from extender.queueing.model.workloads import read_templates, read_workload
from extender.sync.kinds import resource_of
from extender.sync.pods import read_pod
from extender.values.conditions import find_condition, is_true
from extender.values.objects import Json, Key, annotations_of, key_of
from extender.values.paths import value_at


@dataclass
class _Subject:
    obj: Json
    pods: list[Json]  # unfinished
    workload: Json | None
    neighbours: list[Json]  # the Workloads of its namespace
    warning: str  # its latest Warning event
    kind: Kind | None  # if it is of a custom kind


async def explain(client: Client, settings: Settings, key: Key) -> list[Fact]:
    subject = await _find(client, key, Scope(settings.queueing, ""))
    listed, note = None, []
    if _is_waiting(subject.workload) or any(not pod["spec"].get("nodeName") for pod in subject.pods):
        try:
            listed = await list_cluster(client, settings)
        except ForbiddenError:
            text = f"you may not read the whole cluster, so this is what namespace {key.namespace} records"
            note = [Fact("Note", text)]
    return [Fact(subject.obj["kind"], str(key)), *_facts(subject, settings, listed), *note]


async def _find(client: Client, key: Key, scope: Scope) -> _Subject:
    obj = await _find_object(client, key, scope)
    uid, kind = obj["metadata"]["uid"], scope.kind_of(obj)
    custom_kind = kind if kind and kind.is_custom else None
    workloads, events = [], []
    with suppress(ForbiddenError, NotFoundError):
        workloads = await client.items(WORKLOADS, key.namespace)
    workload = _workload_of(obj, workloads, scope)
    pods = [obj] if obj["kind"] == PODS.kind else []
    with suppress(ForbiddenError):
        if custom_kind and workload:
            pods = [p for p in await client.items(PODS, key.namespace) if _runs_on(p, workload, scope)]
        elif obj["kind"] == JOBS.kind:
            pods = [p for p in await client.items(PODS, key.namespace) if _is_owned(p, {uid})]
    with suppress(ForbiddenError):
        selector = f"involvedObject.uid={uid},type=Warning"
        events = await client.items(EVENTS, key.namespace, fieldSelector=selector)
    latest = max(events, key=lambda event: event["metadata"]["creationTimestamp"], default={})
    unfinished = [pod for pod in pods if pod["status"]["phase"] not in ("Succeeded", "Failed")]
    return _Subject(obj, unfinished, workload, workloads, latest.get("message", ""), custom_kind)


async def _find_object(client: Client, key: Key, scope: Scope) -> Json:
    """Find a Job of this name, else a custom job, a pod or a Workload. A parent goes before its child."""
    custom = [resource_of(kind) for kind in scope.kinds.values() if kind.is_custom]
    found, refusals = [], {}
    for resource in (JOBS, *custom, PODS, WORKLOADS):
        try:
            obj = await client.find(resource, key)
        except ForbiddenError as error:
            refusals[resource] = error
            continue
        if obj is not None:
            if (controller_of(obj) or {}).get("name") != key.name:
                return obj
            found.append(obj)
    if found:
        return found[0]
    if {JOBS, PODS, WORKLOADS} <= refusals.keys():
        raise refusals[PODS]
    missing = f"found no Job, pod or Workload {key.name} in namespace {key.namespace}, and no custom job"
    raise NotFoundError(404, missing)


def _is_owned(obj: Json, uids: set[str]) -> bool:
    return any(owner["uid"] in uids for owner in owners_of(obj))


def _runs_on(pod: Json, workload: Json, scope: Scope) -> bool:
    if scope.place_in_group(pod):
        return scope.job_of_pod(pod) == scope.job_of_workload(workload)
    return annotations_of(pod).get(keys.WORKLOAD) == key_of(workload).name


def _workload_of(obj: Json, workloads: list[Json], scope: Scope) -> Json | None:
    """Find the Workload that an object runs on or waits for. Of several, one that waits says the most."""
    if obj["kind"] == WORKLOADS.kind:
        return obj
    uids = {obj["metadata"]["uid"], (controller_of(obj) or obj["metadata"])["uid"]}
    names = annotations_of(obj).get(keys.WORKLOAD), group_of(obj), prebuilt_workload_of(obj)
    if obj["kind"] == PODS.kind and scope.place_in_group(obj):
        own = [each for each in workloads if _runs_on(obj, each, scope)]
    else:
        own = [each for each in workloads if key_of(each).name in names or _is_owned(each, uids)]
    return min(own, key=lambda each: (is_true(each, "Finished"), not _is_waiting(each)), default=None)


def _admission(workload: Json) -> Json | None:
    return (workload.get("status") or {}).get("admission")


def _is_waiting(workload: Json | None) -> bool:
    return workload is not None and not _admission(workload) and not is_true(workload, "Finished")


def _facts(subject: _Subject, settings: Settings, listed: ListedCluster | None) -> Iterator[Fact]:
    obj, workload = subject.obj, subject.workload
    phase = (obj.get("status") or {}).get("phase")
    if subject.kind is not None and subject.kind.has_ended(obj):
        yield Fact("State", "ended")
        yield from _conditions(workload or {}, Finished="True")
        yield from _pods(subject, settings, listed) if subject.pods else ()
    elif ended := next((word for word in ("Complete", "Failed", "Finished") if is_true(obj, word)), None):
        yield Fact("State", f"ended ({ended})")
    elif phase in ("Succeeded", "Failed"):
        yield Fact("State", f"ended ({phase}) {obj['status'].get('message', '')}".strip())
    elif workload is not None and _is_waiting(workload):
        yield from _waiting(subject, workload, settings, listed)
    else:
        if workload is not None:
            yield from _past_the_queue(workload)
        elif queue_of(obj) and subject.kind is not None and subject.kind.runs_unmarked(obj):
            yield Fact("State", "it was started without a Workload, and runs outside its queue")
        elif queue := queue_of(obj):
            yield Fact("State", f"it names LocalQueue {queue}, but has no Workload that you can read")
        elif value_at(obj, (subject.kind and subject.kind.suspend_path) or ("spec", "suspend")):
            yield Fact("State", f"suspended, and in no queue: it lacks the label {keys.QUEUE_NAME}")
        yield from _pods(subject, settings, listed)


def _past_the_queue(workload: Json) -> Iterator[Fact]:
    """Explain a Workload that has quota, or has finished."""
    yield Fact("Workload", key_of(workload).name)
    admission = _admission(workload)
    if admission and awaits_admission(workload):
        yield Fact("State", f"has quota in ClusterQueue {admission['clusterQueue']}, but is not admitted yet")
        yield from what_it_awaits(workload)
    elif admission:
        yield Fact("State", f"admitted by ClusterQueue {admission['clusterQueue']}")
    yield from _conditions(workload, Evicted="True", Finished="True", ScaleUpPending="True")


def _conditions(workload: Json, **wanted: str) -> Iterator[Fact]:
    for kind, status in wanted.items():
        if (found := find_condition(workload, kind)) and found["status"] == status:
            yield Fact(kind if status == "True" else f"Not {kind.lower()}", found.get("message", ""))


def _waiting(
    subject: _Subject, obj: Json, settings: Settings, listed: ListedCluster | None
) -> Iterator[Fact]:
    """Explain a waiting Workload: by judging it if the cluster could be listed, else by its status."""
    templates = TemplateReader(settings.devices)
    own = read_workload(obj, read_templates(obj, templates), settings.queueing)
    yield Fact("Workload", own.key.name)
    if not obj["spec"].get("active", True):
        yield Fact("State", "deactivated: set the Workload's spec.active to true to queue it again")
        yield from _conditions(obj, Evicted="True")
        return
    yield Fact("State", f"waiting in LocalQueue {own.queue.name}")
    yield from _conditions(obj, Evicted="True", Requeued="False")
    if at := ((obj.get("status") or {}).get("requeueState") or {}).get("requeueAt"):
        yield Fact("Backoff", f"it is not tried before {at}")
    if listed is not None and (entry := listed.queues.entries.get(own.key)) and entry.workload.waiting:
        yield from workload_obstacles(listed, entry.workload)
        return
    fellows = [
        read_workload(each, read_templates(each, templates), settings.queueing) for each in subject.neighbours
    ]
    fellows = [each for each in fellows if each.queue == own.queue]
    yield place_among(own, (each for each in fellows if each.waiting), f"in LocalQueue {own.queue.name}")
    written = (find_condition(obj, "QuotaReserved") or {}).get("message")
    yield Fact("Short", written or "no reason is recorded: it has not been tried yet")
    if admitted := [each.key for each in fellows if each.admission]:
        yield Fact("Using quota", some(admitted))


def _pods(subject: _Subject, settings: Settings, listed: ListedCluster | None) -> Iterator[Fact]:
    """Say where the bound pods run, and why the first unbound one has no node."""
    bound = [pod for pod in subject.pods if pod["spec"].get("nodeName")]
    unbound = [pod for pod in subject.pods if not pod["spec"].get("nodeName")]
    if bound:
        yield Fact("Placed", some(_whereabouts(pod, settings) for pod in bound))
    if not unbound:
        if subject.warning and not bound:
            yield Fact("Warning", subject.warning)
        return
    pod = unbound[0]
    yield Fact("Unplaced", f"{counted(len(unbound), 'pod')}: {some(key_of(each).name for each in unbound)}")
    names, own_gates = (
        [gate["name"] for gate in pod["spec"].get("schedulingGates") or ()],
        mode_for(settings).gates,
    )
    if gates := [name for name in names if name not in own_gates]:
        yield Fact("Blocked", f"by the scheduling gate {some(gates)}")
        return
    if listed is not None:
        yield from pod_obstacles(listed, pod)
    written = (find_condition(pod, "PodScheduled") or {}).get("message")
    written = (subject.warning or written) if pod["spec"].get("schedulingGates") else written
    yield Fact("Last attempt", written or f"none: is the scheduler {pod['spec']['schedulerName']} running?")


def _whereabouts(obj: Json, settings: Settings) -> str:
    pod = read_pod(key_of(obj), obj, settings.devices, settings.profiles)
    usage = pod.booking.usage if pod.booking else ()
    cards = ""
    for use in usage:
        cards += f"; {use.memory_mib} MiB and {use.cores} cores of {use.uuid}"
        cards += f" as {some(map(describe_instance, use.instances))}" if use.instances else ""
    return f"{pod.key.name} on node {pod.node} ({obj['status']['phase']}{cards})"
