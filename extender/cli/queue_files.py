"""Kueue objects from YAML files, for `replay --queues`. With no API server, the CRDs' models check them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import combinations
from pathlib import Path

from pydantic import BaseModel

from extender.api import admission_checks, cluster_queues, flavors, local_queues, quotas, topology, workloads
from extender.config.files import ConfigError, read_documents, validate
from extender.queueing.keys import GROUP
from extender.queueing.model.queue_warnings import queue_warnings
from extender.queueing.model.queues import read_cluster_queue, read_cohort, read_topology
from extender.queueing.settings import QueueingSettings
from extender.values.objects import Json, key_of, labels_of

_MODELS: dict[str, type[BaseModel]] = {
    "ResourceFlavor": flavors.ResourceFlavor,
    "ClusterQueue": cluster_queues.ClusterQueue,
    "LocalQueue": local_queues.LocalQueue,
    "Cohort": quotas.Cohort,
    "WorkloadPriorityClass": workloads.WorkloadPriorityClass,
    "Topology": topology.Topology,
    "AdmissionCheck": admission_checks.AdmissionCheck,
    "ProvisioningRequestConfig": admission_checks.ProvisioningRequestConfig,
}
_READERS: dict[str, Callable[[Json], object]] = {
    "ClusterQueue": read_cluster_queue,
    "Cohort": read_cohort,
    "Topology": read_topology,
}
_KINDS = (*_MODELS, "Namespace")
_UNCHECKED = ("apiVersion", "kind", "metadata", "status")


def read_queue_objects(path: Path) -> Iterator[Json]:
    for document in read_documents(path):
        is_list = isinstance(document, dict) and isinstance(document.get("items"), list)  # as kubectl prints
        for obj in document["items"] if is_list else [document]:
            if not isinstance(obj, dict) or obj.get("kind") not in _KINDS:
                kind = obj.get("kind") if isinstance(obj, dict) else obj
                raise ConfigError(f"{path}: --queues takes {', '.join(_KINDS)}, not {kind!r:.40}")
            if not isinstance(obj.get("metadata"), dict) or not isinstance(obj["metadata"].get("name"), str):
                raise ConfigError(f"{path}: a {obj['kind']} has no metadata.name")
            _check(obj, Path(f"{path}: {obj['kind']} {obj['metadata']['name']}"))
            yield obj


def queue_sets(files: Mapping[str, list[Json]]) -> dict[str, list[Json]]:
    """Sort the objects of several files into the sets that are to be compared, each with a name.

    Files that define the same queue, or another object differently, are alternatives. Any other file is a
    part of every set, since one set may be spread over several files.
    """
    defined = {name: {_identity(obj): obj for obj in objects} for name, objects in files.items()}
    pairs = [pair for pair in combinations(files, 2) if _are_alternatives(*(defined[name] for name in pair))]
    alternatives = [name for name in files if any(name in pair for pair in pairs)]
    for pair in combinations(alternatives, 2):
        if pair not in pairs:
            raise ConfigError(
                f"{pair[0]} and {pair[1]} share no queue, but each redefines another file's objects, "
                "so it is unclear what to compare; put all that differs into one file for each column"
            )
    common = [obj for name, objects in files.items() if name not in alternatives for obj in objects]
    return {name: common + files[name] for name in alternatives} or {" + ".join(files): common}


def _identity(obj: Json) -> tuple[str, str, str]:
    key = key_of(obj)
    return obj["kind"], str(key.namespace or "default") if obj["kind"] == "LocalQueue" else "", key.name


def _are_alternatives(
    first: Mapping[tuple[str, str, str], Json], second: Mapping[tuple[str, str, str], Json]
) -> bool:
    return any(
        first[identity]["kind"] in ("ClusterQueue", "LocalQueue")
        or _meaning(first[identity]) != _meaning(second[identity])
        for identity in first.keys() & second.keys()
    )


def _meaning(obj: Json) -> object:
    """Return what a replay reads of an object that is no queue."""
    if obj["kind"] == "Namespace":
        return labels_of(obj)
    return obj.get("spec") or obj.get("value")


def warnings_for(objects: Iterable[Json], settings: QueueingSettings) -> list[str]:
    """Give the warnings that the server would give for these objects, and name what a replay leaves out."""
    warnings = []
    for obj in objects:
        if obj["kind"] not in _MODELS:
            continue
        messages = [event.message for event in queue_warnings(obj, settings)]
        if obj["kind"] == "ClusterQueue" and (checks := read_cluster_queue(obj, settings).checks):
            messages.append(f"no controller answers in a replay, so it skips the checks {', '.join(checks)}")
        warnings += [f"{obj['kind']} {obj['metadata']['name']}: {message}" for message in messages]
    return warnings


def _check(obj: Json, where: Path) -> None:
    kind = obj["kind"]
    model = _MODELS.get(kind)
    if kind == "ClusterQueue" and obj.get("apiVersion") == f"{GROUP}/v1beta1":
        model = cluster_queues.ClusterQueueV1Beta1
    if model is not None:
        validate(model, {key: value for key, value in obj.items() if key not in _UNCHECKED}, where)
    try:
        if read := _READERS.get(kind):
            read(obj)
        if model is not None:
            queue_warnings(obj, QueueingSettings())
    except (ValueError, AttributeError, TypeError) as error:
        raise ConfigError(f"{where}: {error}") from error
