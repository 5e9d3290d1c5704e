"""Kueue's marks on an elastic job, on its pods and on its Workloads."""

from extender.jobs.framework.metadata import mark
from extender.queueing import keys
from extender.values.objects import Json, annotations_of

GATE = keys.ELASTIC_JOB  # The scheduling gate has the name of the annotation.
SLICE_NAME = f"{keys.GROUP}/workload-slice-name"  # It tells a pod of an elastic job once its gate has gone.


def is_annotated_elastic(obj: Json) -> bool:
    return annotations_of(obj).get(keys.ELASTIC_JOB) == "true"


def slice_name(workload: Json) -> str:
    """Name the first of the Workloads that Kueue has replaced with this one, or else this one."""
    return annotations_of(workload).get(SLICE_NAME) or str(workload["metadata"]["name"])


def has_gate(template: Json, name: str = GATE) -> bool:
    return {"name": name} in (template["spec"].get("schedulingGates") or ())


def add_gate(template: Json, name: str = GATE) -> None:
    if not has_gate(template, name):
        spec = template["spec"]
        spec["schedulingGates"] = [*(spec.get("schedulingGates") or ()), {"name": name}]


def mark_template(template: Json, workload: str) -> None:
    """Make the pods of a started job's template wait to be started one by one."""
    add_gate(template)
    mark(template, "annotations", SLICE_NAME, workload)


def is_elastic_pod(pod: Json) -> bool:
    """Whether the pod waits behind the gate, or once did. One that waits to be admitted itself does not."""
    return (SLICE_NAME in annotations_of(pod) or has_gate(pod)) and not has_gate(pod, keys.ADMISSION_GATE)
