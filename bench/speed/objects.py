"""The nodes, pods, Jobs and queues that the benchmarks use."""

import random
from collections.abc import Sequence

from extender.sandbox.description import Card, NodeGroup
from extender.values.objects import Json

MODELS = (("Tesla T4", 15360), ("NVIDIA A10", 23028), ("NVIDIA A100-SXM4-40GB", 40960))
CARDS = 8
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
KUEUE = "kueue.x-k8s.io/v1beta2"
PRIORITIES = {"normal": 100, "urgent": 1000}


def node_name(number: int) -> str:
    return f"gpu-node-{number:05}"


def card_mib(number: int) -> int:
    return MODELS[number % len(MODELS)][1]


def node_group(number: int, **more: object) -> NodeGroup:
    model, memory = MODELS[number % len(MODELS)]
    return NodeGroup(name=node_name(number), cards=[Card(model=model, memory=memory, count=CARDS)], **more)


def container(limits: Json, name: str = "main", cpu: int = 0) -> Json:
    resources = {"limits": {f"nvidia.com/{key}": str(value) for key, value in limits.items()}}
    if cpu:
        resources["requests"] = {"cpu": str(cpu), "memory": f"{4 * cpu}Gi"}
    return {"name": name, "image": "example.invalid/app", "resources": resources}


def pod(name: str, containers: list[Json], namespace: str = "default", **annotations: str) -> Json:
    metadata = {"namespace": namespace, "name": name, "annotations": annotations}
    return {"metadata": metadata, "spec": {"containers": containers, "restartPolicy": "Never"}}


def bound_pod(name: str, node: str, slices: Sequence[tuple[int, int, int]], cpu: int = 0) -> Json:
    """A pod that has been given these cards, MiB and cores already."""
    _, memory, cores = slices[0]
    obj = pod(name, [container({"gpu": len(slices), "gpumem": memory, "gpucores": cores}, cpu=cpu)])
    devices = "".join(f"GPU-{node}-{card},NVIDIA,{mib},{share}:" for card, mib, share in slices)
    obj["metadata"]["annotations"] = {
        "hami.io/vgpu-node": node,
        "hami.io/vgpu-devices-allocated": f"{devices};",
    }
    obj["metadata"]["labels"] = {"hami.io/webhook": "ignore"}
    obj["spec"] |= {"nodeName": node, "schedulerName": "hami-scheduler"}
    return obj


def varied_pod(name: str, rng: random.Random) -> Json:
    """Half are slices of any size. The rest are percentages, whole cards, typed, or have two containers.

    A third name one of the `PRIORITIES`.
    """

    def piece() -> Json:
        return {"gpu": 1, "gpumem": rng.randrange(500, 14000), "gpucores": rng.randrange(0, 60, 5)}

    cpu, annotations = rng.randint(1, 8), {}
    match rng.randrange(10):
        case 0:
            limits = [{"gpu": 1, "gpucores": 100}]
        case 1:
            limits = [{"gpu": rng.choice((2, 4)), "gpucores": 100}]
        case 2:
            limits = [{"gpu": 1, "gpumem-percentage": rng.randrange(10, 90), "gpucores": 20}]
        case 3:
            limits, annotations = [piece()], {"nvidia.com/use-gputype": rng.choice(("T4", "A10", "A100"))}
        case 4:
            limits = [piece(), piece()]
        case _:
            limits = [piece()]
    obj = pod(name, [container(each, f"c{n}", cpu) for n, each in enumerate(limits)], **annotations)
    obj["spec"]["schedulerName"] = "hami-scheduler"
    if rng.randrange(3) == 0:
        obj["spec"]["priorityClassName"] = rng.choice(list(PRIORITIES))
    return obj


def job(name: str, limits: Json, queue: str = "", namespace: str = "default") -> Json:
    metadata = {"namespace": namespace, "name": name, "labels": {QUEUE_LABEL: queue} if queue else {}}
    return {"metadata": metadata, "spec": {"template": {"spec": pod(name, [container(limits)])["spec"]}}}


def queue(name: str, gpus: int, namespace: str = "default", **spec: object) -> list[Json]:
    quotas = {
        "nvidia.com/gpu": gpus,
        "nvidia.com/total-gpumem": gpus * 40960,
        "nvidia.com/total-gpucores": gpus * 100,
    }
    resources = [{"name": resource, "nominalQuota": quota} for resource, quota in quotas.items()]
    return queue_of_quotas(name, resources, namespace, **spec)


def queue_of_quotas(name: str, quotas: list[Json], namespace: str, **spec: object) -> list[Json]:
    """Build a flavor, a ClusterQueue with these quotas of it, and a LocalQueue."""
    covered = [quota["name"] for quota in quotas]
    group = {"coveredResources": covered, "flavors": [{"name": "any", "resources": quotas}]}
    return [
        {"apiVersion": KUEUE, "kind": "ResourceFlavor", "metadata": {"name": "any"}},
        {
            "apiVersion": KUEUE,
            "kind": "ClusterQueue",
            "metadata": {"name": name},
            "spec": {"namespaceSelector": {}, "resourceGroups": [group], **spec},
        },
        {
            "apiVersion": KUEUE,
            "kind": "LocalQueue",
            "metadata": {"namespace": namespace, "name": name},
            "spec": {"clusterQueue": name},
        },
    ]
