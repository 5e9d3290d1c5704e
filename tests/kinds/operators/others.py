"""Stand-ins for the operators of LeaderWorkerSets, of AppWrappers, and of the kind that the tests declare."""

from copy import deepcopy

from extender.jobs.framework.metadata import is_deleting, mark
from extender.kube.resources import DEPLOYMENTS, PODS, STATEFUL_SETS
from extender.values.conditions import is_true
from extender.values.objects import key_of, labels_of
from tests.kinds import crds
from tests.kinds.operators.base import Operator, conditions, has_succeeded

LWS = "leaderworkerset.sigs.k8s.io"


class LeaderWorkerSets(Operator):
    """Has one StatefulSet make the leaders, and gives each leader pod a StatefulSet of workers."""

    resources = (crds.LEADER_WORKER_SETS,)
    uses = (PODS, STATEFUL_SETS)

    async def reconcile(self, resource, obj):
        name, group = key_of(obj).name, obj["spec"]["leaderWorkerTemplate"]
        labels = {f"{LWS}/name": name, f"{LWS}/worker-index": "0"}
        leaders = _stateful_set(group.get("leaderTemplate", group["workerTemplate"]), labels)
        leaders["spec"]["replicas"] = obj["spec"]["replicas"]
        ready = 0
        for stateful_set in await self.keep(STATEFUL_SETS, obj, {name: leaders}):
            await self.update(STATEFUL_SETS, stateful_set, replicas=obj["spec"]["replicas"])
            ready = stateful_set["status"].get("readyReplicas", 0)
        for leader in self.all(PODS):
            if labels.items() <= labels_of(leader).items() and not is_deleting(leader):
                await self._keep_workers(name, group, leader)
        return {"readyReplicas": ready}

    async def _keep_workers(self, name, group, leader):
        leader_name = key_of(leader).name
        labels = {f"{LWS}/name": name, f"{LWS}/group-index": leader_name.rpartition("-")[2]}
        workers = _stateful_set(group["workerTemplate"], labels)
        mark(workers["spec"]["template"], "annotations", f"{LWS}/leader-name", leader_name)
        workers["spec"] |= {"replicas": group["size"] - 1, "ordinals": {"start": 1}}
        await self.keep(STATEFUL_SETS, leader, {leader_name: workers})


def _stateful_set(template, labels):
    template = deepcopy(template)
    for key, value in labels.items():
        mark(template, "labels", key, value)
    spec = {"selector": {"matchLabels": labels}, "podManagementPolicy": "Parallel", "template": template}
    return {"metadata": {"labels": labels}, "spec": spec}


class AppWrappers(Operator):
    """Wraps PyTorchJobs and Deployments, and succeeds with the PyTorchJobs."""

    resources = (crds.APP_WRAPPERS,)
    uses = (crds.PYTORCH_JOBS, DEPLOYMENTS)

    async def reconcile(self, resource, obj):
        has_succeeded = obj.get("status", {}).get("phase") == "Succeeded"
        runs = not obj["spec"].get("suspend") and not has_succeeded
        wanted = [_with_infos(each) for each in obj["spec"]["components"]] if runs else []
        found = {}
        for kind in self.uses:
            own = {each["metadata"]["name"]: each for each in wanted if each["kind"] == kind.kind}
            found[kind] = await self.keep(kind, obj, own)
        jobs = found[crds.PYTORCH_JOBS]
        has_succeeded |= bool(jobs) and all(is_true(each, "Succeeded") for each in jobs)
        ready = bool(jobs) and all(is_true(each, "Running") for each in jobs)
        phase = "Succeeded" if has_succeeded else "Running" if runs else "Suspended"
        return {"phase": phase, "conditions": conditions(QuotaReserved=runs, PodsReady=ready)}


def _with_infos(component):
    wrapped = deepcopy(component["template"])
    holders = wrapped["spec"].get("pytorchReplicaSpecs", {"": wrapped["spec"]}).values()
    for holder, info in zip(holders, component.get("podSetInfos", ()), strict=False):
        for field, value in info.items():
            part = holder["template"].setdefault(
                "metadata" if field in ("labels", "annotations") else "spec", {}
            )
            part[field] = value if isinstance(value, list) else part.get(field, {}) | value
    return wrapped


class Sweeps(Operator):
    """A job is done with its driver, and then has no pods."""

    resources = (crds.DECLARED_JOBS,)

    async def reconcile(self, resource, obj):
        name, spec = key_of(obj).name, obj["spec"]
        is_done = obj.get("status", {}).get("phase") == "Done"
        wanted = {f"{name}-driver": spec["driver"]}
        for task in spec["tasks"]:
            wanted |= {f"{name}-{task['name']}-{index}": task["pod"] for index in range(task["trials"])}
        pods = await self.keep(PODS, obj, {} if spec.get("paused") or is_done else wanted)
        return {"phase": "Done" if is_done or any(map(has_succeeded, pods)) else "Open"}
