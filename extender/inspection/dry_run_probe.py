"""Proving that the API server reaches our webhook, with the dry run of a pod that asks for a card."""

import re
from typing import NamedTuple

from extender.inspection.findings import Finding, blocker, note, warning
from extender.inspection.survey import Survey
from extender.jobs.framework.metadata import is_deleting
from extender.kube.errors import ApiError
from extender.kube.resources import NAMESPACES, PODS
from extender.values.objects import Json, Key, key_of
from extender.webhooks.probe import PROBE, ProbeAnswer, read_answer

_MOST_NAMESPACES = 10
_CALL_SECONDS = 35  # longer than the API server waits for webhooks, so that it names the one that is silent
_OUR_FAILURE = re.compile(r'webhook "[\w-]+\.vgpu-extender\.internal"')


class Probe(NamedTuple):
    finding: Finding
    answer: ProbeAnswer | None = None


async def probe_webhook(survey: Survey) -> Probe:
    """Try the namespaces that we serve, until one gives a verdict. A refusal by anyone else is none."""
    refusal = "we serve no namespace"
    for namespace in _namespaces(survey)[:_MOST_NAMESPACES]:
        path, pod = PODS.path(Key(namespace, "")), _pod(survey)
        try:
            made = await survey.client.call("POST", path, pod, query={"dryRun": "All"}, timeout=_CALL_SECONDS)
        except ApiError as error:
            if _OUR_FAILURE.search(str(error)):
                advice = "Check that a replica is ready, and that the API server can reach its webhook port."
                return Probe(blocker("webhooks", f"a pod with a card cannot be created: {error}", advice))
            refusal = str(error)
        else:
            return Probe(_judge(survey, made), read_answer(made))
    advice = "Run this as an administrator, or try a pod with a card in `kubectl create --dry-run=server`."
    return Probe(warning("webhooks", f"no dry run could show that our webhook answers: {refusal}", advice))


def _judge(survey: Survey, pod: Json) -> Finding:
    routed, wanted = pod["spec"]["schedulerName"], survey.settings.scheduler_name
    text = f"the dry run of a pod with a card in namespace {key_of(pod).namespace} was routed to {routed}"
    if routed == wanted:
        return note("webhooks", text)
    advice = "Check that our webhook selects that namespace, and that no other changes schedulerName."
    return blocker("webhooks", f"{text}, and not to {wanted}", advice)


def _namespaces(survey: Survey) -> list[str]:
    """List the namespaces that we serve. Those come first that tend to have no quota and no policy."""
    names = [key_of(obj).name for obj in survey.objects(NAMESPACES) if not is_deleting(obj)]
    return sorted(filter(survey.is_served, names), key=lambda name: name not in ("default", survey.namespace))


def _pod(survey: Survey) -> Json:
    """Build a pod that meets the restricted Pod Security Standard, and has the limits that quotas demand."""
    limits = {survey.settings.devices.vendors[0].count_resource: "1", "cpu": "100m", "memory": "128Mi"}
    security = {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    container = {
        "name": "main",
        "image": "none",
        "resources": {"limits": limits},
        "securityContext": security,
    }
    metadata = {"generateName": "vgpu-extender-doctor-", "annotations": {PROBE: ""}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}}
