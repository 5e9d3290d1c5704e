"""A pod that we gate or count, as an immutable record. It is decoded once for each version of the pod."""

from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from extender.jobs.framework.admission_gates import admission_gates_of
from extender.jobs.framework.group_keys import RETRIABLE, ROLE_HASH, TOTAL_COUNT, group_of
from extender.jobs.framework.metadata import is_deleting, parse_count, queue_of
from extender.jobs.framework.shapes import Shape, shape_of
from extender.jobs.framework.templates import is_gated
from extender.jobs.framework.traits import traits_of
from extender.queueing import keys
from extender.values.conditions import is_true
from extender.values.objects import Json, Key, annotations_of, key_of, labels_of
from extender.values.timestamps import parse_time

TERMINATION_TARGET = "TerminationTarget"  # the condition that we set on a pod before we delete it
LEADER, WORKER = "leader", "worker"  # the pod sets of a replica group

_NO_TRAITS: frozenset[str] = frozenset()


class PodState(NamedTuple):
    """Where a pod is in its life. However many pods a job has, they are in only a few states."""

    phase: str
    is_gated: bool
    is_deleting: bool
    is_ready: bool
    was_stopped: bool  # by us
    has_finalizer: bool  # ours
    is_retriable: bool
    owner_uid: str  # of the object on whose Workload it runs, such as a StatefulSet, or ""
    workload_name: str  # as its annotation has it, if it has such an owner or a `pod_set`
    pod_set: str = ""  # if it is a pod of a custom kind

    @property
    def has_ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def is_alive(self) -> bool:
        return not self.has_ended and not self.is_deleting

    @property
    def is_waiting(self) -> bool:
        return self.is_alive and self.is_gated

    @property
    def is_started(self) -> bool:
        """Whether it is alive and has been ungated. It need not have a node yet."""
        return self.is_alive and not self.is_gated

    @property
    def comes_first(self) -> bool:
        """Whether it is alive or has succeeded, and is staying. Such pods go before all others of a job."""
        return not self.is_deleting and self.phase != "Failed"


class Membership(NamedTuple):
    """What decides whether a pod belongs in its group, and in which pod set.

    Only what matters at the pod's stage is filled in, so that the pods of one pod set have equal values.
    """

    queue_name: str = ""  # while gated
    total_count: int | None = None  # while gated
    admission_gates: tuple[str, ...] = ()  # while gated
    pod_set: str = ""  # the label that it got when it was ungated
    kueue_role_hash: str = ""  # while it has no such label
    shape: Shape | None = None  # while it has no such label


class Seniority(NamedTuple):
    """Sorts the pods of a job, with those first that have the best right to a place in it."""

    comes_last: bool
    is_gated: bool
    created: str  # Empty for the pods of an owner, which go by the numbers in their names.
    name_length: int  # 0 for all others
    name: str


@dataclass(frozen=True, slots=True)
class GatedPod:
    """A pod that waits behind our scheduling gate or once did, or that runs on a custom kind's Workload."""

    key: Key
    uid: str
    resource_version: str
    state: PodState
    membership: Membership  # empty outside a pod group
    traits: frozenset[str]  # likewise
    seniority: Seniority
    grace_period_ends: float  # 0 unless it is being deleted
    content: bytes = field(repr=False)

    def to_json(self) -> Json:
        """Return a private copy of the whole pod, for a patch or a pod set's template."""
        pod: Json = orjson.loads(self.content)
        return pod


def read_pod(
    pod: Json, owner_uid: str = "", vendor_annotations: frozenset[str] = frozenset(), pod_set: str = ""
) -> GatedPod:
    """Decode a pod. `owner_uid` is that of the object on whose Workload it runs, if there is one."""
    metadata, key = pod["metadata"], key_of(pod)
    state = PodState(
        phase=(pod.get("status") or {}).get("phase", "Pending"),
        is_gated=is_gated(pod),
        is_deleting=is_deleting(pod),
        is_ready=is_true(pod, "Ready"),
        was_stopped=is_true(pod, TERMINATION_TARGET),
        has_finalizer=keys.MANAGED in (metadata.get("finalizers") or ()),
        is_retriable=annotations_of(pod).get(RETRIABLE) != "false",
        owner_uid=owner_uid,
        workload_name=annotations_of(pod).get(keys.WORKLOAD, "") if owner_uid or pod_set else "",
        pod_set=pod_set,
    )
    is_member = group_of(pod) and not owner_uid and not pod_set
    created, name_length = ("", len(key.name)) if owner_uid else (metadata["creationTimestamp"], 0)
    return GatedPod(
        key=key,
        uid=metadata["uid"],
        resource_version=metadata["resourceVersion"],
        state=state,
        membership=_read_membership(pod, state, vendor_annotations) if is_member else Membership(),
        traits=traits_of(pod) if is_member else _NO_TRAITS,
        seniority=Seniority(not state.comes_first, state.is_gated, created, name_length, key.name),
        # The API server sets the deletion timestamp to the end of the grace period.
        grace_period_ends=parse_time(metadata["deletionTimestamp"]) if state.is_deleting else 0,
        # orjson leaves spare room in its result, which the copy gives back.
        content=bytes(memoryview(orjson.dumps(pod))),
    )


def _read_membership(pod: Json, state: PodState, vendor_annotations: frozenset[str]) -> Membership:
    annotations = annotations_of(pod)
    role_hash = annotations.get(ROLE_HASH, "")
    if state.is_gated:
        return Membership(
            queue_name=queue_of(pod),
            total_count=parse_count(annotations.get(TOTAL_COUNT)),
            admission_gates=admission_gates_of(pod),
            kueue_role_hash=role_hash,
            shape=shape_of(pod, vendor_annotations),
        )
    # Ungating changes a pod's shape, so from then on the pod is known by its label.
    if pod_set := labels_of(pod).get(keys.POD_SET):
        return Membership(pod_set=pod_set)
    return Membership(kueue_role_hash=role_hash, shape=shape_of(pod, vendor_annotations))
