"""Whether a cluster is fit for us, before installing or after."""

from pathlib import Path
from typing import NamedTuple

from extender.config.files import read_mapping
from extender.config.settings import ConfigPaths
from extender.inspection import setup_checks, work_checks
from extender.inspection.configuration import (
    Configuration,
    find_config_map,
    find_configuration,
    settings_in,
)
from extender.inspection.findings import Finding
from extender.inspection.listed_cluster import list_cluster
from extender.kube.client import Client
from extender.kube.errors import ForbiddenError
from extender.kube.informers import Informers
from extender.sync.peers import PEER_NAMESPACES
from extender.values.objects import key_of

# As their charts name them.
_PEER_CONFIG_MAPS = {"hami": "hami-scheduler-device", "kueue": "kueue-manager-config"}


class Diagnosis(NamedTuple):
    source: str  # of the configuration
    findings: list[Finding]


async def diagnose(client: Client, paths: ConfigPaths, namespace: str, scheduler: Path | None) -> Diagnosis:
    """Run every check, and put the findings that block first."""
    settings, source, installed = await _configuration(client, paths, namespace)
    namespace = key_of(installed).namespace if installed else namespace
    findings = [
        Finding("settings", warning, "Check that nothing depends on it.") for warning in settings.warnings
    ]
    if scheduler is not None:
        findings += setup_checks.scheduler_config(read_mapping(scheduler), str(scheduler), settings)
    elif installed is not None:
        findings += setup_checks.installed_scheduler_config(installed, settings)
    for check, look in setup_checks.LOOKS.items():
        try:
            findings += [finding async for finding in look(client, settings, namespace)]
        except ForbiddenError as error:
            findings.append(Finding(check, f"not checked: {error}", "Run this as an administrator.", True))
    informers = Informers(client)
    vendors = work_checks.ForeignVendors(informers, settings)
    listed = await list_cluster(client, settings, informers)
    findings += [
        *vendors.findings(),
        *work_checks.nodes(listed),
        *work_checks.job_kinds(listed, namespace),
        *work_checks.queues(listed),
        *work_checks.charges(listed),
    ]
    return Diagnosis(source, sorted(findings, key=lambda finding: not finding.blocks))


async def _configuration(client: Client, paths: ConfigPaths, namespace: str) -> Configuration:
    """Before we are installed, HAMi's and Kueue's files say best what the cluster expects."""
    found = await find_configuration(client, paths, namespace)
    theirs = {}
    for field, name in _PEER_CONFIG_MAPS.items():
        if found.installed or getattr(paths, field):
            continue
        if obj := await find_config_map(client, name, (namespace, *PEER_NAMESPACES)):
            theirs[field] = obj
    if not theirs:
        return found
    names = " and ".join(f"ConfigMap {key_of(obj)}" for obj in theirs.values())
    return Configuration(settings_in(theirs, paths), f"{found.source}, with {names}")
