"""The pod webhook: HAMi's defaults and refusals, and routing to our scheduler profile."""

from collections.abc import Mapping, Sequence

from extender.config.pool import HAMI_PROFILE
from extender.config.settings import Settings
from extender.consolidation.pods import MOVABLE
from extender.devices import keys
from extender.devices.locks import COMMON_LOCK
from extender.devices.requests import PodRequest, read_request, unsupported_request
from extender.devices.slices import RequestError, written_resource, written_resources
from extender.devices.vendors.protocol import Vendor
from extender.jobs.framework.group_keys import group_of
from extender.jobs.framework.templates import copy_json
from extender.kube.pacing import run_paced
from extender.placement.ledger.view import LedgerView
from extender.placement.placer import Placer
from extender.sync.mode import Mode
from extender.sync.pods import allocation_keys
from extender.values.objects import Json, annotations_of, labels_of
from extender.values.quantities import parse_amount
from extender.values.requests import containers_of
from extender.values.selectors import NodeRulesError, parse_node_rules, parse_preferred_terms
from extender.values.steps import Steps, in_batches
from extender.webhooks.core_quotas import CoreQuotas
from extender.webhooks.review import DeniedError, Review
from extender.webhooks.routing import Routing, asks_for_any

_DEFAULT_SCHEDULER = "default-scheduler"


class PodHook:
    """Checks and completes each new pod that asks for cards, and sends it to our scheduler profile."""

    def __init__(
        self,
        settings: Settings,
        mode: Mode,
        core_quotas: CoreQuotas | None = None,
        placer: Placer[LedgerView] | None = None,
    ) -> None:
        self._routing = Routing(settings.devices, placer)
        self._core_quotas = core_quotas
        self._settings = settings
        self._mode = mode
        self._devices = settings.devices
        # On a pod that is not ours, a further vendor's own scheduler or plugin may use the same keys.
        further = [vendor for vendor in self._devices.vendors if vendor.is_further]
        self._dropped_if_ours = [key for vendor in further for key in vendor.allocation_annotations]
        self._always_dropped = [
            key for key in allocation_keys(self._devices) if key not in self._dropped_if_ours
        ]
        # In a pool HAMi's name stands for us too, since its webhook writes that before we are called.
        self._our_names = {*settings.profiles, HAMI_PROFILE} if settings.pool else set(settings.profiles)

    async def mutate(self, review: Review) -> None:
        await run_paced(self._mutate(review))

    async def why_refused(self, template: Json) -> str:
        """Say why a pod made from this template would be refused, or return "". It changes nothing."""
        if not self._is_for_us(template):
            return ""
        pod = copy_json(template) if self._mode.is_rewritten(template) else template
        try:
            await run_paced(self._check(pod, []))
        except DeniedError as error:
            return str(error)
        return ""

    def _is_for_us(self, pod: Json) -> bool:
        """Whether the pod has neither opted out nor named another scheduler."""
        scheduler = pod["spec"].get("schedulerName") or _DEFAULT_SCHEDULER
        return not has_opted_out(pod) and scheduler in (_DEFAULT_SCHEDULER, *self._our_names)

    def _mutate(self, review: Review) -> Steps[None]:
        """Check a new pod, and route it to our profile if it is ours to place."""
        pod, spec = review.object, review.object["spec"]
        pool = self._settings.pool
        if not self._is_for_us(pod) or (pool is not None and review.namespace not in pool.namespaces):
            return
        self._drop_allocation(review, self._always_dropped)
        request = yield from self._check(pod, review.warnings)
        if request is None:  # It stays with the default scheduler.
            yield from self._write_environment(spec, PodRequest())
            return
        if request.slices:
            yield from self._write_request(review, request)
        yield from self._write_environment(spec, request)

        # The default scheduler would wait for ever for a node that advertises memory or cores.
        needs_us = bool(request.slices) or (yield from self._names_cards(pod))
        if needs_us or (
            self._settings.route_cpu_pods
            and _is_free_to_place(pod)
            and not unsupported_request(spec, self._devices)
        ):
            spec["schedulerName"] = self._settings.scheduler_name
        if spec.get("schedulerName") in self._our_names:
            self._drop_allocation(review, self._dropped_if_ours)
        self._mode.rewrite(pod, request, review.namespace)

    def _check(self, pod: Json, warnings: list[str]) -> Steps[PodRequest | None]:
        """Read the pod's request, or refuse the pod.

        None is a pod that is past our limits and needs no card, or whose cards are not ours to give.
        """
        spec = pod["spec"]
        if spec.get("schedulerName") not in self._our_names and self._routing.is_left_to_own_plugin(spec):
            return None
        names_our_profile = spec.get("schedulerName") in self._settings.profiles
        try:
            request = self._read_request(pod, warnings)
        except RequestError as error:
            if names_our_profile or (yield from self._names_cards(pod)):
                raise DeniedError(str(error)) from error
            return None
        yield 1
        if (request.slices or names_our_profile) and (
            unsupported := unsupported_request(spec, self._devices)
        ):
            raise DeniedError(unsupported)
        if request.slices:
            _check_placeable(spec)
            if annotations_of(pod).get(MOVABLE) not in (None, "true", "false"):
                warnings.append(f'{MOVABLE} must be "true" or "false", so this pod will not be moved')
            if not self._settings.allow_privileged:
                _check_unprivileged(spec)
        return request

    def _read_request(self, pod: Json, warnings: list[str]) -> PodRequest:
        """Read the request as its author wrote it, also from a copy of a pod that the mode rewrote."""
        self._mode.undo_rewrite(pod)
        request = read_request(pod["spec"], annotations_of(pod), self._devices, warnings)
        self._mode.check_request(request)
        return request

    def _names_cards(self, pod: Json) -> Steps[bool]:
        """Say whether the pod has any of a vendor's resources, in an amount other than 0."""
        if self._mode.is_rewritten(pod):
            return True
        for _, container in containers_of(pod["spec"]):
            for vendor in self._devices.vendors_named_by([container]):
                if asks_for_any([container], vendor.resources):
                    return True
            yield 0
        return False

    def _drop_allocation(self, review: Review, allocation: Sequence[str]) -> None:
        """Remove these keys, which record an allocation.

        A pod made from a running pod's YAML brings them along.
        """
        labels_of(review.object).pop(keys.NODE, None)
        annotations = annotations_of(review.object)
        dropped = [key for key in allocation if annotations.pop(key, None) is not None]
        if dropped:
            review.warnings.append(
                f"only the scheduler writes these, so they were dropped: {', '.join(dropped)}"
            )

    def _write_request(self, review: Review, request: PodRequest) -> Steps[None]:
        """Write into a pod with cards HAMi's defaults, our corrections, and what its plugins expect."""
        spec = review.object["spec"]
        vendors = {wanted.vendor for wanted in request.slices}
        if sum(vendor.behaviour.lock == COMMON_LOCK for vendor in vendors) > 1:
            review.warnings.append(
                "the pod asks for two vendors' cards; it may fail at admission, because the first device "
                "plugin clears the node lock that the second needs"
            )
        containers = [container for _, container in containers_of(spec)]
        for wanted in request.slices:
            vendor, container = wanted.vendor, containers[wanted.position]
            additions = vendor.behaviour.additions(wanted, container)
            _write_resources(container, additions.resources)
            if wanted.has_all_cores and self._must_write_cores(review, vendor):
                _write_resources(container, {vendor.cores_resource: wanted.cores})
            for name, value in additions.variables.items():
                yield from _set_env(container, name, value)
            if additions.pod_annotations:
                review.object["metadata"]["annotations"] = {
                    **annotations_of(review.object),
                    **additions.pod_annotations,
                }
            if vendor.runtime_class_name:
                spec.setdefault("runtimeClassName", vendor.runtime_class_name)

    def _must_write_cores(self, review: Review, vendor: Vendor) -> bool:
        """Whether the cores that a whole card implies must be written on the pod.

        As a rule they are not: no node advertises cores, so an autoscaler would add no node for the pod.
        """
        if not vendor.exclusive_default:
            return False
        # A group's pod sets are named after their members' resources, so a replacement must be written as
        # the pod before it was, whichever quotas and releases have come and gone since.
        if group_of(review.object):
            return True
        quotas = self._core_quotas
        return quotas is not None and quotas.counts(review.namespace, vendor.cores_resource)

    def _write_environment(self, spec: Json, request: PodRequest) -> Steps[None]:
        """Set the variables through which HAMi's configuration reaches the containers."""
        for vendor in self._devices.vendors:
            if not vendor.priority_resource and not vendor.sets_variables_everywhere:
                continue
            names = vendor.variables
            hides_cards = vendor.overwrite_env and (
                vendor.routes_whole_cards or self._routing.has_only_hami_plugins(vendor)
            )
            with_cards = {wanted.position for wanted in request.slices if wanted.vendor is vendor}
            for position, (_, container) in enumerate(containers_of(spec)):
                if (priority := written_resource(container, vendor.priority_resource)) is not None:
                    yield from _set_env(container, names.priority, str(parse_amount("", priority)))
                if vendor.core_policy in ("force", "disable"):
                    yield from _set_env(container, names.core_policy, vendor.core_policy)
                if (
                    hides_cards
                    and position not in with_cards
                    and not _may_have_other_cards(vendor, container)
                ):
                    yield from _set_env(container, names.visible_devices, names.no_devices)
                yield 0


def has_opted_out(pod_or_namespace: Json) -> bool:
    return labels_of(pod_or_namespace).get(keys.WEBHOOK) == "ignore"


def _check_placeable(spec: Json) -> None:
    """Refuse a pod with cards that we could not place."""
    try:
        parse_node_rules(spec)
        parse_preferred_terms(spec)
    except NodeRulesError as error:
        raise DeniedError(str(error)) from error
    except (KeyError, ValueError):
        pass  # The API server validates the pod after us, and says better what is malformed.
    if spec.get("nodeName"):
        raise DeniedError(
            "pod has node assigned: spec.nodeName skips the scheduler, so no card would be allocated; "
            "use a nodeSelector on kubernetes.io/hostname instead"
        )


def _check_unprivileged(spec: Json) -> None:
    """Refuse a pod with cards that we could not keep to its slices."""
    for _, container in containers_of(spec):
        if (container.get("securityContext") or {}).get("privileged"):
            raise DeniedError(
                f"container {container.get('name')} is privileged, so it would see every card of its node; "
                "an operator can allow that with the setting allowPrivileged"
            )


def _write_resources(container: Json, amounts: Mapping[str, int]) -> None:
    resources = container["resources"]
    for part in ("limits", "requests") if amounts else ():  # Kubernetes wants the two equal for these.
        resources[part] = (resources.get(part) or {}) | {
            name: str(amount) for name, amount in amounts.items()
        }


def _may_have_other_cards(vendor: Vendor, container: Json) -> bool:
    """Whether the container asks for another of the maker's chips, all of which share one variable."""
    prefix = vendor.variables.shared_with
    return bool(prefix) and any(name.startswith(prefix) for name in written_resources(container))


def _set_env(container: Json, name: str, value: str) -> Steps[None]:
    """Make this the container's only variable of that name. If it is already, the order stays as it is."""
    variable = {"name": name, "value": value}
    same_name: list[Json] = []
    others: list[Json] = []
    for batch in in_batches(container.get("env") or ()):
        same_name += [each for each in batch if each.get("name") == name]
        others += [each for each in batch if each.get("name") != name]
        yield 1
    # The API server leaves out an empty value.
    if [{"value": "", **each} for each in same_name] != [variable]:
        container["env"] = [*others, variable]


def _is_free_to_place(pod: Json) -> bool:
    """Whether a scheduler has any choice of node for the pod."""
    owners = pod["metadata"].get("ownerReferences") or ()
    return not pod["spec"].get("nodeName") and all(owner.get("kind") != "DaemonSet" for owner in owners)
