"""One seed. It fixes the work and the order of the faults; the timing is the machine's."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack, closing, suppress
from dataclasses import dataclass, field

import orjson

from bench.faults import work
from bench.faults.auditor import Auditor
from bench.faults.mishaps import Deck, Mishaps
from bench.faults.proxy import CALM, FaultyProxy
from extender.kube.errors import ApiError, ConflictError
from extender.kube.resources import CLUSTER_QUEUES, DEPLOYMENTS, JOBS, NODES, PODS
from extender.sandbox.cluster import Sandbox
from extender.sandbox.control_plane import ControlPlane
from extender.values.objects import Json, Key
from tests.harness import until
from tests.harness.replicas import Replicas

_BACKLOG = 48  # pods submitted and not yet done: about twice what the cards hold
_STALL_SECONDS = 120
_SETTLE_SECONDS = 60


@dataclass
class Result:
    problems: list[str] = field(default_factory=list)
    figures: Counter[str] = field(default_factory=Counter)


def run(sandbox: Sandbox, seed: int, pods: int, *, brief: bool, say: Callable[[str], None]) -> Result:
    plane, api = sandbox.control_plane, sandbox.control_plane.api
    proxy = FaultyProxy(plane, random.Random(f"proxy {seed}"))
    with ExitStack() as stack:
        serving = AsyncExitStack()
        api.run(serving.enter_async_context(proxy.serving()))
        stack.callback(lambda: api.run(serving.aclose()))
        replicas = stack.enter_context(closing(Replicas(plane, _config_flags(plane), proxy.kubeconfig)))
        replicas.deploy()
        sandbox.add_nodes([work.NODES])
        plane.add_namespace(work.NAMESPACE)
        plane.apply(work.queues(), work.NAMESPACE)
        plane.apply(work.services(), work.NAMESPACE)
        trial = _Trial(sandbox, list(work.submissions(random.Random(seed), pods)), pods, say)
        stack.callback(lambda: api.run(trial.stop()))
        rng = random.Random(f"faults {seed}")
        mishaps = Mishaps(plane, replicas, proxy, rng)
        deck = list((mishaps.brief() if brief else mishaps.all()).items())
        rng.shuffle(deck)
        result = Result()
        proxy.rates = CALM
        try:
            trial.endure(dict(deck), replicas)
        except AssertionError as error:
            result.problems.append(f"the run stalled: {error}")
        result.problems += trial.verdict(probe=not result.problems)
        result.problems += [f"a node refused {key}: {why.message}" for key, why in sandbox.agent.rejections]
        for replica in replicas.all:
            if "Traceback" in (log := replica.extender.log()):
                result.problems.append(f"{replica.name} logged {log[log.index('Traceback') :][:3000]}")
            result.figures["terms as leader"] += log.count("leading, with")
        result.figures.update(proxy.injected + trial.auditor.figures)
        result.figures["pods run"] = len(trial.auditor.succeeded)
        untried = (
            [] if brief else [name for name in ("moves", "fair preemptions") if not result.figures[name]]
        )
        result.problems += [f"the run had no {name}" for name in untried]
        return result


def _config_flags(plane: ControlPlane) -> list[str]:
    flags = []
    for name, content in (("config", work.CONFIG), ("kueue-config", work.KUEUE_CONFIG)):
        path = plane.workspace.folder / f"faults-{name}.json"
        path.write_bytes(orjson.dumps(content))
        flags += f"--{name}", str(path)
    return flags


class _Trial:
    def __init__(self, sandbox: Sandbox, objects: list[Json], pods: int, say: Callable[[str], None]) -> None:
        self._api = api = sandbox.control_plane.api
        self._objects = objects
        self._pods = pods
        self._say = say
        self._tasks: list[asyncio.Task[None]] = []
        self.auditor = Auditor(api.client, api.items(NODES), api.items(CLUSTER_QUEUES))

    def endure(self, deck: Deck, replicas: Replicas) -> None:
        """The faults are spread over the work, so that each meets a busy cluster."""
        self._api.run(self._start())
        for number, (name, fault) in enumerate(deck.items(), 1):
            self._await_pods(self._pods * number // (len(deck) + 2))
            until(lambda: all(replica.ready for replica in replicas.all), _STALL_SECONDS)
            self._say(f"{len(self.auditor.succeeded)} pods done: {name}")
            fault()
        self._await_pods(self._pods)

    def verdict(self, *, probe: bool) -> list[str]:
        down = self._stop_services(_SETTLE_SECONDS * probe)
        deadline = time.monotonic() + _SETTLE_SECONDS * probe
        while (left := self._api.run(self.auditor.leftovers(self._objects))) and time.monotonic() < deadline:
            time.sleep(1)
        if probe and not left:
            self._api.run_all(map(self._create, work.full_house()))
            try:
                until(lambda: len(self.auditor.running) == work.CARDS, _SETTLE_SECONDS)
            except AssertionError:
                left = [f"a leak: only {len(self.auditor.running)} of {work.CARDS} whole cards can be had"]
        crashes = [repr(task.exception()) for task in self._tasks if task.done() and task.exception()]
        return [*crashes, *self.auditor.problems, *down, *left]

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _stop_services(self, seconds: float) -> list[str]:
        """Delete the Deployments, and report those whose moved pods had not been replaced in time."""
        with suppress(AssertionError):
            until(lambda: not self.auditor.services_down(), seconds)
        down = [f"Deployment {name} has no running pod" for name in self.auditor.services_down()]
        for name in work.SERVICES:
            self._api.run(self._api.client.delete(DEPLOYMENTS, Key(work.NAMESPACE, name)))
        return down

    def _await_pods(self, count: int) -> None:
        succeeded = self.auditor.succeeded
        while (done := len(succeeded)) < count:
            until(lambda: len(succeeded) > done, _STALL_SECONDS)

    async def _start(self) -> None:
        self._tasks = [asyncio.create_task(part) for part in (self.auditor.run(), self._submit())]

    async def _submit(self) -> None:
        sent = 0
        async with asyncio.TaskGroup() as group:
            for obj in self._objects:
                while sent - len(self.auditor.succeeded) >= _BACKLOG:  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
                sent += obj["spec"].get("completions", 1)
                group.create_task(self._create(obj))

    async def _create(self, obj: Json) -> None:
        """Like a controller, try again while the API server or the webhook is away."""
        obj["metadata"]["namespace"] = work.NAMESPACE
        while True:
            try:
                await self._api.client.create(JOBS if obj["kind"] == JOBS.kind else PODS, obj)
            except ConflictError:
                return
            except ApiError as error:
                if error.status in (400, 422):
                    raise
                await asyncio.sleep(0.5)
            else:
                return
