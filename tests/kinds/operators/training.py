"""Stand-ins for the operators of JobSets, TrainJobs and Kubeflow's older kinds."""

from copy import deepcopy

from extender.kube.resources import JOBS, PODS
from extender.values.conditions import is_true
from extender.values.objects import key_of
from extender.values.paths import value_at
from tests.kinds import crds
from tests.kinds.objects import KUBEFLOW
from tests.kinds.operators.base import Operator, are_ready, conditions, has_succeeded


async def keep_jobs(operator, owner, wanted, suspended):
    """Keep Jobs as JobSet and the MPI operator do: they exist from the start, and get the template anew."""
    for job in wanted.values():
        job["spec"]["suspend"] = suspended
    jobs = await operator.keep(JOBS, owner, wanted)
    for job in jobs:
        if suspended:
            await operator.update(JOBS, job, suspend=True)
        elif job["spec"]["suspend"] and job["status"].get("startTime"):
            await operator.client.patch(JOBS, key_of(job), {"status": {"startTime": None}}, "status")
        elif job["spec"]["suspend"]:
            template, newer = deepcopy(job["spec"]["template"]), wanted[key_of(job).name]["spec"]["template"]
            for section, entries in newer.get("metadata", {}).items():
                template["metadata"][section] = template["metadata"].get(section, {}) | entries
            for field in ("nodeSelector", "tolerations", "schedulingGates"):
                template["spec"][field] = newer["spec"].get(field)
            await operator.update(JOBS, job, suspend=False, template=template)
    return jobs


class Kubeflow(Operator):
    """A job succeeds with its first pod or its launcher, and leaves the other pods running."""

    resources = tuple(crds.KUBEFLOW_JOBS.values())
    uses = (PODS, JOBS)

    async def reconcile(self, resource, obj):
        if is_true(obj, "Succeeded"):
            return obj["status"]
        name, suspended = key_of(obj).name, bool(value_at(obj, ("spec", "runPolicy", "suspend")))
        replicas = dict(obj["spec"][KUBEFLOW[resource.kind][1]])
        launchers = []
        if launcher := replicas.pop("Launcher", None):
            wanted = {f"{name}-launcher": {"spec": {"template": launcher["template"]}}}
            launchers = await keep_jobs(self, obj, wanted, suspended)
        wanted = {
            f"{name}-{kind.lower()}-{index}": each["template"]
            for kind, each in replicas.items()
            for index in range(0 if suspended else each["replicas"])
        }
        pods = await self.keep(PODS, obj, wanted)
        succeeded = is_true(launchers[0], "Complete") if launchers else pods and has_succeeded(pods[0])
        return {
            "conditions": conditions(Running=are_ready(pods, len(wanted)), Succeeded=succeeded),
            "replicaStatuses": {"Worker": {"active": sum(not has_succeeded(pod) for pod in pods)}},
        }


class JobSets(Operator):
    resources = (crds.JOB_SETS,)
    uses = (JOBS,)

    async def reconcile(self, resource, obj):
        name, replicated = key_of(obj).name, obj["spec"]["replicatedJobs"]
        wanted = {
            f"{name}-{each['name']}-{index}": deepcopy(each["template"])
            for each in replicated
            for index in range(each["replicas"])
        }
        jobs = await keep_jobs(self, obj, wanted, bool(obj["spec"].get("suspend")))
        statuses = []
        for each in replicated:
            own = [job for job in jobs if key_of(job).name.startswith(f"{name}-{each['name']}-")]
            counts = {
                "active": sum(bool(job["status"].get("active")) for job in own),
                "ready": sum(job["status"].get("ready") == job["spec"]["parallelism"] for job in own),
                "succeeded": sum(is_true(job, "Complete") for job in own),
            }
            statuses.append({"name": each["name"], "failed": 0, "suspended": 0, **counts})
        completed = sum(each["succeeded"] for each in statuses) == len(wanted)
        return {"replicatedJobsStatus": statuses, "conditions": conditions(Completed=completed)}


class Trainer(Operator):
    """Builds a JobSet of one replicated job, and changes it only while one of the two is suspended."""

    resources = (crds.TRAIN_JOBS,)
    uses = (crds.JOB_SETS, crds.CLUSTER_RUNTIMES)

    async def reconcile(self, resource, obj):
        (runtime,) = self.all(crds.CLUSTER_RUNTIMES)
        trainer, suspended = obj["spec"]["trainer"], bool(obj["spec"].get("suspend"))
        (node,) = runtime["spec"]["template"]["spec"]["replicatedJobs"]
        job = node["template"]["spec"]
        job["parallelism"] = job["completions"] = trainer["numNodes"]
        job["template"]["spec"]["containers"][0]["resources"] = trainer["resourcesPerNode"]
        for entry in obj["spec"].get("runtimePatches", ()):
            for patch in value_at(entry, ("trainingRuntimeSpec", "template", "spec", "replicatedJobs")) or ():
                for part, fields in patch["template"]["spec"]["template"].items():
                    job["template"][part] = job["template"].get(part, {}) | fields
        spec = {"replicatedJobs": [node], "suspend": suspended}
        status = {"conditions": conditions(Complete=False)}
        for job_set in await self.keep(crds.JOB_SETS, obj, {key_of(obj).name: {"spec": spec}}):
            if suspended or job_set["spec"]["suspend"]:
                await self.update(crds.JOB_SETS, job_set, **spec)
            status["jobsStatus"] = job_set.get("status", {}).get("replicatedJobsStatus", [])
            status["conditions"] = conditions(Complete=is_true(job_set, "Completed"))
        return status
