"""Between v1beta1 and v1beta2.

ClusterQueues and LocalQueues are converted on the API server's request. Workloads never are: both
versions carry both spellings of each renamed field, and we keep the two in step.
"""

from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple

import orjson

from extender.kube.pacing import run_paced
from extender.queueing.keys import GROUP
from extender.queueing.model.coverage import MAX_WARNINGS
from extender.queueing.model.unsupported import workload_warnings
from extender.values.objects import Json
from extender.values.steps import Steps
from extender.webhooks.review import Review
from extender.webhooks.round_trips import undo_round_trip

V1BETA1, V1BETA2 = f"{GROUP}/v1beta1", f"{GROUP}/v1beta2"

# On a stored ClusterQueue: what was written in v1beta1 words that v1beta2 lacks, to be given back as written.
OLDER_SPELLING = "vgpu-extender/v1beta1-spelling"

MAX_CONVERTED_OBJECTS = 100_000

# By kind: the section with a renamed field, and the field's names in v1beta1 and v1beta2.
_RENAMED = {
    "ClusterQueue": ("spec", "cohort", "cohortName"),
    "LocalQueue": ("status", "flavorUsage", "flavorsUsage"),
}
_OLDER_WORDS = {"whenCanBorrow": "Borrow", "whenCanPreempt": "Preempt"}


def convert(review: Json) -> Steps[Json]:
    """Answer a ConversionReview.

    Parts of an object that have an unexpected shape pass through unchanged, because one refusal fails a whole
    list.
    """
    request = _part(review, "request")
    version, objects = request.get("desiredAPIVersion"), request.get("objects")
    response: Json = {"uid": request.get("uid", "")}
    if version not in (V1BETA1, V1BETA2):
        response["result"] = {"status": "Failure", "message": f"cannot convert to {version!r:.80}"}
    elif isinstance(objects, list) and len(objects) > MAX_CONVERTED_OBJECTS:
        message = f"a review may have at most {MAX_CONVERTED_OBJECTS} objects, not {len(objects)}"
        response["result"] = {"status": "Failure", "message": message}
    elif not isinstance(objects, list) or not all(isinstance(obj, dict) for obj in objects):
        response["result"] = {"status": "Failure", "message": "request.objects must be a list of objects"}
    else:
        response["result"] = {"status": "Success"}
        response["convertedObjects"] = converted = []
        for obj in objects:
            converted.append(_converted(obj, version))
            yield 1
    return {"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "response": response}


def _part(obj: object, key: str) -> Json:
    """Return the mapping under a key, or an empty one if there is anything else."""
    value = obj.get(key) if isinstance(obj, dict) else None
    return value if isinstance(value, dict) else {}


def _converted(original: Json, version: str) -> Json:
    """Return one object in the given version. The original is not changed."""
    kind = str(original.get("kind"))
    obj: Json = _copy_changeable_parts(original) | {"apiVersion": version}
    if original.get("apiVersion") == version or kind not in _RENAMED:
        return obj
    section, older, newer = _RENAMED[kind]
    source, target = (older, newer) if version == V1BETA2 else (newer, older)
    if source in _part(obj, section):
        obj[section][target] = obj[section].pop(source)
    if kind == "ClusterQueue":
        noted = _take_note(obj)
        if version == V1BETA1:
            _restore_older_words(_part(obj, "spec"), noted)
        elif note := _replace_older_words(_part(obj, "spec")):
            noting = {OLDER_SPELLING: orjson.dumps(note).decode()}
            annotations = _part(obj.get("metadata"), "annotations") | noting
            obj["metadata"] = _part(obj, "metadata") | {"annotations": annotations}
    return obj


def _copy_changeable_parts(original: Json) -> Json:
    """Copy the mappings that conversion may change. The rest, which can be large, is shared."""
    obj = dict(original)
    for section in ("metadata", "spec", "status"):
        if isinstance(obj.get(section), dict):
            obj[section] = dict(obj[section])
    for section, field in (("metadata", "annotations"), ("spec", "flavorFungibility")):
        if mapping := _part(obj.get(section), field):
            obj[section][field] = dict(mapping)
    return obj


def _take_note(obj: Json) -> list[Any]:
    """Remove the `OLDER_SPELLING` annotation, and return the field names that it lists."""
    annotations = _part(obj.get("metadata"), "annotations")
    if OLDER_SPELLING not in annotations:
        return []
    text = annotations.pop(OLDER_SPELLING)
    if not annotations:
        del obj["metadata"]["annotations"]
    try:
        fields = orjson.loads(text)
    except orjson.JSONDecodeError:
        return []
    return fields if isinstance(fields, list) else []


def _replace_older_words(spec: Json) -> list[str]:
    """Rewrite what only v1beta1 can say in a ClusterQueue's spec, and return the names of those fields."""
    replaced = []
    fungibility = _part(spec, "flavorFungibility")
    for field, word in _OLDER_WORDS.items():
        if fungibility.get(field) == word:
            fungibility[field] = "MayStopSearch"
            replaced.append(field)
    names = spec.pop("admissionChecks", None)
    if names and isinstance(names, list):
        rules = _check_rules(spec)
        present = {str(rule.get("name")) for rule in rules}
        for name in names:
            if str(name) not in present:
                present.add(str(name))
                rules.append({"name": name})
        spec["admissionChecksStrategy"] = {"admissionChecks": rules}
        replaced.append("admissionChecks")
    return replaced


def _restore_older_words(spec: Json, fields: list[Any]) -> None:
    """Write these fields as they were in v1beta1.

    One that has since been edited in v1beta2 gets its older form only if that means the same.
    """
    fungibility = _part(spec, "flavorFungibility")
    for field, word in _OLDER_WORDS.items():
        if field in fields and fungibility.get(field) == "MayStopSearch":
            fungibility[field] = word
    rules = _check_rules(spec)
    if "admissionChecks" in fields and rules and all(rule.keys() == {"name"} for rule in rules):
        spec["admissionChecks"] = [rule["name"] for rule in rules]
        del spec["admissionChecksStrategy"]


def _check_rules(spec: Json) -> list[Json]:
    rules = _part(spec, "admissionChecksStrategy").get("admissionChecks")
    return [rule for rule in rules if isinstance(rule, dict)] if isinstance(rules, list) else []


class _Spelling(NamedTuple):
    """One way to write a value into a Workload's spec or status. None stands for no value."""

    read: Callable[[Json], Any]
    write: Callable[[Json, Any], None]


def _plain(field: str) -> _Spelling:
    """Build the spelling of a value that is simply one field."""

    def write(section: Json, value: Any) -> None:
        if value is None:
            section.pop(field, None)
        else:
            section[field] = value

    return _Spelling(lambda section: section.get(field), write)


_CLASS_KINDS = {
    f"{GROUP}/workloadpriorityclass": {"group": GROUP, "kind": "WorkloadPriorityClass"},
    "scheduling.k8s.io/priorityclass": {"group": "scheduling.k8s.io", "kind": "PriorityClass"},
}


def _read_older_class(spec: Json) -> Json | None:
    kind, name = _CLASS_KINDS.get(str(spec.get("priorityClassSource"))), spec.get("priorityClassName")
    return kind | {"name": name} if kind and name else None


def _write_older_class(spec: Json, ref: Any) -> None:
    spec.pop("priorityClassName", None)
    spec.pop("priorityClassSource", None)
    for source, kind in _CLASS_KINDS.items():
        # A malformed reference is left for the schema to refuse.
        if isinstance(ref, dict) and ref == kind | {"name": ref.get("name")}:
            spec |= {"priorityClassName": ref["name"], "priorityClassSource": source}


_SPELLINGS = (
    ("spec", _plain("priorityClassRef"), _Spelling(_read_older_class, _write_older_class)),
    ("status", _plain("accumulatedPastExecutionTimeSeconds"), _plain("accumulatedPastExexcutionTimeSeconds")),
)


def align_workload(obj: Json) -> None:
    """Fill in each spelling of a Workload's renamed fields from the other.

    v1beta2's wins if both are set. To remove a value, remove both.
    """
    _align(obj, obj, speaks_older=False)


async def mutate_workload(review: Review) -> None:
    """Keep the two spellings of a Workload's renamed fields equal, and undo a Go client's respelling.

    The writer is also warned of what it newly asks for in vain.
    """
    older = review.object.get("apiVersion") == V1BETA1
    _align(review.object, review.old_object or {}, speaks_older=older)
    await run_paced(undo_round_trip(review.object, review.old_object or {}))
    known = set(islice(workload_warnings(review.old_object or {}), MAX_WARNINGS))
    warnings = islice(workload_warnings(review.object), MAX_WARNINGS)
    review.warnings += [each for each in warnings if each not in known]


def _align(obj: Json, before: Json, *, speaks_older: bool) -> None:
    """Where two spellings differ, copy the one that the writer changed over the other.

    `before` is the object before the write, and `speaks_older` says that the writer uses v1beta1.
    """
    for name, newer, older in _SPELLINGS:
        section, was = _part(obj, name), _part(before, name)
        own, other = (older, newer) if speaks_older else (newer, older)
        ours, theirs = own.read(section), other.read(section)
        if ours == theirs:
            continue
        # A typed client drops the spelling that it does not know, so only removing its own one counts.
        if ours != own.read(was):
            other.write(section, ours)
        elif theirs is not None and (ours is None or theirs != other.read(was)):
            own.write(section, theirs)
        else:
            other.write(section, ours)
