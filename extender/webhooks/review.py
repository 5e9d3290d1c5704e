"""AdmissionReviews: what a hook is given, and how its verdict goes back."""

import base64
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field

import orjson

from extender.values.objects import Json


class DeniedError(Exception):
    """Raised by a hook to refuse the object. The user reads the message."""


@dataclass
class Review:
    operation: str
    kind: str
    namespace: str
    user: Json
    object: Json  # A hook mutates this in place.
    old_object: Json | None
    warnings: list[str] = field(default_factory=list)


Hook = Callable[[Review], Awaitable[None]]


async def answer(request: Json, hook: Hook) -> Json:
    """Run a hook on an AdmissionReview's request, and build the reply."""
    original = request["object"]
    review = Review(
        operation=request.get("operation", "CREATE"),
        kind=(request.get("kind") or {}).get("kind", ""),
        namespace=request.get("namespace", ""),
        user=request.get("userInfo") or {},
        object=orjson.loads(orjson.dumps(original)),
        old_object=request.get("oldObject"),
    )
    response: Json = {"uid": request["uid"], "allowed": True, "warnings": review.warnings}
    try:
        await hook(review)
    except DeniedError as error:
        response |= {"allowed": False, "status": {"code": 403, "message": str(error)}}
    else:
        if patch := list(_difference(original, review.object, "")):
            response |= {"patchType": "JSONPatch", "patch": base64.b64encode(orjson.dumps(patch)).decode()}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


def _difference(old: object, new: object, path: str) -> Iterator[Json]:
    if old == new:
        return
    if not (isinstance(old, dict) and isinstance(new, dict)):
        yield {"op": "replace", "path": path, "value": new}
        return
    for key in old | new:
        child = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
        if key not in new:
            yield {"op": "remove", "path": child}
        elif key not in old:
            yield {"op": "add", "path": child, "value": new[key]}
        else:
            yield from _difference(old[key], new[key], child)
