"""What is known of the pod that a pod set's template will become, and the dry run that finds it out."""

from enum import IntEnum, auto
from typing import NamedTuple

from extender.queueing import keys
from extender.queueing.model.pod_labels import JOB_LABELS
from extender.values.objects import Json, annotations_of, labels_of
from extender.values.requests import containers_of


class DryRunState(IntEnum):
    """How far a Workload's dry runs have come. Of several, the last in this list counts."""

    ENDED = auto()  # with a pod or without one, or none was needed
    DEFERRED = auto()  # Other calls come first. Its queue waits only if its template would get room.
    AWAITED = auto()  # Its queue waits for the answer, so that nobody passes it.
    OVERDUE = auto()  # It waits alone.


class RealPod(NamedTuple):
    """What a dry run has shown of one pod set."""

    state: DryRunState = DryRunState.ENDED
    pod: Json | None = None  # None: the template must do
    refusal: str = ""  # by our own webhook, which would refuse the real pods too


def is_made_from_pods(workload: Json) -> bool:
    """Whether the Workload's templates are copies of pods that exist, and so are real already."""
    owners = workload["metadata"].get("ownerReferences") or []
    return bool(owners) and (owners[0].get("apiVersion"), owners[0].get("kind")) == ("v1", "Pod")


def pod_for_dry_run(template: Json) -> Json:
    """Build a pod from a template, without what differs between jobs that are otherwise equal."""
    labels = {name: value for name, value in labels_of(template).items() if name not in JOB_LABELS}
    spec = dict(template.get("spec") or {})
    # A StatefulSet adds the volumes of its claim templates only to its pods.
    volumes = spec.get("volumes") or []
    mounted = {mount["name"] for _, each in containers_of(spec) for mount in each.get("volumeMounts") or ()}
    if missing := sorted(mounted - {volume["name"] for volume in volumes}):
        spec["volumes"] = [*volumes, *({"name": name, "emptyDir": {}} for name in missing)]
    return {"metadata": {"labels": labels, "annotations": annotations_of(template)}, "spec": spec}


def as_created_for(pod: Json, workload: Json) -> Json:
    """Give a pod of `pod_for_dry_run` the name, owner and mark that the Workload's pods will have."""
    metadata, owner = workload["metadata"], workload["metadata"]["ownerReferences"][0]
    reference = {field: owner.get(field) for field in ("apiVersion", "kind", "name", "uid")}
    identity = {
        "namespace": metadata["namespace"],
        "generateName": f"{owner['name']:.50}-",
        "ownerReferences": [reference | {"controller": True}],
        "annotations": annotations_of(pod) | {keys.WORKLOAD: metadata["name"]},
    }
    return pod | {"metadata": pod["metadata"] | identity}
