"""Deployments have no Workload. Their template is marked, and each pod is then queued alone."""

from collections.abc import Iterator

from extender.jobs.framework.elastic import is_annotated_elastic
from extender.jobs.framework.kind import Kind
from extender.jobs.framework.metadata import controller_of, mark, queue_of
from extender.jobs.framework.topology_faults import new_faults, template_faults
from extender.queueing import keys
from extender.values.objects import Json, labels_of

PARENT_PATH = ("spec", "template", "metadata", "annotations", keys.SUSPENDING_PARENT)

TEMPLATE_HASH = "pod-template-hash"

_LABELS_FOR_PODS = (keys.QUEUE_NAME, keys.PRIORITY_CLASS)


def _suspend(deployment: Json) -> None:
    """Mark the template and copy the queue's labels to it, so that the webhook gates and queues each pod."""
    template = deployment["spec"]["template"]
    mark(template, "annotations", keys.SUSPENDING_PARENT, KIND.framework)
    mark(template, "labels", keys.MANAGED, "true")
    for key in _LABELS_FOR_PODS:
        if value := labels_of(deployment).get(key):
            mark(template, "labels", key, value)


def deployment_of(pod: Json) -> str:
    """Name the Deployment of a pod, or return "". Its ReplicaSet is named for it and the template's hash."""
    owner, suffix = controller_of(pod) or {}, f"-{labels_of(pod).get(TEMPLATE_HASH)}"
    name: str = owner.get("name", "")
    return name.removesuffix(suffix) if owner.get("kind") == "ReplicaSet" and name.endswith(suffix) else ""


def has_no_ready_replica(obj: Json) -> bool:
    """Whether a Deployment or StatefulSet counts as waiting. Neither has a field that suspends it."""
    return not (obj.get("status") or {}).get("readyReplicas")


def refuse_leaving_queue(obj: Json, old: Json | None) -> Iterator[str]:
    if old is not None and queue_of(old) and not queue_of(obj):
        yield f"metadata.labels[{keys.QUEUE_NAME}]: cannot be removed"


def _validate(deployment: Json, old: Json | None) -> Iterator[str]:
    yield from refuse_leaving_queue(deployment, old)
    if old is None and is_annotated_elastic(deployment):
        yield f"metadata.annotations[{keys.ELASTIC_JOB}]: a Deployment is scaled without it"
    yield from new_faults(_topology_faults, deployment, old)


def _topology_faults(deployment: Json) -> Iterator[str]:
    return template_faults(("spec", "template"), deployment["spec"]["template"])


KIND: Kind = Kind(
    "deployment",
    "apps/v1",
    "Deployment",
    "deployments",
    suspend=_suspend,
    is_suspended=has_no_ready_replica,
    validate=_validate,
    template_paths=(("spec", "template"),),
    gates_pods=True,
    resuspend_on=(
        PARENT_PATH,
        *(("spec", "template", "metadata", "labels", key) for key in _LABELS_FOR_PODS),
    ),
)
