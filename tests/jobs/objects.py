"""Jobs, pods and Workloads as the API server would hold them, and what the reconciler does about them."""

from copy import deepcopy
from dataclasses import replace

from extender.jobs.framework.action import JobAction
from extender.jobs.framework.flavors import read_flavor
from extender.jobs.framework.group_keys import TOTAL_COUNT
from extender.jobs.framework.job import Job
from extender.jobs.framework.pod_index import PodIndex
from extender.jobs.framework.pods import read_pod
from extender.jobs.framework.reconciler import ReconcileContext, next_action
from extender.jobs.framework.workloads import read_job_workload
from extender.jobs.framework.writes import Write
from extender.jobs.kinds import pod as plain_pod
from extender.jobs.kinds.pod_group import PodGroup
from extender.queueing import keys
from extender.queueing.settings import QueueingSettings
from extender.values.conditions import set_condition
from extender.values.objects import Json
from tests.harness import pod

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


def indexed(pods: list[Json], owner_uid: str = "") -> PodIndex:
    return PodIndex(read_pod(each, owner_uid) for each in pods)


def gated(name, **options):
    made = stored(pod(name, **{"queue": "q", "gpu": 1} | options))
    plain_pod.KIND.suspend(made)
    return made


def member(name, total=2, annotations=None, **options):
    annotations = {TOTAL_COUNT: str(total)} | (annotations or {})
    return gated(name, labels={keys.POD_GROUP_NAME: "g"}, annotations=annotations, **options)


def group(pods: list[Json]) -> PodGroup:
    return PodGroup(indexed(pods))


def plan(
    job: Job | None, *workloads: Json, queued: bool = True, replaced_at: float = 0, **settings
) -> JobAction | None:
    """Return the reconciler's next action, with its writes as a list. It must leave the Workloads alone."""
    flavors = {name: read_flavor(spec) for name, spec in FLAVORS.items()}
    context = ReconcileContext(
        QueueingSettings(**settings), NoClasses(), flavors, NOW, queued, 7, replaced_at
    )
    copies = deepcopy(workloads)
    action = next_action(job, [read_job_workload(each) for each in copies], context)
    assert copies == workloads
    return action and replace(action, writes=list(action.writes))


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
    set_condition(workload, "PodsReady", False, "WaitForStart", "", NOW - 60)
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
