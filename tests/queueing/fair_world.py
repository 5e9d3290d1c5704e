"""Short ways to set up queues for fair sharing."""

from extender.queueing.settings import FairSharing, PreemptionStrategy
from tests.queueing.world import World

FINAL, INITIAL = PreemptionStrategy
PREEMPTS = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}
BY_USAGE = {"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}


def weight(value):
    return {"fairSharing": {"weight": value}}


def fair_world(queues, cohorts=None, *, cards=0, strategies=(FINAL, INITIAL), preemption=PREEMPTS):
    """Build queues and cohorts, each from (quota, parent, weight), of which only the quota is needed.

    With `cards`, the quota is in GPUs and one node has that many. Otherwise it is in cpus.
    """
    world = World(fair_sharing=FairSharing(tuple(strategies)), check_fit=bool(cards))
    world.node("a", cards or 1)

    def read(value, parent):
        quota, parent, share = (*value, 1)[:3] if isinstance(value, tuple) else (value, parent, 1)
        return {"t4": quota if cards else {"cpu": quota}}, parent, weight(share)

    for name, value in (cohorts or {}).items():
        quotas, parent, spec = read(value, "")
        world.cohort(name, quotas, parentName=parent, **spec)
    for name, value in queues.items():
        quotas, parent, spec = read(value, "all")
        world.queue(name, quotas, cohortName=parent, preemption=preemption, **spec)
    return world


def running(world):
    """Count the admitted Workloads of each queue. A Workload's name begins with its queue's letter."""
    return {queue: sum(name[0] == queue for name in world.admitted()) for queue in world.specs}


def submit_many(world, queue, count, **options):
    first = sum(name[0] == queue for name in world.objects)
    for number in range(first, first + count):
        world.submit(f"{queue}{number}", queue, **({"gpu": 1} | options))
