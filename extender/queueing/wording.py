"""The text of the admission cycle's reasons and evictions, in Kueue's words where it has them."""

from dataclasses import replace

from extender.devices.requests import HostRequest
from extender.devices.slices import SliceRequest
from extender.placement.search.pod_sets import Lacking
from extender.placement.search.shortages import (
    CardShortage,
    ConstraintShortage,
    CountShortage,
    DomainShortage,
    HostShortage,
    NoMatchingNodes,
)
from extender.placement.wording import describe_memory, describe_refusal, describe_unmet
from extender.queueing import keys
from extender.queueing.admission.outcomes import Eviction, NoFit, PreemptionCause
from extender.queueing.admission.reasons import (
    AffinityMismatch,
    NamespaceNotSelected,
    NoPlace,
    PodSetReason,
    QuotaShortage,
    TooManyPods,
    TopologyFault,
    TopologyMismatch,
    UncoveredResource,
    UntoleratedTaint,
)
from extender.queueing.entries import Nomination
from extender.queueing.model.workloads import object_key
from extender.values.quantities import MAX_AMOUNT, format_amount
from extender.values.topology import HOSTNAME

_WITHOUT_FIT_CHECK = f'annotate the ClusterQueue with {keys.CHECK_FIT}: "false"'
_CAUSES = {
    PreemptionCause.IN_CLUSTER_QUEUE: "prioritization in the ClusterQueue",
    PreemptionCause.IN_COHORT_RECLAMATION: "reclamation within the cohort",
    PreemptionCause.IN_COHORT_FAIR_SHARING: "Fair Sharing within the cohort",
    PreemptionCause.IN_COHORT_RECLAIM_WHILE_BORROWING: "reclamation within the cohort while borrowing",
}
_TOPOLOGY_FAULTS = {
    TopologyFault.ONLY_TOPOLOGY: "supports only TopologyAwareScheduling",
    TopologyFault.NO_TOPOLOGY: "does not support TopologyAwareScheduling",
    TopologyFault.LEVEL_MISSING: "does not contain the requested level, or has a slice's above the pod set's",
    TopologyFault.SECOND_TOPOLOGY: "would be a second flavor with a topology for the pod set or its group",
}


def describe_wait(no_fit: NoFit, nomination: Nomination | None = None) -> str:
    """Say why a Workload waits."""
    sentences = []
    by_pod_set: dict[str, set[str]] = {}
    for reason in no_fit.reasons:
        if isinstance(reason, NamespaceNotSelected):
            sentences.append("workload namespace doesn't match ClusterQueue selector")
        elif isinstance(reason, TooManyPods):
            sentences.append(
                f"the workload has {reason.pods} pods, and at most {reason.limit} can be given places "
                f"(to admit on quota alone, {_WITHOUT_FIT_CHECK})"
            )
        else:
            by_pod_set.setdefault(reason.pod_set, set()).add(_describe_reason(reason))
    for name, clauses in by_pod_set.items():
        sentences.append(f"couldn't assign flavors to pod set {name}: {', '.join(sorted(clauses))}")
    message = "; ".join(sentences)
    if nomination is None:
        return message
    if nomination.collecting:
        return f"{message}. Collecting room as it frees, after a long wait"
    if nomination.moving and not nomination.awaited:
        return "Its pod replaces one that is being moved, and gets that one's quota"
    if nomination.moving:
        return ". ".join(filter(None, (message, "Pods are being moved to make room")))
    return f"{message}. Pending the preemption of {len(nomination.awaited)} workload(s)"


def describe_work_limit(units: int) -> str:
    return (
        f"the search for the workload's places reached its limit of {units} units of work, and will be tried "
        f"again later; use fewer pod sets or containers, or {_WITHOUT_FIT_CHECK}"
    )


def describe_eviction(eviction: Eviction, namespace: str) -> str:
    """Tell a victim in this namespace why it is evicted. A preemptor is named only to its own namespace."""
    preemptor = eviction.preemptor
    if preemptor is None:
        return "An earlier leader admitted it late, after its quota had gone to others"
    name = f"; preemptor: {object_key(preemptor.key).name}" if preemptor.key.namespace == namespace else ""
    return (
        f"Preempted to accommodate a workload (UID: {preemptor.uid}, JobUID: {preemptor.job_uid}) "
        f"due to {_CAUSES[eviction.cause]}; preemptor path: /{'/'.join(eviction.preemptor_path)}; "
        f"preemptee path: /{'/'.join(eviction.victim_path)}{name}"
    )


def describe_no_place(reason: NoPlace) -> str:
    where = f" in flavor {'+'.join(reason.flavors)}" if reason.flavors else ""
    progress = f" (room for {reason.room} of {reason.pods} pods)" if reason.pods > 1 else ""
    match reason.shortage:
        case NoMatchingNodes():
            text = f"no nodes{where} match the pod's selector and tolerations"
            advice = f"for an autoscaled pool, add a ProvisioningRequest check or {_WITHOUT_FIT_CHECK}"
            return text if reason.has_quota else f"{text} ({advice})"
        case DomainShortage(_, cause) as shortage:
            text = _describe_domain_shortage(reason, shortage, where)
            return f"{text}: {describe_no_place(replace(reason, pods=1, shortage=cause))}" if cause else text
        case CardShortage(refusals, most_free_mib):
            causes = " and ".join(dict.fromkeys(map(describe_refusal, refusals)))
            most = "" if most_free_mib is None else f" (the most free on one card is {most_free_mib} MiB)"
            return f"insufficient free cards{where}{progress}: {causes}{most}"
        case ConstraintShortage(unmet):
            return f"constraints rule out the free room{where}{progress}: {describe_unmet(unmet)}"
        case HostShortage() as shortage:
            return f"insufficient room on the nodes{where}{progress}: {_describe_host_shortage(shortage)}"
        case CountShortage(request, Lacking.CARDS):
            needs = [f"{s.count} x {s.vendor.noun} with {_describe_size(s)}" for s in request.slices]
            return f"insufficient free cards{where}{progress}: each pod needs {', '.join(needs)}"
        case CountShortage(request):
            needs = describe_host(request.host) or ["a node with room for another pod"]
            return f"insufficient room on the nodes{where}{progress}: each pod needs {', '.join(needs)}"


def _describe_reason(reason: PodSetReason) -> str:
    match reason:
        case UncoveredResource():
            return f"resource {reason.resource} unavailable in ClusterQueue"
        case UntoleratedTaint(_, flavor, taint):
            return f"untolerated taint {{{taint.key} {taint.value} {taint.effect} <nil>}} in flavor {flavor}"
        case AffinityMismatch():
            return f"flavor {reason.flavor} doesn't match node affinity"
        case TopologyMismatch(flavor=""):
            return (
                "it asks for no resource that the ClusterQueue covers, and so gets no flavor with a topology"
            )
        case TopologyMismatch():
            return f'Flavor "{reason.flavor}" {_TOPOLOGY_FAULTS[reason.fault]}'
        case QuotaShortage():
            return _describe_quota_shortage(reason)
        case NoPlace():
            return describe_no_place(reason)


def _describe_domain_shortage(reason: NoPlace, shortage: DomainShortage, where: str) -> str:
    level, best, slice_size = shortage.domain
    noun = "node" if level == HOSTNAME else level.rpartition("/")[2].removeprefix("topology-")
    room = f"room for {reason.room} of {reason.pods} pods"
    if best is None:
        return f"too few domains of {level}{where} have room for a slice of {slice_size} pods ({room})"
    in_slices = f" in slices of {slice_size}" if slice_size else ""
    name = f" ({'/'.join(best)})" if best and reason.room else ""
    return f"no domain of {level}{where} can take all the pods: the best {noun} has {room}{in_slices}{name}"


def _describe_quota_shortage(reason: QuotaShortage) -> str:
    def figure(amount: int) -> str:
        return format_amount(reason.resource, min(amount, MAX_AMOUNT))

    what = f"for {reason.resource} in flavor {reason.flavor}"
    if reason.needed <= reason.maximum:
        return f"insufficient unused quota {what}, {figure(reason.needed - reason.available)} more needed"
    return (
        f"insufficient quota {what}, previously considered podsets requests ({figure(reason.earlier)}) + "
        f"current podset request ({figure(reason.amount)}) > maximum capacity ({figure(reason.maximum)})"
    )


def _describe_host_shortage(shortage: HostShortage) -> str:
    if shortage.most_free is None:
        return f"no node has all of {', '.join(describe_host(shortage.needed))} free"
    ((resource, amount),) = shortage.needed
    nodes = "a node with free cards" if shortage.with_cards else "a node"
    needed, free = format_amount(resource, amount), format_amount(resource, shortage.most_free)
    return f"a pod needs {needed} {resource} and the most free on {nodes} is {free}"


def describe_host(host: HostRequest) -> list[str]:
    return [f"{format_amount(name, amount)} {name}" for name, amount in host if name != "pods"]


def _describe_size(wanted: SliceRequest) -> str:
    return describe_memory(wanted) + (f" and {wanted.cores} cores" if wanted.cores else "")
