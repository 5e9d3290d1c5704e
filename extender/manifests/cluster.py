"""Everything that the API server needs to know of us."""

from extender.config.settings import Settings
from extender.kube.resources import MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS, Resource
from extender.manifests import queue_webhooks
from extender.manifests.api_policies import api_policies
from extender.manifests.crds import (
    custom_resource_definitions,
    finalizer_webhook,
    queue_warnings_webhook,
    workload_webhook,
)
from extender.manifests.dry_runs import dry_run_policy
from extender.manifests.guards import guards
from extender.manifests.pod_webhooks import pod_webhooks
from extender.manifests.registration import WebhookTarget
from extender.values.objects import Json
from extender.webhooks.ca_bundle import REGISTRATION


def cluster_manifests(settings: Settings, target: WebhookTarget) -> list[Json]:
    mutating = pod_webhooks(target, settings)
    if not settings.queueing.enabled:
        return [*guards(settings, target.namespace), _registration(MUTATING_WEBHOOKS, mutating)]
    mutating += queue_webhooks.mutating(target, settings.queueing)
    mutating += [workload_webhook(target), finalizer_webhook(target)]
    validating = [*queue_webhooks.validating(target, settings.queueing), queue_warnings_webhook(target)]
    return [
        *custom_resource_definitions(target),
        *api_policies(),
        *dry_run_policy(target.namespace),
        *guards(settings, target.namespace),
        _registration(MUTATING_WEBHOOKS, mutating),
        _registration(VALIDATING_WEBHOOKS, validating),
    ]


def _registration(resource: Resource, webhooks: list[Json]) -> Json:
    metadata = {"name": REGISTRATION}
    return {
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": metadata,
        "webhooks": webhooks,
    }
