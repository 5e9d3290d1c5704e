"""Finding moves that the pods' disruption budgets allow, all of them together."""

from collections.abc import Awaitable, Callable

from extender.consolidation.consolidator import Consolidator
from extender.consolidation.kept_room import Proposal
from extender.consolidation.waiting import WaitingWork
from extender.kube.pacing import run_paced
from extender.sync.cluster import Cluster
from extender.sync.pods import Pod

_SEARCHES = 8  # for one pod or Workload in one round
_FIRST_PAUSE = 5.0  # in seconds, before a protected pod is asked about again. It doubles each time.
_MOST_DOUBLINGS = 7

FindProtected = Callable[[list[Pod]], Awaitable[str | None]]  # returns the UID of a pod that must stay


class WithinBudgets:
    """Asks before anything is held, so that no pod moves when a budget protects another of the set."""

    def __init__(self, cluster: Cluster, find_protected: FindProtected) -> None:
        self._cluster = cluster
        self._consolidator: Consolidator = cluster.engine.consolidator
        self._find_protected = find_protected
        self._refusals: dict[str, int] = {}  # by UID

    async def propose(self, work: WaitingWork) -> Proposal | None:
        """Return a proposal straight from its search, so that the cluster has had little time to change."""
        allowed: set[str] = set()
        for _ in range(_SEARCHES):
            proposal = await run_paced(self._consolidator.propose(work))
            if proposal is None:
                return None
            uids = {move.pod.owner.uid for move in proposal.found.moves}
            if uids <= allowed:
                return proposal
            if (protected := await self._find_protected(self._pods_of(uids))) is None:
                allowed = uids
            else:
                self._protect(protected)
        return None

    def _pods_of(self, uids: set[str]) -> list[Pod]:
        known = self._consolidator.pods
        return [self._cluster.pods[known[uid].key] for uid in sorted(uids) if uid in known]

    def _protect(self, uid: str) -> None:
        refusals = self._refusals.get(uid, 0)
        self._refusals = {
            each: count for each, count in self._refusals.items() if each in self._consolidator.pods
        }
        self._refusals[uid] = refusals + 1
        self._consolidator.protect(uid, _FIRST_PAUSE * 2 ** min(refusals, _MOST_DOUBLINGS))
