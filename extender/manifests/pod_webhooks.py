"""Registrations of the pod webhook: one that fails closed for pods with cards, and one open for the rest."""

import json
from collections.abc import Iterable

from extender.devices import keys
from extender.dra.pods import REQUESTS
from extender.jobs.framework.scope import NAMESPACE_NAME
from extender.manifests.inputs import Inputs, Switch
from extender.manifests.registration import rule, webhook
from extender.values.objects import Json

PATH = "/mutate-pod"


def asks_for_any(resources: Iterable[str]) -> str:
    """CEL: whether some container of the pod has a limit other than 0 on one of the resources."""
    return (
        "(dyn(object.spec.containers) + dyn(object.spec.?initContainers.orValue([])))"
        ".exists(c, has(c.resources) && has(c.resources.limits) && c.resources.limits"
        f".exists(name, name in {json.dumps([*resources])} && string(c.resources.limits[name]) != '0'))"
    )


def names_our_scheduler(inputs: Inputs) -> str:
    """CEL: whether the pod names one of our schedulers. The name cannot change once the pod exists."""
    return f"object.spec.schedulerName in {json.dumps(inputs.scheduler_names)}"


def pool_terms(inputs: Inputs) -> list[Json]:
    """List the terms of a namespace selector that matches the pool's namespaces, or all without a pool."""
    if Switch.POOL not in inputs.switches:
        return []
    return [{"key": NAMESPACE_NAME, "operator": "In", "values": inputs.pool_namespaces}]


def pod_webhooks(inputs: Inputs) -> list[Json]:
    """Register the pod webhook twice, so that our outage blocks only the pods that need us."""
    not_ignored = {"key": keys.WEBHOOK, "operator": "NotIn", "values": ["ignore"]}
    not_system = {"key": NAMESPACE_NAME, "operator": "NotIn", "values": inputs.system_namespaces}
    names_us = names_our_scheduler(inputs)
    ours = {"not-for-another-scheduler": f"object.spec.schedulerName == 'default-scheduler' || {names_us}"}
    named_with_cards = f"{names_us} && {asks_for_any(inputs.resources_if_named)}"
    wants_cards = f"{asks_for_any(inputs.routed_resources)} || ({named_with_cards})"
    if Switch.DRA in inputs.switches:  # A copy of a rewritten pod needs claims of its own.
        wants_cards += (
            f" || (has(object.metadata.annotations) && '{REQUESTS}' in object.metadata.annotations)"
        )
    others = {"no-cards": f"!({wants_cards})"}
    if Switch.EVERY_POD not in inputs.switches:
        others["something-to-do"] = (
            f"{names_us} || (has(object.metadata.annotations) && "
            "object.metadata.annotations.exists(key, key.startsWith('hami.io/')))"
        )
        if Switch.FURTHER_VENDORS in inputs.switches:
            others["something-to-do"] += f" || {asks_for_any(inputs.routable_resources)}"

    def registration(name: str, when: dict[str, str], *namespaces: Json, fail_closed: bool) -> Json:
        return webhook(
            name,
            inputs.target,
            PATH,
            [rule("v1", ["pods"])],
            fail_closed=fail_closed,
            when=ours | when,
            namespaceSelector={"matchExpressions": [not_ignored, *namespaces, *pool_terms(inputs)]},
            objectSelector={"matchExpressions": [not_ignored]},
            reinvocationPolicy="IfNeeded",  # A later webhook may add a container.
        )

    return [
        registration("cards", {"cards": wants_cards}, fail_closed=True),
        registration("plain-pods", others, not_system, fail_closed=False),
    ]
