"""The checks of `doctor` that an installation works: its webhook, its leader and its kube-scheduler."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator

from extender.answers.wording import some
from extender.inspection.dry_run_probe import Probe, probe_webhook
from extender.inspection.findings import Finding, blocker, note, warning
from extender.inspection.survey import Survey, is_finished
from extender.inspection.versions import minor_of, server_version, tag_of
from extender.jobs.framework.metadata import is_deleting
from extender.kube.client import Client
from extender.kube.resources import DEPLOYMENTS, LEASES, NODES, PODS
from extender.values.conditions import is_true
from extender.values.objects import Json, Key, key_of, labels_of
from extender.webhooks.ca_bundle import REGISTRATION

_POLL_SECONDS = 0.25
_PATIENCE_SECONDS = 5.0  # for an election or a takeover that is under way
_LONGEST_LEASE_SECONDS = 30
_RUNBOOK = "See the runbook in docs/availability.md."


async def installation(survey: Survey) -> AsyncIterator[Finding]:
    if survey.plan or survey.registration is None:
        return
    probe = await _probe_after_takeover(survey)
    yield probe.finding
    if obstacle := _obstacle(survey, probe):
        yield blocker("leader", f"the replica whose turn it is does not schedule: {obstacle}", _RUNBOOK)

    chart_key = Key(survey.namespace, REGISTRATION)  # of its Deployment, and of its Lease
    deployment = survey.informers.of(DEPLOYMENTS).get(chart_key)
    if deployment is not None and not deployment["spec"]["replicas"]:
        deployment = None  # Any server runs somewhere else.
    lease = probe.answer.lease if probe.answer else deployment and chart_key
    if lease:
        for finding in await _leader(survey, lease, runs_in_pods=deployment is not None):
            yield finding
    elif probe.answer and not probe.answer.obstacle:
        yield note("leader", "the server schedules, and follows no Lease")
    if deployment is not None:
        for finding in _scheduler_versions(deployment, await server_version(survey.client)):
            yield finding


async def _probe_after_takeover(survey: Survey) -> Probe:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        probe = await probe_webhook(survey)
        if not _obstacle(survey, probe) or time.monotonic() > deadline:
            return probe
        await asyncio.sleep(_POLL_SECONDS)


def _obstacle(survey: Survey, probe: Probe) -> str:
    """Say what keeps the replica that answered from scheduling, unless it is HAMi, which is reported."""
    return probe.answer.obstacle if probe.answer and not survey.hami_excludes_us else ""


async def _leader(survey: Survey, lease: Key, *, runs_in_pods: bool) -> list[Finding]:
    holder = await _await_renewal(survey.client, lease)
    if not holder:
        return [blocker("leader", f"no replica leads: nobody renews the Lease {lease}", _RUNBOOK)]
    host = holder.rpartition("_")[0] or holder
    if not runs_in_pods:
        return [note("leader", f"{host} renews the Lease {lease}")]
    replicas = await _replicas(survey)
    leaders = _pods_called(survey, host, replicas)
    if not leaders:
        text = f"the Lease {lease} is held by {host}, which is no replica of ours"
        return [blocker("leader", text, _RUNBOOK)]
    if not any(is_true(pod, "Ready") for pod in leaders):
        text = f"pod {key_of(leaders[0])} holds the Lease {lease}, but is not ready"
        return [blocker("leader", text, _RUNBOOK)]
    findings = [note("leader", f"{host} renews the Lease {lease}, and its pod is ready")]
    if unready := [key_of(pod) for pod in replicas if not is_true(pod, "Ready") and not is_deleting(pod)]:
        text = f"these replicas are not ready, and could not take over: {some(unready)}"
        findings.append(
            warning("leader", text, "Unless they are just starting, describe them and read their logs.")
        )
    return findings


async def _await_renewal(client: Client, key: Key) -> str:
    """Return the Lease's holder once it is seen to renew, or "". Our clock need not agree with its clock."""
    began, first = time.monotonic(), await _read_lease(client, key)
    seconds = min(first.get("leaseDurationSeconds") or 0, _LONGEST_LEASE_SECONDS) + _PATIENCE_SECONDS
    while time.monotonic() < began + seconds:
        await asyncio.sleep(_POLL_SECONDS)
        spec = await _read_lease(client, key)
        if spec.get("holderIdentity") and spec.get("renewTime") != first.get("renewTime"):
            return str(spec["holderIdentity"])
    return ""


async def _read_lease(client: Client, key: Key) -> Json:
    return (await client.find(LEASES, key) or {}).get("spec") or {}


async def _replicas(survey: Survey) -> list[Json]:
    """List our pods afresh, since the Lease may have changed hands since the survey."""
    selector = f"app.kubernetes.io/name={REGISTRATION}"
    pods = await survey.client.items(PODS, survey.namespace, labelSelector=selector)
    return [pod for pod in pods if not is_finished(pod)]


def _pods_called(survey: Survey, host: str, replicas: list[Json]) -> list[Json]:
    """Find the replica that has this host name, or else all that may have it.

    With hostNetwork it is the name of the pod's machine, which need not be that of the node.
    """
    on_hosts = [pod for pod in replicas if pod["spec"].get("hostNetwork") and pod["spec"].get("nodeName")]
    named = [pod for pod in replicas if key_of(pod).name == host]
    for pod in on_hosts:
        node_name = pod["spec"]["nodeName"]
        node = survey.informers.of(NODES).get(Key("", node_name)) or {}
        names = (node_name, labels_of(node).get("kubernetes.io/hostname", ""))
        if _short(host) in map(_short, names):
            named.append(pod)
    return named or on_hosts


def _short(host: str) -> str:
    return host.partition(".")[0].lower()


def _scheduler_versions(deployment: Json, server: str) -> Iterator[Finding]:
    """Apply Kubernetes' skew policy: kube-scheduler has the API server's minor version, or the one before."""
    wanted = minor_of(server)
    advice = f"Set kubeScheduler.image.tag to the cluster's version, {server}."
    for container in deployment["spec"]["template"]["spec"]["containers"]:
        if container["name"] != "kube-scheduler":
            continue
        tag = tag_of(container["image"])
        minor = minor_of(tag)
        if minor is None or wanted is None:
            yield warning("version", f"the image {container['image']} does not show its version", advice)
        elif wanted - 1 <= minor <= wanted:
            yield note("version", f"kube-scheduler {tag} fits the API server's {server}")
        else:
            fault = "newer than" if minor > wanted else "more than one minor version behind"
            yield blocker("version", f"kube-scheduler {tag} is {fault} the API server's {server}", advice)
