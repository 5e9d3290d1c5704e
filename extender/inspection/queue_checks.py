"""The checks of `doctor` on what the queues can admit, and at what charge."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from extender.answers.wording import amount, counted, some
from extender.inspection.findings import Finding, blocker, warning
from extender.inspection.listed_cluster import ListedCluster
from extender.inspection.survey import Survey
from extender.queueing.admission.outcomes import NoFit
from extender.queueing.admission.reasons import Wake
from extender.queueing.model.admission_checks import MULTI_KUEUE_CONTROLLER
from extender.queueing.model.catalog import Catalog
from extender.queueing.model.queue_warnings import queue_warnings
from extender.queueing.model.queues import ClusterQueue, Flavor
from extender.queueing.quota.calculator import UsageCalculator
from extender.queueing.quota.charges import Charges
from extender.queueing.wording import describe_wait
from extender.values.objects import Key
from extender.values.selectors import equal_to, matches
from extender.values.steps import run_to_end


def queues(survey: Survey) -> Iterator[Finding]:
    listed = survey.listed
    catalog = listed.queues.catalog
    for name, queue in sorted(catalog.cluster_queues.items()):
        for cause, advice, blocks in _queue_problems(listed, queue):
            yield (blocker if blocks else warning)("queues", f"ClusterQueue {name} {cause}", advice)
    for informer in (listed.sync.cluster_queues, listed.sync.cohorts) if listed.sync else ():
        for key in sorted(informer):
            for event in queue_warnings(informer.get(key) or {}, listed.settings.queueing):
                problem = f"{informer.resource.kind} {key}: {event.message}"
                yield warning("queues", problem, "Check that this is what you want.")
    if lost := [k for k, q in catalog.local_queues.items() if q.cluster_queue not in catalog.cluster_queues]:
        problem = f"LocalQueues {some(lost)} can admit nothing: their ClusterQueues do not exist"
        yield warning("queues", problem, "Create the ClusterQueues, or delete the LocalQueues.")


def _queue_problems(listed: ListedCluster, queue: ClusterQueue) -> Iterator[tuple[str, str, bool]]:
    """Yield each reason why a queue cannot admit, with advice and whether it blocks a switch to us."""
    catalog, settings = listed.queues.catalog, listed.settings.queueing
    if inactive := catalog.why_inactive(queue):
        yield f"can admit nothing: {inactive[1]}", *_advice_for_inactive(catalog, queue, inactive[0])
        return
    selector = queue.namespaces
    if selector is None or not any(matches(selector, labels) for labels in catalog.namespaces.values()):
        yield "can admit nothing: it selects no namespace", "Set namespaceSelector; {} selects all.", False
    tree = listed.queues.reservations.tree
    if not any(tree.available(queue.name, pair, when_idle=True) for pair in queue.quotas):
        yield "can admit nothing: it has no quota, and can borrow none", "Set a nominalQuota.", False
    if queue.check_fit and settings.check_fit:
        yield from _flavors_without_nodes(listed, queue)
    covered = {resource for _, resource in queue.quotas}
    for each in settings.transformations:
        if each.replace and each.input in covered and covered.isdisjoint(each.outputs):
            cause = f"covers {each.input}, but that is charged as {some(each.outputs)}"
            yield cause, "Rename the resource in the queue, or pass Kueue's configuration.", True
    pending = listed.queues.pending.get(queue.name)
    for peers in pending.classes.values() if pending else ():
        assigner = listed.nominator(peers.workloads[0], queue).assigner(peers.workloads[0].pod_sets)
        if not run_to_end(assigner.options(preempting=True)):
            why = describe_wait(NoFit(tuple(assigner.reasons), Wake.SETUP))
            cause = f"can never admit {some(each.key for each in peers.workloads)}: {why}"
            yield cause, "Cover the resource, raise the quota or shrink the job.", False


def _advice_for_inactive(catalog: Catalog, queue: ClusterQueue, reason: str) -> tuple[str, bool]:
    """Advise on an inactive queue, and say whether Kueue could run it. Only that blocks a switch."""
    checks = [catalog.admission_checks[name] for name in queue.checks if name in catalog.admission_checks]
    if any(check.controller == MULTI_KUEUE_CONTROLLER for check in checks):
        return "Remove MultiKueue's check from the queue, or keep Kueue.", True
    if queue.unsupported and reason == queue.unsupported[0]:
        return "Remove that field.", True
    if reason == "AdmissionCheckInactive":
        return "Read the check's Active condition. If it has none, its controller is not running.", False
    return "Correct it.", False


def _flavors_without_nodes(listed: ListedCluster, queue: ClusterQueue) -> Iterator[tuple[str, str, bool]]:
    catalog = listed.queues.catalog
    nodes = [each for each in listed.engine.ledger.nodes if each]
    for flavor in queue.flavors:
        if catalog.checks_that_bring_nodes(queue, {flavor}):
            continue
        selector = equal_to(catalog.flavors[flavor].labels)
        matching = [node for node in nodes if matches(selector, node.labels)]
        levels = catalog.levels_of([flavor]) or ()
        if not matching:
            advice = "Correct its nodeLabels. If it scales from zero, see docs/autoscaling.md."
            yield f"can admit nothing in flavor {flavor}, which matches no node", advice, False
        elif left_out := sorted(node.name for node in matching if not node.labels.keys() >= set(levels)):
            cause = f"cannot use nodes {some(left_out)} in flavor {flavor}: they lack a label of its topology"
            yield cause, f"Give each of them the labels {', '.join(levels)}.", False


def workloads(survey: Survey) -> Iterator[Finding]:
    """Find what we would never admit. Kueue may be about to, so until we take over that blocks."""
    problems: dict[str, list[Key]] = defaultdict(list)
    for workload in survey.unfinished_workloads():
        if workload.problem:
            problems[workload.problem].append(workload.key)
    finding = warning if survey.has_taken_over_queues else blocker
    for problem, keys in problems.items():
        yield finding(
            "workloads", f"{some(keys)}: {problem}", "We would never admit them. Change their jobs."
        )


def charges(survey: Survey) -> Iterator[Finding]:
    """Compare what Kueue charged, or would charge, with what we would."""
    if survey.has_taken_over_queues:
        return
    listed = survey.listed
    settings, catalog = listed.settings.queueing, listed.queues.catalog
    ours = UsageCalculator(listed.engine.placer, listed.engine.charges)
    kueue = UsageCalculator(listed.engine.placer, Charges(replace(settings, kueue_arithmetic=True)))
    changes: dict[tuple[str, str, int, int], list[Key]] = defaultdict(list)
    for workload in survey.unfinished_workloads():
        admission = workload.admission
        name = catalog.cluster_queue_of_workload(workload.queue, admission)
        if (queue := catalog.cluster_queues.get(name)) is None:
            continue
        covered = sorted({resource for _, resource in queue.quotas} - {"pods"})
        assigned = {each.pod_set: each for each in admission.assignments} if admission else {}
        for spec in workload.pod_sets:
            flavors = _known_flavors(listed, [group.flavors[0] for group in queue.groups])
            before: Mapping[str, int] = kueue.charge(spec.template, flavors).amounts
            if (given := assigned.get(spec.name)) and given.pods:
                flavors = _known_flavors(listed, given.flavors.values())
                before = {resource: total // given.pods for resource, total in given.usage.items()}
            after = ours.charge(spec.template, flavors).amounts
            for resource in covered:
                if (old := before.get(resource, 0)) != (new := after.get(resource, 0)):
                    changes[name, resource, old, new].append(workload.key)
    for (name, resource, old, new), keys in sorted(changes.items()):
        problem = (
            f"in ClusterQueue {name}, a pod's {resource} goes from {amount(resource, old)} to "
            f"{amount(resource, new)} for {counted(len(keys), 'Workload')}: {some(keys)}"
        )
        advice = "Admitted work keeps its charge. Review the quota, or set queueing.charge: kueue."
        yield warning("charges", problem, advice)


def _known_flavors(listed: ListedCluster, names: Iterable[str]) -> list[Flavor]:
    flavors = listed.queues.catalog.flavors
    return [flavors[name] for name in names if name in flavors]
