"""The check of `doctor` on settings that have no effect here. `serve` logs them all; this names what matters.

HAMi's file needs no check. What we lack of it are some vendors, which show on nodes and pods if in use.
"""

from collections.abc import Iterator

from extender.config.kueue import why_nothing_is_queued
from extender.inspection.findings import Finding, blocker, warning
from extender.inspection.survey import Survey
from extender.queueing.model.coverage import FEATURE_GATES
from extender.queueing.settings import FRAMEWORKS

# These say how Kueue's own process runs.
_OF_KUEUES_PROCESS = frozenset(
    {
        "clientConnection",
        "controller",
        "featureGates.TLSOptions",
        "health",
        "internalCertManagement",
        "leaderElection",
        "metrics",
        "namespace",
        "pprofBindAddress",
        "queueVisibility",
        "tls",
        "visibilityServer",
        "webhook",
    }
)
# These only allow a feature. Other checks find the queues and the jobs that use it.
_SHOWN_BY_OBJECTS = frozenset(
    {
        "featureGates.ConcurrentAdmission",
        "featureGates.MultiKueue",
        "featureGates.SparkApplicationIntegration",
        "integrations.frameworks",
        "multiKueue",
    }
)
# These tune Kueue's own code, or a feature of the list above.
_TUNING_GATES = frozenset(f"featureGates.{gate}" for gate, ours in FEATURE_GATES.items() if ours is None)


def kueue_settings(survey: Survey) -> Iterator[Finding]:
    queueing = survey.settings.queueing
    if not queueing.enabled:
        return
    if text := why_nothing_is_queued(queueing):
        advice = f"Add one of {', '.join(sorted(FRAMEWORKS))}, or keep Kueue and set queueing.enabled: false."
        yield blocker("settings", text, advice)
    for key, message in survey.configuration.unused:
        if _applies(key, survey):
            yield warning("settings", message, "Check that nothing depends on it.")


def _applies(key: str, survey: Survey) -> bool:
    if key == "fairSharing":  # It works only within a cohort.
        return any(queue.cohort for queue in survey.listed.queues.catalog.cluster_queues.values())
    if key == "resources.deviceClassMappings":
        return any(work.next_pod["spec"].get("resourceClaims") for work in survey.work())
    return key not in _OF_KUEUES_PROCESS | _SHOWN_BY_OBJECTS | _TUNING_GATES
