"""The features of Kueue's that have no effect on a Workload."""

from collections.abc import Iterator

from extender.queueing.model.coverage import FIELDS, key_warnings
from extender.values.objects import Json


def workload_warnings(workload: Json) -> Iterator[str]:
    """Name what a Workload asks for in vain, though it can be admitted."""
    yield from key_warnings(workload)
    if (workload.get("spec") or {}).get("preemptionGates"):
        yield FIELDS["preemptionGates"].warning("spec.preemptionGates")
