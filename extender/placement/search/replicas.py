"""The replicas of a StatefulSet, which are equal but for their volumes."""

from collections import Counter
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from extender.placement.constraints.queries import Among, Like, UsingReplicaClaims
from extender.placement.constraints.supply import Supply
from extender.placement.constraints.unmet import Constraint, Unmet
from extender.placement.constraints.volumes import Tie
from extender.placement.ledger.columns import Amounts, Mask
from extender.placement.ledger.simulation import Simulation
from extender.placement.placer import Placer
from extender.placement.search.pod_sets import PodSet
from extender.values.objects import Key
from extender.values.pod_rules import ReplicaClaims
from extender.values.selectors import NodeRules
from extender.values.steps import Steps

MAX_GROUPS = 512  # The replicas of any further ones are placed as if they had no volumes.


class TiedReplicas(NamedTuple):
    """Replicas whose volumes tie them to the same nodes."""

    pods: int
    allowed: Mask
    unmet: Unmet  # what to say if those have no room


class Needs(NamedTuple):
    unserved: list[TiedReplicas]  # with neither a pod nor a hold, those with the fewest nodes first
    spare_holds: Amounts  # by row, those that no tied replica needs


def replica_needs(placer: Placer[Simulation], pod_set: PodSet) -> Steps[Needs | None]:
    """Work out where further places must be, beside the pods and holds that a pod set has already.

    A hold does not say which replica it is for, so the holds are shared out among the replicas that have no
    pod. None: the pod set has no volumeClaimTemplates.
    """
    pod = pod_set.request.constraints
    if pod is None or pod.rules.replica_claims is None:
        return None
    spare = (yield from placer.checker.census.count(Like(pod), Among.HELD)).copy()
    without_pod = pod_set.pods + int(spare.sum())
    ties = yield from _ties_of_replicas(placer, pod.namespace, pod.rules.replica_claims, without_pod)
    unserved = []
    for group in (yield from _grouped(placer, pod_set, ties)):
        usable = spare * group.allowed
        spare -= np.clip(group.pods - (np.cumsum(usable) - usable), 0, usable)
        if (lacking := group.pods - int(usable.sum())) > 0:
            unserved.append(group._replace(pods=lacking))
        yield 1
    return Needs(unserved, spare)


def _ties_of_replicas(
    placer: Placer[Simulation], namespace: str, claims: ReplicaClaims, replicas: int
) -> Steps[list[list[Tie]]]:
    """List the ties of the first few replicas that have no pod. A claim that is yet to be made has none."""
    ledger, volumes = placer.ledger, placer.checker.volumes
    pods = yield from placer.checker.census.count(UsingReplicaClaims(namespace, claims), Among.STAYING)
    mounted: set[str] = set()
    for row in np.flatnonzero(pods).tolist():
        for entry in ledger.entries_on(ledger.node_at(row).name).values():
            pod = entry.booking.constraints
            if pod is not None and pod.namespace == namespace and not entry.leaving_until:
                mounted.update(pod.rules.volume_claims)
        yield 1
    found = []
    taken: Counter[Supply] = Counter()
    for names in islice(filter(mounted.isdisjoint, map(claims.of_replica, count())), replicas):
        ties = []
        for key in (Key(namespace, name) for name in names):
            if key not in volumes.claims:
                continue
            ties += volumes.ties(key)
            if (supply := volumes.finite_supply(key)) is not None:
                taken[supply] += 1
                if taken[supply] > supply.total:
                    ties.append(Tie(Unmet(Constraint.VOLUME_PROVISIONING, key.name), None))
            if work := volumes.take_work():
                yield work
        found.append(ties)
        yield 1
    return found


def _grouped(
    placer: Placer[Simulation], pod_set: PodSet, replicas: list[list[Tie]]
) -> Steps[list[TiedReplicas]]:
    sizes: Counter[tuple[NodeRules | None, ...]] = Counter()
    first: dict[tuple[NodeRules | None, ...], list[Tie]] = {}
    for ties in filter(None, replicas):
        nodes = tuple(tie.nodes for tie in ties)
        sizes[nodes] += 1
        first.setdefault(nodes, ties)
        yield 1
    groups = []
    for nodes, ties in islice(first.items(), MAX_GROUPS):
        checks = placer.checker.only_on(ties)
        allowed = np.all([pod_set.allowed, *(check.nodes for check in checks)], axis=0)
        narrowest = min(checks, key=lambda check: np.count_nonzero(check.nodes & pod_set.allowed))
        groups.append(TiedReplicas(sizes[nodes], allowed, narrowest.unmet))
        yield len(checks)
    return sorted(groups, key=lambda group: np.count_nonzero(group.allowed))
