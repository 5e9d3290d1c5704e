"""AppWrappers. One embeds other objects, which its operator creates with the admission merged in."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain

from extender.jobs.framework import templates
from extender.jobs.framework.custom_kind import CustomKind
from extender.jobs.framework.kind import Kind
from extender.jobs.framework.metadata import is_label_key, parse_count
from extender.jobs.framework.pod_sets import FoundPodSet, checked, find_pod_sets
from extender.jobs.framework.templates import Injection
from extender.jobs.framework.topology_requests import NO_INDEX, IndexLabels
from extender.jobs.framework.workloads import JobWorkload
from extender.jobs.kinds import batch, jobset, kubeflow, leaderworkerset, ray, trainjob
from extender.queueing import keys
from extender.queueing.kind_rows import (
    FieldIn,
    HasCondition,
    InvalidJobError,
    KindRow,
    PodSetSource,
    Product,
    count_at,
)
from extender.values.objects import Json
from extender.values.paths import EACH, Location, value_at, values_at

_COMPONENTS = ("spec", "components", EACH)
_INFOS = "podSetInfos"
_PHASE = ("status", "phase")
_PATH_PART = re.compile(r"\[(\d{1,9})\]|([^.\[\]]+)")
_INDEX_ANNOTATION_PREFIX = "workload.codeflare.dev.appwrapper/tas-"  # on a declared pod set
_MAX_PATH_LENGTH = 256
_MAX_COMPONENTS = 1000
_MAX_NAME_PREFIX = 60  # A pod set's name has at most 63 characters.

_WRAPPED_KINDS = (
    *kubeflow.KINDS,
    jobset.JOB_SET.kind,
    trainjob.TRAIN_JOB.kind,
    ray.RAY_CLUSTER.kind,
    ray.RAY_JOB.kind,
    ray.RAY_SERVICE.kind,
    leaderworkerset.KIND,
)
_REPLICAS = (PodSetSource(("spec", "template"), count=Product((("spec", "replicas"),))),)
# The kinds whose pod sets the operator infers, in its order. For any other they must be declared.
_INFERRED = {
    ("v1", "Pod"): (PodSetSource(()),),
    ("apps/v1", "Deployment"): _REPLICAS,
    ("apps/v1", "StatefulSet"): _REPLICAS,
    ("batch/v1", "Job"): (PodSetSource(("spec", "template"), count=jobset.pods_of_job),),
    (jobset.ROW.api_version, "JobSet"): jobset.ROW.pod_sets,
    (kubeflow.PYTORCH_JOB.row.api_version, "PyTorchJob"): kubeflow.PYTORCH_JOB.row.pod_sets,
    (ray.RAY_JOB.row.api_version, "RayCluster"): ray.cluster_sources(("spec",)),
    (ray.RAY_JOB.row.api_version, "RayJob"): ray.cluster_sources(("spec", "rayClusterSpec")),
}
# The kinds whose counts we can read, and so need not take a declaration's word for.
_COUNTED = {(each.row.api_version, each.row.kind): each.row.pod_sets for each in kubeflow.ALL} | _INFERRED
_MAKE_PODS = {(kind.api_version, kind.kind) for kind in _WRAPPED_KINDS}


class _AppWrapper(CustomKind):
    def complete(self, kind: Kind) -> Kind:
        return replace(
            kind,
            uses=_WRAPPED_KINDS,
            mark_paths=(
                (*_COMPONENTS, _INFOS, EACH),
                (*_COMPONENTS, "template"),
                (*_COMPONENTS, "template", "spec", "template"),
            ),
            find_templates=lambda obj: [(each.location, each.template) for each in self.find_pod_sets(obj)],
        )

    def find_pod_sets(self, obj: Json) -> list[FoundPodSet]:
        if value_at(obj, ("spec", "components", _MAX_COMPONENTS)) is not None:
            raise InvalidJobError(f"spec.components: a queued AppWrapper can have at most {_MAX_COMPONENTS}")
        found = chain.from_iterable(_pod_sets_of(*each) for each in values_at(obj, _COMPONENTS))
        name = obj["metadata"].get("name") or obj["metadata"].get("generateName", "")
        prefix = name[:_MAX_NAME_PREFIX].replace(".", "-")
        return checked(each._replace(name=f"{prefix}-{number}") for number, each in enumerate(found))

    def is_marked(self, obj: Json) -> bool:
        infos = values_at(obj, (*_COMPONENTS, _INFOS, EACH))
        return any(value_at(info, ("annotations", keys.WORKLOAD)) for _, info in infos)

    def is_injected(self, obj: Json) -> bool:
        marks = list(values_at(obj, (*_COMPONENTS, _INFOS, EACH, "annotations", keys.WORKLOAD)))
        return len(marks) == len(self.find_pod_sets(obj))

    def inject(self, obj: Json, workload: JobWorkload, injections: Mapping[str, Injection]) -> None:
        self.restore(obj, workload)
        for each in self.find_pod_sets(obj):
            # With the template's own selector, a clash with the flavor shows here and not in the operator.
            template = templates.injected_parts(each.template, injections[each.name], ("nodeSelector",))
            info = {
                field: value for field, value in (template["metadata"] | template["spec"]).items() if value
            }
            component = value_at(obj, each.location[: len(_COMPONENTS)])
            component.setdefault(_INFOS, []).append(info)

    def restore(self, obj: Json, workload: JobWorkload | None) -> None:
        for _, component in values_at(obj, _COMPONENTS):
            component.pop(_INFOS, None)

    def carry_over(self, obj: Json, old: Json) -> None:
        for location, component in values_at(obj, _COMPONENTS):
            if not component.get(_INFOS) and (infos := value_at(old, (*location, _INFOS))):
                component[_INFOS] = infos


def _pod_sets_of(location: Location, component: Json) -> Iterator[FoundPodSet]:
    """Yield a component's pod sets, as yet without names."""
    wrapped, where = component.get("template") or {}, f"spec.components[{location[-1]}]"
    kind = str(wrapped.get("apiVersion")), str(wrapped.get("kind"))
    if not (declared := component.get("podSets")):
        if kind in _MAKE_PODS and kind not in _INFERRED:
            raise InvalidJobError(f"{where}.podSets: the pod sets of a {kind[1]} must be declared")
        for each in find_pod_sets(wrapped, _INFERRED.get(kind, ())):
            index_labels = _inferred_index_labels(wrapped, each)
            yield each._replace(location=(*location, "template", *each.location), index_labels=index_labels)
        return
    counted = {
        ("template", *each.location): each.pods for each in find_pod_sets(wrapped, _COUNTED.get(kind, ()))
    }
    paths = [_parse_path(str(each.get("path"))) for each in declared[: templates.MAX_POD_SETS + 1]]
    if not counted.keys() <= set(paths):
        raise InvalidJobError(f"{where}.podSets: must name every pod template of the {kind[1]}")
    for path, each in zip(paths, declared, strict=False):
        pods = max(count_at(each, ("replicas",)), counted.get(path, 0))
        yield FoundPodSet(
            "", pods, (*location, *path), value_at(component, path), _declared_index_labels(each)
        )


def _inferred_index_labels(wrapped: Json, pod_set: FoundPodSet) -> IndexLabels:
    if wrapped["kind"] == "JobSet":
        return jobset.index_labels(wrapped, pod_set)
    return {"Job": batch.INDEX_LABELS, "PyTorchJob": kubeflow.INDEX_LABELS}.get(wrapped["kind"], NO_INDEX)


def _declared_index_labels(pod_set: Json) -> IndexLabels:
    pod, sub_group, sub_groups = (
        str(value_at(pod_set, ("annotations", _INDEX_ANNOTATION_PREFIX + name)) or "")
        for name in ("pod-index-label", "sub-group-index-label", "sub-group-count")
    )
    if not is_label_key(pod):
        return NO_INDEX
    return IndexLabels(pod, sub_group if is_label_key(sub_group) else "", parse_count(sub_groups) or 0)


def _parse_path(text: str) -> Location:
    """Read a path such as `template.spec.groups[0].template`."""
    parts = _PATH_PART.findall(text[:_MAX_PATH_LENGTH])
    return tuple(int(position) if position else field for position, field in parts)


def _has_failed(wrapper: Json) -> bool:
    return value_at(wrapper, _PHASE) == "Failed" and not HasCondition("ResourcesDeployed")(wrapper)


APP_WRAPPER = _AppWrapper(
    KindRow(
        "workload.codeflare.dev/v1beta2",
        "AppWrapper",
        "appwrappers",
        suspend=("spec", "suspend"),
        pod_sets=(),
        succeeded=FieldIn(_PHASE, ("Succeeded",)),
        failed=_has_failed,
        active=HasCondition("QuotaReserved"),
        ready=HasCondition("PodsReady"),
    )
)
