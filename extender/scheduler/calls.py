"""Decoding kube-scheduler's calls. Whatever is wrong with one becomes a `CallError`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import orjson

from extender.kube.large_json import ONE_STEP_BYTES, decode_in_steps
from extender.values.objects import Json, Key
from extender.values.steps import Steps

MAX_BODY_BYTES = 256 * 2**20
MAX_NODES = 100_000
# Up to this many nodes, replies are complete. Beyond it they leave out what kube-scheduler would not use.
SMALL_CALL = 256

_NAMES_KEY = b'"NodeNames":'


class CallError(Exception):
    """A call is malformed. The caller gets status 400 and this message."""


@dataclass(frozen=True, slots=True)
class NodesCall:
    """A filter or prioritize call."""

    pod: Json
    names: list[str]
    nodes: list[Json] | None  # when kube-scheduler sends whole objects


@dataclass(frozen=True, slots=True)
class LongCall:
    """A call with more than `SMALL_CALL` node names, which are left as JSON.

    Decoding them is most of the work of a prioritize call, which can usually be answered without.
    """

    pod: Json
    encoded_names: bytes

    def offers(self, node: str) -> bool:
        return orjson.dumps(node) in self.encoded_names


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turn the errors that JSON of the wrong shape causes into a `CallError`.

    It belongs only around code that does nothing but read the caller's JSON, or it would hide our own bugs.
    """
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError, IndexError, OverflowError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else f"{error}"[:200]
        raise CallError(f"{what} is malformed: {cause}") from error


def read_envelope_in_steps(chunks: Sequence[bytes]) -> Steps[Json]:
    """Decode a call's body, and put its top-level keys in lower case.

    It pauses, because a tenant's Pod can have megabytes, and whole Nodes many more.
    """
    try:
        envelope = yield from decode_in_steps(chunks)
    except ValueError as error:
        raise CallError(f"the body is not JSON: {error}") from error
    if not isinstance(envelope, dict):
        raise CallError("the body must be a JSON object")
    return {key.lower(): value for key, value in envelope.items()}  # Go matches keys in any case.


def read_nodes_call(envelope: Json) -> NodesCall:
    """Read a filter or prioritize call, which offers nodes either by name or as whole objects."""
    pod = read_pod_field(envelope)
    names, nodes = envelope.get("nodenames"), None
    if names is None:
        with reading("Nodes"):
            if envelope.get("nodes") is None:
                raise CallError("the call needs NodeNames or Nodes")
            nodes = list(envelope["nodes"].get("items") or ())
            names = [node["metadata"]["name"] for node in nodes]
    if not isinstance(names, list) or not _all_text(names):
        raise CallError("node names must be a list of strings")
    if len(names) > MAX_NODES:
        raise CallError(f"a call may offer at most {MAX_NODES} nodes, not {len(names)}")
    return NodesCall(pod, names, nodes)


def read_long_call(body: bytes) -> LongCall | None:
    """Read a call that ends with a long list of names, as kube-scheduler's do. Any other gives None."""
    start = body.find(_NAMES_KEY + b"[")
    if start < 0 or len(body) > ONE_STEP_BYTES:
        return None
    names = body[start + len(_NAMES_KEY) : -1]
    ends_with_names = body.endswith(b"]}") and names.find(b"]") == len(names) - 1
    if not ends_with_names or len(names.split(b",", SMALL_CALL)) <= SMALL_CALL:
        return None
    try:
        # This is valid JSON only if the key that was found is one of the envelope's own.
        envelope = orjson.loads(body[:start] + _NAMES_KEY + b"null}")
    except orjson.JSONDecodeError:
        return None
    return LongCall(read_pod_field({key.lower(): value for key, value in envelope.items()}), names)


def read_pod_field(envelope: Json) -> Json:
    """Return the call's Pod, after checking the fields that are read outside `reading`."""
    pod = envelope.get("pod")
    if not isinstance(pod, dict) or not all(isinstance(pod.get(part), dict) for part in ("metadata", "spec")):
        raise CallError("Pod must be an object with metadata and a spec")
    metadata = pod["metadata"]
    with reading("Pod"):
        texts = [metadata.get(name) or "" for name in ("namespace", "name", "uid")]
        for part in ("labels", "annotations"):
            texts += (metadata.get(part) or {}).values()
    if not _all_text(texts):
        raise CallError("Pod is malformed: its name, namespace, uid, labels and annotations must be strings")
    if not isinstance(pod["spec"].get("priority") or 0, int):
        raise CallError("Pod is malformed: its priority must be a whole number")
    return pod


def read_bind_call(envelope: Json) -> tuple[Key, str, str]:
    """Return the pod, its UID and the node of a bind call. They go into URLs, so they must be names."""
    names = ("PodNamespace", "PodName", "PodUID", "Node")
    values = [envelope.get(name.lower()) for name in names]
    for name, value in zip(names, values, strict=True):
        if not isinstance(value, str) or not 0 < len(value) <= 253 or "/" in value or value in (".", ".."):
            raise CallError(f"{name} must be a Kubernetes name")
    namespace, pod, uid, node = map(str, values)
    return Key(namespace, pod), uid, node


def _all_text(values: list[Any]) -> bool:
    try:
        "".join(values)  # Several times faster than a loop over 5,000 names.
    except TypeError:
        return False
    return True
