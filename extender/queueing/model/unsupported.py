"""The features of Kueue's that keep a Workload from being admitted here, or that have no effect on it."""

from collections.abc import Iterator

from extender.queueing.model.coverage import FIELDS, TOPOLOGY_REQUEST_FIELDS, Support, key_warnings
from extender.values.objects import Json


def why_unsupported(workload: Json) -> str:
    """Name the first feature that the Workload depends on and we lack, or return ""."""
    for pod_set, field in _topology_requests(workload, Support.REFUSED):
        return f"pod set {pod_set} has topologyRequest.{field}, which is not supported"
    return ""


def workload_warnings(workload: Json) -> Iterator[str]:
    """Name what a Workload asks for in vain, though it can be admitted."""
    yield from key_warnings(workload)
    if (workload.get("spec") or {}).get("preemptionGates"):
        yield FIELDS["preemptionGates"].warning("spec.preemptionGates")
    for pod_set, field in _topology_requests(workload, Support.WARNING):
        yield TOPOLOGY_REQUEST_FIELDS[field].warning(f"topologyRequest.{field} of pod set {pod_set}")


def _topology_requests(workload: Json, support: Support) -> Iterator[tuple[str, str]]:
    """Yield the pod set and the field for each part of a `topologyRequest` that has this support."""
    for pod_set in (workload.get("spec") or {}).get("podSets") or ():
        if request := pod_set.get("topologyRequest"):
            for field, coverage in TOPOLOGY_REQUEST_FIELDS.items():
                if coverage.support is support and request.get(field):
                    yield pod_set.get("name", "main"), field
