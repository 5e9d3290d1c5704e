"""What every guard is made of: checks in CEL, in a policy with its binding."""

import json
import re
from collections.abc import Mapping, Sequence

from extender.kube.resources import POLICIES, POLICY_BINDINGS
from extender.manifests.cel import CREATING, by_operator, has_controller_among, may_admit
from extender.manifests.inputs import Inputs
from extender.manifests.registration import match_constraints
from extender.values.objects import Json

GUARD_LABEL = "vgpu-extender/guard"
WRITES = ("CREATE", "UPDATE")
ONLY_WE = "only vgpu-extender may set or change"

Check = tuple[str, str]  # the CEL that must be true, and the message if it is not

BY_OPERATOR = "variables.byOperator"
HAD_CUSTOM_CONTROLLER = "variables.hadCustomController"
_MAY_ADMIT = "variables.mayAdmit"


def unless_sender_may_admit(*checks: Check) -> list[Check]:
    """Waive the checks for whoever could admit the work anyway. That is asked only if a check fails."""
    return [(f"({test}) || {_MAY_ADMIT}", message) for test, message in checks]


def unless_operator_or_admitter(*checks: Check, only_if: str = "") -> list[Check]:
    """Also waive them for the operator of the object's controller. What that copies has its own guard."""
    waiver = f"(({only_if}) && {BY_OPERATOR})" if only_if else BY_OPERATOR
    return unless_sender_may_admit(*((f"({test}) || {waiver}", message) for test, message in checks))


def from_untrusted(inputs: Inputs) -> str:
    """Test that a guard applies to the sender. Our account, trusted ones and `system:masters` are exempt."""
    users = json.dumps(inputs.trusted_users)
    return f"!('system:masters' in request.userInfo.groups || request.userInfo.username in {users})"


def guard(
    name: str,
    matches: Sequence[Json],
    when: str,
    checks: Sequence[Check],
    inputs: Inputs,
    variables: Mapping[str, str] | None = None,
    **selectors: Json,
) -> list[Json]:
    """Build a policy and its binding, for the objects that its namespaceSelector and objectSelector match.

    Each of `variables` may use those before it. The policy gets only the ones that its checks need.
    """
    name = f"vgpu-extender-guard-{name}"
    policy: Json = {
        "failurePolicy": "Fail",
        "matchConstraints": match_constraints(matches, **selectors),
        "matchConditions": [{"name": "applies", "expression": when}],
        "validations": [
            {"expression": test, "message": text, "reason": "Forbidden"} for test, text in checks
        ],
    }
    if used := _used(_shared_variables(inputs) | dict(variables or {}), checks):
        policy["variables"] = [{"name": key, "expression": value} for key, value in used.items()]
    binding = {"policyName": name, "validationActions": ["Deny"]}
    metadata = {"name": name, "labels": {GUARD_LABEL: "true"}}
    return [
        {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "spec": spec}
        for resource, spec in ((POLICIES, policy), (POLICY_BINDINGS, binding))
    ]


def _shared_variables(inputs: Inputs) -> dict[str, str]:
    # Nobody becomes the operator of an object by giving it another controller.
    controlled = f"({CREATING} ? object : oldObject)"
    return {
        "mayAdmit": may_admit(),
        "byOperator": by_operator(inputs.custom_kinds, controlled),
        "hadCustomController": has_controller_among(controlled, inputs.custom_kinds),
    }


def _used(variables: Mapping[str, str], checks: Sequence[Check]) -> dict[str, str]:
    text = " ".join(test for test, _ in checks)
    for name in reversed([*variables]):
        if re.search(rf"variables\.{name}\b", text):
            text += f" {variables[name]}"
    return {name: value for name, value in variables.items() if re.search(rf"variables\.{name}\b", text)}
