"""Deployments have no Workload. Their template is marked, and each pod is then queued alone."""

from collections.abc import Iterator

from extender.jobs.framework.job import Kind
from extender.jobs.framework.metadata import mark, queue_of
from extender.queueing import keys
from extender.values.objects import Json, labels_of

PARENT_PATH = ("spec", "template", "metadata", "annotations", keys.SUSPENDING_PARENT)

_HANDED_DOWN = (keys.QUEUE_NAME, keys.PRIORITY_CLASS)


def _suspend(deployment: Json) -> None:
    template = deployment["spec"]["template"]
    mark(template, "annotations", keys.SUSPENDING_PARENT, KIND.framework)
    mark(template, "labels", keys.MANAGED, "true")
    for key in _HANDED_DOWN:
        if value := labels_of(deployment).get(key):
            mark(template, "labels", key, value)


def has_no_ready_replica(obj: Json) -> bool:
    return not (obj.get("status") or {}).get("readyReplicas")


def queue_removal(obj: Json, old: Json | None) -> Iterator[str]:
    if old is not None and queue_of(old) and not queue_of(obj):
        yield f"metadata.labels[{keys.QUEUE_NAME}]: cannot be removed"


KIND: Kind = Kind(
    "deployment",
    "apps/v1",
    "Deployment",
    "deployments",
    suspend=_suspend,
    is_suspended=has_no_ready_replica,
    validate=queue_removal,
    resuspend_on=(PARENT_PATH, *(("spec", "template", "metadata", "labels", key) for key in _HANDED_DOWN)),
)
