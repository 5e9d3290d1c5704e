"""The little that we keep of a pod."""

import sys
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import orjson

from extender.devices import keys
from extender.devices.allocations import Allocation, AllocationError, usage_of
from extender.devices.requests import PodRequest, check_pod_size, read_host_request, read_request
from extender.devices.settings import DeviceSettings
from extender.devices.slices import RequestError, named_resources, written_resource
from extender.devices.units import peak_count
from extender.devices.vendors.mig_formats import Record, made_records
from extender.devices.vendors.protocol import Vendor
from extender.placement.ledger.bookings import Booking
from extender.placement.ledger.entries import PodSetKey
from extender.placement.pod_scheduler import PendingPod
from extender.queueing.keys import POD_SET, WORKLOAD
from extender.queueing.model.time_limits import pod_time_limit
from extender.values.conditions import find_condition, is_true
from extender.values.constraints import read_stored_constraints
from extender.values.objects import STUCK_SECONDS, Json, Key, annotations_of, labels_of
from extender.values.pod_rules import PodConstraints
from extender.values.quantities import parse_amount
from extender.values.quota_use import read_stored_quota_use
from extender.values.requests import ContainerPhase, containers_of, resource_fields
from extender.values.selectors import parse_preferred_terms, parse_tolerations
from extender.values.timestamps import parse_time

_Counts = dict[Vendor, dict[tuple[int, ContainerPhase], int]]  # by a container's position and phase
_REMEMBERED_BYTES = 4096  # of a pod's resources and annotations


class Leftover(NamedTuple):
    """What a finished pod may still have of its cards, until its plugin sweeps that away."""

    booking: Booking
    until: float


@dataclass(frozen=True, slots=True)
class Pod:
    """A pod as the watch last showed it."""

    key: Key
    uid: str
    version: str
    node: str
    request: PodRequest | None  # None if it is invalid
    pod_set: PodSetKey | None
    priority: int
    created_at: float
    deletion_deadline: float | None  # the end of its grace period
    ours: bool  # it names one of our scheduler profiles
    is_pending: bool  # its phase
    finished: bool
    served: bool  # the kubelet will call no device plugin for it any more
    unschedulable: bool
    booking: Booking | None
    problem: str  # why its allocation cannot be read
    constraints: PodConstraints | None = None  # None once it has finished
    time_limit: int | None = None  # as in `PendingPod`
    declared_end: float | None = None  # when it will have given back its cards, once it has started
    mig_records: tuple[Record, ...] = ()  # of the instances that HAMi 2.10's plugin has made for it
    leftover: Leftover | None = None
    is_gated: bool = False

    def as_pending(self) -> PendingPod | None:
        """Return the pod as filter would read it, but for its preferences. None if its request is invalid."""
        if self.request is None:
            return None
        request = self.request.with_constraints(self.constraints)
        return PendingPod(self.uid, self.key.namespace, request, self.pod_set, time_limit=self.time_limit)

    @property
    def leaving_until(self) -> float:
        """Until when a preemptor should wait for it to terminate. Later it is stuck, say on a dead node."""
        return 0 if self.deletion_deadline is None else self.deletion_deadline + STUCK_SECONDS


def read_pod(key: Key, obj: Json, settings: DeviceSettings, profiles: tuple[str, ...]) -> Pod:
    """Decode a pod into its record. An invalid request or allocation is recorded, not raised."""
    metadata, spec, annotations = obj["metadata"], obj["spec"], annotations_of(obj)
    status = obj.get("status") or {}
    phase = status.get("phase", "Pending")
    finished = phase in ("Succeeded", "Failed")
    node = sys.intern(spec.get("nodeName", ""))
    pod_set = pod_set_of(obj)
    try:
        request = _read_request(obj, settings, is_queued=pod_set is not None)
    except RequestError:
        request = None
    counts = _read_counts(spec, settings) if node else {}
    constraints = None
    if not finished:
        # A pod whose request is invalid may be too large to go through again.
        quota_use = read_stored_quota_use(spec, settings.resources) if request else None
        constraints = read_stored_constraints(obj, sys.intern(key.namespace), quota_use)
    booking, problem = None, ""
    if node and not finished:
        booking, problem = _booking(obj, node, request, constraints, counts, settings)
    scheduled = find_condition(obj, "PodScheduled") or {}
    deleted = metadata.get("deletionTimestamp")
    time_limit, declared_end = pod_time_limit(obj), None
    if time_limit is not None and status.get("startTime") and not deleted:
        declared_end = parse_time(status["startTime"]) + time_limit
    return Pod(
        key=key,
        uid=metadata["uid"],
        version=metadata["resourceVersion"],
        node=node,
        request=request,
        pod_set=pod_set,
        priority=spec.get("priority") or 0,
        created_at=parse_time(metadata["creationTimestamp"]),
        deletion_deadline=parse_time(deleted) if deleted else None,
        ours=spec.get("schedulerName") in profiles,
        is_pending=phase == "Pending",
        finished=finished,
        served=not any(vendor.behaviour.awaits_plugin(vendor, obj) for vendor in counts),
        unschedulable=scheduled.get("reason") == "Unschedulable",
        booking=booking,
        problem=problem,
        constraints=constraints,
        time_limit=time_limit,
        declared_end=declared_end,
        mig_records=made_records(annotations) if booking else (),
        leftover=_leftover(obj, node, request, counts, settings) if finished else None,
        is_gated=bool(spec.get("schedulingGates")),
    )


def read_pending_pod(obj: Json, settings: DeviceSettings) -> PendingPod:
    """Read the pod of a call from kube-scheduler."""
    metadata, spec = obj["metadata"], obj["spec"]
    namespace = metadata.get("namespace") or "default"
    pod_set = pod_set_of(obj)
    request = _read_request(obj, settings, is_queued=pod_set is not None)
    return PendingPod(
        uid=metadata.get("uid") or f"{namespace}/{metadata['name']}",
        namespace=namespace,
        request=request.with_constraints(read_stored_constraints(obj, namespace)),
        pod_set=pod_set,
        preferred=parse_preferred_terms(spec),
        tolerations=parse_tolerations(spec.get("tolerations")),
        time_limit=pod_time_limit(obj),
    )


def pod_set_of(obj: Json) -> PodSetKey | None:
    workload, pod_set = annotations_of(obj).get(WORKLOAD), labels_of(obj).get(POD_SET)
    if not (workload and pod_set):
        return None
    return PodSetKey(Key(obj["metadata"].get("namespace", ""), workload), pod_set)


def allocation_keys(settings: DeviceSettings) -> list[str]:
    """List the annotations that only a scheduler or a device plugin may write."""
    own = [key for vendor in settings.vendors for key in vendor.allocation_annotations]
    return [keys.NODE, keys.TIME, keys.BIND_PHASE, keys.BIND_TIME, *own]


def _read_request(obj: Json, settings: DeviceSettings, *, is_queued: bool) -> PodRequest:
    """Read a pod's request, or recall it. Most pods are replicas, and each is shown to us many times."""
    spec, annotations = obj["spec"], annotations_of(obj)
    check_pod_size(spec)
    content = orjson.dumps([resource_fields(spec), settings.request_annotations(annotations)])
    if len(content) > _REMEMBERED_BYTES:
        return read_request(spec, annotations, settings, is_queued=is_queued)
    # orjson leaves spare room in its result, which the copy gives back.
    return _read_remembered(bytes(memoryview(content)), settings, is_queued)


@lru_cache(maxsize=1024)
def _read_remembered(content: bytes, settings: DeviceSettings, is_queued: bool) -> PodRequest:
    spec, annotations = orjson.loads(content)
    return read_request(spec, annotations, settings, is_queued=is_queued)


def _booking(
    obj: Json,
    node: str,
    request: PodRequest | None,
    constraints: PodConstraints | None,
    counts: _Counts,
    settings: DeviceSettings,
) -> tuple[Booking, str]:
    """Work out what a bound pod takes, and why its allocation cannot be read, if it cannot.

    It is charged what it was given, even if we would refuse its request today.
    """
    spec = obj["spec"]
    allocation: Allocation = ()
    unnamed = []
    units = {}
    problem = ""
    for vendor, asking in counts.items():
        count = peak_count((phase, count) for (_, phase), count in asking.items())
        units[vendor.count_resource] = count
        try:
            allocation += vendor.behaviour.read_allocation(vendor, obj, list(asking))
        except AllocationError as error:
            unnamed.append((vendor, count))
            problem = f"cannot read {vendor.allocated_annotation}: {error}"
    host = request.host if request else read_host_request(spec, settings, units)
    usage = usage_of(allocation, initialized=_is_initialized(obj))
    namespace = sys.intern(obj["metadata"]["namespace"])
    return Booking(node, namespace, host, usage, tuple(unnamed), constraints), problem


def _leftover(
    obj: Json, node: str, request: PodRequest | None, counts: _Counts, settings: DeviceSettings
) -> Leftover | None:
    sweeps = [each.sweep for each in counts if each.sweep and each.sweep.annotation in annotations_of(obj)]
    if not sweeps:
        return None
    states = (each.get("state") or {} for each in obj["status"].get("containerStatuses") or ())
    ends = [parse_time(at) for state in states if (at := (state.get("terminated") or {}).get("finishedAt"))]
    booking, _ = _booking(obj, node, request, None, counts, settings)
    return Leftover(booking, max(ends, default=0) + max(sweep.seconds for sweep in sweeps))


def _read_counts(spec: Json, settings: DeviceSettings) -> _Counts:
    """Read the cards that each container counts. Kubelet calls a plugin for these containers alone.

    A bound pod may have any number of containers, so all vendors share one pass over them.
    """
    vendors = settings.by_count_resource
    counts: _Counts = {}
    for position, (phase, container) in enumerate(containers_of(spec)):
        for name in named_resources(container, vendors.keys()):
            if count := parse_amount(name, written_resource(container, name) or 0):
                counts.setdefault(vendors[name], {})[position, phase] = count
    return {vendor: counts[vendor] for vendor in settings.vendors if vendor in counts}


def _is_initialized(obj: Json) -> bool:
    """Whether every init container has succeeded."""
    statuses = (obj.get("status") or {}).get("initContainerStatuses")
    if not statuses:
        return is_true(obj, "Initialized")
    done = {
        s["name"] for s in statuses if ((s.get("state") or {}).get("terminated") or {}).get("exitCode") == 0
    }
    return all(c["name"] in done for phase, c in containers_of(obj["spec"]) if phase is ContainerPhase.INIT)
