"""The cluster of a fault run, and the work sent through it. Both cards and quota are kept short."""

import random
from collections.abc import Iterator

from extender.jobs.framework.group_keys import TOTAL_COUNT
from extender.queueing import keys
from extender.sandbox.description import Card, NodeGroup
from extender.sandbox.keys import RUN_SECONDS
from extender.values.objects import Json
from tests.harness import deployment, job, pod

NAMESPACE = "faults"
CARD_MIB = 16000
CARDS = 12
NODES = NodeGroup(name="node", replicas=CARDS // 2, cards=[Card(memory=CARD_MIB, count=2)])
QUEUES = ("a", "b")  # that are sent work. Both borrow from a third, and fair sharing divides that.
NOMINAL_CARDS = {"a": 3, "b": 3, "lender": 2}
SERVICES = {"service": "", "service-a": "a", "service-b": "b"}  # Deployments, with their queues
CONFIG = {"consolidation": {"enabled": True, "waitSeconds": 0, "restSeconds": 5, "movesPerMinute": 30}}
KUEUE_CONFIG = {
    "apiVersion": "config.kueue.x-k8s.io/v1beta2",
    "kind": "Configuration",
    "fairSharing": {"preemptionStrategies": ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]},
}
MEMORY = "nvidia.com/total-gpumem"
_LOW = "low"


def queues() -> list[Json]:
    def kueue(kind: str, name: str, **fields: object) -> Json:
        return {"apiVersion": f"{keys.GROUP}/v1beta2", "kind": kind, "metadata": {"name": name}, **fields}

    return [
        kueue("ResourceFlavor", "any"),
        kueue("WorkloadPriorityClass", _LOW, value=-10),
        *(kueue("ClusterQueue", name, spec=_queue_spec(cards)) for name, cards in NOMINAL_CARDS.items()),
        *(kueue("LocalQueue", name, spec={"clusterQueue": name}) for name in NOMINAL_CARDS),
    ]


def _queue_spec(cards: int) -> Json:
    quotas = [
        {"name": "nvidia.com/gpu", "nominalQuota": 100},
        {"name": "nvidia.com/total-gpucores", "nominalQuota": 10000},
        {"name": MEMORY, "nominalQuota": cards * CARD_MIB, "borrowingLimit": 2 * CARD_MIB},
    ]
    group = {
        "coveredResources": [each["name"] for each in quotas],
        "flavors": [{"name": "any", "resources": quotas}],
    }
    return {
        "cohortName": "all",
        "namespaceSelector": {},
        "resourceGroups": [group],
        "preemption": {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "LowerPriority"},
    }


def services() -> list[Json]:
    """Deployments that run throughout. Their pods are the only ones that may be moved."""
    return [deployment(name, queue=queue, gpu=1, gpumem=6000) for name, queue in SERVICES.items()]


def submissions(rng: random.Random, pods: int) -> Iterator[Json]:
    """Pods and Jobs that come to exactly this many pods. Only Jobs, which start again, can be preempted."""
    while pods:
        name, queue = f"w{pods}", rng.choice(QUEUES)
        kind = rng.choices(("unqueued", "pod", "job", "group"), (14, 5, 2, 1))[0]
        size = min(pods, rng.randint(2, 4)) if kind in ("job", "group") else 1
        pods -= size
        annotations = {RUN_SECONDS: f"{rng.uniform(0.2, 1.5):.2f}"}
        request = {
            "gpu": 2 if size == 1 and rng.random() < 0.1 else 1,
            "gpumem": rng.choice((2000, 3000, 4000, 6000, 8000, 11000)),
            "gpucores": rng.choice((None, 10, 30)),
        }
        if kind == "job":
            labels = {keys.PRIORITY_CLASS: _LOW} if rng.random() < 0.4 else {}
            yield job(name, parallelism=size, queue=queue, labels=labels, annotations=annotations, **request)
        elif kind == "group":
            annotations[TOTAL_COUNT] = str(size)
            for n in range(size):
                labels = {keys.POD_GROUP_NAME: name}
                yield pod(f"{name}-{n}", queue=queue, labels=labels, annotations=annotations, **request)
        else:
            yield pod(name, queue=queue if kind == "pod" else "", annotations=annotations, **request)


def full_house() -> list[Json]:
    """Jobs that never end, and need every card and all quota at once. Whatever has leaked keeps one out."""
    sizes = NOMINAL_CARDS | {"": CARDS - sum(NOMINAL_CARDS.values())}
    return [
        job(f"full-{queue or 'rest'}", parallelism=size, queue=queue, gpu=1, gpumem=CARD_MIB)
        for queue, size in sizes.items()
    ]
