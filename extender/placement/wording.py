"""The text of refusals. Each begins with HAMi's name for its cause, where HAMi has one."""

from extender.devices.slices import SliceRequest
from extender.placement.constraints.unmet import Constraint, Unmet
from extender.placement.refusals import Cause, Refusal
from extender.placement.search.containers import MAX_STEPS
from extender.values.quantities import format_amount

_NO_INSTANCE = "CardMigTopologyInfeasible"

_WITHOUT_FIGURES = {
    Cause.NO_FREE_UNITS: (
        "CardTimeSlicingExhausted: the kubelet has too few slots left; it counts those of init containers "
        "until their pods end"
    ),
    Cause.NOT_TOGETHER_NOW: "ContainersNotFit: the containers fit the free room one by one, but not together",
    Cause.NEVER_TOGETHER: (
        "ContainersNotFit: the containers do not fit the node's cards together, even when those are empty"
    ),
    Cause.SEARCH_LIMIT: (
        f"ContainersNotFit: the search for the containers' cards reached its limit of {MAX_STEPS} steps"
    ),
    Cause.UNREADABLE_ALLOCATION: (
        "UnreadableAllocation: the cards count as taken, since a pod's allocation cannot be read"
    ),
    Cause.IN_THE_WAY_OF_A_HOLD: (
        "HeldForOthers: a place is kept for a queued pod whose anti-affinity, host port or volume conflicts"
    ),
    Cause.HELD_ELSEWHERE: "HeldElsewhere: the pod's affinity or topology spread was planned on another node",
    Cause.UNKNOWN_NODE: "node unregistered: it is not known to vgpu-extender yet",
    Cause.INTERNAL_ERROR: "SetAside: vgpu-extender failed on this pod, and its log has the details",
    Cause.NOT_SHAREABLE: (
        "CardNotShareable: the node runs the vendor's own device plugin, which gives whole cards only"
    ),
    Cause.TYPE_MISMATCH: "CardTypeMismatch: the pod's annotations exclude this type or mode",
    Cause.UUID_MISMATCH: "CardUuidMismatch: the pod's annotations exclude these cards",
    Cause.NO_SLOTS: "CardTimeSlicingExhausted: the cards are registered with no slots",
}

# In kube-scheduler's words, and the API server's for a quota.
_UNMET = {
    Constraint.POD_AFFINITY: "node(s) didn't match pod affinity rules (topologyKey {})",
    Constraint.POD_ANTI_AFFINITY: "node(s) didn't match pod anti-affinity rules (topologyKey {})",
    Constraint.EXISTING_ANTI_AFFINITY: (
        "node(s) didn't satisfy existing pods anti-affinity rules (topologyKey {})"
    ),
    Constraint.TOPOLOGY_SPREAD: "node(s) didn't match pod topology spread constraints (topologyKey {})",
    Constraint.HOST_PORTS: "node(s) didn't have free ports for the requested pod ports",
    Constraint.DISK_CONFLICT: "node(s) had no available disk",
    Constraint.VOLUME_IN_USE: 'persistentvolumeclaim "{}" is ReadWriteOncePod, and another pod uses it',
    Constraint.VOLUME_NODE_AFFINITY: "node(s) didn't match PersistentVolume's node affinity (claim {})",
    Constraint.VOLUME_ZONE: "node(s) had no available volume zone (claim {})",
    Constraint.VOLUME_PROVISIONING: "node(s) didn't find available persistent volumes to bind (claim {})",
    Constraint.VOLUME_CLAIM_MISSING: 'persistentvolumeclaim "{}" not found',
    Constraint.VOLUME_CLAIM_DELETED: 'persistentvolumeclaim "{}" is being deleted',
    Constraint.VOLUME_CLAIM_UNBOUND: "pod has unbound immediate PersistentVolumeClaims (claim {})",
    Constraint.VOLUME_MISSING: 'persistentvolumeclaim "{}" bound to non-existent persistentvolume',
}


def describe_unmet(unmet: Unmet) -> str:
    if unmet.constraint is Constraint.RESOURCE_QUOTA:
        resource = unmet.subject.removeprefix("limits.")
        name = f"requests.{resource}" if unmet.subject == resource != "pods" else unmet.subject
        limit = format_amount(resource, unmet.limit)
        return f"exceeded quota: the namespace's ResourceQuota limits {name} to {limit}"
    return _UNMET[unmet.constraint].format(unmet.subject)


def describe_refusal(refusal: Refusal) -> str:
    cause, wanted = refusal.cause, refusal.wanted
    if cause in _WITHOUT_FIGURES:
        return _WITHOUT_FIGURES[cause]
    if cause is Cause.RESOURCE_QUOTA:
        limits = ", ".join(f"limits.{resource}: {limit}" for resource, limit in refusal.limits)
        return f"ResourceQuotaNotFit: the pod would exceed the ResourceQuota of its namespace ({limits})"
    if wanted is None:
        return refusal.detail
    return _never(cause, wanted, refusal.has) if refusal.never else _not_now(cause, wanted)


def describe_memory(wanted: SliceRequest) -> str:
    """Say how much of one card's memory a container asks for."""
    if wanted.memory_mib:
        return f"{wanted.memory_mib} MiB" + (f" (template {wanted.template})" if wanted.template else "")
    return "all of its memory" if wanted.percentage == 100 else f"{wanted.percentage} percent of its memory"


def _never(cause: Cause, wanted: SliceRequest, has: int) -> str:
    noun = wanted.vendor.noun
    each = f" on each of {wanted.count} {noun}s" if wanted.count > 1 else ""
    match cause:
        case Cause.NO_CARDS:
            return f"node unregistered: it has no {wanted.vendor.type_name} cards"
        case Cause.TOO_FEW_CARDS:
            return f"NodeInsufficientDevice: needs {wanted.count} distinct {noun}s, the node has {has}"
        case Cause.CARDS_TOO_SMALL:
            needs = f"needs {wanted.memory_mib} MiB{each}"
            return f"CardInsufficientMemory: {needs}, the node's {noun}s have {has} MiB"
        case Cause.TOO_FEW_CORES:
            return f"CardInsufficientCore: needs {wanted.cores} cores{each}, the node's {noun}s have {has}"
        case Cause.INSTANCES_TOO_SMALL:
            largest = f"the node's largest MIG instance has {has} MiB"
            return f"{_NO_INSTANCE}: needs {describe_memory(wanted)}, {largest}"
        case Cause.TOO_FEW_INSTANCES:
            return f"{_NO_INSTANCE}: needs {wanted.count} MIG instances of that size, the node can make {has}"
        case Cause.TOO_FEW_MODULES:
            return (
                f"NodeInsufficientDevice: needs {wanted.count} {noun}s in whole modules, the node has {has}"
            )
        case _:
            return f"NumaNotFit: no NUMA node has {wanted.count} suitable {noun}s"


def _not_as_divided(cause: Cause, wanted: SliceRequest) -> str:
    noun = wanted.vendor.noun
    if cause is Cause.NO_FREE_MODULES:
        return f"AllocatedCardsInsufficientRequest: too few free {noun}s are in whole modules"
    if cause is Cause.OTHER_MODE_IN_USE:
        other = "soft splits" if wanted.template else "templates"
        return f"ModeNotFit: the {noun}s that have room are in use for {other}"
    none = "no MIG instance" if wanted.count == 1 else f"fewer than {wanted.count} MIG instances"
    size = "" if wanted.filter.larger_instances else " of the smallest size"
    memory = f"{wanted.memory_mib} MiB" if wanted.memory_mib else f"{wanted.percentage} percent of a card"
    return f"{_NO_INSTANCE}: {none}{size} for {memory} can be made now"


def _not_now(cause: Cause, wanted: SliceRequest) -> str:
    noun = wanted.vendor.noun
    where = " on one NUMA node" if wanted.filter.numa_bind else ""
    none = f"no {noun} has" if wanted.count == 1 else f"fewer than {wanted.count} {noun}s{where} have"
    if cause in (Cause.NO_FREE_INSTANCE, Cause.NO_FREE_MODULES, Cause.OTHER_MODE_IN_USE):
        return _not_as_divided(cause, wanted)
    if cause is Cause.NO_FREE_MEMORY:
        return f"CardInsufficientMemory: {none} {describe_memory(wanted)} free now"
    if cause is Cause.NO_FREE_CORES and wanted.cores:
        return f"CardInsufficientCore: {none} {wanted.cores} cores free now"
    if cause is Cause.NO_FREE_CORES:
        return f"CardComputeUnitsExhausted: {none} both the memory and any cores free now"
    if wanted.filter.mutex or wanted.has_all_cores or wanted.whole:
        return f"ExclusiveDeviceAllocateConflict: {none} been left idle, and the pod needs it to itself"
    return f"CardTimeSlicingExhausted: {none} both the room and a free slot now"
