"""The anti-affinity terms of all bookings, which can keep out even a pod that has no rules of its own."""

from collections.abc import Hashable, Mapping
from copy import copy
from typing import Self

from extender.values.pod_rules import PodConstraints, PodTerm
from extender.values.steps import Steps

_COMPARISONS_PER_UNIT_OF_WORK = 50
_ANSWERS_KEPT = 256
_ANY_NAMESPACE = ""


class Namespaces:
    """The labels of each namespace. A ledger and its simulations share one."""

    def __init__(self) -> None:
        self.labels: dict[str, Mapping[str, str]] = {}
        self.revision = 0

    def set(self, name: str, labels: Mapping[str, str] | None) -> bool:
        """Record a namespace's labels, or with None forget it, and say whether that is a change."""
        if self.labels.get(name) == labels:
            return False
        if labels is None:
            del self.labels[name]
        else:
            self.labels[name] = labels
        self.revision += 1
        return True


class AntiAffinityIndex:
    """Finds the terms that match a pod without comparing it with all of them.

    A copy shares everything with its original until one of the two changes.
    """

    def __init__(self) -> None:
        self.bookings: dict[PodTerm, int] = {}  # how many have each term
        self.arrivals = 0  # counts the bookings with terms that have been added
        self._terms: dict[Hashable, set[PodTerm]] = {}  # by what a pod must have in order to match
        self._unshared: set[Hashable] = set()  # the keys of those sets that no copy has
        self._answers: dict[Hashable, frozenset[PodTerm]] = {}  # replaced whenever `_terms` changes
        self._is_shared = False

    def copy(self) -> Self:
        self._is_shared = True
        return copy(self)

    def count(self, terms: tuple[PodTerm, ...], sign: int) -> None:
        """Add a booking's terms with a `sign` of 1, or take them away with -1."""
        if self._is_shared:
            self.bookings, self._terms, self._is_shared = self.bookings.copy(), self._terms.copy(), False
            self._unshared = set()
        self.arrivals += sign > 0
        for term in terms:
            before = self.bookings.pop(term, 0)
            if before + sign:
                self.bookings[term] = before + sign
            if not before or not before + sign:
                self._toggle(term)

    def matching(self, pod: PodConstraints, namespaces: Namespaces) -> Steps[frozenset[PodTerm]]:
        """Find the terms that match the pod, of those that there were at the first step."""
        answers, question = self._answers, (pod.namespace, pod.labels, namespaces.revision)
        if question in answers:
            return answers[question]
        found, comparisons = [], 0
        for terms in [
            tuple(self._terms.get(key, ())) for key in (*pod.labels, pod.namespace, _ANY_NAMESPACE)
        ]:
            for term in terms:
                if term.matches(pod, namespaces.labels):
                    found.append(term)
                comparisons += term.size
                if comparisons >= _COMPARISONS_PER_UNIT_OF_WORK:
                    yield comparisons // _COMPARISONS_PER_UNIT_OF_WORK
                    comparisons = 0
        if len(answers) >= _ANSWERS_KEPT:
            answers.clear()
        answers[question] = frozenset(found)
        return answers[question]

    def _toggle(self, term: PodTerm) -> None:
        """Add a term to the index or, if it is there, take it out."""
        self._answers = {}
        for key in _keys_of(term):
            if key not in self._unshared:
                self._terms[key] = set(self._terms.get(key, ()))
                self._unshared.add(key)
            self._terms[key] ^= {term}
            if not self._terms[key]:
                del self._terms[key]
                self._unshared.remove(key)


def _keys_of(term: PodTerm) -> set[Hashable]:
    """List labels or namespaces, one of which every pod has that the term matches."""
    if label := term.required_label:
        return {(label.key, value) for value in label.values}
    return {*term.namespaces} if term.namespace_selector is None else {_ANY_NAMESPACE}
