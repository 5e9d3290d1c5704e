"""Reading pod sets from a custom kind's object, and comparing them with those of a Workload.

The API server checks such an object only as far as its CRD says, and stores its quantities as they are
written. An operator respells them whenever it writes the object back, so they are compared by value.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import orjson

from extender.jobs.framework.shapes import CONTAINER_FIELDS, Shape, demand_of, shape_of
from extender.jobs.framework.templates import MAX_POD_SETS, PodSetRequest, template_for_pod_set
from extender.jobs.framework.topology_faults import grouping_faults, template_faults
from extender.jobs.framework.topology_requests import NO_INDEX, IndexLabels
from extender.jobs.framework.workloads import JobWorkload, RecordedPodSet
from extender.queueing.kind_rows import InvalidJobError, PodSetSource
from extender.values.objects import Json
from extender.values.paths import EACH, FieldPath, Location, format_location, value_at, values_at
from extender.values.quantities import QuantityError, parse_nanos

# For all the templates of a job together, since every decision about it reads them all.
MAX_CONTAINERS = 128
MAX_RESOURCE_ENTRIES = 1024

_POD_SET_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_MAX_PODS = 2**31 - 1
_AMOUNTS = ("limits", "requests")
_ALL_CORES = str(parse_nanos(100))


class FoundPodSet(NamedTuple):
    """A pod set as it stands in an object."""

    name: str
    pods: int
    location: Location  # of the template
    template: Json  # not a copy
    index_labels: IndexLabels = NO_INDEX


def template_path(source: PodSetSource) -> FieldPath:
    return (*source.for_each, EACH, *source.template) if source.for_each else source.template


def find_pod_sets(obj: Json, sources: Iterable[PodSetSource]) -> Iterator[FoundPodSet]:
    """Yield the pod sets in order, without checking them. An entry that has no template is skipped."""
    for source in sources:
        entries = values_at(obj, (*source.for_each, EACH)) if source.for_each else [((), obj)]
        for location, entry in entries:
            if (template := value_at(entry, source.template)) is not None:
                name = value_at(entry, source.name_field) if source.name_field else source.name
                where = (*location, *source.template)
                yield FoundPodSet(str(name or "").lower(), source.count(entry), where, template)


def checked(found: Iterable[FoundPodSet]) -> list[FoundPodSet]:
    """List pod sets that a Workload can hold, or raise `InvalidJobError`."""
    pod_sets = list(islice(found, MAX_POD_SETS + 1))
    if not pod_sets:
        raise InvalidJobError("spec: has no pod template, so there is nothing to queue")
    if len(pod_sets) > MAX_POD_SETS:
        raise InvalidJobError(f"spec: a queued job can have at most {MAX_POD_SETS} pod sets")
    names: set[str] = set()
    for name, pods, location, template, _ in pod_sets:
        where = format_location(location)
        if not _POD_SET_NAME.fullmatch(name):
            raise InvalidJobError(f"{where}: its pod set must be named by a DNS label, not {name!r:.70}")
        if name in names:
            raise InvalidJobError(f"{where}: another pod set is called {name} too")
        if pods > _MAX_PODS:
            raise InvalidJobError(f"{where}: a pod set can have at most {_MAX_PODS} pods")
        _check_template(template, where)
        names.add(name)
    _check_size([each.template for each in pod_sets])
    return pod_sets


def request_for(found: FoundPodSet) -> PodSetRequest:
    """Copy a checked pod set for a Workload, whose schema does not allow a fraction such as 0.5."""
    template = template_for_pod_set(found.template)
    for amounts in _amounts_in(template["spec"]):
        amounts.update({name: str(amount) for name, amount in amounts.items()})
    return PodSetRequest(found.name, found.pods, template, index_labels=found.index_labels)


def have_same_demand(wanted: Sequence[PodSetRequest], workload: JobWorkload, *, counts: bool) -> bool:
    """Whether the Workload has these pod sets, and is charged for what their pods ask."""
    return _summary(wanted, counts=counts) == _summary(workload.pod_sets, counts=counts)


def have_same_shape(wanted: Sequence[PodSetRequest], workload: JobWorkload) -> bool:
    """Whether pod sets with the same demand also have the same rules for where their pods can run."""
    recorded = {each.name: each.template for each in workload.pod_sets}
    for each in wanted:
        ours, theirs = (
            shape_by_value(template, workload.vendor_annotations)
            for template in (each.template, recorded[each.name])
        )
        if ours != theirs:
            return False
    return True


def have_same_topology(wanted: Sequence[PodSetRequest], workload: JobWorkload) -> bool:
    """Whether pod sets with the same demand also ask for the same topology, and number their pods alike."""
    recorded = {each.name: each for each in workload.pod_sets}
    for each in wanted:
        sub_groups = recorded[each.name].topology_request.get("subGroupCount")
        if not workload.has_quota and sub_groups and sub_groups != each.index_labels.sub_groups:
            return False
        if not workload.has_topology_of(each.template, recorded[each.name]):
            return False
    return True


def topology_faults(pod_sets: Sequence[FoundPodSet], *, elastic: bool = False) -> Iterator[str]:
    """Give the reasons to refuse the topology annotations of checked pod sets."""
    for each in pod_sets:
        yield from template_faults(each.location, each.template, each.pods, elastic=elastic)
    yield from grouping_faults([(each.location, each.template, each.pods) for each in pod_sets])


def hash_of_both(wanted: Sequence[PodSetRequest], workload: JobWorkload, *, counts: bool) -> str:
    """Hash a job's pod sets with its Workload's, so that a later change to either shows."""
    summaries = [_summary(each, counts=counts) for each in (wanted, workload.pod_sets)]
    return hashlib.sha256(orjson.dumps(summaries, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]


def demand_as_written(template: Json) -> str:
    """Hash a demand without the 100 cores that the pod webhook writes beside a bare count of cards.

    So a stored pod compares equal to a template that somebody wrote for it.
    """
    by_value = _by_value(template)
    for amounts in _amounts_in(by_value["spec"]):
        by_vendor = Counter(name.partition("/")[0] for name in amounts)
        for name, amount in list(amounts.items()):
            if name.endswith("cores") and amount == _ALL_CORES and by_vendor[name.partition("/")[0]] == 2:
                del amounts[name]
    return demand_of(by_value)


def shape_by_value(template: Json, vendor_annotations: frozenset[str] = frozenset()) -> Shape:
    return shape_of(_by_value(template), vendor_annotations)


def _summary(
    pod_sets: Iterable[PodSetRequest | RecordedPodSet], *, counts: bool
) -> dict[str, tuple[int, str]]:
    return {
        each.name: (each.count if counts else 0, demand_of(_by_value(each.template))) for each in pod_sets
    }


def _by_value(template: Json) -> Json:
    """Return the template with each quantity in one spelling. The rest is shared with the original."""
    spec = _with_amounts_by_value(template.get("spec") or {})
    for field in CONTAINER_FIELDS:
        spec[field] = [_with_amounts_by_value(each) for each in spec.get(field) or ()]
    return template | {"spec": spec}


def _with_amounts_by_value(holder: Json) -> Json:
    resources = holder.get("resources") or {}
    by_value = {
        part: {name: str(parse_nanos(amount)) for name, amount in (resources.get(part) or {}).items()}
        for part in _AMOUNTS
    }
    return holder | {"resources": by_value}


def _containers_in(spec: Json) -> list[Json]:
    return [each for field in CONTAINER_FIELDS for each in spec.get(field) or ()]


def _amounts_in(spec: Json) -> Iterator[Json]:
    for holder in (spec, *_containers_in(spec)):
        for part in _AMOUNTS:
            if amounts := value_at(holder, ("resources", part)):
                yield amounts


def _check_template(template: object, where: str) -> None:
    if not value_at(template, ("spec", "containers", 0)):
        raise InvalidJobError(f"{where}.spec.containers: a pod template needs a container")
    for location in (("metadata",), ("metadata", "labels"), ("metadata", "annotations")):
        if not isinstance(value_at(template, location) or {}, dict):
            raise InvalidJobError(f"{where}.{format_location(location)}: must be a mapping")
    for field in CONTAINER_FIELDS:
        containers = value_at(template, ("spec", field)) or []
        if not isinstance(containers, list) or not all(isinstance(each, dict) for each in containers):
            raise InvalidJobError(f"{where}.spec.{field}: must be a list of containers")


def _check_size(templates: Sequence[Json]) -> None:
    if sum(len(_containers_in(each["spec"])) for each in templates) > MAX_CONTAINERS:
        raise InvalidJobError(f"spec: the pod templates can have at most {MAX_CONTAINERS} containers in all")
    every = [amounts for each in templates for amounts in _amounts_in(each["spec"])]
    if not all(isinstance(amounts, dict) for amounts in every):
        raise InvalidJobError("spec: the requests and the limits of a pod template must be mappings")
    if sum(map(len, every)) > MAX_RESOURCE_ENTRIES:
        raise InvalidJobError(
            f"spec: the pod templates can have at most {MAX_RESOURCE_ENTRIES} requests and limits in all"
        )
    for amounts in every:
        for name, amount in amounts.items():
            try:
                parse_nanos(amount)
            except QuantityError as error:
                raise InvalidJobError(f"spec: the resource {name:.80} of a pod template: {error}") from error
