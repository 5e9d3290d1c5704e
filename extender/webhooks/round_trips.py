"""Undoing what Go's typed clients change in a Workload that has quota, just by reading and writing it.

Such a client drops the fields that its types lack, leaves out some zero values, adds empty structs and spells
quantities its own way. The CRD would take that for an edit of a frozen pod set, and CEL cannot walk a pod
template to tell the two apart. So the stored spelling is put back before the CRD's rules look.
"""

from extender.values.objects import Json
from extender.values.quantities import QuantityError, parse_quantity
from extender.values.steps import Steps

_FROZEN_PARTS = ("template", "topologyRequest")

# The rest describes the Go types of a pod template, by the names of their fields.
_QUANTITIES = frozenset({"sizeLimit", "divisor"})
_QUANTITY_MAPS = frozenset({"limits", "requests", "overhead"})
_MAPS = _QUANTITY_MAPS | {
    "annotations",
    "labels",
    "matchLabels",
    "nodeSelector",
    "options",
    "userAnnotations",
    "volumeAttributes",
}
# Structs that are written even when they are empty.
_STRUCTS = frozenset({"metadata", "resources", "spec"})
# Left out when false or 0. Other flags and numbers are pointers, whose zero means something and is kept.
_PLAIN_SCALARS = frozenset(
    {
        *("chapAuthDiscovery", "chapAuthSession", "hostIPC", "hostNetwork", "hostPID", "readOnly"),
        *("sslEnabled", "stdin", "stdinOnce", "tty", "hostPort", "partition", "generation"),
        *("failureThreshold", "initialDelaySeconds", "periodSeconds", "successThreshold", "timeoutSeconds"),
    }
)
# The one string for which "" differs from absence: it asks for no class, not for the default one.
_MEANINGFUL_IF_EMPTY = "storageClassName"


def undo_round_trip(workload: Json, stored: Json) -> Steps[None]:
    """Give a Workload back, in place, what its writer changed or dropped without meaning to."""
    stored_status, status = stored.get("status") or {}, workload.get("status") or {}
    if not stored_status.get("admission"):
        return
    # Kueue's types have no such field. Without it, a restart would not hold the Workload's cards again.
    if status.get("admission") and "heldCards" in stored_status:
        status.setdefault("heldCards", stored_status["heldCards"])
    yield from _restore_topology_spellings(status.get("admission") or {}, stored_status["admission"])
    stored_pod_sets = {each["name"]: each for each in stored["spec"]["podSets"]}
    for pod_set in (workload.get("spec") or {}).get("podSets") or ():
        before = stored_pod_sets.get(pod_set.get("name"), {})
        for part in _FROZEN_PARTS:
            if part in before and (yield from _means_the_same(part, before[part], pod_set.get(part))):
                pod_set[part] = before[part]


def _restore_topology_spellings(admission: Json, stored: Json) -> Steps[None]:
    """Put back the `domains` or `slices` that a writer dropped from an assignment which it did not change.

    Each version's types know one of the two, so a client of each in turn would leave neither.
    """
    stored_by_pod_set = {each["name"]: each.get("topologyAssignment") for each in stored["podSetAssignments"]}
    for assignment in admission.get("podSetAssignments") or ():
        written = assignment.get("topologyAssignment")
        before = stored_by_pod_set.get(assignment.get("name"))
        if written and before and all(value in (None, before.get(part)) for part, value in written.items()):
            assignment["topologyAssignment"] = before
        yield 1


def _means_the_same(field: str, old: object, new: object) -> Steps[bool]:
    """Whether a round trip can have made `new` of `old`, as the values of one field. None is its absence."""
    yield 0
    if old is None:
        return _is_added_by_go(field, new)
    if new is None:
        return _is_dropped_by_go(field, old)
    if isinstance(old, dict) and isinstance(new, dict):
        if field in _MAPS:
            return (yield from _same_entries(old, new, quantities=field in _QUANTITY_MAPS))
        pairs = [(name, old.get(name), new.get(name)) for name in old.keys() | new.keys()]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return (yield from _same_items(old, new))
    else:
        return _same_quantity(old, new) if field in _QUANTITIES else old == new
    for pair in pairs:
        if not (yield from _means_the_same(*pair)):
            return False
    return True


def _same_items(old: list[object], new: list[object]) -> Steps[bool]:
    for old_item, new_item in zip(old, new, strict=True):
        if not (yield from _means_the_same("", old_item, new_item)):
            return False
    return True


def _same_entries(old: Json, new: Json, *, quantities: bool) -> Steps[bool]:
    """Compare two maps. Unlike a struct's fields, an entry counts even when it is empty."""
    if len(old) != len(new):
        return False
    for key, value in old.items():
        yield 0
        if key not in new:
            return False
        if not (_same_quantity(value, new[key]) if quantities else (value or "") == (new[key] or "")):
            return False
    return True


def _same_quantity(old: object, new: object) -> bool:
    try:
        return old == new or parse_quantity(old) == parse_quantity(new)
    except QuantityError:
        return False


def _is_dropped_by_go(field: str, value: object) -> bool:
    if isinstance(value, dict):
        return not value and field in _MAPS
    if isinstance(value, list | str):
        return not value and field != _MEANINGFUL_IF_EMPTY
    return not value and field in _PLAIN_SCALARS


def _is_added_by_go(field: str, value: object) -> bool:
    if isinstance(value, dict):
        return field in _STRUCTS and all(_is_added_by_go(*entry) for entry in value.items())
    if field == "divisor":
        return value in (None, "0")
    return value is None or (value == "" and field != _MEANINGFUL_IF_EMPTY)
