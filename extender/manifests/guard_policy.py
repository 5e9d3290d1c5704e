"""What every guard is made of: checks in CEL, in a policy with its binding."""

import json
from collections.abc import Sequence

from extender.kube.resources import POLICIES, POLICY_BINDINGS
from extender.manifests.cel import may_admit
from extender.manifests.inputs import Inputs
from extender.manifests.registration import match_constraints
from extender.values.objects import Json

GUARD_LABEL = "vgpu-extender/guard"
WRITES = ("CREATE", "UPDATE")
ONLY_WE = "only vgpu-extender may set or change"

Check = tuple[str, str]  # the CEL that must be true, and the message if it is not

_MAY_ADMIT = "variables.mayAdmit"


def unless_sender_may_admit(*checks: Check) -> list[Check]:
    """Waive the checks for whoever could admit the work anyway. That is asked only if a check fails."""
    return [(f"({test}) || {_MAY_ADMIT}", message) for test, message in checks]


def from_untrusted(inputs: Inputs) -> str:
    """Test that a guard applies to the sender. Our account, trusted ones and `system:masters` are exempt."""
    users = json.dumps(inputs.trusted_users)
    return f"!('system:masters' in request.userInfo.groups || request.userInfo.username in {users})"


def guard(name: str, matches: Json, when: str, checks: Sequence[Check], **selectors: Json) -> list[Json]:
    """Build a policy and its binding, for the objects that its namespaceSelector and objectSelector match."""
    name = f"vgpu-extender-guard-{name}"
    policy: Json = {
        "failurePolicy": "Fail",
        "matchConstraints": match_constraints(matches, **selectors),
        "matchConditions": [{"name": "applies", "expression": when}],
        "validations": [
            {"expression": test, "message": text, "reason": "Forbidden"} for test, text in checks
        ],
    }
    if any(_MAY_ADMIT in test for test, _ in checks):
        policy["variables"] = [{"name": _MAY_ADMIT.removeprefix("variables."), "expression": may_admit()}]
    binding = {"policyName": name, "validationActions": ["Deny"]}
    metadata = {"name": name, "labels": {GUARD_LABEL: "true"}}
    return [
        {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "spec": spec}
        for resource, spec in ((POLICIES, policy), (POLICY_BINDINGS, binding))
    ]
