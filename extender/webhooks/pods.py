"""The pod webhook: HAMi's defaults and refusals, and routing to our scheduler profile."""

import secrets

from extender.devices import keys
from extender.devices.requests import (
    PodRequest,
    RequestError,
    SliceRequest,
    is_in_bytes,
    read_request,
    unsupported_request,
    written_resources,
)
from extender.devices.vendors import DeviceSettings
from extender.dra.pods import check_expressible, rewrite, undo_rewrite
from extender.sync.pods import allocation_keys
from extender.values.objects import Json, annotations_of, labels_of
from extender.values.quantities import parse_amount
from extender.values.requests import containers_of
from extender.webhooks.review import DeniedError, Review


class PodHook:
    def __init__(
        self, devices: DeviceSettings, scheduler_name: str, *, route_cpu_pods: bool, dra: bool = False
    ) -> None:
        self._dra = dra
        self._devices = devices
        self._scheduler_name = scheduler_name
        self._route_cpu_pods = route_cpu_pods

    async def mutate(self, review: Review) -> None:
        pod, spec = review.object, review.object["spec"]
        scheduler = spec.get("schedulerName") or "default-scheduler"
        if labels_of(pod).get(keys.WEBHOOK) == "ignore" or scheduler not in (
            "default-scheduler",
            self._scheduler_name,
        ):
            return
        self._drop_allocation(review)
        if self._dra:
            undo_rewrite(pod)
            spec = pod["spec"]
        try:
            request = read_request(spec, annotations_of(pod), self._devices, review.warnings)
            if self._dra:
                check_expressible(request)
        except RequestError as error:
            raise DeniedError(str(error)) from error
        unsupported = unsupported_request(spec, self._devices)
        if unsupported and (request.slices or scheduler == self._scheduler_name):
            raise DeniedError(unsupported)
        containers = [container for _, container in containers_of(spec)]
        if request.slices:
            _check_placeable(spec, containers)
        if len({wanted.vendor for wanted in request.slices}) > 1:
            review.warnings.append(
                "the pod asks for two vendors' cards; it may fail at admission, because the first device "
                "plugin clears the node lock that the second needs"
            )
        for wanted in request.slices:
            _write_defaults(containers[wanted.position], wanted)
            if wanted.vendor.runtime_class_name:
                spec.setdefault("runtimeClassName", wanted.vendor.runtime_class_name)
        self._write_environment(containers, request)
        # The default scheduler would wait for ever for a node that advertises memory or cores.
        named = any(
            name in self._devices.resources and str(value) != "0"
            for container in containers
            for name, value in written_resources(container).items()
        )
        if named or request.slices or (self._route_cpu_pods and not unsupported and _is_free_to_place(pod)):
            spec["schedulerName"] = self._scheduler_name
        if self._dra:
            rewrite(pod, request, review.namespace, self._devices, lambda: secrets.token_hex(4))

    def _drop_allocation(self, review: Review) -> None:
        """A pod made from a running pod's YAML brings that pod's cards along."""
        labels_of(review.object).pop(keys.NODE, None)
        annotations = annotations_of(review.object)
        dropped = [key for key in allocation_keys(self._devices) if annotations.pop(key, None) is not None]
        if dropped:
            review.warnings.append(
                f"only the scheduler writes these, so they were dropped: {', '.join(dropped)}"
            )

    def _write_environment(self, containers: list[Json], request: PodRequest) -> None:
        for vendor in self._devices.vendors:
            served = {wanted.position for wanted in request.slices if wanted.vendor is vendor}
            for position, container in enumerate(containers):
                if (priority := written_resources(container).get(vendor.priority_resource)) is not None:
                    _set_env(container, "CUDA_TASK_PRIORITY", str(parse_amount("", priority)))
                if vendor.core_policy in ("force", "disable"):
                    _set_env(container, "GPU_CORE_UTILIZATION_POLICY", vendor.core_policy)
                if vendor.overwrite_env and position not in served:
                    _set_env(container, "NVIDIA_VISIBLE_DEVICES", "none")


def _check_placeable(spec: Json, containers: list[Json]) -> None:
    if spec.get("nodeName"):
        raise DeniedError(
            "pod has node assigned: spec.nodeName skips the scheduler, so no card would be allocated; "
            "use a nodeSelector on kubernetes.io/hostname instead"
        )
    for container in containers:
        if (container.get("securityContext") or {}).get("privileged"):
            raise DeniedError(
                f"container {container.get('name')} is privileged, so it would see every card of its node"
            )


def _write_defaults(container: Json, wanted: SliceRequest) -> None:
    vendor, written = wanted.vendor, written_resources(container)
    changes = {}
    if vendor.count_resource not in written:
        changes[vendor.count_resource] = wanted.count
    if wanted.cores == 100 and (vendor.exclusive_default or vendor.cores_resource in written):
        changes[vendor.cores_resource] = 100
    if vendor.memory_factor == 1 and is_in_bytes(written.get(vendor.memory_resource, 0)):
        changes[vendor.memory_resource] = wanted.memory_mib
    for part in ("limits", "requests"):  # Kubernetes wants the two equal for an extended resource.
        if changes:
            resources = container["resources"]
            resources[part] = (resources.get(part) or {}) | {
                name: str(value) for name, value in changes.items()
            }


def _set_env(container: Json, name: str, value: str) -> None:
    variable = {"name": name, "value": value}
    variables = container.get("env") or []
    if [each for each in variables if each.get("name") == name] != [variable]:
        container["env"] = [*(each for each in variables if each.get("name") != name), variable]


def _is_free_to_place(pod: Json) -> bool:
    owners = pod["metadata"].get("ownerReferences") or ()
    return not pod["spec"].get("nodeName") and all(owner.get("kind") != "DaemonSet" for owner in owners)
