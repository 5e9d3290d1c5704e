"""Finding what `explain` is asked about, with its pods and its Workload, in its own namespace alone."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from extender.jobs.framework.group_keys import group_of
from extender.jobs.framework.kind import Kind
from extender.jobs.framework.metadata import controller_of, is_deleting, owners_of, prebuilt_workload_of
from extender.jobs.framework.scope import Scope
from extender.jobs.kinds.deployment import TEMPLATE_HASH, deployment_of
from extender.kube.client import Client
from extender.kube.errors import ForbiddenError, NotFoundError
from extender.kube.resources import DEPLOYMENTS, EVENTS, JOBS, PODS, STATEFUL_SETS, WORKLOADS, Resource
from extender.queueing import keys
from extender.sync.kinds import resource_of
from extender.values.conditions import is_true
from extender.values.objects import Json, Key, annotations_of, key_of, labels_of

_SHORT_NAMES = {"po": PODS, "deploy": DEPLOYMENTS, "sts": STATEFUL_SETS, "wl": WORKLOADS, "kwl": WORKLOADS}


class Target(NamedTuple):
    namespace: str
    name: str
    kind: str = ""  # as kubectl spells kinds. Empty: any.


@dataclass
class Subject:
    obj: Json
    pods: list[Json]  # unfinished. Of those without a node, the newest is first.
    workload: Json | None
    old_replicas: list[str]  # the UIDs of the running pods that a rollout is to replace with its waiting one
    warning: str  # its latest Warning event
    kind: Kind | None  # if it is of a custom kind


def resources_named(kind: str, scope: Scope) -> list[Resource]:
    """List the kinds of this name or, for none, all of them in the order in which they are tried."""
    custom = [resource_of(each) for each in scope.kinds.values() if each.is_custom]
    name = kind.lower().partition(".")[0]
    return [
        each
        for each in (JOBS, *custom, PODS, WORKLOADS, DEPLOYMENTS, STATEFUL_SETS)
        if name in ("", each.kind.lower(), each.plural) or _SHORT_NAMES.get(name) == each
    ]


async def find_subject(client: Client, target: Target, scope: Scope) -> Subject:
    obj = await _find_object(client, target, scope)
    workloads = (
        [obj] if obj["kind"] == WORKLOADS.kind else await readable(client, WORKLOADS, target.namespace)
    )
    candidates = await _pods_near(client, obj)
    if obj["kind"] == DEPLOYMENTS.kind:
        pods = [pod for pod in candidates if deployment_of(pod) == target.name and not is_deleting(pod)]
        waiting = [pod for pod in pods if not pod["spec"].get("nodeName")]
        workload = _workload_of(waiting[0] | {"kind": PODS.kind}, workloads, scope) if waiting else None
    else:
        workload = _workload_of(obj, workloads, scope)
        pods = [pod for pod in candidates if _is_part_of(pod, obj, workload, scope)]
    selector = f"involvedObject.uid={obj['metadata']['uid']},type=Warning"
    events = await readable(client, EVENTS, target.namespace, fieldSelector=selector)
    latest = max(events, key=lambda event: event["metadata"]["creationTimestamp"], default={})
    kind = scope.kind_of(obj)
    custom_kind = kind if kind and kind.is_custom else None
    return Subject(
        obj, pods, workload, _old_replicas(pods, candidates), latest.get("message", ""), custom_kind
    )


async def readable(client: Client, resource: Resource, namespace: str, **query: str) -> list[Json]:
    """List a namespace's objects, or none if the caller may not, or the cluster lacks the kind."""
    with suppress(ForbiddenError, NotFoundError):
        return await client.items(resource, namespace, **query)
    return []


async def _pods_near(client: Client, obj: Json) -> list[Json]:
    """List the unfinished pods that could be the object's or its old replicas, newest first.

    A namespace can have tens of thousands, so no more are listed than the object calls for.
    """
    namespace, spec = key_of(obj).namespace, obj.get("spec") or {}
    if obj["kind"] == PODS.kind:
        pods = (
            await readable(client, PODS, namespace, labelSelector=TEMPLATE_HASH) if deployment_of(obj) else []
        )
        pods = pods or [obj]
    elif obj["kind"] == WORKLOADS.kind and is_waiting(obj):
        is_replica = any(
            TEMPLATE_HASH in labels_of(each.get("template") or {}) for each in spec.get("podSets") or ()
        )
        pods = await readable(client, PODS, namespace, labelSelector=TEMPLATE_HASH) if is_replica else []
    else:
        is_custom = "." in obj["apiVersion"]
        labels = {} if is_custom else (spec.get("selector") or {}).get("matchLabels") or {}
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        pods = await readable(client, PODS, namespace, labelSelector=selector)
    unfinished = [pod for pod in pods if pod["status"]["phase"] not in ("Succeeded", "Failed")]
    return sorted(unfinished, key=lambda pod: pod["metadata"]["creationTimestamp"], reverse=True)


async def _find_object(client: Client, target: Target, scope: Scope) -> Json:
    """Find the first object of this name. A parent goes before its child."""
    resources = resources_named(target.kind, scope)
    if not resources:
        raise NotFoundError(404, f"{target.kind} is no kind that vgpu-extender queues")
    found, refusals = [], {}
    for resource in resources:
        try:
            obj = await client.find(resource, Key(target.namespace, target.name))
        except ForbiddenError as error:
            refusals[resource] = error
            continue
        if obj is not None:
            if (controller_of(obj) or {}).get("name") != target.name:
                return obj
            found.append(obj)
    if found:
        return found[0]
    # A job of a kind that the caller may not read is still known by its Workload.
    unreadable = {(resource.kind, target.name) for resource in refusals}
    workloads = await readable(client, WORKLOADS, target.namespace) if refusals else []
    owned = [each for each in workloads if any((o["kind"], o["name"]) in unreadable for o in owners_of(each))]
    if owned:
        return min(owned, key=_least_settled_first) | {
            "apiVersion": WORKLOADS.api_version,
            "kind": WORKLOADS.kind,
        }
    if len(refusals) == len(resources):
        raise refusals.get(PODS) or refusals[resources[0]]
    what = resources[0].kind if target.kind else "job, pod or Workload"
    raise NotFoundError(404, f"found no {what} {target.name} in namespace {target.namespace}")


def _is_owned(obj: Json, uids: set[str]) -> bool:
    return any(owner["uid"] in uids for owner in owners_of(obj))


def _is_part_of(pod: Json, obj: Json, workload: Json | None, scope: Scope) -> bool:
    uid = obj["metadata"]["uid"]
    if obj["kind"] == PODS.kind:
        return bool(pod["metadata"]["uid"] == uid)
    if obj["kind"] in (JOBS.kind, STATEFUL_SETS.kind) and "." not in obj["apiVersion"]:
        return _is_owned(pod, {uid})
    return workload is not None and (
        _runs_on(pod, workload, scope) or _is_owned(workload, {pod["metadata"]["uid"]})
    )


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
    return min(own, key=_least_settled_first, default=None)


def _least_settled_first(workload: Json) -> tuple[bool, bool]:
    return is_true(workload, "Finished"), not is_waiting(workload)


def is_waiting(workload: Json) -> bool:
    return not (workload.get("status") or {}).get("admission") and not is_true(workload, "Finished")


def _old_replicas(pods: list[Json], all_pods: list[Json]) -> list[str]:
    new = next((pod for pod in pods if not pod["spec"].get("nodeName")), None)
    if new is None or not (deployment := deployment_of(new)):
        return []
    return [
        pod["metadata"]["uid"]
        for pod in all_pods
        if deployment_of(pod) == deployment
        and controller_of(pod) != controller_of(new)
        and pod["metadata"]["creationTimestamp"] <= new["metadata"]["creationTimestamp"]
        and pod["spec"].get("nodeName")
        and not is_deleting(pod)
    ]
