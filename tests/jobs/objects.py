"""Jobs, pods and Workloads as the API server would hold them, and the planner's verdict on them."""

from copy import deepcopy

from extender.jobs.framework.job import Job
from extender.jobs.framework.reconciler import ReconcileContext, next_action
from extender.jobs.framework.writes import JobAction, Write
from extender.queueing.settings import QueueingSettings
from extender.values.conditions import set_condition
from extender.values.objects import Json

NOW = 1_000_000.0
FLAVORS = {
    "a": {"nodeLabels": {"pool": "a"}, "tolerations": [{"key": "a", "operator": "Exists"}]},
    "b": {"nodeLabels": {"zone": "b"}},
}


class NoClasses:
    def value(self, source):
        return None

    def global_default(self):
        return None


def stored(obj: Json, **metadata) -> Json:
    name = obj["metadata"]["name"]
    defaults = {"namespace": "ns", "uid": f"uid-{name}", "resourceVersion": "1"}
    obj["metadata"] = defaults | {"creationTimestamp": "2020-01-01T00:00:00Z"} | obj["metadata"] | metadata
    return obj


def plan(job: Job | None, *workloads: Json, queued: bool = True, **settings) -> JobAction | None:
    context = ReconcileContext(QueueingSettings(**settings), NoClasses(), FLAVORS, NOW, queued, arrival=7)
    return next_action(job, deepcopy(workloads), context)


def workload_for(job: Job, **settings) -> Json:
    (write,) = plan(job, **settings).writes
    assert write.verb == "create"
    return stored(write.body)


def admit(workload: Json, flavor: str = "a", count: int | None = None) -> Json:
    assignments = [
        {"name": each["name"], "count": count or each["count"], "flavors": {"nvidia.com/gpu": flavor}}
        for each in workload["spec"]["podSets"]
    ]
    workload.setdefault("status", {})["admission"] = {"clusterQueue": "cq", "podSetAssignments": assignments}
    for kind in ("QuotaReserved", "Admitted"):
        set_condition(workload, kind, True, kind, "", NOW - 60)
    set_condition(workload, "Evicted", False, "QuotaReserved", "", NOW - 60)
    return workload


def evict(workload: Json, reason: str = "Preempted") -> Json:
    set_condition(workload, "Evicted", True, reason, "make room", NOW)
    return workload


def patched(obj: Json, write: Write) -> Json:
    assert write.verb == "patch"
    return _merge(obj, write.body)


def _merge(old, changes):
    if not isinstance(changes, dict):
        return changes
    old = old or {}
    merged = old | {field: _merge(old.get(field), value) for field, value in changes.items()}
    return {field: value for field, value in merged.items() if value is not None}
