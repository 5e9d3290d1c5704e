"""A stand-in for KubeRay."""

import hashlib

from extender.kube.resources import JOBS, PODS
from extender.values.conditions import is_true
from extender.values.objects import annotations_of, key_of, labels_of
from tests.kinds import crds
from tests.kinds.operators.base import Operator, are_ready, conditions


class KubeRay(Operator):
    resources = (crds.RAY_CLUSTERS, crds.RAY_JOBS, crds.RAY_SERVICES)
    uses = (PODS, JOBS)

    async def reconcile(self, resource, obj):
        if resource == crds.RAY_CLUSTERS:
            return await self._cluster(obj)
        return await (self._job(obj) if resource == crds.RAY_JOBS else self._service(obj))

    async def _cluster(self, obj):
        name, spec = key_of(obj).name, obj["spec"]
        wanted = {f"{name}-head": spec["headGroupSpec"]["template"]}
        for group in spec["workerGroupSpecs"]:
            wanted |= {
                f"{name}-{group['groupName']}-{n}": group["template"] for n in range(group["replicas"])
            }
        pods = await self.keep(PODS, obj, {} if spec.get("suspend") else wanted)
        if spec.get("suspend"):
            return {"state": "suspended"}
        return {"state": "ready"} if are_ready(pods, len(wanted)) else obj.get("status", {})

    async def _job(self, obj):
        """Run a cluster and then a submitter. With a time to live, the cluster outlasts the job."""
        name, spec, status = key_of(obj).name, obj["spec"], obj.get("status", {})
        if status.get("jobDeploymentStatus") == "Complete":
            if not spec.get("ttlSecondsAfterFinished"):
                await self.keep(crds.RAY_CLUSTERS, obj, {})
            return status
        wanted = {} if spec.get("suspend") else {f"{name}-cluster": _cluster_of(obj, spec["rayClusterSpec"])}
        clusters = await self.keep(crds.RAY_CLUSTERS, obj, wanted)
        cluster_status = clusters[0].get("status", {}) if clusters else {}
        submits = cluster_status.get("state") == "ready" and "submitterPodTemplate" in spec
        submitter = {name: {"spec": {"template": spec["submitterPodTemplate"]}}} if submits else {}
        if any(is_true(job, "Complete") for job in await self.keep(JOBS, obj, submitter)):
            return {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"}
        return {
            "jobDeploymentStatus": "Running" if wanted else "Suspended",
            "rayClusterStatus": cluster_status,
        }

    async def _service(self, obj):
        """Run one cluster for each image of the head, and keep the old one until the new one is ready."""
        spec = obj["spec"]["rayClusterConfig"]
        image = spec["headGroupSpec"]["template"]["spec"]["containers"][0]["image"]
        name = f"{key_of(obj).name}-{hashlib.sha256(image.encode()).hexdigest()[:5]}"
        clusters = {key_of(each).name: each for each in self.children(crds.RAY_CLUSTERS, obj)}
        ready = {each for each, cluster in clusters.items() if cluster.get("status") == {"state": "ready"}}
        kept = {} if name in ready else clusters
        await self.keep(crds.RAY_CLUSTERS, obj, kept | {name: _cluster_of(obj, spec)})
        if name in clusters and clusters[name]["spec"].get("suspend") != spec.get("suspend"):
            await self.update(crds.RAY_CLUSTERS, clusters[name], **spec)
        return {"conditions": conditions(Ready=ready)}


def _cluster_of(owner, spec):
    """KubeRay copies its owner's labels to a cluster, the queue's among them."""
    return {"metadata": {"labels": labels_of(owner), "annotations": annotations_of(owner)}, "spec": spec}
