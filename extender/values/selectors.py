"""Label selectors, node affinity and taints, as hashable values."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from extender.values.objects import Json


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt":
                try:
                    difference = int(value or "") - int(self.values[0])
                except (ValueError, IndexError):
                    return False
                return difference > 0 if self.operator == "Gt" else difference < 0
        return False


Selector = tuple[Requirement, ...]


def matches(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(requirement.matches(labels) for requirement in selector)


def equal_to(labels: Mapping[str, str]) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


def parse_selector(selector: Json) -> Selector:
    return equal_to(selector.get("matchLabels") or {}) + _requirements(selector.get("matchExpressions"))


def _requirements(expressions: Iterable[Json] | None) -> Selector:
    return tuple(
        Requirement(e["key"], e["operator"], tuple(map(str, e.get("values") or ())))
        for e in expressions or ()
    )


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


class Toleration(NamedTuple):
    key: str
    operator: str
    value: str
    effect: str

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self.value == taint.value)
        )


def parse_taints(taints: Iterable[Json] | None) -> tuple[Taint, ...]:
    """The taints that keep pods out. PreferNoSchedule does not."""
    return tuple(
        Taint(taint["key"], taint.get("value", ""), taint["effect"])
        for taint in taints or ()
        if taint["effect"] != "PreferNoSchedule"
    )


def parse_tolerations(tolerations: Iterable[Json] | None) -> tuple[Toleration, ...]:
    return tuple(
        Toleration(t.get("key", ""), t.get("operator") or "Equal", t.get("value", ""), t.get("effect", ""))
        for t in tolerations or ()
    )


class AffinityTerm(NamedTuple):
    labels: Selector
    fields: Selector

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        # Kubernetes lets an empty term match nothing.
        return any(self) and matches(self.labels, labels) and matches(self.fields, {"metadata.name": name})


@dataclass(frozen=True, slots=True)
class NodeRules:
    """Where a pod may run: its node selector, required node affinity and tolerations."""

    selector: Selector = ()
    terms: tuple[AffinityTerm, ...] = ()
    tolerations: tuple[Toleration, ...] = ()

    def selects(self, name: str, labels: Mapping[str, str]) -> bool:
        return matches(self.selector, labels) and (
            not self.terms or any(term.matches(name, labels) for term in self.terms)
        )

    def untolerated(self, taints: Iterable[Taint]) -> Taint | None:
        return next(
            (taint for taint in taints if not any(t.tolerates(taint) for t in self.tolerations)), None
        )

    def adding(self, labels: Mapping[str, str], tolerations: tuple[Toleration, ...]) -> "NodeRules":
        return NodeRules(self.selector + equal_to(labels), self.terms, self.tolerations + tolerations)


def parse_preferred_terms(spec: Json) -> tuple[tuple[int, AffinityTerm], ...]:
    """Preferred node affinity, as weights and terms."""
    preferred = _node_affinity(spec).get("preferredDuringSchedulingIgnoredDuringExecution") or ()
    if not all(1 <= entry["weight"] <= 100 for entry in preferred):
        raise ValueError("the weight of a preferred node affinity must be from 1 to 100")
    return tuple((int(entry["weight"]), _term(entry["preference"])) for entry in preferred)


def _node_affinity(spec: Json) -> Json:
    return (spec.get("affinity") or {}).get("nodeAffinity") or {}


def _term(term: Json) -> AffinityTerm:
    return AffinityTerm(_requirements(term.get("matchExpressions")), _requirements(term.get("matchFields")))


def parse_node_rules(spec: Json) -> NodeRules:
    affinity = _node_affinity(spec)
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}
    terms = tuple(map(_term, required.get("nodeSelectorTerms") or ()))
    return NodeRules(
        equal_to(spec.get("nodeSelector") or {}), terms, parse_tolerations(spec.get("tolerations"))
    )
