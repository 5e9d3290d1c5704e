"""The checks of `doctor` on what the cluster holds: nodes, pods, queues and Workloads."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from extender.config.settings import Settings
from extender.devices.requests import unsupported_request
from extender.inspection.findings import Finding
from extender.inspection.listed_cluster import ListedCluster
from extender.inspection.wording import amount, counted, some
from extender.jobs.framework.metadata import owners_of
from extender.jobs.framework.scope import Scope
from extender.kube.informers import Informers
from extender.kube.resources import NODES, PODS
from extender.queueing.admission.outcomes import NoFit
from extender.queueing.admission.reasons import Wake
from extender.queueing.keys import CHECK_FIT
from extender.queueing.model.queue_warnings import queue_warnings
from extender.queueing.model.queues import ClusterQueue, Flavor
from extender.queueing.model.workloads import Workload
from extender.queueing.quota.calculator import UsageCalculator
from extender.queueing.quota.charges import Charges
from extender.queueing.wording import describe_wait
from extender.values.objects import Json, Key
from extender.values.selectors import equal_to, matches
from extender.values.steps import run_to_end

_VENDOR_ADVICE = "Describe the vendor under `vendors`, or keep HAMi's scheduler."


class ForeignVendors:
    """Finds the nodes and pods of vendors that we do not allocate.

    It listens to the lists itself, since the server's records leave those out.
    """

    def __init__(self, informers: Informers, settings: Settings) -> None:
        self._settings = settings
        self._nodes: dict[str, set[Key]] = defaultdict(set)
        self._pods: dict[str, list[Key]] = defaultdict(list)
        informers.of(NODES).subscribe(self._on_node)
        informers.of(PODS).subscribe(self._on_pod)

    def findings(self) -> Iterator[Finding]:
        for reason, pods in self._pods.items():
            yield Finding("vendors", f"pods {some(pods)}: {reason}", _VENDOR_ADVICE, True)
        for vendor, names in self._nodes.items():
            problem = f"we do not allocate the {vendor} cards of nodes {some(sorted(names))}"
            yield Finding("vendors", problem, f"This matters if HAMi schedules them. {_VENDOR_ADVICE}")

    def _on_node(self, key: Key, obj: Json | None) -> None:
        for resource, value in (((obj or {}).get("status") or {}).get("allocatable") or {}).items():
            if value != "0" and (vendor := self._settings.devices.unsupported_vendor(resource)):
                self._nodes[vendor].add(key)

    def _on_pod(self, key: Key, obj: Json | None) -> None:
        if obj is None or obj["status"]["phase"] in ("Succeeded", "Failed"):
            return
        ours = obj["spec"].get("schedulerName") == self._settings.scheduler_name
        if ours and (reason := unsupported_request(obj["spec"], self._settings.devices)):
            self._pods[reason].append(key)


def nodes(listed: ListedCluster) -> Iterator[Finding]:
    ledger = listed.engine.ledger
    problems: dict[str, list[str]] = defaultdict(list)
    for name, row in sorted(ledger.rows.items()):
        node = ledger.node_at(row)
        own = {problem for _, problem in node.problems} | {card.kind.unusable for card in node.cards}
        if not own and node.labels.get("gpu") == "on":
            own = {"node unregistered: it is labelled gpu=on, but has reported no cards"}
        for problem in sorted(own - {""}):
            problems[problem].append(name)
    for problem, names in problems.items():
        advice = "No new pod gets these cards. Check the node's device plugin."
        yield Finding("nodes", f"{some(names)}: {problem}", advice)
    if not any(node and node.cards for node in ledger.nodes):
        yield Finding(
            "nodes", "no node has cards", "Install HAMi's device plugin, and label the nodes gpu=on."
        )
    sliced = {n.name for n in ledger.nodes if n and any(not card.kind.whole_only for card in n.cards)}
    if pods := [key for key, pod in listed.cluster.pods.items() if pod.problem and pod.node in sliced]:
        advice = "All cards of their nodes count as taken until they end. Restart them."
        yield Finding("nodes", f"the allocations of pods {some(pods)} cannot be read", advice)


def job_kinds(listed: ListedCluster, namespace: str) -> Iterator[Finding]:
    scope = Scope(listed.settings.queueing, namespace)
    kinds: dict[str, list[Key]] = defaultdict(list)
    problems: dict[str, list[Key]] = defaultdict(list)
    for workload in _unfinished(listed):
        obj = listed.sync and listed.sync.workloads.get(workload.key)
        if obj and workload.has_pods and scope.job_of_workload(obj) is None:
            owner = owners_of(obj)[0]
            # An external framework's own controller starts and stops its jobs.
            if (owner["apiVersion"], owner["kind"]) not in listed.settings.queueing.external_frameworks:
                kinds[f"{owner['kind']} ({owner['apiVersion']})"].append(workload.key)
        if workload.problem:
            problems[workload.problem].append(workload.key)
    for kind, keys in kinds.items():
        problem = f"we would neither start nor stop the {kind} of Workloads {some(keys)}"
        advice = "Let them finish and stop using that kind, or keep Kueue and set queueing.enabled: false."
        yield Finding("job kinds", problem, advice, True)
    for problem, keys in problems.items():
        yield Finding(
            "workloads", f"{some(keys)}: {problem}", "We would never admit them. Change their jobs."
        )


def queues(listed: ListedCluster) -> Iterator[Finding]:
    catalog = listed.queues.catalog
    for name, queue in sorted(catalog.cluster_queues.items()):
        for cause, advice, blocks in _queue_problems(listed, queue):
            yield Finding("queues", f"ClusterQueue {name} {cause}", advice, blocks)
    for informer in (listed.sync.cluster_queues, listed.sync.cohorts) if listed.sync else ():
        for key in sorted(informer):
            for event in queue_warnings(informer.get(key) or {}, listed.settings.queueing):
                problem = f"{informer.resource.kind} {key}: {event.message}"
                yield Finding("queues", problem, "Check that this is what you want.")
    if lost := [k for k, q in catalog.local_queues.items() if q.cluster_queue not in catalog.cluster_queues]:
        problem = f"LocalQueues {some(lost)} can admit nothing: their ClusterQueues do not exist"
        yield Finding("queues", problem, "Create the ClusterQueues, or delete the LocalQueues.")


def _queue_problems(listed: ListedCluster, queue: ClusterQueue) -> Iterator[tuple[str, str, bool]]:
    """Yield each reason why a queue cannot admit, with advice and whether it blocks a switch to us."""
    catalog, settings = listed.queues.catalog, listed.settings.queueing
    if inactive := catalog.why_inactive(queue):
        ours = inactive == queue.unsupported or inactive[0] == "TopologyNotFound"
        yield f"can admit nothing: {inactive[1]}", "Remove that field." if ours else "Correct it.", ours
        return
    selector = queue.namespaces
    if selector is None or not any(matches(selector, labels) for labels in catalog.namespaces.values()):
        yield "can admit nothing: it selects no namespace", "Set namespaceSelector; {} selects all.", False
    tree = listed.queues.reservations.tree
    if not any(tree.available(queue.name, pair, when_idle=True) for pair in queue.quotas):
        yield "can admit nothing: it has no quota, and can borrow none", "Set a nominalQuota.", False
    known = [each for each in listed.engine.ledger.nodes if each]
    for flavor in queue.flavors if queue.check_fit and settings.check_fit else ():
        labels = equal_to(catalog.flavors[flavor].labels)
        if not any(matches(labels, each.labels) for each in known):
            advice = f"Correct its nodeLabels. If it scales from zero, annotate the queue {CHECK_FIT}=false."
            yield f"can admit nothing in flavor {flavor}, which matches no node", advice, False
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


def charges(listed: ListedCluster) -> Iterator[Finding]:
    """Compare what Kueue charged, or would charge, with what we would."""
    settings, catalog = listed.settings.queueing, listed.queues.catalog
    ours = UsageCalculator(listed.engine.placer, listed.engine.charges)
    kueue = UsageCalculator(listed.engine.placer, Charges(replace(settings, kueue_arithmetic=True)))
    changes: dict[tuple[str, str, int, int], list[Key]] = defaultdict(list)
    for workload in _unfinished(listed):
        admission = workload.admission
        name = admission.cluster_queue if admission else catalog.cluster_queue_of(workload.queue)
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
        yield Finding("charges", problem, advice)


def _known_flavors(listed: ListedCluster, names: Iterable[str]) -> list[Flavor]:
    flavors = listed.queues.catalog.flavors
    return [flavors[name] for name in names if name in flavors]


def _unfinished(listed: ListedCluster) -> list[Workload]:
    return [each for each in listed.workloads if each.waiting or each.admission]
