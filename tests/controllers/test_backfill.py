"""Backfill on the real control plane."""

import pytest

from tests.controllers.admission import add_queue, pending, start
from tests.controllers.jobs.queues import running_pods
from tests.harness import job, pod

pytestmark = pytest.mark.extender(config={"queueing": {"starvationSeconds": 1}})


def deadline(seconds):
    return {"activeDeadlineSeconds": seconds}


def test_a_short_job_and_a_short_pod_run_on_the_cards_that_a_large_job_collects(cluster):
    cluster.add_node("a", cards=3)
    add_queue(cluster)
    cluster.create(pod("awaited", gpu=1, spec=deadline(3600)))
    awaited = cluster.running("awaited")
    cluster.create(job("large", queue="q", gpu=3))
    pending(cluster, "large", "Collecting room as it frees")
    cluster.create(job("long", queue="q", gpu=1, job_spec=deadline(7200)))
    cluster.create(pod("long-pod", gpu=1, spec=deadline(7200)))
    pending(cluster, "long", "insufficient free cards")
    cluster.unschedulable("long-pod", "")

    short = start(cluster, "short", gpu=1, job_spec=deadline(600))
    cluster.create(pod("short-pod", gpu=1, spec=deadline(600)))
    for each in (cluster.running("short-pod"), awaited, short):
        cluster.finish(each)
    running_pods(cluster, "large", 1)
