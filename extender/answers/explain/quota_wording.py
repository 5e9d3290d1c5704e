"""Saying in one plain sentence which quota work lacks."""

from extender.answers.explanation import Cause, Explanation, Fact
from extender.answers.view import View
from extender.answers.wording import amount, quota_amount
from extender.queueing.model.status import Admission
from extender.queueing.quota.tree import QuotaTree

RAISE_QUOTA = "Ask for less, or have an operator raise the quota."
_RECLAIM = "With preemption.reclaimWithinCohort: Any, the ClusterQueue would take its quota back."


def describe_quota_limit(quota: QuotaTree, admission: Admission) -> Explanation | None:
    """Describe a charge that is above what its queue could get in an idle cohort, if this one is."""
    name = admission.cluster_queue
    for (flavor, resource), needed in admission.usage().items():
        most = quota.available(name, (flavor, resource), when_idle=True)
        if needed > most:
            borrowing = ", even by borrowing" if quota.queues[name].parent else ""
            return Explanation(
                Cause.ABOVE_QUOTA,
                f"Needs {quota_amount(resource, needed)} of quota in flavor {flavor}; ClusterQueue {name} "
                f"can never have more than {amount(resource, most)}{borrowing}.",
                ["Ask for less, use another queue, or have an operator raise the quota."],
            )
    return None


def lacks_only_loans(quota: QuotaTree, admission: Admission) -> bool:
    """Whether a charge would be within its queue's own limits, and the cohort has nothing left to lend."""
    node = quota.queues[admission.cluster_queue]
    for pair, needed in admission.usage().items():
        if needed > quota.available(node.name, pair):
            borrowed = quota.used(node, pair) + needed - node.total[pair]
            limit = node.quotas[pair].borrowing_limit
            if node.parent is None or borrowed <= 0 or (limit is not None and borrowed > limit):
                return False
    return True


def describe_quota_shortage(view: View, quota: QuotaTree, admission: Admission) -> Explanation | None:
    """Describe the quota that is not free now, if any. The sentence has the resource that lacks most."""
    name = admission.cluster_queue
    node, usage = quota.queues[name], admission.usage()
    free = {pair: max(0, quota.available(name, pair)) for pair in usage}
    lacking = sorted((pair for pair in usage if usage[pair] > free[pair]), key=lambda p: free[p] / usage[p])
    if not lacking:
        return None
    # The tree also has what is kept for waiting work, which nobody uses yet.
    used = view.queues.reservations.totals(name).reserved
    facts = []
    for pair in lacking:
        figures = usage[pair], free[pair], usage[pair] - free[pair], used.get(pair, 0), node.total[pair]
        text = "needs {}, {} free, {} short (the queue uses {} of {})"
        shown = text.format(*(amount(pair[1], each) for each in figures))
        facts.append(Fact("Quota", f"{pair[1]} in {pair[0]}: {shown}"))
    pair = flavor, resource = lacking[0]
    needs = f"Needs {quota_amount(resource, usage[pair])} of quota in flavor {flavor}; ClusterQueue {name}"
    if node.parent is not None and quota.used(node, pair) + usage[pair] <= node.total[pair]:
        borrowed = f"since other queues of cohort {node.parent.name} have borrowed the rest"
        reclaims = view.queues.catalog.cluster_queues[name].reclaim_within_cohort == "Any"
        summary = f"{needs} has {amount(resource, free[pair])} free, {borrowed}."
        return Explanation(Cause.NO_QUOTA, summary, [] if reclaims else [_RECLAIM], facts)
    in_use, own = amount(resource, used.get(pair, 0)), amount(resource, node.total[pair])
    kept = quota.used(node, pair) - used.get(pair, 0)
    keeps = f", keeps {amount(resource, kept)} for other waiting work" if kept > 0 else ""
    if node.parent or keeps:
        more = f"only {amount(resource, free[pair])}" if free[pair] else "no"
        summary = f"{needs} has {own} of its own, uses {in_use}{keeps}, and can get {more} more."
    else:
        summary = f"{needs} uses {in_use} of its {own}."
    return Explanation(Cause.NO_QUOTA, summary, [RAISE_QUOTA], facts)
