"""Every kind of job. The watches, the webhooks, the guards, the chart's RBAC and the commands follow it."""

from collections.abc import Iterable

from extender.jobs.framework.custom_kind import CustomKind
from extender.jobs.framework.kind import Kind
from extender.jobs.kinds import (
    appwrapper,
    batch,
    deployment,
    jobset,
    kubeflow,
    leaderworkerset,
    pod,
    ray,
    statefulset,
    trainjob,
)
from extender.queueing.settings import QueueingSettings

KUBERNETES_KINDS = (batch.KIND, pod.KIND, deployment.KIND, statefulset.KIND)
CUSTOM_KINDS = (
    appwrapper.APP_WRAPPER.kind,
    trainjob.TRAIN_JOB.kind,
    jobset.JOB_SET.kind,
    *kubeflow.KINDS,
    ray.RAY_JOB.kind,
    ray.RAY_SERVICE.kind,
    ray.RAY_CLUSTER.kind,
    leaderworkerset.KIND,
)
KINDS = (*KUBERNETES_KINDS, *CUSTOM_KINDS)


def queued_kinds(settings: QueueingSettings) -> list[Kind]:
    """List the kinds that are turned on. A custom kind that another controller queues is not."""
    kinds = [kind for kind in KINDS if kind.framework in settings.frameworks]
    kinds += [CustomKind(row, is_declared=True).kind for row in settings.declared_kinds]
    return _without_external(kinds, settings)


def watched_kinds(queued: Iterable[Kind], settings: QueueingSettings) -> list[Kind]:
    """List the queued kinds, and after them the others that they use."""
    kinds = list(queued)
    for kind in kinds[:]:
        kinds += all_used_by(kind)
    return _without_external(dict.fromkeys(kinds), settings)


def all_used_by(kind: Kind) -> list[Kind]:
    """List the kinds that a kind uses, and those that they use."""
    return list(dict.fromkeys(each for used in kind.uses for each in (used, *all_used_by(used))))


def _without_external(kinds: Iterable[Kind], settings: QueueingSettings) -> list[Kind]:
    external = settings.external_frameworks
    return [kind for kind in kinds if not (kind.is_custom and (kind.api_version, kind.kind) in external)]
