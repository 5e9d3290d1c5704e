"""The groups of pod sets that are each given one domain, and the order in which they get it."""

from collections.abc import Sequence

from extender.placement.ledger.columns import Mask
from extender.placement.search.pod_sets import PodSet
from extender.values.topology import TopologyRequest

Group = Sequence[PodSet]  # The one with the most pods is first, and its request stands for all.

_UNCONSTRAINED = TopologyRequest()


def request_of(pod_set: PodSet) -> TopologyRequest:
    return pod_set.topology.request if pod_set.topology else _UNCONSTRAINED


def needs_domain(pod_set: PodSet) -> bool:
    """Whether it names a level. An unconstrained pod set is placed like any other."""
    request = request_of(pod_set)
    return bool(pod_set.pods and (request.is_hard or request.preferred))


def groups_of(pod_sets: Sequence[PodSet], *, keep_order: bool) -> list[Group]:
    """Gather the pod sets of each group, and make one group of all that name no level.

    Those with the least choice go first, unless constraints between pod sets have settled the order.
    """
    groups: dict[tuple[str, str], list[PodSet]] = {}
    for pod_set in pod_sets:
        if not needs_domain(pod_set):
            key = ("alone", pod_set.name) if keep_order else ("anywhere", "")
        elif request_of(pod_set).group:
            key = "group", request_of(pod_set).group
        else:
            key = "alone", pod_set.name
        groups.setdefault(key, []).append(pod_set)
    ordered: list[Group] = [sorted(group, key=lambda each: -each.pods) for group in groups.values()]
    if not keep_order:
        ordered.sort(key=lambda group: (not request_of(group[0]).is_hard, not needs_domain(group[0])))
    return ordered


def within(pod_set: PodSet, rows: Mask, pods: int, request: TopologyRequest = _UNCONSTRAINED) -> PodSet:
    """Return some of a pod set's pods, kept to these rows, with what is left of its request."""
    needs = pod_set.topology._replace(request=request) if pod_set.topology and request.is_hard else None
    return pod_set._replace(pods=pods, allowed=pod_set.allowed & rows, topology=needs)


def without_preferences(pod_sets: Sequence[PodSet]) -> list[PodSet]:
    """Keep only what the pod sets require, since nobody is evicted or moved for a preference.

    A last slice that is not full is filled up, as the search for free room counts whole slices too.
    """
    kept = []
    for pod_set in pod_sets:
        if pod_set.topology is None:
            kept.append(pod_set)
            continue
        request = pod_set.topology.request
        slices = tuple(layer for layer in request.slices if layer.size > 1)
        pods = in_whole_slices(pod_set.pods, slices[0].size if slices else 1)
        kept.append(within(pod_set, pod_set.allowed, pods, request._replace(preferred="", slices=slices)))
    return kept


def in_whole_slices(pods: int, size: int) -> int:
    return -(-pods // size) * size
