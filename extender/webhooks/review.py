"""AdmissionReviews: what a hook is given, and how its verdict goes back."""

import base64
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import orjson

from extender.kube.pacing import run_paced
from extender.values.objects import Json
from extender.values.steps import Steps


class DeniedError(Exception):
    """Raised by a hook to refuse the object. The user reads the message."""


@dataclass
class Review:
    """The request of an AdmissionReview, as a hook sees it. Lines added to `warnings` reach the user."""

    operation: str
    kind: str
    namespace: str
    user: Json
    object: Json  # A hook mutates this in place.
    old_object: Json | None
    warnings: list[str] = field(default_factory=list)
    is_dry_run: bool = False


Hook = Callable[[Review], Awaitable[None]]


async def answer(request: Json, original: Json, hook: Hook) -> Json:
    """Run a hook on an AdmissionReview's request, and build the reply.

    The hook changes the request's object in place. The patch is its difference from `original`, a copy.
    """
    review = Review(
        operation=request.get("operation", "CREATE"),
        kind=(request.get("kind") or {}).get("kind", ""),
        namespace=request.get("namespace", ""),
        user=request.get("userInfo") or {},
        object=request["object"],
        old_object=request.get("oldObject"),
        is_dry_run=request.get("dryRun", False),
    )
    response: Json = {"uid": request["uid"], "allowed": True, "warnings": review.warnings}
    try:
        await hook(review)
    except DeniedError as error:
        response |= {"allowed": False, "status": {"code": 403, "message": str(error)}}
    else:
        if patch := await run_paced(_encoded_patch(original, review.object)):
            response |= {"patchType": "JSONPatch", "patch": patch}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


def _encoded_patch(old: Json, new: Json) -> Steps[str]:
    """Return the JSON patch from `old` to `new` in base64, or nothing if they are equal."""
    operations: list[bytes] = []
    yield 1
    yield from _compare(old, new, "", operations)
    if not operations:
        return ""
    patch = b"[" + b",".join(operations) + b"]"
    yield 1
    encoded = base64.b64encode(patch).decode()
    yield 1
    return encoded


def _compare(old: object, new: object, path: str, operations: list[bytes]) -> Steps[None]:
    """Add to `operations` what turns `old` into `new`, which are at `path` in their objects."""
    # Comparing the encodings is several times as fast as `==` on large mappings, and can pause half way.
    old_text = orjson.dumps(old)
    yield 1
    equal = old_text == orjson.dumps(new)
    yield 1
    if equal:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key in new:
                yield from _compare(value, new[key], _child_path(path, key), operations)
            else:
                operations.append(_operation("remove", _child_path(path, key)))
        for key, value in new.items():
            if key not in old:
                operations.append(_operation("add", _child_path(path, key), value=value))
            yield 0
    else:
        operations.append(_operation("replace", path, value=new))
        yield 1


def _child_path(path: str, key: str) -> str:
    return f"{path}/{key.replace('~', '~0').replace('/', '~1')}"


def _operation(name: str, path: str, **fields: object) -> bytes:
    return orjson.dumps({"op": name, "path": path, **fields})
