"""The checks of `doctor` on what our controllers would do to running jobs, as soon as they started."""

import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator

from extender.answers.wording import some
from extender.inspection.findings import Finding, blocker, warning
from extender.inspection.listed_cluster import ListedCluster
from extender.inspection.survey import Survey
from extender.inspection.versions import minor_of, tag_of
from extender.kube.resources import PODS, WORKLOADS
from extender.queueing.lifecycle import next_status
from extender.queueing.model.coverage import DISABLE_WAIT_GATE
from extender.queueing.model.status import ConditionType
from extender.queueing.model.status_json import read_status
from extender.queueing.settings import WaitForPodsReady
from extender.sync.peers import KUEUE
from extender.values.conditions import find_condition
from extender.values.objects import Key
from extender.values.steps import run_to_end

_CYCLE_SECONDS = 20.0
_FIRST_KUEUE_WITH_TIMEOUT = 19  # the minor version from which waitForPodsReady is on by default


async def stops(survey: Survey) -> AsyncIterator[Finding]:
    """Find the running jobs that we would suspend, and the Workloads that we would evict."""
    if survey.jobs is None or survey.unreadable_crds():
        return
    stopped: dict[str, list[object]] = defaultdict(list)
    async for job, reason in survey.jobs.stopped():
        stopped[reason].append(job)
    for reason, jobs in stopped.items():
        advice = "Let them finish, or leave them out with Kueue's managedJobsNamespaceSelector."
        yield blocker("takeover", f"we would stop the running {some(jobs)}: {reason}", advice)
    if survey.has_taken_over_queues and not survey.plan:
        return  # Evictions are then the queues' daily work.
    if not _run_cycle(survey.listed):
        text = f"not every waiting Workload was tried in {_CYCLE_SECONDS:.0f} s, so one may yet preempt"
        yield warning("takeover", text, "Check again when fewer wait.")
    evicted: dict[str, list[Key]] = defaultdict(list)
    for key, reason in _evictions(survey.listed):
        evicted[reason].append(key)
    for reason, keys in evicted.items():
        advice = "Let them finish, or change the setting or the queue that is the cause."
        yield blocker("takeover", f"we would evict Workloads {some(keys)}: {reason}", advice)


def _run_cycle(listed: ListedCluster) -> bool:
    """Let the engine admit and preempt in memory, and say whether it came to an end."""
    deadline = time.monotonic() + _CYCLE_SECONDS
    run_to_end(listed.engine.cycle.tick())
    while run_to_end(listed.engine.cycle.run_round()):
        if time.monotonic() > deadline:
            return False
    return True


def _evictions(listed: ListedCluster) -> Iterator[tuple[Key, str]]:
    pods_ready = listed.settings.queueing.wait_for_pods_ready
    for workload in listed.workloads:
        obj = listed.sync.workloads.get(workload.key) if listed.sync else None
        if obj is None or not workload.admitted or not workload.active:
            continue
        stored = read_status(obj)
        status = next_status(listed.queues, workload.key, stored, pods_ready, time.time()).status
        for ending in (ConditionType.EVICTED, ConditionType.DEACTIVATION_TARGET):
            if status.is_true(ending) and not stored.is_true(ending):
                yield workload.key, status.reason(ending)


def pods_ready_timeout(survey: Survey) -> Iterator[Finding]:
    """Warn of a time-out that the cluster does not have today."""
    wait = survey.settings.queueing.wait_for_pods_ready
    if survey.jobs is None or wait is None or (survey.has_taken_over_queues and not survey.plan):
        return
    workloads = survey.informers.of(WORKLOADS)
    admitted = [each.key for each in survey.unfinished_workloads() if each.admitted and each.has_pods]
    if admitted:  # Kueue writes the condition only while it has the time-out.
        is_new = not any(find_condition(workloads.get(k) or {}, ConditionType.PODS_READY) for k in admitted)
    else:
        is_new = wait == WaitForPodsReady() and _has_older_kueue(survey)
    if not is_new:
        return
    text = (
        f"waitForPodsReady is new for this cluster, and evicts a job that is unready for {wait.timeout:g} s"
    )
    if unready := some(survey.jobs.unready()):
        text += f". Not ready now, and timed from the takeover: {unready}"
    advice = f"To go on without it, set featureGates.{DISABLE_WAIT_GATE}: true in Kueue's file."
    yield warning("takeover", text, advice)


def _has_older_kueue(survey: Survey) -> bool:
    pods = survey.informers.of(PODS)
    for sign in survey.peer_signs[KUEUE]:
        if pod := pods.get(sign.key):
            minor = minor_of(tag_of(pod["spec"]["containers"][0]["image"]))
            return minor is not None and minor < _FIRST_KUEUE_WITH_TIMEOUT
    return False
