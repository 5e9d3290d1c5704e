"""When our own code fails over an object, or an admission cannot be stored, it shows and the others go on."""

import asyncio

import orjson
import pytest
from prometheus_client import CollectorRegistry

from extender.config.settings import ConfigPaths, load_settings
from extender.controllers.stage import QueueStage
from extender.kube.events import Recorder
from extender.kube.informers import Informers
from extender.kube.resources import CLUSTER_QUEUES
from extender.manifests.crds import custom_resource_definitions
from extender.manifests.registration import WebhookTarget
from extender.metrics.set_aside import report_set_aside
from extender.modes import engine_for, watch_cluster
from extender.queueing.admission.judge import Judge
from extender.sync import queues as queue_sync
from extender.values.objects import key_of
from tests.controllers.admission import add_queue, pending, start
from tests.controllers.jobs.queues import condition, event, workload_of
from tests.harness import job, until

SUSPENDED = {"queue": "q", "gpu": 1, "scheduler": "none", "job_spec": {"suspend": True}}

ADMISSION = {"status": {"admission": {"clusterQueue": "q", "podSetAssignments": [{"name": "main"}]}}}
REFUSE_ADMISSIONS = """
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: refuse-admissions}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [kueue.x-k8s.io], apiVersions: ["*"], operations: [UPDATE], resources: [workloads/status]}
  validations:
    - expression: "!object.metadata.name.startsWith('job-refused') || !has(object.status.admission)"
      message: not this one
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: refuse-admissions}
spec: {policyName: refuse-admissions, validationActions: [Deny]}
"""


@pytest.fixture
async def registry(api, client):
    """Run the queue stage in this process, where a test can break it, and return its metrics."""
    definitions = list(custom_resource_definitions(WebhookTarget("none")))
    for definition in definitions:
        definition["spec"]["conversion"] = {"strategy": "None"}
    api.apply(*definitions)
    api.add_node("a")
    add_queue(api, queueingStrategy="StrictFIFO")
    settings, recorder, registry = load_settings(ConfigPaths()), Recorder(client), CollectorRegistry()
    engine = engine_for(settings)
    informers = Informers(client, engine.bus)
    sync = queue_sync.QueueSync(informers, watch_cluster(informers, engine, settings), settings.queueing)
    stage = QueueStage(client, informers, engine, sync, recorder, "kube-system")
    report_set_aside(engine.bus, recorder, registry)
    tasks = [asyncio.create_task(informers.run()), asyncio.create_task(recorder.run())]
    await informers.synced()
    await stage.prepare()
    tasks.append(asyncio.create_task(stage.run()))
    yield registry
    assert not any(task.done() for task in tasks)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


@pytest.mark.parametrize(("owner", "name"), [(queue_sync, "read_workload"), (Judge, "judge")])
async def test_a_failure_gives_a_condition_an_event_a_metric_and_a_line_in_the_log(
    api, registry, monkeypatch, caplog, owner, name
):
    original = getattr(owner, name)

    def fail_for_one(*arguments):
        if "job-bad" in repr(arguments[:3]):
            raise ZeroDivisionError
        return original(*arguments)

    def play():
        api.create(job("bad", **SUSPENDED))
        assert condition(api, "bad", "QuotaReserved", "False")["reason"] == "SetAside"
        api.create(job("good", **SUSPENDED))
        condition(api, "good", "Admitted")
        key = key_of(workload_of(api, "bad"))
        assert event(api, key.name, "SetAside")["type"] == "Warning"
        return key

    monkeypatch.setattr(owner, name, fail_for_one)
    key = await asyncio.to_thread(play)
    assert registry.get_sample_value("vgpu_extender_set_aside_total", {"kind": "Workload"}) >= 1
    assert f"Workload {key} is set aside" in caplog.text


def test_an_admission_that_keeps_being_refused_gives_its_card_to_the_next(cluster):
    cluster.add_node("a")
    add_queue(cluster, stopPolicy="Hold")
    cluster.apply(REFUSE_ADMISSIONS)
    cluster.create(job("refused", queue="q", gpu=1))

    def is_refused():
        name, patch = key_of(workload_of(cluster, "refused")).name, orjson.dumps(ADMISSION).decode()
        options = ("--subresource=status", "--type=merge", "--dry-run=server", "--patch", patch)
        output = cluster.kubectl("patch", "workloads.kueue.x-k8s.io", name, *options, check=False)
        assert "not this one" in output, output
        return True

    until(is_refused)
    cluster.patch(CLUSTER_QUEUES, "q", {"spec": {"stopPolicy": "None"}})
    start(cluster, "next", gpu=1)
    assert "not this one" in pending(cluster, "refused", "cannot write the admission")
    cluster.extender.kill()
