"""The most that would start at once in a LocalQueue, found by having the cycle's judge try sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from extender.answers.errors import QuestionError
from extender.answers.explain.waiting_workloads import (
    keep_quota_for_heads,
    waiting_ahead,
    why_blocked,
    why_held_up,
    why_no_fit,
)
from extender.answers.explanation import Cause
from extender.answers.fits.proposed import proposed_workload
from extender.answers.view import View
from extender.answers.whole_cards import WholeCards, kinds_in, model_of, template_asking, whole_card_limits
from extender.answers.wording import sentence, some
from extender.devices.cards import CardKind
from extender.queueing.admission.nominator import largest_passing
from extender.queueing.admission.outcomes import Fit
from extender.queueing.model.queues import ClusterQueue, Flavor
from extender.queueing.model.workloads import Workload
from extender.values.objects import Json, Key
from extender.values.steps import Steps

MAX_GANG = 1000  # pods
_MAX_QUEUES = 16


def largest_in_queues(view: View, namespace: str, name: str = "") -> Steps[list[Json]]:
    """Describe the LocalQueue of this name, or else those of the namespace."""
    keys = sorted(key for key in view.queues.catalog.local_queues if key.namespace == namespace)
    if name and Key(namespace, name) not in keys:
        others = f"; it has {some(key.name for key in keys)}" if keys else ""
        raise QuestionError(f"namespace {namespace} has no LocalQueue {name}{others}")
    if not keys:
        raise QuestionError(f"namespace {namespace} has no LocalQueue")
    if not name and len(keys) > _MAX_QUEUES:
        raise QuestionError(f"namespace {namespace} has more than {_MAX_QUEUES} LocalQueues, so name one")
    described = []
    for key in [Key(namespace, name)] if name else keys:
        one = yield from _largest_in_queue(view, key)
        described.append(one)
    return described


def _largest_in_queue(view: View, key: Key) -> Steps[Json]:
    catalog = view.queues.catalog
    name = catalog.cluster_queue_of(key)
    answer: Json = {"localQueue": key.name, "clusterQueue": name, "note": "", "flavors": []}
    newcomer = proposed_workload(view, key.namespace, {"spec": {"queueName": key.name}})
    if blocked := why_blocked(view, newcomer):
        return answer | {"note": blocked.summary}
    queue = catalog.cluster_queues[name]
    ahead = (yield from waiting_ahead(view, newcomer, queue)) if queue.strict_fifo else []
    if held_up := why_held_up(view, queue, ahead):
        return answer | {"note": f"Nothing would start at once. {held_up.summary}"}
    if queue.checks:
        answer["note"] = f"Work may also have to pass the admission check {some(queue.checks)}."
    yield from keep_quota_for_heads(view, queue)
    for flavor in [catalog.flavors[each] for each in queue.flavors]:
        for kinds in kinds_in(view, flavor).values():
            if found := (yield from _Trials(view, key, queue, flavor, kinds).describe()):
                answer["flavors"].append(found)
    return answer


class _Trials:
    """Tries pods that ask for one vendor's cards, on one flavor, and that preempt nobody."""

    def __init__(
        self, view: View, key: Key, queue: ClusterQueue, flavor: Flavor, kinds: Sequence[CardKind]
    ) -> None:
        self._view = view
        self._key = key
        self._flavor = flavor
        self._kinds = kinds
        self._vendor = vendor = kinds[0].vendor
        groups = tuple(
            group._replace(flavors=(flavor.name,)) if flavor.name in group.flavors else group
            for group in queue.groups
        )
        never = "Never"
        self._queue = replace(
            queue, groups=groups, within_cluster_queue=never, reclaim_within_cohort=never, check_fit=True
        )
        taints = (*(taint.key for taint in flavor.taints), vendor.count_resource)
        self._tolerations = [{"key": key, "operator": "Exists"} for key in taints]

    def describe(self) -> Steps[Json | None]:
        """Find the largest of each shape. None: the queue does not pay for these cards with this flavor."""
        view, kinds = self._view, self._kinds
        prices = WholeCards(view).prices(self._flavor.name)
        if not any((self._flavor.name, resource) in self._queue.quotas for resource in prices):
            return None
        widest = len(view.engine.ledger.cards.kind)
        cards = yield from largest_passing(
            1, widest, lambda cards: self._starts(whole_card_limits(view, kinds, cards))
        )
        gangs = []
        for each in sorted({1, cards} if cards else ()):
            pods = yield from self._pods_admitted(whole_card_limits(view, kinds, each), MAX_GANG)
            gangs.append({"cardsPerPod": each, "pods": pods})
        return {
            "flavor": self._flavor.name,
            "models": sorted({model_of(kind) for kind in kinds}),
            "largestSliceMiB": (yield from self._largest_slice()),
            "mostCardsOnNode": cards or 0,
            "largestGangs": gangs,
            "whyNoWholeCard": None if cards else (yield from self._why_no_whole_card()),
        }

    def _why_no_whole_card(self) -> Steps[str | None]:
        workload = self._workload(whole_card_limits(self._view, self._kinds), 1)
        if workload.problem:
            return sentence(workload.problem)
        explanation = yield from why_no_fit(self._view, workload, self._queue)
        return None if explanation.cause is Cause.STARTING else explanation.summary

    def _largest_slice(self) -> Steps[int]:
        """Search between each two sizes of card or instance, since the charge and the fit jump at those."""
        vendor, kinds = self._vendor, self._kinds
        sizes = {0, *(kind.memory_mib for kind in kinds)}
        sizes.update(each.memory_mib for kind in kinds if kind.geometry for each in kind.geometry.profiles)
        bounds = sorted({size // vendor.memory_factor for size in sizes}, reverse=True)

        def starts(units: int) -> Steps[bool]:
            return self._starts({vendor.count_resource: 1, vendor.memory_resource: units})

        for upper, lower in pairwise(bounds if vendor.memory_resource else ()):
            if (yield from starts(lower + 1)):
                units = yield from largest_passing(lower + 2, upper, starts)
                return (units or lower + 1) * vendor.memory_factor
        return 0

    def _workload(self, limits: Mapping[str, int], most: int) -> Workload:
        template = template_asking(limits, self._tolerations)
        pod_set = {"name": "main", "count": most, "minCount": 1, "template": template}
        spec = {"queueName": self._key.name, "podSets": [pod_set]}
        return proposed_workload(self._view, self._key.namespace, {"spec": spec})

    def _starts(self, limits: Mapping[str, int]) -> Steps[bool]:
        return bool((yield from self._pods_admitted(limits, 1)))

    def _pods_admitted(self, limits: Mapping[str, int], most: int) -> Steps[int]:
        workload = self._workload(limits, most)
        if workload.problem:
            return 0
        snapshot = yield from self._view.judge.snapshots.take(workload.key)
        outcome = yield from self._view.judge.judge(snapshot, workload, self._queue, None)
        return outcome.assignment.admission.pods()["main"] if isinstance(outcome, Fit) else 0
