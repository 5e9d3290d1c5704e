"""The features of Kueue's that keep a Workload from being admitted here."""

from extender.values.objects import Json


def why_unsupported(workload: Json) -> str:
    """Name the first feature that the Workload depends on and we lack, or return ""."""
    for pod_set in (workload.get("spec") or {}).get("podSets") or ():
        if (pod_set.get("topologyRequest") or {}).get("required"):
            return f"pod set {pod_set.get('name')} has topologyRequest.required, which is not supported"
    return ""
