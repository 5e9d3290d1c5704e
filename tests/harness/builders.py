"""Objects with defaults, so that a test shows only what matters to it."""

from collections.abc import Sequence
from typing import Any

from extender.queueing.keys import QUEUE_NAME
from extender.values.objects import Json

_RESOURCES = {
    "gpu": "nvidia.com/gpu",
    "gpumem": "nvidia.com/gpumem",
    "gpumem_percentage": "nvidia.com/gpumem-percentage",
    "gpucores": "nvidia.com/gpucores",
    "dcu": "hygon.com/dcunum",
    "dcumem": "hygon.com/dcumem",
    "dcucores": "hygon.com/dcucores",
    "cpu": "cpu",
    "memory": "memory",
}


def container(
    name: str = "main", *, limits: Json | None = None, sidecar: bool = False, **amounts: Any
) -> Json:
    named = {_RESOURCES[word]: amount for word, amount in amounts.items()} | (limits or {})
    return {
        "name": name,
        "image": "app",
        "resources": {"limits": {key: str(amount) for key, amount in named.items() if amount is not None}},
        **({"restartPolicy": "Always"} if sidecar else {}),
    }


def pod(
    name: str,
    *,
    queue: str = "",
    labels: Json | None = None,
    annotations: Json | None = None,
    scheduler: str = "",
    containers: Sequence[Json] = (),
    init: Sequence[Json] = (),
    spec: Json | None = None,
    **main: Any,
) -> Json:
    assert not (containers and main), f"{list(main)} belong in one of the containers"
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {**_metadata(name, queue, labels), "annotations": dict(annotations or {})},
        "spec": {
            "containers": list(containers) or [container(**main)],
            "restartPolicy": "Never",
            **({"initContainers": list(init)} if init else {}),
            **({"schedulerName": scheduler} if scheduler else {}),
            **(spec or {}),
        },
    }


def job(
    name: str,
    *,
    parallelism: int = 1,
    queue: str = "",
    labels: Json | None = None,
    job_spec: Json | None = None,
    **template: Any,
) -> Json:
    spec = {"parallelism": parallelism, "completions": parallelism, "template": _template(name, template)}
    metadata = _metadata(name, queue, labels)
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec | (job_spec or {})}


def deployment(
    name: str, *, replicas: int = 1, queue: str = "", labels: Json | None = None, **template: Any
) -> Json:
    pods = _template(name, template)
    pods["spec"]["restartPolicy"] = "Always"
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": _metadata(name, queue, labels),
        "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": pods},
    }


def stateful_set(name: str, **options: Any) -> Json:
    return deployment(name, **options) | {"kind": "StatefulSet"}


def _metadata(name: str, queue: str, labels: Json | None) -> Json:
    return {"name": name, "labels": ({QUEUE_NAME: queue} if queue else {}) | (labels or {})}


def _template(name: str, options: Json) -> Json:
    built = pod(name, labels={"app": name}, **options)
    del built["metadata"]["name"]
    return {"metadata": built["metadata"], "spec": built["spec"]}
