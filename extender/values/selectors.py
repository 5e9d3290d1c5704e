"""Label selectors, node affinity and taints, as hashable values."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.values.objects import Json

# A pod's node selector and required affinity count together, and its preferred affinity on its own.
MAX_TERMS = 1000
MAX_REQUIREMENTS = 2000
MAX_VALUES = 20_000
MAX_TOLERATIONS = 256
MAX_VALUE_LENGTH = 253  # that of a node's name


class NodeRulesError(ValueError):
    """A pod's node selector, node affinity or tolerations are past a limit. The message names it."""


class Requirement(NamedTuple):
    """One expression of a label selector, such as `zone In (a, b)`."""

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
    """Build the selector that requires exactly these labels."""
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


def parse_selector(selector: Json) -> Selector:
    return equal_to(selector.get("matchLabels") or {}) + _requirements(selector.get("matchExpressions"))


def _requirements(expressions: Iterable[Json] | None) -> Selector:
    return tuple(
        Requirement(e["key"], e["operator"], tuple(map(str, e.get("values") or ())))
        for e in expressions or ()
    )


class Taint(NamedTuple):
    """A node's taint."""

    key: str
    value: str
    effect: str


class Toleration(NamedTuple):
    """A pod's toleration. An empty key or effect matches any."""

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
    """Read the taints that keep pods off a node, which leaves out PreferNoSchedule."""
    return tuple(
        Taint(taint["key"], taint.get("value", ""), taint["effect"])
        for taint in taints or ()
        if taint["effect"] != "PreferNoSchedule"
    )


def parse_tolerations(tolerations: Sequence[Json] | None) -> tuple[Toleration, ...]:
    """Read a pod's tolerations, or raise a `NodeRulesError` if there are too many."""
    _check_limit(len(tolerations or ()), MAX_TOLERATIONS, "a pod", "tolerations")
    return tuple(
        Toleration(t.get("key", ""), t.get("operator") or "Equal", t.get("value", ""), t.get("effect", ""))
        for t in tolerations or ()
    )


class AffinityTerm(NamedTuple):
    """One term of a node affinity. A node must meet all its requirements, on labels and on its name."""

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
    _hash: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        # Rules are the keys of caches, and can list thousands of values, so they are hashed only once.
        object.__setattr__(self, "_hash", hash((self.selector, self.terms, self.tolerations)))

    def __hash__(self) -> int:
        return self._hash

    def selects(self, name: str, labels: Mapping[str, str]) -> bool:
        return matches(self.selector, labels) and (
            not self.terms or any(term.matches(name, labels) for term in self.terms)
        )

    def untolerated(self, taints: Iterable[Taint]) -> Taint | None:
        """Return the first of the taints that the pod does not tolerate, if there is one."""
        return next(
            (taint for taint in taints if not any(t.tolerates(taint) for t in self.tolerations)), None
        )

    def adding(self, labels: Mapping[str, str], tolerations: tuple[Toleration, ...]) -> "NodeRules":
        """Return these rules with further required labels and tolerations, such as a flavor brings."""
        if not labels and not tolerations:
            return self
        return NodeRules(self.selector + equal_to(labels), self.terms, self.tolerations + tolerations)


def parse_preferred_terms(spec: Json) -> tuple[tuple[int, AffinityTerm], ...]:
    """Read a pod's preferred node affinity as weights and terms, or raise a `NodeRulesError` past a limit."""
    preferred = _node_affinity(spec).get("preferredDuringSchedulingIgnoredDuringExecution") or ()
    _check_limit(len(preferred), MAX_TERMS, "preferred node affinity", "terms")
    _check_terms([entry["preference"] for entry in preferred], "preferred node affinity")
    if not all(1 <= entry["weight"] <= 100 for entry in preferred):
        raise ValueError("the weight of a preferred node affinity must be from 1 to 100")
    return tuple((int(entry["weight"]), _term(entry["preference"])) for entry in preferred)


def _node_affinity(spec: Json) -> Json:
    return (spec.get("affinity") or {}).get("nodeAffinity") or {}


def _term(term: Json) -> AffinityTerm:
    return AffinityTerm(_requirements(term.get("matchExpressions")), _requirements(term.get("matchFields")))


def parse_node_rules(spec: Json) -> NodeRules:
    """Read where a pod may run, or raise a `NodeRulesError` if its rules are past a limit."""
    affinity = _node_affinity(spec)
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}
    selector, terms = spec.get("nodeSelector") or {}, required.get("nodeSelectorTerms") or ()
    _check_limit(len(terms), MAX_TERMS, "required node affinity", "terms")
    _check_terms(terms, "nodeSelector and required node affinity", len(selector))
    return NodeRules(equal_to(selector), tuple(map(_term, terms)), parse_tolerations(spec.get("tolerations")))


def _check_terms(terms: Sequence[Json], what: str, selector_size: int = 0) -> None:
    """Check the size of affinity terms before anything is built from them."""
    lists = [term.get(part) or () for term in terms for part in ("matchExpressions", "matchFields")]
    _check_limit(selector_size + sum(map(len, lists)), MAX_REQUIREMENTS, what, "requirements")
    value_lists = [expression.get("values") or () for expressions in lists for expression in expressions]
    _check_limit(sum(map(len, value_lists)), MAX_VALUES, what, "values")
    values = [value for each in value_lists for value in each]
    if not {dict, list}.isdisjoint(map(type, values)):
        raise TypeError(f"the values of {what} must be text")
    _check_limit(max(map(len, map(str, values)), default=0), MAX_VALUE_LENGTH, what, "characters in a value")


def _check_limit(count: int, most: int, what: str, unit: str) -> None:
    if count > most:
        raise NodeRulesError(f"{what} may have at most {most} {unit}, not {count}")
