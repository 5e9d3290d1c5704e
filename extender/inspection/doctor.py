"""The go or no-go: whether a cluster is fit for a configuration, and whether an installation works."""

from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from extender.config.settings import ConfigPaths
from extender.inspection import (
    custom_kind_checks,
    health_checks,
    node_checks,
    pool_checks,
    queue_checks,
    refusal_checks,
    scheduler_checks,
    settings_checks,
    setup_checks,
    takeover_checks,
    unqueued_checks,
)
from extender.inspection.configuration import find_doctors_configuration
from extender.inspection.findings import Finding, blocker
from extender.inspection.survey import Survey, take_survey
from extender.kube.client import Client
from extender.kube.errors import ForbiddenError

# These judge what the survey holds.
_CHECKS: tuple[Callable[[Survey], Iterator[Finding]], ...] = (
    settings_checks.kueue_settings,
    setup_checks.peers,
    setup_checks.peer_webhooks,
    setup_checks.own_webhooks,
    setup_checks.crds,
    pool_checks.boundary,
    pool_checks.members,
    pool_checks.work_for_other_nodes,
    node_checks.foreign_vendors,
    node_checks.mixed_plugins,
    node_checks.cards,
    refusal_checks.scheduler_names,
    unqueued_checks.own_kinds,
    unqueued_checks.workloads,
    custom_kind_checks.queued_kinds,
    queue_checks.queues,
    queue_checks.workloads,
    queue_checks.charges,
    takeover_checks.pods_ready_timeout,
)
# These may call the API server again. The last one changes the survey's engine.
_CALLING_CHECKS: tuple[tuple[str, Callable[[Survey], AsyncIterator[Finding]]], ...] = (
    ("version", setup_checks.version),
    ("dra", setup_checks.dra),
    ("health", health_checks.installation),
    ("refusals", refusal_checks.next_pods),
    ("refusals", refusal_checks.next_jobs),
    ("unqueued", custom_kind_checks.other_kinds),
    ("takeover", takeover_checks.stops),
)


class Diagnosis(NamedTuple):
    source: str  # of the configuration
    findings: list[Finding]


async def diagnose(
    client: Client, paths: ConfigPaths, namespace: str, scheduler: Path | None, *, plan: bool
) -> Diagnosis:
    """Run every check, and put the findings that block first."""
    configuration = await find_doctors_configuration(client, paths, namespace, plan=plan)
    survey = await take_survey(client, configuration, namespace, plan=plan)
    findings = list(scheduler_checks.configuration(survey, scheduler))
    for check in _CHECKS:
        findings += check(survey)
    for name, calling_check in _CALLING_CHECKS:
        try:
            findings += [finding async for finding in calling_check(survey)]
        except ForbiddenError as error:
            findings.append(blocker(name, f"not checked: {error}", "Run this as an administrator."))
    return Diagnosis(configuration.source, sorted(findings, key=lambda finding: finding.level))
