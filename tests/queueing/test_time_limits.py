"""The time limits that Workloads and pods declare."""

import pytest

from extender.queueing.model.time_limits import ACTIVE_DEADLINE
from extender.sync.pods import read_pod
from extender.values.timestamps import format_time
from tests.harness import pod
from tests.jobs.objects import stored
from tests.queueing.world import DEFAULTS, World, key


@pytest.mark.parametrize(
    ("maximum", "used", "deadline", "spec", "expected"),
    [
        (None, 0, None, {}, None),
        (100, 0, None, {}, 130),
        (100, 40, None, {"terminationGracePeriodSeconds": 0}, 60),
        (100, 400, None, {}, 30),
        (None, 40, "50", {"terminationGracePeriodSeconds": 5}, 55),
        (100, 0, "50", {}, 80),
        (100, 70, "50", {}, 60),
        (None, 0, "soon", {}, None),
        (None, 0, "-5", {}, None),
        (100, 0, None, {"terminationGracePeriodSeconds": "long"}, 130),
        (None, 0, None, {"activeDeadlineSeconds": 10}, None),
    ],
)
def test_a_workloads_limit_is_the_least_enforced_one_and_its_grace_period(
    maximum, used, deadline, spec, expected
):
    world = World()
    world.submit("w", gpu=1, spec=spec)
    obj = world.objects["w"]
    obj["spec"]["maximumExecutionTimeSeconds"] = maximum
    obj["status"]["accumulatedPastExecutionTimeSeconds"] = used
    obj["metadata"]["annotations"] = {ACTIVE_DEADLINE: deadline} if deadline else {}
    world.publish("w")
    assert world.record("w").time_limit == expected


@pytest.mark.parametrize(
    ("spec", "started_at", "expected"),
    [
        ({}, 1000, (None, None)),
        ({"activeDeadlineSeconds": 60}, None, (90, None)),
        ({"activeDeadlineSeconds": 60, "terminationGracePeriodSeconds": 1}, 1000, (61, 1061)),
    ],
)
def test_a_pods_limit_runs_from_its_start(spec, started_at, expected):
    obj = stored(pod("p", gpu=1, spec=spec))
    obj["status"] = {"startTime": format_time(started_at)} if started_at else {}
    record = read_pod(key("p"), obj, DEFAULTS.devices, ())
    assert (record.as_pending().time_limit, record.declared_end) == expected
