"""Registrations of the pod webhook: one that fails closed for pods with cards, and one open for the rest."""

import json
from collections.abc import Iterable

from extender.config.settings import Settings
from extender.devices import keys
from extender.dra.pods import REQUESTS
from extender.manifests.registration import WebhookTarget, rule, webhook
from extender.values.objects import Json

PATH = "/mutate-pod"


def asks_for_any(resources: Iterable[str]) -> str:
    """CEL: whether some container of the pod has a limit other than 0 on one of the resources."""
    return (
        "(dyn(object.spec.containers) + dyn(object.spec.?initContainers.orValue([])))"
        ".exists(c, has(c.resources) && has(c.resources.limits) && c.resources.limits"
        f".exists(name, name in {json.dumps(sorted(resources))} && string(c.resources.limits[name]) != '0'))"
    )


def pod_webhooks(target: WebhookTarget, settings: Settings) -> list[Json]:
    """Register the pod webhook twice, so that our outage blocks only the pods that need us."""
    devices = settings.devices
    not_ignored = {"key": keys.WEBHOOK, "operator": "NotIn", "values": ["ignore"]}
    not_system = {
        "key": "kubernetes.io/metadata.name",
        "operator": "NotIn",
        "values": sorted({"kube-system", target.namespace}),
    }
    names_us = f"object.spec.schedulerName == '{settings.scheduler_name}'"
    ours = {"not-for-another-scheduler": f"object.spec.schedulerName == 'default-scheduler' || {names_us}"}
    wants_cards = (
        f"{asks_for_any(devices.resources)} || ({names_us} && {asks_for_any(devices.unsupported_resources)})"
    )
    if settings.dra:  # A copy of a rewritten pod needs claims of its own.
        wants_cards += (
            f" || (has(object.metadata.annotations) && '{REQUESTS}' in object.metadata.annotations)"
        )
    others = {"no-cards": f"!({wants_cards})"}
    edits_every_pod = any(v.overwrite_env or v.core_policy in ("force", "disable") for v in devices.vendors)
    if not (edits_every_pod or settings.route_cpu_pods):
        others["something-to-do"] = (
            f"{names_us} || (has(object.metadata.annotations) && "
            "object.metadata.annotations.exists(key, key.startsWith('hami.io/')))"
        )

    def registration(name: str, when: dict[str, str], *namespaces: Json, fail_closed: bool) -> Json:
        return webhook(
            name,
            target,
            PATH,
            [rule("v1", ["pods"])],
            fail_closed=fail_closed,
            when=ours | when,
            namespaceSelector={"matchExpressions": [not_ignored, *namespaces]},
            objectSelector={"matchExpressions": [not_ignored]},
            reinvocationPolicy="IfNeeded",  # A later webhook may add a container.
        )

    return [
        registration("cards", {"cards": wants_cards}, fail_closed=True),
        registration("plain-pods", others, not_system, fail_closed=False),
    ]
