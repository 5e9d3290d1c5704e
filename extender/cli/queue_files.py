"""Kueue objects from YAML files, for `replay --queues`. With no API server, the CRDs' models check them."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pydantic import BaseModel

from extender.api import admission_checks, cluster_queues, flavors, local_queues, quotas, topology, workloads
from extender.config.files import ConfigError, read_documents, validate
from extender.queueing.keys import GROUP
from extender.queueing.model.queue_warnings import queue_warnings
from extender.queueing.model.queues import read_cluster_queue, read_cohort, read_topology
from extender.queueing.settings import QueueingSettings
from extender.values.objects import Json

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
