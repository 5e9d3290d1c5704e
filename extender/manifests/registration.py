"""The pieces from which webhook registrations and admission policies are built."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from extender.values.objects import Json


@dataclass(frozen=True)
class WebhookTarget:
    """Where the API server reaches us: at `url` if set, else through a Service in our namespace."""

    namespace: str
    url: str = ""
    service: str = "vgpu-extender"

    def client_config(self, path: str) -> Json:
        if self.url:
            return {"url": self.url.rstrip("/") + path}
        return {"service": {"namespace": self.namespace, "name": self.service, "path": path, "port": 443}}


def rule(api_version: str, resources: Sequence[str], operations: Sequence[str] = ("CREATE",)) -> Json:
    group, _, version = api_version.rpartition("/")
    return {
        "apiGroups": [group],
        "apiVersions": [version],
        "resources": [*resources],
        "operations": [*operations],
        "scope": "*",
    }


def match_constraints(matches: Sequence[Json], **selectors: Json) -> Json:
    """Build a policy's constraints from its rules, and perhaps a namespaceSelector and an objectSelector.

    Constraints and rules are compared and replaced as a whole. So their defaults are written out, or a tool
    such as Argo CD could take what the API server adds for a change.
    """
    defaults = {"matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}}
    return {"resourceRules": [*matches], **defaults, **selectors}


def webhook(
    name: str,
    target: WebhookTarget,
    path: str,
    rules: Sequence[Json],
    *,
    fail_closed: bool,
    when: Mapping[str, str],
    **more: object,
) -> Json:
    """Build one webhook. `when` maps names to CEL conditions, which must all be true for it to be called."""
    conditions = [{"name": key, "expression": value} for key, value in when.items()]
    return {
        "name": f"{name}.vgpu-extender.internal",
        "admissionReviewVersions": ["v1"],
        "clientConfig": target.client_config(path),
        "rules": [*rules],
        # The API server would drop an empty list, which Argo CD takes for a change.
        **({"matchConditions": conditions} if conditions else {}),
        "failurePolicy": "Fail" if fail_closed else "Ignore",
        # An outage makes every caller of a fail-open hook wait this long.
        "timeoutSeconds": 10 if fail_closed else 2,
        "sideEffects": "None",
        **more,
    }
