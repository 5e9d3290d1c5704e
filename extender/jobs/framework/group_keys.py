"""Kueue's labels and annotations for pod groups."""

from extender.queueing import keys
from extender.values.objects import Json, annotations_of, labels_of

TOTAL_COUNT = f"{keys.GROUP}/pod-group-total-count"
FAST_ADMISSION = f"{keys.GROUP}/pod-group-fast-admission"
SERVING = f"{keys.GROUP}/pod-group-serving"
RETRIABLE = f"{keys.GROUP}/retriable-in-group"
ROLE_HASH = f"{keys.GROUP}/role-hash"  # Kueue writes it on pods. We only read it.
IS_GROUP_WORKLOAD = f"{keys.GROUP}/is-group-workload"


def group_of(pod: Json) -> str:
    """Return the name of the pod's group, or "" if it is in none."""
    return labels_of(pod).get(keys.POD_GROUP_NAME) or annotations_of(pod).get(keys.POD_GROUP_NAME, "")
