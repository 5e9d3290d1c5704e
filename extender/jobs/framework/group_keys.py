"""Kueue's labels and annotations for pod groups."""

from extender.queueing import keys
from extender.values.objects import Json, annotations_of, labels_of

TOTAL_COUNT = f"{keys.GROUP}/pod-group-total-count"
FAST_ADMISSION = f"{keys.GROUP}/pod-group-fast-admission"
SERVING = f"{keys.GROUP}/pod-group-serving"
RETRIABLE = f"{keys.GROUP}/retriable-in-group"
# On a pod: its pod set. If Kueue takes over, it deletes the started pods of a group that do not have it.
ROLE_HASH = f"{keys.GROUP}/role-hash"
IS_GROUP_WORKLOAD = f"{keys.GROUP}/is-group-workload"

POD_SET_NAME_LENGTH = 8  # A group's pod set is named by the start of a hash.


def group_of(pod: Json) -> str:
    """Return the name of the pod's group, or "" if it is in none."""
    return labels_of(pod).get(keys.POD_GROUP_NAME) or annotations_of(pod).get(keys.POD_GROUP_NAME, "")
