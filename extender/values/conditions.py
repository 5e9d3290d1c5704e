"""Reading and setting the status conditions of Kubernetes objects."""

from extender.values.objects import Json
from extender.values.timestamps import format_time

MAX_MESSAGE = 32768  # characters, as Kubernetes allows a condition


def find_condition(obj: Json, kind: str) -> Json | None:
    conditions = (obj.get("status") or {}).get("conditions") or ()
    return next((condition for condition in conditions if condition["type"] == kind), None)


def is_true(obj: Json, kind: str) -> bool:
    condition = find_condition(obj, kind)
    return condition is not None and condition["status"] == "True"


def set_condition(obj: Json, kind: str, status: bool, reason: str, message: str, now: float) -> bool:
    """Set a condition in place, and say whether that changed anything.

    Its `lastTransitionTime` moves only when its status does, as Kubernetes expects.
    """
    wanted = {
        "type": kind,
        "status": "True" if status else "False",
        "reason": reason,
        "message": message,
        "observedGeneration": obj["metadata"].get("generation", 1),
    }
    current = find_condition(obj, kind)
    if current is None:
        current = {}
        obj.setdefault("status", {}).setdefault("conditions", []).append(current)
    if wanted.items() <= current.items():
        return False
    if current.get("status") != wanted["status"]:
        current["lastTransitionTime"] = format_time(now)
    current.update(wanted)
    return True
