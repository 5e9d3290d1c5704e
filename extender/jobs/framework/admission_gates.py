"""The annotation with which other controllers keep a job from being admitted until they remove their name."""

import re
from collections.abc import Iterator

from extender.jobs.framework.metadata import is_object_name
from extender.queueing import keys
from extender.values.objects import Json, annotations_of

_MAX_NAME_LENGTH = 63
_URL_PATH = re.compile(r"[-\w/.~%!$&'()*+;=:]+", re.ASCII)


def admission_gates_of(obj: Json) -> tuple[str, ...]:
    """Read the names in the annotation of a job or a Workload."""
    text = annotations_of(obj).get(keys.ADMISSION_GATED_BY, "")
    return tuple(map(str.strip, text.split(","))) if text.strip() else ()


def invalid_admission_gates(obj: Json, old: Json | None) -> Iterator[str]:
    """Give the first reason to refuse the annotation. An edit may only take names out of it."""
    field, gates = f"metadata.annotations[{keys.ADMISSION_GATED_BY}]", admission_gates_of(obj)
    if old is not None and gates == admission_gates_of(old):
        return
    if old is not None and not set(gates) <= set(admission_gates_of(old)):
        yield f"{field}: gates can be removed after creation, but not added"
    elif len(set(gates)) < len(gates):
        yield f"{field}: must not name a gate twice"
    elif (invalid := next((name for name in gates if not _is_gate_name(name)), None)) is not None:
        yield (
            f"{field}: each gate must be a domain with a path, such as example.com/budget, "
            f"of at most {_MAX_NAME_LENGTH} characters, not {invalid[:100]!r}"
        )


def _is_gate_name(name: str) -> bool:
    domain, _, path = name.partition("/")
    return len(name) <= _MAX_NAME_LENGTH and is_object_name(domain) and _URL_PATH.fullmatch(path) is not None
