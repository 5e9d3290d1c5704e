"""What a recording keeps of nodes, pods and Workloads.

Only the fields that are named here are kept, so no env, command, image or volume can reach the file.
"""

from collections.abc import Iterable

from extender.consolidation.pods import MOVABLE
from extender.devices import keys as device_keys
from extender.devices.settings import DeviceSettings
from extender.jobs.framework import topology_keys
from extender.jobs.framework.scope import gang_of
from extender.queueing import keys
from extender.queueing.model.time_limits import ACTIVE_DEADLINE
from extender.values.objects import Json, annotations_of, labels_of

_POD_LABELS = (keys.QUEUE_NAME, keys.POD_GROUP_NAME, keys.PRIORITY_CLASS, keys.POD_SET)
_POD_FIELDS = ("nodeSelector", "tolerations", "priority", "overhead", "resources")
_WORKLOAD_FIELDS = ("queueName", "priority", "priorityClassRef", "maximumExecutionTimeSeconds")
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Cutter:
    """Cuts objects down to what placement and queueing read."""

    def __init__(self, devices: DeviceSettings) -> None:
        self._node_annotations = [device_keys.DEVICE_CORDON]
        self._pod_annotations = [
            device_keys.NODE_POLICY,
            device_keys.GPU_POLICY,
            device_keys.SCORING_WEIGHTS,
            MOVABLE,
            keys.WORKLOAD,
            keys.SUSPENDING_PARENT,
            *sorted(topology_keys.REQUEST_KEYS),
        ]
        for vendor in devices.vendors:
            self._node_annotations += vendor.node_annotations
            self._pod_annotations += vendor.filter_annotations

    def node(self, name: str, obj: Json) -> Json:
        annotations = _only(annotations_of(obj), self._node_annotations)
        return {
            "metadata": {"name": name, "labels": labels_of(obj), "annotations": annotations},
            "spec": _only(obj.get("spec"), ("taints", "unschedulable")),
            "status": _only(obj.get("status"), ("allocatable",)),
        }

    def pod(self, obj: Json) -> Json:
        labels = labels_of(obj)
        owners = [owner for owner in obj["metadata"].get("ownerReferences") or () if owner.get("controller")]
        if keys.LOCAL_QUEUE_NAME in labels:  # A Job's pods have only this one.
            labels = {keys.QUEUE_NAME: labels[keys.LOCAL_QUEUE_NAME]} | labels
        if gang := gang_of(obj):  # Without its Workload, the replay knows a gang as a pod group.
            labels = labels | {keys.POD_GROUP_NAME: gang}
        metadata = _only(obj["metadata"], ("name", "namespace")) | {
            "labels": _only(labels, _POD_LABELS),
            "annotations": _only(annotations_of(obj), self._pod_annotations),
            "ownerReferences": [_only(owner, ("kind", "name", "uid")) for owner in owners],
        }
        spec = _pod_spec(obj["spec"])
        if owners and owners[0]["kind"] == "Node":  # A static pod belongs to its node.
            field = {"key": "metadata.name", "operator": "In", "values": [owners[0]["name"]]}
            spec["affinity"] = _requiring({"nodeSelectorTerms": [{"matchFields": [field]}]})
        return {"metadata": _only(metadata, metadata), "spec": spec}

    def workload(self, obj: Json) -> Json:
        """Cut a Workload down. A group has every pod for an owner, so only the first owner is kept."""
        owners = obj["metadata"].get("ownerReferences") or []
        metadata = _only(obj["metadata"], ("name", "namespace")) | {
            "annotations": _only(annotations_of(obj), (ACTIVE_DEADLINE,)),
            "ownerReferences": [_only(owner, ("apiVersion", "kind", "name")) for owner in owners[:1]],
        }
        pod_sets = [self._pod_set(each) for each in obj["spec"]["podSets"]]
        spec = _only(obj["spec"], _WORKLOAD_FIELDS) | {"podSets": pod_sets}
        return {"metadata": _only(metadata, metadata), "spec": spec}

    def _pod_set(self, pod_set: Json) -> Json:
        template = pod_set["template"]
        spec = _pod_spec(template["spec"])
        # It is part of the time for which backfill expects the pods to keep their cards.
        if (grace := template["spec"].get("terminationGracePeriodSeconds")) is not None:
            spec["terminationGracePeriodSeconds"] = grace
        annotations = _only(annotations_of(template), self._pod_annotations)
        return _only(pod_set, ("name", "topologyRequest")) | {
            "count": pod_set.get("count", 1),
            "template": {"metadata": {"annotations": annotations}, "spec": spec},
        }


def _pod_spec(source: Json) -> Json:
    spec = _only(source, _POD_FIELDS)
    for part in ("initContainers", "containers"):
        spec[part] = [_only(each, ("name", "resources", "restartPolicy")) for each in source.get(part) or ()]
    if required := ((source.get("affinity") or {}).get("nodeAffinity") or {}).get(_REQUIRED):
        spec["affinity"] = _requiring(required)
    return _only(spec, spec)


def _requiring(node_selector: Json) -> Json:
    return {"nodeAffinity": {_REQUIRED: node_selector}}


def _only(mapping: Json | None, names: Iterable[str]) -> Json:
    """Copy these keys of a mapping, leaving out those that are missing or empty."""
    return {name: mapping[name] for name in names if mapping and mapping.get(name)}
