"""Reading and marking the metadata of jobs and pods."""

import hashlib
import re
from collections.abc import Mapping
from typing import NamedTuple

from extender.queueing import keys
from extender.values.objects import Json, Key, annotations_of, key_of, labels_of

_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)
_OBJECT_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_COUNT = re.compile(r"\+?\d{1,10}", re.ASCII)
_BOOLEANS = {  # as Go spells them
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False),
}


class JobMetadata(NamedTuple):
    """What the metadata of any kind of job says about how it is queued."""

    key: Key
    uid: str
    resource_version: str
    is_deleting: bool
    labels: Mapping[str, str]
    queue_name: str
    priority_class: str  # the name of a WorkloadPriorityClass, or ""
    max_execution_seconds: int | None
    prebuilt_workload: str  # the name of the Workload that somebody else creates for it, or ""


def read_job_metadata(obj: Json) -> JobMetadata:
    labels = labels_of(obj)
    return JobMetadata(
        key=key_of(obj),
        uid=obj["metadata"]["uid"],
        resource_version=obj["metadata"]["resourceVersion"],
        is_deleting=is_deleting(obj),
        labels=labels,
        queue_name=queue_of(obj),
        priority_class=labels.get(keys.PRIORITY_CLASS, ""),
        max_execution_seconds=parse_count(labels.get(keys.MAX_EXEC_TIME)),
        prebuilt_workload=prebuilt_workload_of(obj),
    )


def queue_of(obj: Json) -> str:
    return labels_of(obj).get(keys.QUEUE_NAME, "")


def prebuilt_workload_of(obj: Json) -> str:
    """Name the Workload that the job waits for. A pod with a suspending parent has its parent's."""
    annotations = annotations_of(obj)
    if keys.SUSPENDING_PARENT in annotations:
        return ""
    return annotations.get(keys.PREBUILT_WORKLOAD) or labels_of(obj).get(keys.PREBUILT_WORKLOAD, "")


def is_deleting(obj: Json) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def owners_of(obj: Json) -> list[Json]:
    return obj["metadata"].get("ownerReferences") or []


def controller_of(obj: Json) -> Json | None:
    return next((owner for owner in owners_of(obj) if owner.get("controller")), None)


def reference_to(api_version: str, kind: str, obj: Json) -> Json:
    """Build an owner reference to the object."""
    metadata = obj["metadata"]
    return {"apiVersion": api_version, "kind": kind, "name": metadata["name"], "uid": metadata["uid"]}


def workload_name(api_version: str, kind: str, owner: Json) -> str:
    """Name the owner's Workload exactly as Kueue does, so that each can take over the other's Workloads."""
    name, uid = owner["metadata"]["name"], owner["metadata"]["uid"]
    identity = "\n".join((kind, api_version.rpartition("/")[0], name, uid))
    digest = hashlib.sha1(identity.encode(), usedforsecurity=False).hexdigest()
    return f"{kind.lower()}-{name}"[:247].rstrip(".") + f"-{digest[:5]}"


def mark(obj: Json, section: str, key: str, value: str | None) -> None:
    """Set one of the `labels` or `annotations` in place, or remove it with None."""
    entries = (obj.get("metadata") or {}).get(section) or {}
    if value is not None:
        obj["metadata"] = (obj.get("metadata") or {}) | {section: entries | {key: value}}
    elif key in entries:
        del entries[key]
        if not entries:
            del obj["metadata"][section]


def is_label_value(text: str) -> bool:
    return _LABEL_VALUE.fullmatch(text) is not None


def is_label_key(text: str) -> bool:
    prefix, slash, name = text.rpartition("/")
    return is_label_value(name) and (not slash or is_object_name(prefix))


def is_object_name(text: str) -> bool:
    return len(text) <= 253 and _OBJECT_NAME.fullmatch(text) is not None


def parse_boolean(text: str | None) -> bool | None:
    return _BOOLEANS.get(text or "")


def parse_count(text: str | None) -> int | None:
    """Read a positive 32-bit integer. Return None for anything else."""
    return int(text) if text and _COUNT.fullmatch(text) and 0 < int(text) < 2**31 else None
