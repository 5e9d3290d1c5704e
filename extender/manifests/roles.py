"""The role with which a team reads its queues and asks questions. The chart and the sandbox install it."""

from collections.abc import Sequence

from extender.kube import resources
from extender.kube.resources import Resource
from extender.values.objects import Json


def tenant_role() -> Json:
    """Build the role. It is part of `view` and `edit`, and is enough by itself too.

    It cannot write queues or Workloads, which would get round quotas. A Question is never stored.
    """
    labels = {f"rbac.authorization.k8s.io/aggregate-to-{role}": "true" for role in ("view", "edit")}
    return {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": "vgpu-extender-tenant", "labels": labels},
        "rules": [
            _rule([resources.LOCAL_QUEUES, resources.WORKLOADS], "get", "list", "watch"),
            _rule([resources.QUESTIONS], "create"),
            _rule([resources.NAMESPACES], "get"),
            _rule([resources.EVENTS, resources.PODS], "get", "list"),
            _rule([resources.JOBS], "get"),
            _rule([resources.DEPLOYMENTS, resources.STATEFUL_SETS], "get"),
        ],
    }


def _rule(kinds: Sequence[Resource], *verbs: str) -> Json:
    group = kinds[0].api_version.rpartition("/")[0]
    return {"apiGroups": [group], "resources": [kind.plural for kind in kinds], "verbs": [*verbs]}
