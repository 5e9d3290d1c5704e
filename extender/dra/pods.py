"""Turning a pod's HAMi resources into references to claims, and back.

The resources move into an annotation. Whoever reads pods puts them back first, so that fitting, charging and
preemption see the same request in both modes.
"""

import hashlib
from collections.abc import Callable

import orjson

from extender.devices.requests import PodRequest
from extender.devices.settings import DeviceSettings
from extender.devices.slices import RequestError, written_resources
from extender.values.objects import Json, annotations_of
from extender.values.requests import ContainerPhase, containers_of

# By container name, the resources that were taken out.
REQUESTS = "vgpu-extender/requests"
# Until its own claims exist, a pod could be given those of an earlier pod with its name.
GATE = "vgpu-extender/claims"
WORD = "NVIDIA"  # the one vendor that HAMi's DRA driver serves

_REFERENCE = "vgpu-extender-"  # and the container's position
_MAX_NAME = 63


def check_expressible(request: PodRequest) -> None:
    for wanted in request.slices:
        vendor, accepted = wanted.vendor, wanted.filter
        if vendor.type_name != WORD:
            raise RequestError(f"{vendor.count_resource}: in dra mode only NVIDIA cards can be claimed")
        if wanted.phase is ContainerPhase.INIT:
            raise RequestError(
                "in dra mode an init container cannot ask for a GPU: a claim lasts as long as its pod"
            )
        if accepted.numa_bind and wanted.count > 1:
            raise RequestError(
                f"{vendor.numa_bind_annotation}: in dra mode cards do not report their NUMA node"
            )
        if accepted.modes and "hami-core" not in accepted.modes:
            raise RequestError(f"{vendor.mode_annotation}: in dra mode the only mode is hami-core")


def rewrite(
    pod: Json, request: PodRequest, namespace: str, settings: DeviceSettings, nonce: Callable[[], str]
) -> None:
    """Change a pod that is being created. `nonce` stands in for a name that is yet to be generated."""
    spec, positions = pod["spec"], {wanted.position for wanted in request.slices}
    taken = {}
    for position, (_, container) in enumerate(containers_of(spec)):
        written = {k: v for k, v in written_resources(container).items() if k in settings.resources}
        for part in ("limits", "requests"):
            for name in written:
                (container["resources"].get(part) or {}).pop(name, None)
        if position in positions:
            taken[container["name"]] = written
            claim = _claim_name(namespace, pod["metadata"].get("name") or nonce(), container["name"])
            reference = f"{_REFERENCE}{position}"
            _append(container["resources"], "claims", {"name": reference})
            _append(spec, "resourceClaims", {"name": reference, "resourceClaimName": claim})
    if taken:
        pod["metadata"]["annotations"] = annotations_of(pod) | {REQUESTS: orjson.dumps(taken).decode()}
        _append(spec, "schedulingGates", {"name": GATE})


def undo_rewrite(pod: Json) -> None:
    """Change a rewritten pod back, in place. One made from another's YAML must not share its claims."""
    spec = pod["spec"] = with_requests(pod)["spec"]
    annotations_of(pod).pop(REQUESTS, None)
    _drop(spec, "resourceClaims", _REFERENCE)
    _drop(spec, "schedulingGates", GATE)
    for _, container in containers_of(spec):
        _drop(container.get("resources") or {}, "claims", _REFERENCE)


def with_requests(pod: Json) -> Json:
    """Return a pod or a pod template as its author wrote it. The argument is not changed."""
    if REQUESTS not in annotations_of(pod):
        return pod
    try:
        taken = orjson.loads(annotations_of(pod)[REQUESTS])
        spec: Json = orjson.loads(orjson.dumps(pod["spec"]))
        for _, container in containers_of(spec):
            if written := taken.get(container["name"]):
                resources = container["resources"] = container.get("resources") or {}
                resources["limits"] = written | (resources.get("limits") or {})
    except (AttributeError, KeyError, TypeError, ValueError):  # Not ours, so it asks for nothing.
        return pod
    return pod | {"spec": spec}


def claim_names(spec: Json) -> dict[int, str]:
    """Find the names of the pod's claims, by the position of the container that uses each."""
    return {
        int(position): entry["resourceClaimName"]
        for entry in spec.get("resourceClaims") or ()
        if entry["name"].startswith(_REFERENCE)
        and (position := entry["name"].removeprefix(_REFERENCE)).isdecimal()
        and entry.get("resourceClaimName")
    }


def _claim_name(namespace: str, pod: str, container: str) -> str:
    name = f"{namespace}-{pod}-{container}"
    if len(name) <= _MAX_NAME:
        return name
    digest = hashlib.sha256(name.encode()).hexdigest()[:8]
    return f"{name[: _MAX_NAME - len(digest) - 1].rstrip('.-')}-{digest}"


def _append(parent: Json, field: str, entry: Json) -> None:
    parent[field] = [*(parent.get(field) or ()), entry]


def _drop(parent: Json, field: str, prefix: str) -> None:
    if kept := [entry for entry in parent.pop(field, None) or () if not entry["name"].startswith(prefix)]:
        parent[field] = kept
