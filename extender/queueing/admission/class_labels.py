"""The labels on which a Workload's fit depends.

Nearly every job has labels of its own, and nearly none matters. So Workloads share an equivalence class
whatever their labels, until an attempt fails on which some of those had a bearing.
"""

from extender.placement.ledger.view import LedgerView
from extender.queueing.model.workloads import Workload
from extender.values.pod_rules import PodConstraints
from extender.values.steps import Steps

LabelValues = tuple[tuple[tuple[str, str], ...], ...]  # for each pod set


def label_keys_that_matter(ledger: LedgerView, workload: Workload) -> Steps[frozenset[str]]:
    """Find the keys that the Workload's own terms name, and those of any anti-affinity against its pods."""
    keys: set[str] = set()
    for pod in _constraints_of(workload):
        terms = [*pod.rules.affinity, *pod.rules.anti_affinity, *(each.term for each in pod.rules.spreads)]
        if ledger.anti_affinity.bookings:
            terms += yield from ledger.anti_affinity.matching(pod, ledger.namespaces)
        keys.update(requirement.key for term in terms for requirement in term.selector or ())
    return frozenset(keys)


def label_values(workload: Workload, keys: frozenset[str]) -> LabelValues:
    return tuple(
        tuple(label for label in pod.labels if label[0] in keys) for pod in _constraints_of(workload)
    )


def rules_of(workload: Workload) -> tuple[object, ...]:
    """Return the pods' hard constraints. Equal templates can differ in them, through `matchLabelKeys`."""
    return tuple(pod.rules for pod in _constraints_of(workload))


def _constraints_of(workload: Workload) -> list[PodConstraints]:
    return [pod for spec in workload.pod_sets if (pod := spec.template.request.constraints) is not None]
