"""The CPU that the job controller spends on one large pod group, from its first pod to its end.

The controller runs on an event loop of its own, against the sandbox's control plane. A second thread plays
everyone else: the user, the admission cycle and the kubelets. Only the controller's thread is measured.
"""

import asyncio
import gc
import selectors
import time
from collections.abc import Callable
from functools import partial

from bench.speed import objects
from extender.controllers.jobs.controller import JobController
from extender.jobs.framework.group_keys import TOTAL_COUNT
from extender.jobs.kinds import pod as plain_pod
from extender.kube.client import connect
from extender.kube.events import Recorder
from extender.kube.informers import Informers
from extender.kube.resources import PODS, WORKLOADS
from extender.manifests.crds import custom_resource_definitions
from extender.manifests.registration import WebhookTarget
from extender.queueing import keys
from extender.queueing.settings import QueueingSettings
from extender.sandbox.cluster import open_sandbox
from extender.sandbox.control_plane import ControlPlane
from extender.values.bus import Bus
from extender.values.conditions import is_true, set_condition
from extender.values.objects import Json, Key, key_of

_GROUP = Key("team", "group")
_PATIENCE_SECONDS = 600


class _TimingSelector(selectors.DefaultSelector):
    """Notes the most CPU that an event loop has used between two polls. No step of it was longer."""

    def __init__(self) -> None:
        super().__init__()
        self.longest = 0.0
        self._last_poll = time.thread_time()

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        self.longest = max(self.longest, time.thread_time() - self._last_poll)
        ready = super().select(timeout)
        self._last_poll = time.thread_time()
        return ready


def pod_group(size: int) -> tuple[float, float]:
    """Return the CPU seconds for the life of a group of `size` pods: in all, and of the longest step."""
    with open_sandbox() as sandbox:
        plane = sandbox.control_plane
        definitions = list(custom_resource_definitions(WebhookTarget("none")))
        for definition in definitions:
            definition["spec"]["conversion"] = {"strategy": "None"}
        plane.apply(definitions)
        plane.add_namespace(_GROUP.namespace)
        selector = _TimingSelector()
        gc.freeze()  # The sandbox's objects are not the controller's to collect.
        try:
            with asyncio.Runner(loop_factory=partial(asyncio.SelectorEventLoop, selector)) as runner:
                return runner.run(_measure(plane, size, selector))
        finally:
            gc.unfreeze()


async def _measure(plane: ControlPlane, size: int, selector: _TimingSelector) -> tuple[float, float]:
    loop = asyncio.get_running_loop()

    def let_controller_react() -> None:
        """Keep changes apart, since a controller that falls behind would take many of them in one go."""
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0.003), loop).result()

    async with connect(plane.kubeconfig) as client, asyncio.TaskGroup() as group:
        informers = Informers(client)
        controller = JobController(client, informers, Recorder(client), QueueingSettings(), "ours", Bus())
        watching = group.create_task(informers.run())
        await informers.synced()
        controlling = group.create_task(controller.run())
        await asyncio.sleep(0.1)
        selector.longest, began = 0.0, time.thread_time()
        await asyncio.to_thread(_play, plane, size, let_controller_react)
        figures = time.thread_time() - began, selector.longest
        controlling.cancel()
        watching.cancel()
    return figures


def _play(plane: ControlPlane, size: int, let_controller_react: Callable[[], None]) -> None:
    """Create the pods one by one, admit the group, and let each pod run and then succeed."""
    run, client = plane.api.run, plane.api.client
    pods = [_member(number, size) for number in range(size)]
    for pod in pods:
        run(client.create(PODS, pod))
        let_controller_react()

    _wait_until(lambda: run(client.find(WORKLOADS, _GROUP)))
    run(client.replace(WORKLOADS, _admitted(run(client.get(WORKLOADS, _GROUP))), "status"))
    _wait_until(lambda: "schedulingGates" not in run(client.get(PODS, key_of(pods[-1])))["spec"])

    for phase, ready in (("Running", "True"), ("Succeeded", "False")):
        status = {"phase": phase, "conditions": [{"type": "Ready", "status": ready}]}
        for pod in pods:
            run(client.patch(PODS, key_of(pod), {"status": status}, "status"))
            let_controller_react()

    _wait_until(lambda: is_true(run(client.get(WORKLOADS, _GROUP)), "Finished"))
    _wait_until(lambda: "finalizers" not in run(client.get(PODS, key_of(pods[-1])))["metadata"])


def _member(number: int, size: int) -> Json:
    """Build a training pod with a sidecar, variables and volumes, as the webhook would leave it."""
    trainer = objects.container({"gpu": 1, "gpumem": 16000}, cpu=8)
    trainer["env"] = [{"name": f"SETTING_{n}", "value": f"value-{n}-of-rank-{number}"} for n in range(30)]
    trainer["volumeMounts"] = [{"name": f"data-{n}", "mountPath": f"/data/{n}"} for n in range(4)]
    trainer["ports"] = [{"containerPort": 29500}]
    pod = objects.pod(f"worker-{number:05}", [trainer, objects.container({}, "logs", 1)], _GROUP.namespace)
    pod["metadata"]["labels"] = {keys.QUEUE_NAME: "q", keys.POD_GROUP_NAME: _GROUP.name}
    pod["metadata"]["annotations"] = {TOTAL_COUNT: str(size)}
    pod["spec"]["volumes"] = [{"name": f"data-{n}", "emptyDir": {}} for n in range(4)]
    pod["spec"]["schedulerName"] = "none"
    plain_pod.KIND.suspend(pod)
    return pod


def _admitted(workload: Json) -> Json:
    assignments = [{"name": each["name"], "count": each["count"]} for each in workload["spec"]["podSets"]]
    workload["status"] = {"admission": {"clusterQueue": "q", "podSetAssignments": assignments}}
    for condition in ("QuotaReserved", "Admitted"):
        set_condition(workload, condition, True, condition, "", time.time())
    return workload


def _wait_until(reached: Callable[[], object]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not reached():
        if time.monotonic() > deadline:
            raise TimeoutError("the pod group has stopped making progress")
        time.sleep(0.1)
