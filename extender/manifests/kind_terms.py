"""What the manifests say of one custom kind. deploy/chart/templates/_kinds.tpl does the same for Helm.

All custom kinds share their webhooks and their guard. Each adds its terms to the expressions there.
"""

from extender.jobs.framework.kind import Kind
from extender.manifests.registration import rule
from extender.values.objects import Json
from extender.values.paths import EACH, FieldPath

_READ = ["get", "list", "watch"]


def identity(kind: Kind) -> list[str]:
    """List what a guard needs to recognise an owner of this kind, and to ask who may write its status."""
    return [kind.api_version, kind.kind, kind.group, kind.plural]


def rule_for(kind: Kind, operation: str) -> Json:
    return rule(kind.api_version, [kind.plural], [operation])


def waits_term(kind: Kind) -> str:
    """Write the CEL for whether `job` is of this kind, and no field of it lets pods run."""
    if not kind.suspend_path:
        return f"({_is_kind(kind)})"
    waits = f"job{_optional(kind.suspend_path)}.orValue(false) == true"
    if kind.exempt_path:
        waits = f"({waits} || size(job{_optional(kind.exempt_path)}.orValue({{}})) > 0)"
    return f"({_is_kind(kind)} && {waits})"


def templates_term(kind: Kind) -> str:
    """Write the CEL for the pod templates of `job`, as a list of lists. It is empty for another kind."""
    lists = " + ".join(_lists_at(path) for path in (*kind.template_paths, *kind.mark_paths))
    return f"({_is_kind(kind)} ? {lists} : [])"


def has_templates(kind: Kind) -> bool:
    return bool(kind.template_paths or kind.mark_paths)


def rbac_rules(kind: Kind) -> list[Json]:
    """List what our account needs of a kind that is watched."""
    if kind.load is None:
        return [_rbac_rule(kind, kind.plural, _READ)] if kind.is_custom else []
    rules = [
        _rbac_rule(kind, kind.plural, [*_READ, "patch"] if kind.suspend_path else _READ),
        # Some clusters ask this of whoever makes a Workload block its owner's deletion.
        _rbac_rule(kind, f"{kind.plural}/finalizers", ["update"]),
    ]
    if kind.suspend_path and not kind.is_custom:  # A Job's start time must be cleared before it is edited.
        rules.append(_rbac_rule(kind, f"{kind.plural}/status", ["patch"]))
    return rules


def retention_rules(kind: Kind) -> list[Json]:
    """List what it needs beyond that to delete the jobs of deactivated Workloads."""
    return [_rbac_rule(kind, kind.plural, ["delete"])] if kind.suspend_path else []


def _rbac_rule(kind: Kind, resource: str, verbs: list[str]) -> Json:
    return {"apiGroups": [kind.group], "resources": [resource], "verbs": [*verbs]}


def _is_kind(kind: Kind) -> str:
    return f"job.apiVersion == '{kind.api_version}' && job.kind == '{kind.kind}'"


def _optional(path: FieldPath) -> str:
    return "".join(f"[?'{part}']" for part in path)


def _lists_at(path: FieldPath) -> str:
    """Write the CEL for what a path leads to. CEL cannot flatten, so every path gives a list of lists."""
    pieces = [_optional(tuple(filter(None, each.split("/")))) for each in "/".join(path).split(EACH)]
    match pieces:
        case [template]:
            return f"[[job{template}.orValue({{}})]]"
        case [items, template]:
            return f"[job{items}.orValue([]).map(a, {_value('a', template)})]"
    outer, inner, template = pieces
    return f"job{outer}.orValue([]).map(a, a{inner}.orValue([]).map(b, {_value('b', template)}))"


def _value(item: str, optional: str) -> str:
    return f"{item}{optional}.orValue({{}})" if optional else item
