"""What kubelets, controllers and feature discovery add to Nodes and Pods, which is most of their size."""

import hashlib
import uuid

from extender.values.objects import Json

_TIME = "2026-01-01T00:00:00Z"
_CPU_FEATURES = 50
_IMAGES = 50  # as many as a kubelet reports
_VARIABLES = 12
_PODS_PER_OWNER = 10


def as_real_node(node: Json, number: int) -> Json:
    """Add to a Node the labels of a cloud and of feature discovery, and a kubelet's whole status."""
    metadata, status = node["metadata"], node["status"]
    name, zone = metadata["name"], f"region-1{'abc'[number % 3]}"
    metadata["labels"] |= {
        "node.kubernetes.io/instance-type": f"gpu-{number % 3}.48xlarge",
        "topology.kubernetes.io/region": "region-1",
        "topology.kubernetes.io/zone": zone,
        "example.com/node-pool": f"pool-{number // 250}",
        "example.com/rack": f"rack-{number // 20}",
        "nvidia.com/cuda.driver-version.full": "550.127.08",
        "nvidia.com/gfd.timestamp": str(1_767_225_600 + number),
    }
    features = [f"cpu-cpuid.FEATURE{each}" for each in range(_CPU_FEATURES)]
    metadata["labels"] |= {f"feature.node.kubernetes.io/{feature}": "true" for feature in features}
    metadata["annotations"] |= {
        "csi.volume.kubernetes.io/nodeid": f'{{"disk.csi.example.com":"{_uid(name)}"}}',
        "nfd.node.kubernetes.io/feature-labels": ",".join(features),
        "node.alpha.kubernetes.io/ttl": "0",
        "volumes.kubernetes.io/controller-managed-attach-detach": "true",
    }
    node["spec"]["providerID"] = f"example:///{zone}/{_uid(name)}"
    for amounts in (status["capacity"], status["allocatable"]):
        amounts |= {"hugepages-1Gi": "0", "hugepages-2Mi": "0"}
    status["conditions"] += [
        _condition(f"{resource}Pressure", "False") | {"reason": f"KubeletHasNo{resource}Pressure"}
        for resource in ("Memory", "Disk", "PID")
    ]
    status["addresses"] = [
        {"type": "InternalIP", "address": _address(number)},
        {"type": "Hostname", "address": name},
    ]
    status["nodeInfo"] |= {field: _uid(name + field) for field in ("bootID", "machineID", "systemUUID")}
    status["images"] = [
        {"names": [_image_by_digest(each), f"{_image(each)}:v1"], "sizeBytes": 10**9 + each}
        for each in range(_IMAGES)
    ]
    return node


def as_real_pod(pod: Json, number: int) -> Json:
    """Make a Pod one of a ReplicaSet's, with the labels, variables, probe and volumes of a model server."""
    app = f"model-{number // _PODS_PER_OWNER}"
    metadata, spec, revision = pod["metadata"], pod["spec"], _digest(app)[:10]
    metadata["labels"] |= {
        "app.kubernetes.io/name": app,
        "app.kubernetes.io/instance": f"{app}-production",
        "app.kubernetes.io/managed-by": "Helm",
        "pod-template-hash": revision,
        "hami.io/vgpu-node": spec["nodeName"],
    }
    metadata["annotations"] |= {"checksum/config": _digest(app), "hami.io/bind-phase": "success"}
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{app}-{revision}", "uid": _uid(app)}
    metadata["ownerReferences"] = [owner | {"controller": True}]
    spec["tolerations"] = [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]
    spec["volumes"] = [
        {"name": "config", "configMap": {"name": app}},
        {"name": "shared-memory", "emptyDir": {"medium": "Memory"}},
    ]
    spec["containers"][0] |= {
        "args": ["serve", f"--model=/models/{app}", "--port=8000"],
        "env": [{"name": f"SETTING_{each}", "value": f"{app}-{each}"} for each in range(_VARIABLES)],
        "ports": [{"name": "http", "containerPort": 8000}],
        "readinessProbe": {"httpGet": {"path": "/health", "port": "http"}},
        "volumeMounts": [{"name": each["name"], "mountPath": f"/{each['name']}"} for each in spec["volumes"]],
    }
    return pod


def running_status(pod: Json, number: int) -> Json:
    """Build the status that a kubelet gives a pod that has started."""
    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    container = {
        "name": pod["spec"]["containers"][0]["name"],
        "containerID": f"containerd://{_digest(pod['metadata']['name'])}",
        "image": f"{_image(0)}:v1",
        "imageID": _image_by_digest(0),
        "ready": True,
        "started": True,
        "restartCount": 0,
        "state": {"running": {"startedAt": _TIME}},
    }
    return {
        "phase": "Running",
        "conditions": [_condition(kind, "True") for kind in kinds],
        "containerStatuses": [container],
        "podIP": _address(number),
        "startTime": _TIME,
    }


def _condition(kind: str, status: str) -> Json:
    return {"type": kind, "status": status, "lastTransitionTime": _TIME}


def _image(number: int) -> str:
    return f"example.invalid/team/image-{number}"


def _image_by_digest(number: int) -> str:
    return f"{_image(number)}@sha256:{_digest(_image(number))}"


def _address(number: int) -> str:
    return f"10.1.{number // 250}.{number % 250 + 1}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _uid(text: str) -> str:
    return str(uuid.UUID(_digest(text)[:32]))
