"""Real ServiceAccounts with the rights of a tenant or of a device plugin."""

from collections.abc import Sequence
from uuid import uuid4

import orjson

from extender.kube.errors import ForbiddenError
from extender.kube.resources import PODS, POLICIES, POLICY_BINDINGS
from extender.values.objects import Json
from tests.harness import pod, until
from tests.harness.api import Api

_RBAC = "rbac.authorization.k8s.io"
_GROUPS = ("", "batch", "apps", "kueue.x-k8s.io")


def account(
    api: Api,
    name: str,
    resources: list[str],
    *,
    namespace: str = "",
    kind: str = "Role",
    groups: Sequence[str] = _GROUPS,
) -> Api:
    """With every verb on the resources: in the test's namespace or, for a ClusterRole, in all."""
    namespace = namespace or api.namespace
    role = {"apiVersion": f"{_RBAC}/v1", "metadata": {"name": f"{api.namespace}-{name}"}}
    rules = [{"apiGroups": [*groups], "resources": resources, "verbs": ["*"]}]
    binding: Json = {
        "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": role["metadata"]["name"]},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
    }
    api.apply(role | {"kind": kind, "rules": rules}, role | {"kind": f"{kind}Binding"} | binding)
    acting = api.acting_as(api.kubeconfig_for(name, namespace))

    def may_list() -> bool:
        try:
            acting.items(PODS)
        except ForbiddenError:
            return False
        return True

    until(may_list)
    return acting


def tenant_of(api: Api, name: str = "tenant", namespace: str = "") -> Api:
    """More than the `edit` role gives: it may also write statuses and Bindings."""
    pods = ["pods", "pods/status", "pods/binding", "bindings"]
    return account(api, name, [*pods, "jobs", "jobs/status", "deployments"], namespace=namespace)


def guarded_tenant(api: Api) -> Api:
    """Return a tenant once the guards are in force as they are stored now."""
    tenant = tenant_of(api)
    _wait_for_stored_policies(api)
    probe = pod("probe", scheduler="none", annotations={"hami.io/bind-phase": "allocating"})
    _wait_until_refused(tenant, probe, "guard-pods")
    return tenant


def _wait_for_stored_policies(api: Api) -> None:
    """Wait until the API server has dropped the policies of an earlier configuration.

    It reloads all policies together, once a second. So when a new one applies, every earlier write does too.
    """
    name = f"marker-{uuid4().hex}"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}
    specs = {
        POLICIES: {
            "matchConstraints": {"resourceRules": [rule | {"resourceNames": [name]}]},
            "validations": [{"expression": "false"}],
        },
        POLICY_BINDINGS: {"policyName": name, "validationActions": ["Deny"]},
    }
    for resource, spec in specs.items():
        api.create(resource, {"metadata": {"name": name}, "spec": spec})
    probe = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}
    _wait_until_refused(api, probe, f"ValidatingAdmissionPolicy '{name}'")
    for resource in specs:
        api.delete(resource, name)


def _wait_until_refused(api: Api, obj: Json, refusal: str) -> None:
    text = orjson.dumps(obj).decode()
    until(lambda: refusal in api.kubectl("create", "--dry-run=server", "-f-", stdin=text, check=False))
