"""Evicting pods through the Eviction API, and asking first what their disruption budgets allow."""

import logging

from extender.kube.client import Client
from extender.kube.errors import ApiError, ConflictError, NotFoundError, UncertainError
from extender.kube.pacing import Pacer
from extender.kube.resources import DISRUPTION_BUDGETS, PODS
from extender.sync.cluster import Cluster
from extender.sync.pods import Pod
from extender.values.conditions import is_true
from extender.values.objects import labels_of
from extender.values.selectors import matches, parse_selector

log = logging.getLogger(__name__)


class Evictor:
    """Evicts pods, or asks with a dry run whether it could."""

    def __init__(self, client: Client, cluster: Cluster) -> None:
        self._client = client
        self._cluster = cluster

    async def may_all_go(self, victims: list[Pod]) -> bool:
        """Whether the budgets allow every one of the victims to be evicted, and all of them together."""
        staying = [victim for victim in victims if victim.deletion_deadline is None]
        try:
            each = [await self.evict(victim, dry_run=True) for victim in staying]
            return all(each) and await self.one_too_many(staying) is None
        except ApiError as error:
            log.info("cannot read the disruption budgets: %s", error)
            return False

    async def find_protected(self, victims: list[Pod]) -> str | None:
        """Find the UID of a pod that may not be evicted, alone or with the others."""
        for victim in victims:
            if not await self.evict(victim, dry_run=True):
                return victim.uid
        return await self.one_too_many(victims)

    async def one_too_many(self, victims: list[Pod]) -> str | None:
        """Find the UID of a victim too many for a budget that covers several. A dry run judges each alone."""
        return await self.over_budget(victims) if len(victims) > 1 else None

    async def over_budget(self, victims: list[Pod]) -> str | None:
        """Find the UID of a victim too many for some budget, by reading alone."""
        pods = [pod for victim in victims if (pod := await self._client.find(PODS, victim.key))]
        pacer = Pacer()
        for namespace in {victim.key.namespace for victim in victims}:
            ready = [p for p in pods if p["metadata"]["namespace"] == namespace and is_true(p, "Ready")]
            for budget in await self._client.items(DISRUPTION_BUDGETS, namespace):
                if budget["spec"].get("selector") is None:
                    continue
                selector, covered = parse_selector(budget["spec"]["selector"]), []
                for pod in ready:
                    if matches(selector, labels_of(pod)):
                        covered.append(pod)
                    if pacer.is_due():
                        await pacer.pause()
                if len(covered) > budget.get("status", {}).get("disruptionsAllowed", 0):
                    return str(covered[-1]["metadata"]["uid"])
        return None

    async def is_leaving(self, victim: Pod) -> bool:
        """Read whether the pod is gone or terminating, after an eviction that got no answer."""
        obj = await self._client.find(PODS, victim.key)
        if obj is None:
            return True
        self._cluster.pod_informer.observe(obj)
        return obj["metadata"]["uid"] != victim.uid or "deletionTimestamp" in obj["metadata"]

    async def evict(self, victim: Pod, *, dry_run: bool) -> bool:
        """Say whether the pod was evicted or, in a dry run, whether it is no obstacle."""
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": victim.key._asdict(),
            "deleteOptions": {"preconditions": {"uid": victim.uid}, "dryRun": ["All"] if dry_run else []},
        }
        try:
            await self._client.call("POST", PODS.path(victim.key, "eviction"), eviction, attempts=1)
        except (NotFoundError, ConflictError):
            return dry_run  # It is gone already.
        except ApiError as error:
            if isinstance(error, UncertainError) and not dry_run:
                raise
            log.info("cannot evict %s: %s", victim.key, error)
            return False
        if not dry_run and (obj := await self._client.find(PODS, victim.key)):
            self._cluster.pod_informer.observe(obj)  # The next search must see it leaving.
        return True
