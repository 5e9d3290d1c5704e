"""All that the manifests depend on: a few switches, and lists of names.

The Helm chart must build the same manifests without Python. It works out the same inputs from its values
(deploy/chart/templates/_inputs.tpl), and takes the rest from files that deploy/chart/generate.py writes.
That sets two rules for the code that reads them:

- Branch only on a switch. Each piece is generated once for every way through its branches.
- Only write a list out, with `json.dumps`, `", ".join` or as part of a JSON list. Do not sort, search or
  count it, since the generator passes one placeholder for its items. One that can be empty must stand alone.
"""

import json
from collections.abc import Container, Iterable
from dataclasses import dataclass
from enum import StrEnum

from extender.config.pool import HAMI_PROFILE
from extender.config.settings import Settings
from extender.devices import keys as device_keys
from extender.devices.settings import DeviceSettings
from extender.jobs.framework.kind import Kind
from extender.jobs.framework.scope import POD, Scope
from extender.manifests import kind_terms
from extender.manifests.registration import WebhookTarget
from extender.sync.pods import allocation_keys
from extender.values.objects import Json
from extender.values.selectors import Requirement

SERVICE_ACCOUNT = "vgpu-extender"


class Switch(StrEnum):
    """A setting that changes the shape of the manifests. Kubernetes' own kinds have one each, too."""

    QUEUEING = "queueing"
    DRA = "dra"
    POOL = "pool"
    EVERY_POD = "everyPod"  # The pod webhook has work for pods without cards too.
    FURTHER_VENDORS = "furtherVendors"  # See `Vendor.is_further`.
    GATES_PODS = "gatesPods"  # Plain pods are queued, or a kind that has its pods gated.
    QUEUES_UNLABELLED = "queuesUnlabelled"
    REQUIRE_QUEUE_NAME = "requireQueueName"
    EXTERNAL_FRAMEWORKS = "externalFrameworks"
    CUSTOM_KINDS = "customKinds"  # Some custom kind is queued.


@dataclass(frozen=True)
class Inputs:
    """What the settings mean for the manifests."""

    target: WebhookTarget
    switches: Container[str]  # those that are on
    profiles: list[str]
    scheduler_names: list[str]  # A pod that names one of these is ours.
    resources: list[str]  # those of all the configured vendors
    unsupported_resources: list[str]
    routed_resources: list[str]  # A pod that asks for one of these is ours.
    resources_if_named: list[str]  # the unrouted and the unsupported ones, for a pod that names us
    routable_resources: list[str]  # the unrouted ones for which the webhook decides by the nodes' plugins
    fixed_annotations: list[str]  # the parts of an allocation that only we write
    consumed_annotations: list[str]  # those from which a device plugin removes what it has served
    reported_annotations: list[str]  # those in which a device plugin reports on a pod
    # The three lists above leave the further vendors out. These have all their keys, and two parts of them.
    further_annotations: list[str]
    further_fixed_annotations: list[str]
    further_consumed_annotations: list[str]
    trusted_users: list[str]
    system_namespaces: list[str]
    pool_namespaces: list[str]
    queued_namespaces: list[Json]  # the terms of a namespace selector
    gating_parents: list[str]  # the frameworks that have their pods gated
    covering_parents: list[str]  # the kinds whose pods run on the parent's Workload, with no gate
    external_kinds: list[tuple[str, str]]  # each an apiVersion and a kind
    queued_kinds: list[tuple[str, str]]  # likewise, the custom kinds that are queued
    custom_creations: list[Json]  # a rule for each of those
    custom_updates: list[Json]
    # The rest is about the custom kinds that are watched, queued or not. See `kind_terms`.
    custom_kinds: list[list[str]]
    guarded_rules: list[Json]
    waits_terms: list[str]  # It has one item, in which the terms are joined.
    templates_terms: list[str]  # likewise


def inputs_for(settings: Settings, target: WebhookTarget) -> Inputs:
    scope, devices = Scope(settings.queueing, target.namespace), settings.devices
    further = [vendor for vendor in devices.vendors if vendor.is_further]
    others = tuple(vendor for vendor in devices.vendors if not vendor.is_further)
    consumed = {vendor.to_allocate_annotation for vendor in others}
    reported = {device_keys.BIND_PHASE, *(key for vendor in others for key in vendor.handover_annotations)}
    routable = [each for each in further if not each.routes_whole_cards and not each.plugin_chooses_cards]
    accounts = {f"{target.namespace}/{SERVICE_ACCOUNT}", *settings.trusted_service_accounts}
    # In a pool HAMi's name stands for us too, since its webhook writes that before ours is called.
    aliases = [HAMI_PROFILE] if settings.pool else []
    queued = [kind for kind in _sorted(scope.kinds.values()) if kind.is_custom]
    watched = [kind for kind in _sorted(scope.watched_kinds.values()) if kind.is_custom]
    guarded = [kind for kind in watched if kind_terms.has_templates(kind)]
    return Inputs(
        target=target,
        switches=_switches(settings, scope),
        profiles=[*settings.profiles],
        scheduler_names=[*settings.profiles, *aliases],
        resources=sorted(devices.resources),
        unsupported_resources=sorted(devices.unsupported_resources),
        routed_resources=sorted(devices.resources - devices.unrouted_resources),
        resources_if_named=sorted({*devices.unrouted_resources, *devices.unsupported_resources}),
        routable_resources=_names(vendor.count_resource for vendor in routable),
        fixed_annotations=sorted(set(allocation_keys(DeviceSettings(others))) - consumed - reported),
        consumed_annotations=_names(consumed),
        reported_annotations=_names(reported),
        further_annotations=_names(key for vendor in further for key in vendor.allocation_annotations),
        further_fixed_annotations=_names(
            each.allocated_annotation for each in further if not each.consumes_allocated
        ),
        further_consumed_annotations=_names(
            [
                *(each.to_allocate_annotation for each in further),
                *(each.allocated_annotation for each in further if each.consumes_allocated),
            ]
        ),
        trusted_users=sorted(f"system:serviceaccount:{each.replace('/', ':')}" for each in accounts),
        system_namespaces=[*scope.exempt.values],
        pool_namespaces=[*settings.pool.namespaces] if settings.pool else [],
        queued_namespaces=_terms((scope.exempt, *scope.selector)),
        gating_parents=scope.gating_parents,
        covering_parents=sorted({kind.kind for kind in scope.watched_kinds.values() if kind.covers_children}),
        external_kinds=sorted(scope.external_frameworks),
        queued_kinds=[(kind.api_version, kind.kind) for kind in queued],
        custom_creations=[kind_terms.rule_for(kind, "CREATE") for kind in queued],
        custom_updates=[kind_terms.rule_for(kind, "UPDATE") for kind in queued],
        custom_kinds=[kind_terms.identity(kind) for kind in watched if kind.load],
        guarded_rules=[kind_terms.rule_for(kind, each) for kind in guarded for each in ("CREATE", "UPDATE")],
        waits_terms=[" || ".join(map(kind_terms.waits_term, guarded))],
        templates_terms=[" + ".join(map(kind_terms.templates_term, guarded))],
    )


def _names(names: Iterable[str]) -> list[str]:
    """Sort names, without repeats and without the empty one of a vendor that has no such thing."""
    return sorted(set(names) - {""})


def _sorted(kinds: Iterable[Kind]) -> list[Kind]:
    return sorted(kinds, key=lambda kind: f"{kind.api_version} {kind.kind}")


def _switches(settings: Settings, scope: Scope) -> set[str]:
    edits_every_pod = any(vendor.sets_variables_everywhere for vendor in settings.devices.vendors)
    positions = {
        Switch.QUEUEING: settings.queueing.enabled,
        Switch.DRA: settings.dra,
        Switch.POOL: settings.pool is not None,
        Switch.EVERY_POD: edits_every_pod or settings.route_cpu_pods,
        Switch.FURTHER_VENDORS: any(vendor.is_further for vendor in settings.devices.vendors),
        Switch.GATES_PODS: POD in scope.kinds or bool(scope.gating_parents),
        Switch.QUEUES_UNLABELLED: scope.queues_unlabelled,
        Switch.REQUIRE_QUEUE_NAME: settings.queueing.require_queue_name,
        Switch.EXTERNAL_FRAMEWORKS: bool(scope.external_frameworks),
        Switch.CUSTOM_KINDS: any(kind.is_custom for kind in scope.kinds.values()),
    }
    frameworks = {kind.framework for kind in scope.kinds.values()}
    return frameworks | {switch for switch, is_on in positions.items() if is_on}


def _terms(selector: Iterable[Requirement]) -> list[Json]:
    """Write a selector's terms, in an order that Helm can reproduce. It forgets the order of matchLabels."""
    terms = [
        {"key": term.key, "operator": term.operator} | ({"values": [*term.values]} if term.values else {})
        for term in selector
    ]
    return sorted(terms, key=json.dumps)
