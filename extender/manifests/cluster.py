"""Everything that the API server needs to know of us."""

from collections.abc import Callable
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from extender.config.settings import Settings
from extender.jobs.framework.registry import KUBERNETES_KINDS
from extender.kube.resources import MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS
from extender.manifests import crds, custom_kinds, guards, questions, queue_guards, queue_webhooks
from extender.manifests.api_policies import api_policies
from extender.manifests.dry_runs import dry_run_policy
from extender.manifests.inputs import Inputs, Switch, inputs_for
from extender.manifests.pod_webhooks import pod_webhooks
from extender.manifests.registration import WebhookTarget
from extender.values.objects import Json
from extender.webhooks.ca_bundle import REGISTRATION

Builder = Callable[[Inputs], list[Json]]


class Section(StrEnum):
    """What a piece builds: whole objects, or the webhooks of one of our two registrations."""

    CRDS = "crds"
    POLICIES = "policies"
    MUTATING = MUTATING_WEBHOOKS.kind
    VALIDATING = VALIDATING_WEBHOOKS.kind


class Piece(NamedTuple):
    """A part of the manifests that is built by itself. Keep it small: the chart holds all its variants."""

    section: Section
    builder: Builder
    needs_queueing: bool = True

    def build(self, inputs: Inputs) -> list[Json]:
        if self.needs_queueing and Switch.QUEUEING not in inputs.switches:
            return []
        return self.builder(inputs)


PIECES = (
    Piece(Section.CRDS, lambda inputs: crds.custom_resource_definitions(inputs.target)),
    # It holds no objects and is ours alone, so it comes and goes with its webhook, whoever owns Kueue's CRDs.
    Piece(Section.POLICIES, lambda _: [questions.definition()]),
    Piece(Section.POLICIES, lambda _: api_policies()),
    Piece(Section.POLICIES, lambda inputs: dry_run_policy(inputs.target.namespace)),
    Piece(Section.POLICIES, guards.pod_guard, needs_queueing=False),
    Piece(Section.POLICIES, guards.binding_guard, needs_queueing=False),
    *(Piece(Section.POLICIES, guard) for guard in (*queue_guards.GUARDS, *custom_kinds.GUARDS)),
    Piece(Section.MUTATING, pod_webhooks, needs_queueing=False),
    *(Piece(Section.MUTATING, partial(queue_webhooks.holding, kind)) for kind in KUBERNETES_KINDS),
    # These come later, so that an object which gets the default queue is not sent twice.
    *(Piece(Section.MUTATING, partial(queue_webhooks.defaulting, kind)) for kind in KUBERNETES_KINDS),
    Piece(Section.MUTATING, custom_kinds.mutating),
    Piece(Section.MUTATING, lambda inputs: [crds.workload_webhook(inputs.target)]),
    Piece(Section.MUTATING, lambda inputs: [crds.finalizer_webhook(inputs.target)]),
    Piece(Section.MUTATING, lambda inputs: [questions.answering_webhook(inputs.target)]),
    *(Piece(Section.VALIDATING, partial(queue_webhooks.validating, kind)) for kind in KUBERNETES_KINDS),
    Piece(Section.VALIDATING, custom_kinds.validating),
    Piece(Section.VALIDATING, custom_kinds.unknown_kinds),
    Piece(Section.VALIDATING, lambda inputs: [crds.queue_warnings_webhook(inputs.target)]),
)


def cluster_manifests(settings: Settings, target: WebhookTarget) -> list[Json]:
    inputs = inputs_for(settings, target)
    built: dict[str, list[Json]] = {section: [] for section in Section}
    for piece in PIECES:
        built[piece.section] += piece.build(inputs)
    registrations = [
        {
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": {"name": REGISTRATION},
            "webhooks": built[resource.kind],
        }
        for resource in (MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS)
        if built[resource.kind]
    ]
    return [*built[Section.CRDS], *built[Section.POLICIES], *registrations]
