"""ProvisioningRequests and their PodTemplates as objects, under the names, labels and owners of Kueue's."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import orjson

from extender.provisioning.config import ATOMIC_SCALE_UP, CHECK_CAPACITY, RequestConfig
from extender.provisioning.demands import Order
from extender.provisioning.on_order import Growth, format_growth, parse_growth
from extender.provisioning.templates import StandIn
from extender.queueing import keys
from extender.values.objects import Json, Key, annotations_of, key_of
from extender.values.timestamps import parse_time

# On a request of ours: when its Workload got the quota that it is for, a hash of its order, and its `Growth`.
RESERVED_AT = "vgpu-extender/reserved-at"
ORDER = "vgpu-extender/order"
GROWTH = "vgpu-extender/growth"

_MAX_PLAIN_NAME = 247
_ROOM_FOR_ATTEMPT = 6
_MAX_MESSAGE = 4096


class Request(NamedTuple):
    """A ProvisioningRequest that a Workload owns."""

    key: Key
    uid: str
    version: str
    workload_uid: str
    created_at: float
    class_name: str
    parameters: Mapping[str, str]
    templates: tuple[str, ...]
    true_conditions: frozenset[str]
    messages: Mapping[str, str]  # by the type of the condition
    lacks_capacity: bool  # The autoscaler has tried and failed, and will try again.
    details: Mapping[str, str]
    reserved_at: str | None  # None if Kueue made it
    order: str
    growth: tuple[Growth, ...]

    @property
    def may_bring_nodes(self) -> bool:
        """Whether the autoscaler has yet to answer it, or has granted it within the last few minutes."""
        return not self.lacks_capacity and self.true_conditions <= {"Accepted", "Provisioned"}

    @property
    def can_be_withdrawn(self) -> bool:
        """Whether no node depends on it yet. A provider's own class may be halfway through making some."""
        return self.class_name in (ATOMIC_SCALE_UP, CHECK_CAPACITY) and self.true_conditions <= {"Accepted"}

    def attempt_for(self, workload: str, check: str) -> int:
        """Read from its name which attempt it is, or return 0 if it is not for this check."""
        prefix = _name_prefix(workload, check)
        number = self.key.name.removeprefix(prefix)
        return int(number) if self.key.name.startswith(prefix) and number.isdecimal() else 0


def owning_workload(obj: Json) -> Json | None:
    """Return the reference to the Workload that controls an object, if one does."""
    for owner in obj["metadata"].get("ownerReferences") or ():
        if (
            owner.get("controller")
            and owner["kind"] == "Workload"
            and owner["apiVersion"].startswith(keys.GROUP)
        ):
            reference: Json = owner
            return reference
    return None


def read_request(obj: Json) -> Request:
    spec, status = obj.get("spec") or {}, obj.get("status") or {}
    conditions = {each["type"]: each for each in status.get("conditions") or ()}
    provisioned = conditions.get("Provisioned", {})
    return Request(
        key=key_of(obj),
        uid=obj["metadata"]["uid"],
        version=obj["metadata"].get("resourceVersion", ""),
        workload_uid=(owning_workload(obj) or {}).get("uid", ""),
        created_at=parse_time(obj["metadata"]["creationTimestamp"]),
        class_name=spec.get("provisioningClassName", ""),
        parameters=spec.get("parameters") or {},
        templates=tuple(each["podTemplateRef"]["name"] for each in spec.get("podSets") or ()),
        true_conditions=frozenset(kind for kind, each in conditions.items() if each["status"] == "True"),
        messages={kind: each.get("message", "")[:_MAX_MESSAGE] for kind, each in conditions.items()},
        lacks_capacity=provisioned.get("reason") == "CapacityIsNotFound" and provisioned["status"] == "False",
        details=status.get("provisioningClassDetails") or {},
        reserved_at=annotations_of(obj).get(RESERVED_AT),
        order=annotations_of(obj).get(ORDER, ""),
        growth=parse_growth(annotations_of(obj).get(GROWTH, "")),
    )


def request_name(workload: str, check: str, attempt: int) -> str:
    return f"{_name_prefix(workload, check)}{attempt}"


def parameters_for(workload: Json, config: RequestConfig) -> dict[str, str]:
    """Return the config's parameters, overridden by the Workload's annotations."""
    annotations = annotations_of(workload).items()
    own = {
        key.removeprefix(keys.PROVISIONING_PREFIX): value
        for key, value in annotations
        if key.startswith(keys.PROVISIONING_PREFIX)
    }
    return {**config.parameters, **own}


def hash_of(order: Order) -> str:
    cards = [(each.pod_set, each.copies, each.shape.card_counts()) for each in order.cards]
    content = orjson.dumps([list(map(tuple, order.pods)), cards, dict(order.judged_nodes)])
    return hashlib.sha256(content).hexdigest()[:16]


def reservation_mark(reserved_at: float) -> str:
    return str(int(reserved_at))


def annotations_for(order: Order, reserved_at: float) -> dict[str, str]:
    return {
        RESERVED_AT: reservation_mark(reserved_at),
        ORDER: hash_of(order),
        GROWTH: format_growth(order.growth),
    }


def new_objects(
    workload: Json,
    name: str,
    config: RequestConfig,
    stand_ins: Sequence[StandIn],
    annotations: Mapping[str, str],
) -> tuple[Json, list[Json]]:
    """Build a request and its templates. The Workload owns the templates until the request exists."""

    def metadata(object_name: str) -> Json:
        return {
            "namespace": key_of(workload).namespace,
            "name": object_name,
            "labels": {keys.MANAGED: "true"},
            "ownerReferences": [controller_reference(f"{keys.GROUP}/v1beta2", "Workload", workload)],
        }

    templates, pod_sets = [], []
    for each in stand_ins:
        template_name = _limited(f"ppt-{name}-{each.name}", _MAX_PLAIN_NAME)
        templates.append({"metadata": metadata(template_name), "template": each.template})
        pod_sets.append({"count": each.copies, "podTemplateRef": {"name": template_name}})
    spec = {
        "provisioningClassName": config.class_name,
        "parameters": parameters_for(workload, config),
        "podSets": pod_sets,
    }
    return {"metadata": metadata(name) | {"annotations": dict(annotations)}, "spec": spec}, templates


def controller_reference(api_version: str, kind: str, owner: Json) -> Json:
    identity = {"name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"]}
    return {
        "apiVersion": api_version,
        "kind": kind,
        **identity,
        "controller": True,
        "blockOwnerDeletion": True,
    }


def _name_prefix(workload: str, check: str) -> str:
    """Return a request's name without its attempt. Kueue cuts that off a long name, and then loses track."""
    return _limited(f"{workload}-{check}", _MAX_PLAIN_NAME - _ROOM_FOR_ATTEMPT) + "-"


def _limited(name: str, most: int) -> str:
    if len(name) <= most:
        return name
    digest = hashlib.sha1(name.encode(), usedforsecurity=False).hexdigest()[:5]
    return f"{name[:most].rstrip('.')}-{digest}"
