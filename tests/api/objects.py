"""Small Kueue objects. Parts may be given as YAML text, which keeps tables short."""

import yaml

from extender.kube.errors import ApiError

NOW = "2026-01-01T00:00:00Z"
# A topology assignment as we write it: in both spellings, and in the order of the ranks.
PLACES = {
    "levels": ["kubernetes.io/hostname"],
    "domains": [{"values": [node], "count": 1} for node in "bab"],
    "slices": [
        {
            "domainCount": 3,
            "valuesPerLevel": [{"individual": {"roots": [*"bab"]}}],
            "podCounts": {"universal": 1},
        }
    ],
}


def parsed(part):
    return yaml.safe_load(part) if isinstance(part, str) else part


def make(kind, spec=None, name="it", version="v1beta2", **rest):
    obj = {"apiVersion": f"kueue.x-k8s.io/{version}", "kind": kind, "metadata": {"name": name}}
    return obj | {key: parsed(part) for key, part in ({"spec": spec} | rest).items() if part is not None}


def group(resources=("cpu",), flavors=("f",), **quota):
    return {
        "coveredResources": [*resources],
        "flavors": [
            {"name": flavor, "resources": [{"name": name, "nominalQuota": 1, **quota} for name in resources]}
            for flavor in flavors
        ],
    }


def quota(*groups, kind="ClusterQueue", name="it", version="v1beta2", **spec):
    return make(kind, {"resourceGroups": [*groups], **spec}, name, version)


def pod_set(name="main", limits=None, image="app", **fields):
    container = {"name": "c", "image": image, "resources": {"limits": limits or {"cpu": "1"}}}
    return {"name": name, "template": {"spec": {"containers": [container]}}, **fields}


def workload(*pod_sets, name="it", version="v1beta2", **spec):
    return make("Workload", {"podSets": [*pod_sets] or [pod_set()], **spec}, name, version)


def admission(cluster_queue="cq", **assignment):
    return {"clusterQueue": cluster_queue, "podSetAssignments": [{"name": "main", **assignment}]}


def condition(type_):
    return {"type": type_, "status": "True", "reason": type_, "message": "", "lastTransitionTime": NOW}


def refusal(call, *arguments):
    """The API server's complaint, or "" if it accepts."""
    try:
        call(*arguments)
    except ApiError as error:
        return str(error)
    return ""
