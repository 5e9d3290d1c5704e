"""Emptying the cluster between tests, without waiting for controllers or finalizers."""

import time
from contextlib import suppress

from extender.kube import resources as r
from extender.kube.client import Client
from extender.kube.errors import ApiError, NotFoundError
from extender.kube.resources import Resource
from extender.sandbox.blocking import BlockingClient
from extender.values.objects import Json, Key, key_of, labels_of
from tests.harness.waiting import until

_RBAC = "rbac.authorization.k8s.io/v1"

_SYSTEM_NAMESPACES = ("default", "kube-system", "kube-public", "kube-node-lease")
# Owners come before what they own.
_SWEPT = (
    Resource("batch/v1", "CronJob", "cronjobs"),
    r.JOBS,
    r.DEPLOYMENTS,
    r.STATEFUL_SETS,
    Resource("apps/v1", "DaemonSet", "daemonsets"),
    Resource("apps/v1", "ReplicaSet", "replicasets"),
    r.PODS,
    r.POD_TEMPLATES,
    r.RESOURCE_CLAIMS,
    Resource(r.RESOURCE_CLAIMS.api_version, "ResourceClaimTemplate", "resourceclaimtemplates"),
    r.RESOURCE_SLICES,
    r.DEVICE_CLASSES,
    r.DISRUPTION_BUDGETS,
    r.LIMIT_RANGES,
    r.RESOURCE_QUOTAS,
    r.PRIORITY_CLASSES,
    r.RUNTIME_CLASSES,
    r.LEASES,
    r.NODES,
)
# Kubernetes and the extender keep their own in the system namespaces.
_SWEPT_IN_TEST_NAMESPACES = (
    r.CONFIG_MAPS,
    r.SECRETS,
    r.SERVICE_ACCOUNTS,
    Resource("v1", "Service", "services"),
    Resource(_RBAC, "Role", "roles"),
    Resource(_RBAC, "RoleBinding", "rolebindings"),
)


def remove_admission(api: BlockingClient) -> None:
    """Remove every webhook and admission policy, and turn the conversion webhooks of CRDs off."""
    kinds = (r.MUTATING_WEBHOOKS, r.VALIDATING_WEBHOOKS, r.POLICY_BINDINGS, r.POLICIES)
    found = _list(api, kinds)
    api.run_all(api.client.delete(resource, key_of(obj)) for resource, obj in found)
    for crd in api.items(r.CRDS):
        if crd["spec"]["conversion"]["strategy"] != "None":
            patch = {"spec": {"conversion": {"strategy": "None", "webhook": None}}}
            api.run(api.client.patch(r.CRDS, key_of(crd), patch))
    if any(resource == r.POLICIES for resource, _ in found):
        time.sleep(1.1)  # The API server recompiles its policies once a second, and gives no sign of it.


def sweep(api: BlockingClient) -> None:
    client = api.client
    namespaces = [obj for obj in api.items(r.NAMESPACES) if key_of(obj).name not in _SYSTEM_NAMESPACES]
    # Nothing can be created in a terminating namespace, so controllers cannot refill it.
    api.run_all(client.delete(r.NAMESPACES, key_of(obj)) for obj in namespaces)
    kinds = [*map(_stored_version, api.items(r.CRDS)), *_SWEPT, *_SWEPT_IN_TEST_NAMESPACES]

    def is_empty() -> bool:
        found = [(resource, obj) for resource, obj in _list(api, kinds) if not _is_kept(resource, obj)]
        errors = api.run_all(_remove(client, resource, obj) for resource, obj in found)
        left = [f"{resource.kind} {key_of(obj)}" for resource, obj in found]
        assert not left, f"cannot clean up {left}: {set(filter(None, errors))}"
        return True

    until(is_empty, 60)
    with_events = {key_of(event).namespace for event in api.items(r.EVENTS)}
    api.run_all(client.call("DELETE", r.EVENTS.path(Key(name, "")), timeout=60) for name in with_events)
    api.run_all(_finalize(client, key_of(obj)) for obj in namespaces)


def _list(api: BlockingClient, kinds: list[Resource] | tuple[Resource, ...]) -> list[tuple[Resource, Json]]:
    lists = api.run_all(_items_if_served(api.client, resource) for resource in kinds)
    return [(resource, obj) for resource, found in zip(kinds, lists, strict=True) for obj in found]


async def _items_if_served(client: Client, resource: Resource) -> list[Json]:
    with suppress(NotFoundError):  # Kubernetes before 1.34 lacks DRA's kinds.
        return await client.items(resource)
    return []


def _stored_version(crd: Json) -> Resource:
    spec = crd["spec"]
    version = next(version["name"] for version in spec["versions"] if version["storage"])
    return Resource(f"{spec['group']}/{version}", spec["names"]["kind"], spec["names"]["plural"])


def _is_kept(resource: Resource, obj: Json) -> bool:
    if resource in _SWEPT_IN_TEST_NAMESPACES:
        return key_of(obj).namespace in _SYSTEM_NAMESPACES
    if resource == r.PRIORITY_CLASSES:
        return key_of(obj).name.startswith("system-")
    return "apiserver.kubernetes.io/identity" in labels_of(obj)


async def _remove(client: Client, resource: Resource, obj: Json) -> str:
    try:
        await client.delete(resource, key_of(obj), gracePeriodSeconds=0, propagationPolicy="Background")
        if obj["metadata"].get("finalizers"):
            await client.patch(resource, key_of(obj), {"metadata": {"finalizers": None}})
    except ApiError as error:
        return str(error)
    return ""


async def _finalize(client: Client, key: Key) -> None:
    with suppress(NotFoundError):
        namespace = await client.get(r.NAMESPACES, key)
        del namespace["metadata"]["resourceVersion"]
        await client.replace(r.NAMESPACES, {**namespace, "spec": {"finalizers": []}}, "finalize")
