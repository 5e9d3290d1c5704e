"""The moves that would let waiting work start, as the data that `moves --json` prints."""

from dataclasses import replace

from extender.config.settings import Settings
from extender.consolidation.consolidator import MovePlan
from extender.inspection.listed_cluster import list_cluster
from extender.kube.client import Client
from extender.queueing.model.workloads import object_key
from extender.scheduler.eviction import Evictor
from extender.scheduler.moves.budgets import WithinBudgets
from extender.values.objects import Json
from extender.values.steps import run_to_end

_MOST_PLANS = 100


async def moves_that_would_help(client: Client, settings: Settings) -> list[Json]:
    """Plan as a server with consolidation turned on would, but without its waits and rests.

    Each plan is held in the private engine, so the plans together could all be carried out.
    """
    consolidation = replace(settings.consolidation, enabled=True, wait_seconds=0)
    listed = await list_cluster(client, replace(settings, consolidation=consolidation))
    consolidator = listed.engine.consolidator
    while listed.sync is not None and run_to_end(listed.engine.cycle.run_round()):
        pass  # This finds which Workloads lack nothing but room. Its decisions are written nowhere.
    budgets = WithinBudgets(listed.cluster, Evictor(client, listed.cluster).over_budget)
    for work in run_to_end(consolidator.begin_round(_MOST_PLANS)):
        if proposal := await budgets.propose(work):
            run_to_end(consolidator.commit(proposal))
    return [_describe(plan) for plan in consolidator.plans]


def _describe(plan: MovePlan) -> Json:
    return {
        "kind": "Workload" if plan.work.is_workload else "Pod",
        "name": str(object_key(plan.work.key)),
        "moves": [
            {
                "pod": str(move.pod),
                "from": move.old_node,
                "to": move.place.node,
                "cards": [use.uuid for use in move.place.usage],
            }
            for move in plan.moves
        ],
    }
