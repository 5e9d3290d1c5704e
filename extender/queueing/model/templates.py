"""A pod set's pod, cut down to what admission depends on. Equal ones are read once and shared."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

import orjson

from extender.devices.requests import PodRequest, check_pod_size, read_request, unsupported_request
from extender.devices.settings import DeviceSettings
from extender.queueing.keys import POD_GROUP_NAME, SUSPENDING_PARENT
from extender.queueing.model.pod_defaults import PodDefaults, why_refused
from extender.values.constraints import constraint_fields, read_constraints
from extender.values.objects import Json, annotations_of, labels_of
from extender.values.quota_use import Creation, QuotaUse, read_quota_use, scope_fields
from extender.values.requests import containers_of, resource_fields
from extender.values.selectors import NodeRules, parse_node_rules

_SHAPE_ERRORS = (AttributeError, KeyError, TypeError, ValueError)


@dataclass(frozen=True)
class Template:
    """What the pods of a pod set ask for, and where they may run."""

    content: bytes  # all that was read but the labels, which is its identity
    request: PodRequest = field(compare=False)
    rules: NodeRules = field(compare=False)
    problem: str = ""  # why no pod made from it could be admitted
    quota_use: QuotaUse | None = field(default=None, compare=False)

    @property
    def charged_spec(self) -> Json:
        """The spec whose resources the pods are charged for."""
        parts = orjson.loads(self.content)
        spec: Json = parts.get("kueue") or parts["spec"]
        return spec

    @property
    def written_spec(self) -> Json:
        """The same without the resources that only webhooks name, which a queue need not cover."""
        parts = orjson.loads(self.content)
        spec: Json = parts["spec"]
        for amounts in _amounts_in(spec):
            for name in amounts.keys() & parts.get("added", ()):
                del amounts[name]
        return spec


class TemplateReader:
    """Reads the pod that a template will become."""

    def __init__(
        self,
        devices: DeviceSettings,
        as_written: Callable[[Json], Json] = lambda pod: pod,
        *,
        kueue_arithmetic: bool = False,
    ) -> None:
        self.defaults = PodDefaults()
        self._as_written = as_written
        self._devices = devices
        self._kueue_arithmetic = kueue_arithmetic
        self._read = lru_cache(maxsize=4096)(self._read_content)

    def read(
        self,
        template: Json,
        namespace: str,
        real_pod: Json | None = None,
        labels: Mapping[str, str] | None = None,
        *,
        pods_exist: bool = False,
    ) -> Template:
        """Read a template. One that is malformed gives a `Template` with a `problem`.

        `real_pod` is what the API server makes of it. Without that, we apply the defaults that we know.
        `labels` are those that its pods will be given later. If the `pods_exist`, it is a copy of one.
        """
        real_pod = template if pods_exist else real_pod
        try:  # The API server does not look inside a Workload's templates.
            pod = real_pod or template
            for each in (template, pod):
                check_pod_size(each.get("spec") or {})
            demands = constraint_fields(_common_spec(pod))
            parts = self._parts(template, namespace, real_pod) | {"constraints": demands}
            parts["creation"] = _creation(template, pods_exist=pods_exist).name
            shared = self._read(orjson.dumps(parts, option=orjson.OPT_SORT_KEYS))
            metadata = {"labels": {**labels_of(pod), **(labels or {})}, "annotations": annotations_of(pod)}
            constraints = read_constraints(
                {"metadata": metadata, "spec": demands}, namespace, shared.quota_use
            )
        except _SHAPE_ERRORS as error:
            return unusable_template(f"resources validation failed: {error}")
        return replace(shared, request=replace(shared.request, constraints=constraints))

    def _parts(self, template: Json, namespace: str, real_pod: Json | None) -> Json:
        """Gather what fit and charge depend on."""
        written = self._as_written(template).get("spec") or {}
        given = annotations_of(real_pod or template)
        parts: Json = {"annotations": self._devices.request_annotations(given)}
        predicted = _cut_down(self.defaults.as_kubernetes_would(written, namespace))
        if real_pod is None:
            parts |= {"spec": predicted, "limits": self.defaults.limits_of(namespace)}
        else:
            real = _cut_down(self._as_written(real_pod)["spec"])
            parts |= {"spec": real, "added": sorted(_resource_names(real) - _resource_names(predicted))}
        parts["scopes"] = scope_fields((real_pod or template).get("spec") or {})
        if self._kueue_arithmetic:
            parts["kueue"] = _cut_down(self.defaults.as_kueue_would(written, namespace))
        return parts

    def _read_content(self, content: bytes) -> Template:
        parts = orjson.loads(content)
        spec = parts["spec"]
        request, rules = read_request(spec, parts["annotations"], self._devices), parse_node_rules(spec)
        foreign = unsupported_request(spec, self._devices) if request.slices else None
        problem = foreign or why_refused(spec, parts.get("limits", ()))
        return Template(content, request, rules, problem, self._quota_use(parts, request))

    def _quota_use(self, parts: Json, request: PodRequest) -> QuotaUse:
        spec, creation = parts["spec"], Creation[parts["creation"]]
        if creation is not Creation.BEFORE_ADMISSION:
            _write_sizes(spec, request)
        amounts, scopes, _ = read_quota_use(spec, parts["scopes"], self._devices.resources)
        if "added" not in parts:  # We have not seen the real pod, so what may yet change is left out.
            scopes = scopes._replace(priority_class=scopes.priority_class or None)
        return QuotaUse(amounts, scopes, creation)


def _write_sizes(spec: Json, request: PodRequest) -> None:
    """Write the memory and cores that our webhook will, if a ResourceQuota counts them when the pod is made.

    A dry run cannot tell: it may be older than the quota, or be refused because the quota is used up.
    """
    containers = [container for _, container in containers_of(spec)]
    for wanted in request.slices:
        vendor, container = wanted.vendor, containers[wanted.position]
        amounts = dict(vendor.behaviour.additions(wanted, container).resources)
        if wanted.has_all_cores and vendor.exclusive_default:
            amounts[vendor.cores_resource] = wanted.cores
        for name in amounts.keys() & set(vendor.sizing_resources):
            container["resources"].setdefault("limits", {})[name] = str(amounts[name])


def _common_spec(pod: Json) -> Json:
    """Return what holds for all the pods. A pod group's members may differ in any volume but a claim."""
    spec: Json = pod.get("spec") or {}
    if POD_GROUP_NAME not in labels_of(pod) and POD_GROUP_NAME not in annotations_of(pod):
        return spec
    return spec | {"volumes": [each for each in spec.get("volumes") or () if "persistentVolumeClaim" in each]}


def _creation(template: Json, *, pods_exist: bool) -> Creation:
    if pods_exist:
        return Creation.BEFORE_ADMISSION
    return Creation.EITHER if SUSPENDING_PARENT in annotations_of(template) else Creation.AFTER_ADMISSION


def unusable_template(problem: str) -> Template:
    """Stand in for a template from which no pod can be made."""
    return Template(b'{"spec":{}}', PodRequest(), NodeRules(), problem)


def _amounts_in(spec: Json) -> Iterator[Json]:
    """Yield each mapping of resources to quantities that a spec has."""
    yield spec.get("overhead") or {}
    for holder in (spec, *(container for _, container in containers_of(spec))):
        for part in ("limits", "requests"):
            yield (holder.get("resources") or {}).get(part) or {}


def _resource_names(spec: Json) -> set[str]:
    return {name for amounts in _amounts_in(spec) for name in amounts}


def _cut_down(spec: Json) -> Json:
    kept = resource_fields(spec)
    kept |= {name: spec[name] for name in ("nodeSelector", "tolerations") if spec.get(name)}
    if affinity := (spec.get("affinity") or {}).get("nodeAffinity"):
        kept["affinity"] = {"nodeAffinity": affinity}
    return kept
