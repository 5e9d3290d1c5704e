"""The work for a large job is linear in all, and small in each step. It is counted in function calls.

The cache and the reconciler are driven below the client: objects go straight into the informers.
"""

import asyncio
from copy import deepcopy
from itertools import count

import pytest

from extender.controllers.jobs.cache import JobCache
from extender.controllers.jobs.feeder import Feeder
from extender.controllers.jobs.priorities import Priorities
from extender.jobs.framework.flavors import read_flavor
from extender.jobs.framework.group_keys import FAST_ADMISSION
from extender.jobs.framework.metadata import reference_to
from extender.jobs.framework.priority import WORKLOAD_CLASS, PriorityClass, priority_fields
from extender.jobs.framework.reconciler import ReconcileContext, next_action
from extender.jobs.framework.scope import POD_GROUP, JobKey, Scope
from extender.jobs.kinds import statefulset
from extender.jobs.kinds.batch import BatchJob
from extender.jobs.kinds.pod_group import MAX_VARIANTS
from extender.kube.informers import Informers
from extender.kube.resources import NAMESPACES, WORKLOAD_PRIORITY_CLASSES, WORKLOADS
from extender.queueing import keys
from extender.queueing.settings import QueueingSettings
from extender.values.conditions import is_true
from extender.values.objects import Json, Key, key_of
from extender.values.selectors import Requirement
from extender.values.timestamps import format_time
from tests.harness import eventually, job, stateful_set
from tests.harness.meter import Meter
from tests.jobs.objects import FLAVORS, NOW, NoClasses, admit, evict, gated, member, patched, stored

GROUP = JobKey(POD_GROUP, Key("ns", "g"))
READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


class Scene:
    """A job cache, with a meter on everything that it and the reconciler do."""

    def __init__(self, **settings) -> None:
        self.meter = Meter()
        self.objects: dict[tuple[str, str], Json] = {}
        self.informers = Informers(None)
        self.settings = QueueingSettings(**settings)
        self.scope = Scope(self.settings, "ours")
        self.changed: list[JobKey] = []
        self.feeder = Feeder(self.changed.append)
        self.cache = JobCache(self.informers, self.scope, self.feeder)
        self._versions = count(1)

    def put(self, kind: str, obj: Json, informer=None) -> None:
        obj = stored(deepcopy(obj), resourceVersion=str(next(self._versions)))
        self.objects[kind, key_of(obj).name] = obj
        with self.meter.step():
            (informer or self.cache.informer(kind)).observe(obj)

    def workload(self) -> Json:
        (workload,) = (obj for (kind, _), obj in self.objects.items() if kind == "Workload")
        return deepcopy(workload)

    def pods(self) -> list[Json]:
        return [obj for (kind, _), obj in self.objects.items() if kind == "Pod"]

    def settle(self, key: JobKey) -> None:
        """Carry out actions until there is no more to write. Building each write is a step of its own."""
        flavors = {name: read_flavor(spec) for name, spec in FLAVORS.items()}
        context = ReconcileContext(self.settings, NoClasses(), flavors, NOW, queued=True, arrival=7)
        while True:
            with self.meter.step():
                objects = self.cache.objects_of(key)
                action = next_action(objects.job, objects.workloads, context)
            if action is None or not action.writes:
                return
            writes = iter(action.writes)
            while True:
                with self.meter.step():
                    write = next(writes, None)
                if write is None:
                    break
                self.put(write.kind, self._after(write))

    def _after(self, write) -> Json:
        if write.verb in ("create", "replace"):
            return write.body
        before = self.objects[write.kind, write.key.name]
        if write.verb == "patch":
            return patched(before, write)
        return stored(deepcopy(before), deletionTimestamp=format_time(NOW + 30))

    def set_status_of_each_pod(self, key: JobKey, status: Json) -> None:
        for pod in self.pods():
            self.put("Pod", pod | {"status": status})
            self.settle(key)


def group_that_succeeds(size: int) -> Meter:
    scene = Scene()
    for number in range(size):
        scene.put("Pod", member(f"p{number}", size, gpu=1 + number % 2))
        scene.settle(GROUP)
    scene.put("Workload", admit(scene.workload()))
    scene.settle(GROUP)
    scene.set_status_of_each_pod(GROUP, READY)
    assert is_true(scene.workload(), "PodsReady")
    scene.set_status_of_each_pod(GROUP, {"phase": "Succeeded"})
    assert is_true(scene.workload(), "Finished")
    assert not any(pod["metadata"]["finalizers"] for pod in scene.pods())
    return scene.meter


def group_admitted_fast_and_evicted(size: int) -> Meter:
    scene = Scene()
    for number in range(size):
        scene.put("Pod", member(f"p{number}", size, {FAST_ADMISSION: "true"}))
        scene.settle(GROUP)
        if number == 0:
            scene.put("Workload", admit(scene.workload()))
    scene.set_status_of_each_pod(GROUP, READY)
    assert len(scene.workload()["metadata"]["ownerReferences"]) == size
    scene.put("Workload", evict(scene.workload()))
    scene.settle(GROUP)
    scene.set_status_of_each_pod(GROUP, {"phase": "Failed"})
    assert is_true(scene.workload(), "Finished")
    return scene.meter


def running_stateful_set(size: int) -> tuple[Scene, JobKey]:
    scene, key = Scene(), JobKey("StatefulSet", Key("ns", "s"))
    owner = stored(stateful_set("s", replicas=size, queue="q", gpu=1))
    statefulset.KIND.suspend(owner)
    scene.put("StatefulSet", owner)
    scene.settle(key)
    scene.put("Workload", admit(scene.workload()))
    reference = reference_to("apps/v1", "StatefulSet", owner) | {"controller": True}
    for number in range(size):
        pod = gated(f"s-{number}", annotations={keys.SUSPENDING_PARENT: "statefulset"})
        scene.put("Pod", stored(pod, ownerReferences=[reference]))
        scene.settle(key)
    scene.set_status_of_each_pod(key, READY)
    assert is_true(scene.workload(), "PodsReady")
    return scene, key


def stateful_set_that_shrinks(size: int) -> Meter:
    scene, key = running_stateful_set(size)
    owner = scene.objects["StatefulSet", "s"]
    scene.put("StatefulSet", owner | {"spec": owner["spec"] | {"replicas": 1}})
    for pod in scene.pods()[:0:-1]:
        scene.put("Pod", pod | {"status": {"phase": "Succeeded"}})
        scene.settle(key)
    assert scene.workload()["spec"]["podSets"][0]["count"] == 1
    return scene.meter


def stateful_set_that_is_evicted(size: int) -> Meter:
    scene, key = running_stateful_set(size)
    scene.put("Workload", evict(scene.workload()))
    scene.settle(key)
    scene.set_status_of_each_pod(key, {"phase": "Failed"})
    assert "admission" not in scene.workload()["status"]
    return scene.meter


@pytest.mark.usefixtures("untraced")
@pytest.mark.parametrize(
    "life",
    [
        group_that_succeeds,
        group_admitted_fast_and_evicted,
        stateful_set_that_is_evicted,
        stateful_set_that_shrinks,
    ],
)
def test_eight_times_the_pods_take_eight_times_the_work_in_steps_no_longer(life):
    small, large = life(16).steps, life(128).steps
    assert sum(large) < 8.4 * sum(small)
    assert max(large) < 1.1 * max(small)


def test_waiting_pods_that_all_differ_cost_no_more_beyond_the_limit():
    scene = Scene()
    for number in range(3 * MAX_VARIANTS):
        scene.put("Pod", member(f"p{number}", 1000, gpu=1 + number))
    scene.meter = Meter()
    scene.settle(GROUP)
    assert sum(scene.meter.steps) < 2 * MAX_VARIANTS


def test_a_long_list_of_failed_indexes_takes_no_more_calls_than_a_short_one():
    meter = Meter()
    for entries in (10, 30_000):
        failed = ",".join(f"{3 * n}-{3 * n + 1}" if n % 2 else str(3 * n) for n in range(entries))
        obj = stored(job("j", queue="q", parallelism=100_000)) | {"status": {"failedIndexes": failed}}
        with meter.step():
            BatchJob(obj)
    assert meter.steps[1] <= meter.steps[0]


def test_the_edit_of_a_class_takes_no_more_calls_for_more_workloads():
    scene, calls = Scene(), []
    Priorities(None, scene.informers, scene.scope, lambda _: None)
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "1"}
    spec = priority_fields(PriorityClass(WORKLOAD_CLASS, "high"), 1)
    for workloads in (10, 300):
        for number in range(workloads):
            workload = {"metadata": {"name": f"w{number}", "ownerReferences": [owner]}, "spec": spec}
            scene.put(WORKLOADS.kind, workload)
        edited = {"metadata": {"name": "high"}, "value": workloads}
        scene.put(WORKLOAD_CLASS, edited, scene.informers.of(WORKLOAD_PRIORITY_CLASSES))
        calls.append(scene.meter.steps[-1])
    assert calls[1] <= calls[0]


async def test_the_jobs_of_a_namespace_that_comes_into_scope_are_fed_later_and_in_order():
    scene = Scene(managed_jobs_namespace_selector=(Requirement("queued", "Exists", ()),))
    names = [f"j{number}" for number in range(300, 0, -1)]
    for name in names:
        scene.put("Job", job(name, queue="q"))
    scene.put("Job", stored(job("elsewhere", queue="q"), namespace="other"))
    scene.changed.clear()
    feeding = asyncio.create_task(scene.feeder.run(lambda: None))
    await asyncio.sleep(0)

    namespace = {"metadata": {"name": "ns", "labels": {"queued": "yes"}}}
    scene.put("Namespace", namespace, scene.informers.of(NAMESPACES))
    assert scene.meter.steps[-1] < 100
    scene.put("Job", job("latecomer", queue="q"))
    await eventually(lambda: len(scene.changed) > len(names))
    feeding.cancel()
    assert [each.key.name for each in scene.changed] == [*names, "latecomer"]
