"""The checks of `doctor` on the next pod or Job of the work that runs today. Our own webhooks are asked."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace

from extender.answers.wording import some
from extender.config.pool import HAMI_PROFILE
from extender.config.settings import Settings
from extender.devices.keys import NODE
from extender.devices.requests import unsupported_request
from extender.inspection.findings import Finding, blocker
from extender.inspection.node_checks import vendor_advice
from extender.inspection.survey import CRON_JOBS, Survey, Work
from extender.jobs.framework.metadata import queue_of
from extender.jobs.framework.templates import copy_json
from extender.kube.resources import DEPLOYMENTS, PODS, STATEFUL_SETS
from extender.values.objects import annotations_of
from extender.webhooks.pods import PodHook
from extender.webhooks.queues import QueueHooks
from extender.webhooks.review import DeniedError, Review


async def next_pods(survey: Survey) -> AsyncIterator[Finding]:
    """Find what the pod webhook would refuse. Pods count too, since only they show injected containers."""
    settings = survey.settings
    hook, lenient_hook = (
        _pod_hook(survey, settings),
        _pod_hook(survey, replace(settings, allow_privileged=True)),
    )
    refused: dict[tuple[str, str], list[str]] = defaultdict(list)
    for work in survey.work():
        pod = work.next_pod
        if not (reason := await hook.why_refused(pod)) or not survey.is_served(work.namespace):
            continue
        if reason == unsupported_request(pod["spec"], settings.devices):
            advice = vendor_advice(reason.split()[0], settings)  # It begins with the resource.
        elif reason != await lenient_hook.why_refused(pod):
            advice = "Set allowPrivileged: true, or take the privilege away."
        else:
            advice = "Change them first. They run on, but could not be started again."
        refused[reason, advice].append(work.name)
    for (reason, advice), names in refused.items():
        yield blocker("refusals", f"the next pod of {some(names)} would be refused: {reason}", advice)


async def next_jobs(survey: Survey) -> AsyncIterator[Finding]:
    """Find the CronJobs, Deployments and StatefulSets whose next Job or pod could never be admitted."""
    if survey.jobs is None:
        return
    settings = survey.settings
    pods = _pod_hook(survey, settings)
    hooks = QueueHooks(survey.client, survey.informers, settings.queueing, survey.namespace, pods)
    refused: dict[str, list[str]] = defaultdict(list)
    for work in survey.work():
        if work.source not in (CRON_JOBS, DEPLOYMENTS, STATEFUL_SETS):
            continue
        is_reported_by_next_pods = await pods.why_refused(work.next_pod)
        if not is_reported_by_next_pods and (reason := await _why_never_admitted(hooks, work)):
            refused[reason].append(work.name)
    for reason, names in refused.items():
        yield blocker("refusals", f"{some(names)}: {reason}", "Change them, or the configuration.")


def _pod_hook(survey: Survey, settings: Settings) -> PodHook:
    """Build the pod webhook with the listed nodes, since their plugins decide which pods are ours."""
    return PodHook(settings, survey.listed.cluster.mode, placer=survey.listed.engine.placer)


async def _why_never_admitted(hooks: QueueHooks, work: Work) -> str:
    review = Review("CREATE", work.kind, work.namespace, {}, copy_json(work.object), None)
    try:
        await hooks.mutate(review)
        await hooks.validate(review)
    except DeniedError as error:
        return f"our webhook would refuse it: {error}"
    is_held_back = review.object != work.object
    if is_held_back and not queue_of(review.object) and not queue_of(work.next_pod):
        return (
            "it names no queue, so under manageJobsWithoutQueueName what it starts next would wait for ever"
        )
    return ""


def scheduler_names(survey: Survey) -> Iterator[Finding]:
    """Find work that names HAMi's scheduler by a name that none of our profiles has."""
    if survey.settings.pool is not None:
        return
    allocated = [pod for pod in survey.objects(PODS) if NODE in annotations_of(pod)]
    hami_names = {HAMI_PROFILE, *(pod["spec"]["schedulerName"] for pod in allocated)}
    unserved = hami_names - {"default-scheduler", *survey.settings.profiles}
    stranded: dict[str, list[str]] = defaultdict(list)
    for work in survey.work() if unserved else ():
        name = work.next_pod["spec"].get("schedulerName")
        # A bound pod may have got the name from HAMi's webhook, and its successor would get ours.
        if name in unserved and not work.object["spec"].get("nodeName"):
            stranded[name].append(work.name)
    for name, names in stranded.items():
        text = f"nobody would schedule {some(names)}, for we do not serve the scheduler name {name}"
        yield blocker("refusals", text, f"Set schedulerName: {name} in our config, or take it out of them.")
