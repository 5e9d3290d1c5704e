"""The admission policy that lets our account create pods only as a dry run.

RBAC cannot tell a dry run from a real creation, and whoever can create pods can read any Secret.
"""

from extender.kube.resources import POLICIES, POLICY_BINDINGS
from extender.manifests.inputs import SERVICE_ACCOUNT
from extender.manifests.registration import match_constraints, rule
from extender.values.objects import Json

_NAME = "vgpu-extender-dry-runs"


def dry_run_policy(namespace: str) -> list[Json]:
    """Build the policy and its binding."""
    account = f"system:serviceaccount:{namespace}:{SERVICE_ACCOUNT}"
    validation = {
        "expression": "request.?dryRun.orValue(false)",
        "message": "vgpu-extender may create pods only as a dry run",
        "reason": "Forbidden",
    }
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": match_constraints([rule("v1", ["pods"])]),
        "matchConditions": [{"name": "ours", "expression": f"request.userInfo.username == '{account}'"}],
        "validations": [validation],
    }
    binding = {"policyName": _NAME, "validationActions": ["Deny"]}
    return [
        {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"name": _NAME}, "spec": spec}
        for resource, spec in ((POLICIES, policy), (POLICY_BINDINGS, binding))
    ]
