"""Real ServiceAccounts with the rights of a tenant or of a device plugin."""

from collections.abc import Sequence

import orjson

from extender.kube.errors import ForbiddenError
from extender.kube.resources import PODS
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
    """The API server takes up new policies within about a second."""
    tenant = tenant_of(api)
    probe = pod("probe", scheduler="none", annotations={"hami.io/bind-phase": "allocating"})
    until(
        lambda: (
            "guard-pods"
            in tenant.kubectl("create", "--dry-run=server", "-f-", stdin=_text(probe), check=False)
        )
    )
    return tenant


def _text(obj: Json) -> str:
    return orjson.dumps(obj).decode()
