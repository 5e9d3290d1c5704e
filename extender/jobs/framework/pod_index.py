"""The pods of one job, kept sorted into lists of pods that are alike.

A job is reconciled after every change to any of its pods. If each reconciliation looked at every pod, the
work over a job's life would grow with the square of its size. So a change moves just that pod from one list
to another, and a question about the job looks at just one pod of each list, and at the list's length.
"""

import heapq
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import TypeVar

from extender.jobs.framework.pods import GatedPod, Membership, PodState
from extender.values.objects import Json

K = TypeVar("K")

_seniority = attrgetter("seniority")
_numbering = attrgetter("seniority.name_length", "seniority.name")


class Pods:
    """Some of the pods of a `PodIndex`, in order of seniority. It is valid until the index changes.

    It consists of lists of pods that are alike. Only iteration takes longer for more pods.
    """

    def __init__(self, lists: Iterable[list[GatedPod]] = ()) -> None:
        self._lists = list(lists)

    def __len__(self) -> int:
        return sum(map(len, self._lists))

    def __add__(self, other: "Pods") -> "Pods":
        return Pods(self._lists + other._lists)

    def __iter__(self) -> Iterator[GatedPod]:
        """Go through the pods, eldest first. The iterator stays valid when the index changes."""
        return iter(heapq.merge(*map(list, self._lists), key=_seniority))

    def newest_first(self) -> Iterator[GatedPod]:
        return iter(heapq.merge(*map(reversed, self._lists), key=_seniority, reverse=True))

    def eldest(self) -> GatedPod:
        return min((alike[0] for alike in self._lists), key=_seniority)

    def newest(self) -> GatedPod:
        return max((alike[-1] for alike in self._lists), key=_seniority)

    def count_from(self, name: str) -> int:
        """Count the pods of an owner that have this name, or a higher number in theirs."""
        return sum(
            len(alike) - bisect_left(alike, (len(name), name), key=_numbering) for alike in self._lists
        )

    def one_of_each(self) -> list[GatedPod]:
        """Return one pod of each list of pods that are alike."""
        return [alike[0] for alike in self._lists]

    def where(self, test: Callable[[PodState], bool]) -> "Pods":
        """Select the pods whose state passes the test."""
        return Pods(alike for alike in self._lists if test(alike[0].state))

    def of_pod_sets(self, *names: str) -> "Pods":
        """Select the pods of a custom kind by the pod set in their state."""
        return self.where(lambda state: state.pod_set in names)

    def split(self, key: Callable[[Membership], K]) -> dict[K, "Pods"]:
        """Divide the pods by a function of their membership. They must come from `PodIndex.by_membership`."""
        parts: dict[K, list[list[GatedPod]]] = {}
        for alike in self._lists:
            parts.setdefault(key(alike[0].membership), []).append(alike)
        return {value: Pods(lists) for value, lists in parts.items()}


class PodIndex:
    """Files each pod of one job twice: by its state, and by its state and membership together.

    States are always few. Memberships are few in any group that can run, but a user can give every pod its
    own, and that must not slow down the questions that only depend on states.
    """

    def __init__(self, pods: Iterable[GatedPod] = ()) -> None:
        self._by_name: dict[str, GatedPod] = {}
        self._by_state: dict[PodState, list[GatedPod]] = {}
        self._by_membership: dict[PodState, dict[Membership, list[GatedPod]]] = {}
        # For each list of `_by_membership`: how many of its pods have each trait.
        self._traits: dict[tuple[PodState, Membership], Counter[str]] = {}
        self._references: dict[str, Json] = {}  # by UID
        # The last question to `not_among`, and its answer, which `put` and `remove` keep up to date.
        self._asked_uids: frozenset[str] = frozenset()
        self._not_among_asked: set[str] = set()
        for pod in pods:
            self.put(pod)

    def __len__(self) -> int:
        return len(self._by_name)

    def get(self, name: str) -> GatedPod | None:
        return self._by_name.get(name)

    def put(self, pod: GatedPod) -> None:
        """Add the pod, in place of any of the same name."""
        name = pod.key.name
        self.remove(name)
        self._by_name[name] = pod
        insort(self._by_state.setdefault(pod.state, []), pod, key=_seniority)
        memberships = self._by_membership.setdefault(pod.state, {})
        insort(memberships.setdefault(pod.membership, []), pod, key=_seniority)
        self._traits.setdefault((pod.state, pod.membership), Counter()).update(pod.traits)
        self._references[pod.uid] = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": pod.uid}
        if pod.uid not in self._asked_uids:
            self._not_among_asked.add(pod.uid)

    def remove(self, name: str) -> None:
        pod = self._by_name.pop(name, None)
        if pod is None:
            return
        _take_out(self._by_state, pod.state, pod)
        _take_out(self._by_membership[pod.state], pod.membership, pod)
        self._forget_traits(pod)
        if not self._by_membership[pod.state]:
            del self._by_membership[pod.state]
        del self._references[pod.uid]
        self._not_among_asked.discard(pod.uid)

    def all(self) -> Pods:
        return Pods(self._by_state.values())

    def by_membership(self, test: Callable[[PodState], bool]) -> Pods:
        """Select the pods whose state passes the test, in a form that can be `split`."""
        lists: list[list[GatedPod]] = []
        for state, memberships in self._by_membership.items():
            if test(state):
                lists += memberships.values()
        return Pods(lists)

    def count_memberships(self, test: Callable[[PodState], bool]) -> int:
        """Count the lists that `by_membership` would have to go through."""
        return sum(len(memberships) for state, memberships in self._by_membership.items() if test(state))

    def shared_traits(self, pods: Pods) -> frozenset[str]:
        """Return the traits that all these pods have. They must come from `by_membership`."""
        shared = pods.newest().traits
        for pod in pods.one_of_each():
            size = len(self._by_membership[pod.state][pod.membership])
            counts = self._traits[pod.state, pod.membership]
            shared = frozenset(trait for trait in shared if counts[trait] == size)
        return shared

    def owner_references(self) -> list[Json]:
        """Return an owner reference to each pod."""
        return list(self._references.values())

    def not_among(self, uids: frozenset[str]) -> Iterator[GatedPod]:
        """Go through the pods that have none of these UIDs. It is quick to ask about the same ones again."""
        if uids is not self._asked_uids:
            self._asked_uids = uids
            self._not_among_asked = self._references.keys() - uids
        return (self._by_name[self._references[uid]["name"]] for uid in self._not_among_asked)

    def _forget_traits(self, pod: GatedPod) -> None:
        """Stop counting the traits of a pod that has been taken out of its list."""
        counts = self._traits[pod.state, pod.membership]
        for trait in pod.traits:
            counts[trait] -= 1
            if not counts[trait]:
                del counts[trait]
        if pod.membership not in self._by_membership[pod.state]:
            del self._traits[pod.state, pod.membership]


def _take_out(lists: dict[K, list[GatedPod]], key: K, pod: GatedPod) -> None:
    """Remove the pod from the list under `key`, and the list too if that leaves it empty."""
    alike = lists[key]
    del alike[bisect_left(alike, pod.seniority, key=_seniority)]
    if not alike:
        del lists[key]
