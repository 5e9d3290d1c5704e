"""From the ResourceFlavors and the checks of an admission to what the job's pods must be given."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from extender.jobs.framework.metadata import is_label_value
from extender.jobs.framework.templates import CheckUpdate, Injection, copy_json
from extender.jobs.framework.workloads import JobWorkload
from extender.queueing import keys
from extender.queueing.model.status import Admission
from extender.values.objects import Json


class FlavorPlacement(NamedTuple):
    """The parts of a ResourceFlavor that send a pod to its nodes."""

    node_labels: Mapping[str, str]
    tolerations: Sequence[Json]


def read_flavor(spec: Json) -> FlavorPlacement:
    own = copy_json(spec)
    return FlavorPlacement(own.get("nodeLabels") or {}, own.get("tolerations") or ())


def injections_for(
    workload: JobWorkload, admission: Admission, flavors: Mapping[str, FlavorPlacement]
) -> dict[str, Injection]:
    """Work out what the pods of each pod set are given, by its name. Unknown flavors add nothing."""
    queues = {keys.LOCAL_QUEUE_NAME: workload.queue_name, keys.CLUSTER_QUEUE_NAME: admission.cluster_queue}
    queue_labels = {key: name for key, name in queues.items() if is_label_value(name)}
    injections = {}
    for assignment in admission.assignments:
        node_labels: dict[str, str] = {}
        tolerations: list[Json] = []
        for name in dict.fromkeys(assignment.flavors.values()):
            if name in flavors:
                node_labels = {**flavors[name].node_labels, **node_labels}  # The earlier flavor wins.
                tolerations += flavors[name].tolerations
        labels = {keys.POD_SET: assignment.pod_set} | queue_labels
        injections[assignment.pod_set] = Injection(
            assignment.pods,
            workload.key.name,
            labels,
            node_labels,
            tolerations,
            updates=_updates_for(workload, assignment.pod_set),
            has_domains=assignment.topology is not None,
        )
    return injections


def _updates_for(workload: JobWorkload, pod_set: str) -> list[CheckUpdate]:
    updates = []
    for name, check in workload.status.admission_checks.items():
        updates += [CheckUpdate(name, each) for each in check.pod_set_updates if each.get("name") == pod_set]
    return updates


def first_unknown_flavor(admission: Admission, flavors: Mapping[str, FlavorPlacement]) -> str | None:
    for assignment in admission.assignments:
        for name in assignment.flavors.values():
            if name not in flavors:
                return name
    return None
