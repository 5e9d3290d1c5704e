"""What the stand-in operators share: each has a ServiceAccount of its own, and no right to any Workload."""

import asyncio
from contextlib import closing, suppress
from copy import deepcopy

from extender.jobs.framework.metadata import controller_of, is_deleting, reference_to
from extender.kube.errors import ApiError, ConflictError, ForbiddenError, NotFoundError
from extender.kube.informers import Informers
from extender.kube.resources import PODS
from extender.sandbox.blocking import BlockingClient
from extender.values.conditions import is_true
from extender.values.objects import key_of

_RBAC = "rbac.authorization.k8s.io"


class Operator:
    """Looks at all its objects again after any change to one of them, or to a kind that it `uses`."""

    resources = ()  # those that it operates
    uses = (PODS,)

    def __init__(self, api):
        self.errors = []  # what it was refused, and what went wrong in its own code
        self._namespace = api.namespace
        name = f"{type(self).__name__.lower()}-{api.namespace}"
        rules = [_rule(each, each.plural, f"{each.plural}/status") for each in self.resources]
        rules += [_rule(each, each.plural) for each in self.uses]
        rules.append({"apiGroups": ["batch"], "resources": ["jobs/status"], "verbs": ["patch"]})
        role = {"apiVersion": f"{_RBAC}/v1", "metadata": {"name": name}}
        binding = {
            "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}],
        }
        api.apply(
            role | {"kind": "ClusterRole", "rules": rules}, role | {"kind": "ClusterRoleBinding"} | binding
        )
        blocking = api.closing_afterwards(closing(BlockingClient(api.kubeconfig_for(name, "default"))))
        self.client = blocking.client
        blocking.start(self._run())

    async def reconcile(self, resource, obj):
        """Bring the object's children in line with it, and return its status."""
        raise NotImplementedError

    def all(self, resource):
        informer = self._informers[resource]
        identity = {"apiVersion": resource.api_version, "kind": resource.kind}
        return [identity | informer.get(key) for key in sorted(informer)]

    def children(self, resource, owner):
        uid = owner["metadata"]["uid"]
        return [each for each in self.all(resource) if (controller_of(each) or {}).get("uid") == uid]

    async def keep(self, resource, owner, wanted):
        """Create the children that are missing and delete the others. `wanted` has them by name."""
        children = {key_of(each).name: each for each in self.children(resource, owner)}
        reference = reference_to(owner["apiVersion"], owner["kind"], owner) | {"controller": True}
        for name in wanted.keys() - children.keys():
            child = deepcopy(wanted[name])
            identity = {"name": name, "namespace": self._namespace, "ownerReferences": [reference]}
            child["metadata"] = child.get("metadata", {}) | identity
            self._informers[resource].observe(await self.client.create(resource, child))
        for name in children.keys() - wanted.keys():
            if not is_deleting(children[name]):
                await self.client.delete(resource, key_of(children[name]), propagationPolicy="Background")
        return [each for name, each in children.items() if name in wanted]

    async def update(self, resource, obj, **spec):
        if any(obj["spec"].get(field) != value for field, value in spec.items()):
            changed = await self.client.replace(resource, obj | {"spec": obj["spec"] | spec})
            self._informers[resource].observe(changed)

    async def _run(self):
        informers, changed = Informers(self.client), asyncio.Event()
        self._informers = {}
        for each in (*self.resources, *self.uses):
            namespace = "" if each.kind.startswith("Cluster") else self._namespace
            self._informers[each] = informers.of(each, keep=True, namespace=namespace)
            self._informers[each].subscribe(lambda *_: changed.set())
        async with asyncio.TaskGroup() as group:
            group.create_task(informers.run())
            await informers.synced()
            while True:
                changed.clear()
                await self._reconcile_all()
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), 0.5)

    async def _reconcile_all(self):
        for resource in self.resources:
            for obj in self.all(resource):
                try:
                    if not is_deleting(obj) and (status := await self.reconcile(resource, obj)) != obj.get(
                        "status"
                    ):
                        await self.client.replace(resource, obj | {"status": status}, "status")
                except (ConflictError, NotFoundError):
                    continue
                except ApiError as error:
                    if isinstance(error, ForbiddenError) or error.status < 500:
                        self.errors.append(str(error))
                except Exception as error:
                    self.errors.append(repr(error))


def conditions(**states):
    fixed = {"reason": "Observed", "message": "as observed", "lastTransitionTime": "2020-01-01T00:00:00Z"}
    return [{"type": kind, "status": str(bool(state)), **fixed} for kind, state in states.items()]


def has_succeeded(pod):
    return pod["status"]["phase"] == "Succeeded"


def are_ready(pods, count):
    return sum(is_true(pod, "Ready") or has_succeeded(pod) for pod in pods) >= count > 0


def _rule(resource, *names):
    return {"apiGroups": [resource.api_version.rpartition("/")[0]], "resources": [*names], "verbs": ["*"]}
