"""Jobs and pods that Kueue started as parts of a kind that we lack, such as a SparkApplication."""

import pytest

from extender.controllers.jobs.cache import JobCache
from extender.controllers.jobs.feeder import Feeder
from extender.jobs.framework.scope import JobKey, Scope
from extender.kube.informers import Informers
from extender.queueing import keys
from extender.queueing.settings import QueueingSettings
from extender.values.objects import key_of
from tests.harness import job, pod
from tests.jobs.objects import stored

MARKED = {"queue": "q", "annotations": {keys.WORKLOAD: "w"}}


@pytest.mark.parametrize(
    ("obj", "owner", "is_queued"),
    [
        pytest.param(job("part", **MARKED), "SparkApplication", False, id="a running Job"),
        pytest.param(
            pod("part", labels={keys.MANAGED: "true"}, **MARKED),
            "SparkApplication",
            False,
            id="a started pod",
        ),
        pytest.param(
            job("part", job_spec={"suspend": True}, **MARKED), "SparkApplication", True, id="a suspended Job"
        ),
        pytest.param(job("part", queue="q"), "SparkApplication", True, id="a Job that names no Workload"),
        pytest.param(job("part", **MARKED), "Job", True, id="a Job that names another Job's Workload"),
    ],
)
def test_only_what_runs_on_such_a_workload_needs_none_of_its_own(obj, owner, is_queued):
    cache = JobCache(Informers(None), Scope(QueueingSettings(), "ours"), Feeder(lambda _: None))
    reference = {"apiVersion": "batch/v1", "kind": owner, "name": "whole", "uid": "1", "controller": True}
    cache.informer("Workload").observe(stored({"metadata": {"name": "w", "ownerReferences": [reference]}}))
    cache.informer(obj["kind"]).observe(stored(obj))
    assert cache.is_queued(cache.objects_of(JobKey(obj["kind"], key_of(obj))).job) == is_queued
