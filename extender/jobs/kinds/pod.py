"""What happens to a queued pod when it is created or edited, alone or in a group."""

from collections.abc import Iterator

from extender.jobs.framework import templates
from extender.jobs.framework.job import Kind
from extender.jobs.framework.metadata import is_object_name, mark, parse_count
from extender.jobs.kinds.pod_group import RETRIABLE, SERVING, TOTAL_COUNT, group_of
from extender.queueing import keys
from extender.values.objects import Json, annotations_of


def _suspend(pod: Json) -> None:
    spec = pod["spec"]
    if spec.get("nodeName"):  # It cannot be gated, and `_validate` says so.
        return
    templates.restore(pod, None)  # It may be a copy of a released pod.
    mark(pod, "labels", keys.MANAGED, "true")
    gates = spec.get("schedulingGates") or []
    if (gate := {"name": keys.ADMISSION_GATE}) not in gates:
        spec["schedulingGates"] = [*gates, gate]
    # Only a group has to remember pods that have ended. Any other pod can be deleted while we are down.
    finalizers = pod["metadata"].get("finalizers") or []
    if group_of(pod) and annotations_of(pod).get(SERVING) != "true" and keys.MANAGED not in finalizers:
        pod["metadata"]["finalizers"] = [*finalizers, keys.MANAGED]


def _validate(pod: Json, old: Json | None) -> Iterator[str]:
    group, annotations = group_of(pod), annotations_of(pod)
    total = annotations.get(TOTAL_COUNT)
    if old is None and pod["spec"].get("nodeName"):
        yield "spec.nodeName: a queued pod cannot name its node; use a nodeSelector"
    if group and not is_object_name(group):
        yield f"{keys.POD_GROUP_NAME}: must be a lower-case DNS name, not {group!r}"
    if bool(group) != (total is not None):
        yield f"{keys.POD_GROUP_NAME} and the annotation {TOTAL_COUNT} must be set together"
    elif total is not None and parse_count(total) is None:
        yield f"metadata.annotations[{TOTAL_COUNT}]: must be a whole number above 0, not {total!r}"
    if old is not None and group != group_of(old):
        yield f"{keys.POD_GROUP_NAME}: cannot change"
    if old is not None and annotations_of(old).get(RETRIABLE) == "false" != annotations.get(RETRIABLE):
        yield f"metadata.annotations[{RETRIABLE}]: cannot change once it is false"


KIND = Kind(
    "pod",
    "v1",
    "Pod",
    "pods",
    suspend=_suspend,
    is_suspended=templates.is_gated,
    validate=_validate,
    validated_fields=(
        ("metadata", "labels", keys.POD_GROUP_NAME),
        *(("metadata", "annotations", key) for key in (keys.POD_GROUP_NAME, TOTAL_COUNT, RETRIABLE)),
    ),
)
