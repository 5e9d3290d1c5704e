"""A job over which our own code fails is set aside visibly, and is tried again."""

import asyncio

import pytest

from extender.controllers.jobs import pod_cache
from extender.controllers.jobs.controller import JobController
from extender.jobs.kinds import pod as plain_pod
from extender.jobs.kinds.batch import BatchJob
from extender.kube.events import Recorder
from extender.kube.informers import Informers
from extender.kube.resources import PODS, WORKLOADS
from extender.manifests.crds import custom_resource_definitions
from extender.manifests.registration import WebhookTarget
from extender.queueing.settings import QueueingSettings
from extender.values.bus import Bus, SetAside
from tests.controllers.jobs.queues import workloads_of
from tests.harness import eventually, job, pod


@pytest.fixture
async def set_aside(api, client):
    """Run a job controller in this process, and collect what it sets aside."""
    definitions = list(custom_resource_definitions(WebhookTarget("none")))
    for definition in definitions:
        definition["spec"]["conversion"] = {"strategy": "None"}
    api.apply(*definitions)
    notices, bus, informers = [], Bus(), Informers(client)
    bus.subscribe(SetAside, notices.append)
    controller = JobController(client, informers, Recorder(client), QueueingSettings(), "ours", bus)
    tasks = [asyncio.create_task(informers.run())]
    await informers.synced()
    tasks.append(asyncio.create_task(controller.run()))
    yield notices
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


async def test_a_job_is_set_aside_once_for_each_run_of_failures(api, set_aside, monkeypatch):
    broken, attempts, is_running = {"bad"}, [], BatchJob.is_running

    def fail_if_broken(self):
        if self.name() in broken:
            attempts.append(self.name())
            raise ZeroDivisionError
        return is_running(self)

    monkeypatch.setattr(BatchJob, "is_running", fail_if_broken)
    bad = api.create(job("bad", queue="q", job_spec={"suspend": True}))
    api.create(job("good", queue="q", job_spec={"suspend": True}))
    await eventually(lambda: len(attempts) >= 4 and workloads_of(api, "good"))
    (notice,) = set_aside
    assert notice[:4] == ("batch/v1", "Job", api.key("bad"), bad["metadata"]["uid"])
    assert isinstance(notice.error, ZeroDivisionError)

    broken.clear()
    (workload,) = await eventually(lambda: workloads_of(api, "bad"))
    broken.add("bad")
    api.annotate(workload, {"note": "a change"})
    await eventually(lambda: len(set_aside) == 2)


async def test_a_pod_that_cannot_be_decoded_is_set_aside_until_it_can(api, set_aside, monkeypatch):
    obj = pod("p", queue="q")
    plain_pod.KIND.suspend(obj)
    with monkeypatch.context() as patched:
        patched.setattr(pod_cache, "read_pod", lambda *_: 1 / 0)
        api.create(obj)
        (notice,) = await eventually(lambda: set_aside)
    assert (notice.kind, notice.key) == ("Pod", api.key("p"))
    assert not api.items(WORKLOADS)

    api.annotate(PODS, "p", {"note": "a change"})
    await eventually(lambda: workloads_of(api, "p"))
