"""Judges a fault run from API objects alone, with none of the extender's accounting.

Each watch shows the states that its kind really went through, so every one of them must be within limits.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from bench.faults.work import MEMORY, NAMESPACE, SERVICES
from extender.kube.client import Client
from extender.kube.errors import ApiError, ExpiredError
from extender.kube.resources import CLUSTER_QUEUES, JOBS, NODES, PODS, WORKLOADS, Resource
from extender.sandbox import hami
from extender.sandbox.audit import find_problems, pod_usage
from extender.sandbox.pods import is_finished
from extender.values.conditions import find_condition, is_true
from extender.values.objects import Json, annotations_of, key_of, labels_of
from extender.values.quantities import parse_amount

_STUCK_LOCK_SECONDS = 90  # longer than any outage that a run causes


class Auditor:
    def __init__(self, client: Client, nodes: list[Json], queues: list[Json]) -> None:
        self.problems: dict[str, None] = {}
        self.succeeded: set[str] = set()
        self.running: dict[str, Json] = {}  # the pods that are bound and have not ended
        self.figures: Counter[str] = Counter()
        self._client = client
        self._nodes = {key_of(node).name: node for node in nodes}
        self._quotas = {key_of(queue).name: _quota(queue) for queue in queues}
        self._admitted: dict[str, tuple[str, int]] = {}
        self._evictions: set[tuple[str, int]] = set()
        self._fair_preemptions: set[tuple[str, str]] = set()
        self._moved: set[str] = set()
        self._locks: dict[str, tuple[str, float]] = {}

    async def run(self) -> None:
        await asyncio.gather(
            self._follow(PODS, self.running, self._on_pod),
            self._follow(WORKLOADS, self._admitted, self._on_workload),
            self._follow(NODES, {}, self._on_node),
        )

    async def _follow(self, resource: Resource, state: dict, take: Callable[[Json, bool], None]) -> None:
        version = ""
        while True:
            try:
                if not version:
                    pages = [page async for page in self._client.pages(resource)]
                    state.clear()  # A part of a consistent list is within limits if the whole is.
                    for obj in (obj for page in pages for obj in page["items"]):
                        take(obj, False)
                    version = pages[-1]["metadata"]["resourceVersion"]
                async for event in self._client.watch(resource, version):
                    version = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        self.figures["states audited"] += 1
                        take(event["object"], event["type"] == "DELETED")
            except ExpiredError:
                self.figures["gaps in the audit"] += 1
                version = ""
            except ApiError:
                await asyncio.sleep(0.2)

    def _on_pod(self, pod: Json, gone: bool) -> None:
        uid, node = pod["metadata"]["uid"], pod["spec"].get("nodeName")
        if pod["status"]["phase"] == "Succeeded" and not _service_of(pod):
            self.succeeded.add(uid)
        if (find_condition(pod, "DisruptionTarget") or {}).get("reason") == "EvictionByEvictionAPI":
            self._moved.add(uid)
            self.figures["moves"] = len(self._moved)
            self._report([] if _service_of(pod) else [f"{key_of(pod)} was moved, and is not movable"])
        before = self.running.pop(uid, None)
        if node and not gone and not is_finished(pod):
            self.running[uid] = pod
            if not _memory(pod):
                self._report([f"{key_of(pod)} was bound without an allocation"])
            if before is None or pod_usage(before) != pod_usage(pod):
                self._check_pods(node)
        elif node:
            self._report(find_problems([], [pod]))

    def _check_pods(self, node: str) -> None:
        pods = self.running.values()
        self._report(find_problems([self._nodes[node]], (p for p in pods if p["spec"]["nodeName"] == node)))
        # An evicted Job gives up its quota once its pods are terminating.
        self._check_quota(
            "running pods",
            (
                (labels_of(pod).get("kueue.x-k8s.io/cluster-queue-name", ""), _memory(pod))
                for pod in pods
                if "deletionTimestamp" not in pod["metadata"]
            ),
        )

    def _on_workload(self, workload: Json, gone: bool) -> None:
        uid, status = workload["metadata"]["uid"], workload.get("status") or {}
        self._admitted.pop(uid, None)
        for entry in (status.get("schedulingStats") or {}).get("evictions") or ():
            self._evictions.add((uid, entry["count"]))
            self.figures["preemptions"] = len(self._evictions)
        preempted = find_condition(workload, "Preempted") or {}
        if preempted.get("reason") == "InCohortFairSharing" and preempted["status"] == "True":
            self._fair_preemptions.add((uid, preempted["lastTransitionTime"]))
            self.figures["fair preemptions"] = len(self._fair_preemptions)
        if not gone and "admission" in status and not is_true(workload, "Finished"):
            done = {each["name"]: each["count"] for each in status.get("reclaimablePods") or ()}
            sizes = {each["name"]: each["count"] for each in workload["spec"]["podSets"]}
            memory = sum(
                parse_amount(MEMORY, each["resourceUsage"][MEMORY])
                // each["count"]
                * min(each["count"], sizes[each["name"]] - done.get(each["name"], 0))
                for each in status["admission"]["podSetAssignments"]
                if each["count"]
            )
            self._admitted[uid] = status["admission"]["clusterQueue"], memory
            self._check_quota("admissions", self._admitted.values())

    def _check_quota(self, what: str, charges: Iterable[tuple[str, int]]) -> None:
        used: Counter[str] = Counter()
        for queue, memory in charges:
            used[queue] += memory
        limits = [(name, used[name], sum(quota)) for name, quota in self._quotas.items()]
        limits.append(
            ("the cohort", sum(used[n] for n in self._quotas), sum(q[0] for q in self._quotas.values()))
        )
        self._report(f"{what} in {name} take {u} MiB of {limit}" for name, u, limit in limits if u > limit)
        peak = max(100 * amount // limit for _, amount, limit in limits)
        self.figures["peak % of a quota"] = max(self.figures["peak % of a quota"], peak)

    def _on_node(self, node: Json, _gone: bool) -> None:
        name, lock, now = key_of(node).name, annotations_of(node).get(hami.LOCK, ""), time.monotonic()
        before, since = self._locks.get(name, ("", now))
        if before and now - since > _STUCK_LOCK_SECONDS:
            self._report([f"node {name} kept the lock {before} for {now - since:.0f} s"])
        self._locks[name] = lock, since if lock == before else now

    def services_down(self) -> set[str]:
        running = [pod for pod in list(self.running.values()) if "deletionTimestamp" not in pod["metadata"]]
        return SERVICES.keys() - set(map(_service_of, running))

    def _report(self, problems: Iterable[str]) -> None:
        self.problems.update(dict.fromkeys(problems))

    async def leftovers(self, submitted: list[Json]) -> list[str]:
        """What a cluster that has done all its work should not show."""
        pods, jobs, workloads = [
            await self._client.items(kind, NAMESPACE) for kind in (PODS, JOBS, WORKLOADS)
        ]
        nodes, queues = [await self._client.items(kind) for kind in (NODES, CLUSTER_QUEUES)]
        done = {key_of(pod).name for pod in pods if pod["status"]["phase"] == "Succeeded"}
        done |= {key_of(job).name for job in jobs if is_true(job, "Complete")}
        return [
            *find_problems(nodes, pods),
            *(f"{o['kind']} {key_of(o).name} has not run" for o in submitted if key_of(o).name not in done),
            *(f"pod {key_of(p)} is gated" for p in pods if p["spec"].get("schedulingGates")),
            *(f"{key_of(o)} keeps a finalizer" for o in pods + workloads if o["metadata"].get("finalizers")),
            *(f"Workload {key_of(w)} has not finished" for w in workloads if not is_true(w, "Finished")),
            *(f"node {key_of(n)} is locked" for n in nodes if hami.LOCK in annotations_of(n)),
            *(f"ClusterQueue {key_of(q)} reports {figure}" for q in queues for figure in _in_use(q)),
        ]


def _service_of(pod: Json) -> str:
    name = labels_of(pod).get("app", "")
    return name if name in SERVICES else ""


def _memory(pod: Json) -> int:
    return sum(amount for (_, field), amount in pod_usage(pod).items() if field == "memory")


def _quota(queue: Json) -> tuple[int, int]:
    (flavor,) = queue["spec"]["resourceGroups"][0]["flavors"]
    (quota,) = (each for each in flavor["resources"] if each["name"] == MEMORY)
    return parse_amount(MEMORY, quota["nominalQuota"]), parse_amount(MEMORY, quota["borrowingLimit"])


def _in_use(queue: Json) -> Iterator[str]:
    status = queue["status"]
    for field in ("pendingWorkloads", "reservingWorkloads", "admittedWorkloads"):
        if status.get(field):
            yield f"{status[field]} {field}"
    for flavor in status["flavorsReservation"]:
        yield from (f"{r['total']} {r['name']}" for r in flavor["resources"] if str(r["total"]) != "0")
