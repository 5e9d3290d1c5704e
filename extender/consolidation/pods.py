"""What consolidation knows of a pod with cards, and which pods may be moved."""

from dataclasses import dataclass

from extender.devices.requests import PodRequest
from extender.placement.ledger.entries import PodSetKey
from extender.values.objects import Json, Key, annotations_of, key_of, labels_of
from extender.values.selectors import NodeRules

MOVABLE = "vgpu-extender/movable"

_DEPLOYMENT_LABEL = "pod-template-hash"  # A ReplicaSet's pods have it only if a Deployment made that.


@dataclass(frozen=True, slots=True)
class CardPod:
    """A pod that asks for cards, and has neither ended nor begun to terminate."""

    key: Key
    uid: str
    controller: str  # what it has in common with its replacement; see `controller_of`
    request: PodRequest  # with its constraints
    rules: NodeRules
    since: float  # when it started or, while it has no node, when it was created
    priority: int = 0
    pod_set: PodSetKey | None = None
    is_waiting: bool = False  # It has no node, and no gate keeps it from being scheduled.
    is_movable: bool = False
    is_serving: bool = False  # It is a Deployment's, and so loses no work by starting again.
    grace_seconds: float = 0  # that it may take to terminate


def controller_of(pod: Json) -> str:
    """Return the UID of a pod's controller. Without one, only a pod of the same name can replace it."""
    controller = _controller_reference(pod)
    return str(controller.get("uid")) if controller else str(key_of(pod))


def is_movable(pod: Json) -> bool:
    """Whether a pod's annotation lets it be moved or, if it has none, whether it is a Deployment's."""
    if (stated := annotations_of(pod).get(MOVABLE)) is not None:
        return stated == "true"
    return is_of_deployment(pod)


def is_of_deployment(pod: Json) -> bool:
    controller = _controller_reference(pod)
    is_of_replica_set = controller is not None and controller.get("kind") == "ReplicaSet"
    return is_of_replica_set and _DEPLOYMENT_LABEL in labels_of(pod)


def _controller_reference(pod: Json) -> Json | None:
    owners: list[Json] = pod["metadata"].get("ownerReferences") or []
    return next((owner for owner in owners if owner.get("controller")), None)
