"""The labels that a Workload's pods will have beside their template's. Other pods' rules may name them."""

from extender.queueing import keys
from extender.values.objects import Json

_NAME_LABELS = ("job-name", "batch.kubernetes.io/job-name")
_UID_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")
JOB_LABELS = frozenset((*_NAME_LABELS, *_UID_LABELS))  # They differ between Jobs that are otherwise equal.


def added_labels(workload: Json, pod_set: Json) -> dict[str, str]:
    labels = {
        keys.POD_SET: pod_set.get("name", "main"),
        keys.LOCAL_QUEUE_NAME: workload["spec"].get("queueName") or "",
    }
    for owner in (workload["metadata"].get("ownerReferences") or ())[:1]:
        if (owner.get("apiVersion"), owner.get("kind")) == ("batch/v1", "Job"):
            labels |= dict.fromkeys(_NAME_LABELS, owner["name"]) | dict.fromkeys(_UID_LABELS, owner["uid"])
    return labels
