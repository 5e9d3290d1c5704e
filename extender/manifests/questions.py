"""The kind through which tenants ask, and the webhook that answers."""

from extender.api.questions import Question
from extender.api.schema import structural_schema
from extender.kube.resources import QUESTIONS
from extender.manifests.crds import definition_without_versions
from extender.manifests.registration import WebhookTarget, rule, webhook
from extender.values.objects import Json
from extender.webhooks.routes import QUESTION_PATH


def definition() -> Json:
    version = QUESTIONS.api_version.partition("/")[2]
    schema = {"openAPIV3Schema": structural_schema(Question)}
    crd = definition_without_versions(QUESTIONS, namespaced=True)
    crd["spec"]["versions"] = [{"name": version, "served": True, "storage": True, "schema": schema}]
    return crd


def answering_webhook(target: WebhookTarget) -> Json:
    """Register the webhook. It fails closed, so that no Question is stored while we are down."""
    creations = rule(QUESTIONS.api_version, [QUESTIONS.plural])
    return webhook("questions", target, QUESTION_PATH, [creations], fail_closed=True, when={})
