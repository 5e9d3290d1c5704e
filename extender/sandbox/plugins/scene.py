"""What a plugin can see while it serves a pod."""

from collections.abc import Iterable
from typing import NamedTuple

from extender.sandbox import hami, instances, keys
from extender.sandbox.pods import is_finished
from extender.values.objects import Json, annotations_of, key_of


class Scene(NamedTuple):
    """A node, the pod that is being served, and the other unfinished pods that are bound to the node."""

    node: Json
    pod: Json
    others: list[Json]

    @classmethod
    def of(cls, node: Json, pod: Json, bound: Iterable[Json]) -> "Scene":
        return cls(
            node, pod, [each for each in bound if key_of(each) != key_of(pod) and not is_finished(each)]
        )

    @property
    def holders(self) -> list[Json]:
        """The other pods that have been given their devices, terminating ones included."""
        return [pod for pod in self.others if _is_served(pod)]

    def check_instances(self) -> None:
        """Raise a `ValueError` if one of the pod's MIG instances clashes with one that exists."""
        held: list[instances.Holding] = []
        for holder in self.holders:
            try:
                held += instances.holdings_of(holder)
            except ValueError:
                continue  # The audit reports it.
        if clashes := instances.find_clashes(self.pod, held):
            raise ValueError(clashes[0])


def _is_served(pod: Json) -> bool:
    annotations = annotations_of(pod)
    return (
        "startTime" in pod["status"]
        or keys.ADMITTED in annotations
        or annotations.get(hami.BIND_PHASE) == "success"
        or hami.MLU_INSTANCE in annotations
    )


def check_size(each: hami.Slice, memory_mib: int) -> None:
    """Raise a `ValueError` unless a container gets the memory booked for it. No real plugin checks."""
    if memory_mib != each.memory:
        raise ValueError(
            f"the container would get {memory_mib} MiB of {each.uuid}, but {each.memory} are booked"
        )
