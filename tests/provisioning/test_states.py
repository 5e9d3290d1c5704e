"""What a check makes of its request. The states, delays and messages are Kueue's."""

from dataclasses import replace

import pytest

from extender.provisioning.config import read_config
from extender.provisioning.demands import HasRoom, NoNodeHelps, Order, SharesNodes, Standing, needed_pods
from extender.provisioning.requests import ORDER, RESERVED_AT, hash_of, parameters_for, read_request
from extender.provisioning.states import CheckView, next_step
from extender.queueing.model.status import CheckState, CheckStatus
from extender.values.timestamps import format_time
from tests.harness import pod
from tests.provisioning.objects import ATOMIC, CONSUMES, config_object
from tests.queueing.objects import GPU
from tests.queueing.world import World

NOW = 1_800_000_000
AN_ORDER = Order(())


@pytest.fixture(scope="module")
def world():
    world = World()
    world.node("n", 4)
    world.queue("q", {"t4": {GPU: 9, "cpu": 9}})
    others = [
        {"name": n, "count": count, "template": pod(n, cpu=1)} for n, count in (("cpu", 1), ("none", 0))
    ]
    world.start("w", pods=2, gpumem_percentage=50, also=others)
    return world


def view(world, request=None, state="Pending", retries=None, admitted=False, **spec):
    workload, config = replace(world.record("w"), admitted=admitted), read_config(config_object(**spec))
    pod_sets = needed_pods(workload, workload.admission, config, world.queues.catalog)
    status = CheckStatus(CheckState(state), "before", 1, retry_count=retries)
    return CheckView("grow", status, config, workload, pod_sets, has_places=False, request=request)


def request(*true, attempt=1, refused=False, age=0, annotations=None, **spec):
    conditions = [{"type": kind, "status": "True", "message": kind.lower()} for kind in true]
    if refused:
        conditions.append(
            {"type": "Provisioned", "status": "False", "reason": "CapacityIsNotFound", "message": "no"}
        )
    metadata = {"name": f"w-grow-{attempt}", "uid": "r", "creationTimestamp": format_time(NOW - age)}
    return read_request(
        {
            "metadata": metadata | {"annotations": annotations},
            "spec": {"provisioningClassName": ATOMIC} | spec,
            "status": {"conditions": conditions, "provisioningClassDetails": {"Batch": "b"}},
        }
    )


@pytest.mark.parametrize(
    ("answered", "options", "expected"),
    [
        (request("Accepted", refused=True), {}, ("Pending", "no", None)),
        (request("Provisioned"), {}, ("Ready", "provisioned", None)),
        (request("Failed"), {}, ("Retry", "Retrying after failure: failed", 60)),
        (request("Failed", attempt=3), {}, ("Retry", "Retrying after failure: failed", 240)),
        (request("Failed", attempt=4), {}, ("Rejected", "failed", None)),
        (request("Failed"), {"retryStrategy": {"backoffLimitCount": 0}}, ("Rejected", "failed", None)),
        (
            request("Failed", attempt=99),
            {"retryStrategy": {"backoffLimitCount": 99}},
            ("Retry", "Retrying after failure: failed", 1800),
        ),
        (
            request("Provisioned", "Failed"),
            {"admitted": True},
            ("Retry", "Retrying after failure: failed", 60),
        ),
        (
            request("Provisioned", "CapacityRevoked"),
            {"admitted": True},
            ("Rejected", "capacityrevoked", None),
        ),
        (
            request("Provisioned", "BookingExpired"),
            {"state": "Ready"},
            ("Retry", "Retrying after booking expired: bookingexpired", 60),
        ),
        (
            request("Provisioned", "BookingExpired"),
            {"state": "Ready", "admitted": True},
            ("Ready", "before", None),
        ),
        (request("Provisioned"), {"state": "Retry"}, ("Retry", "before", None)),
        (None, {"managedResources": ["a.b/c"]}, ("Ready", "the provisioning request is not needed", None)),
        (None, {"state": "Ready", "admitted": True}, ("Ready", "before", None)),
    ],
)
def test_the_state_follows_the_requests_conditions(world, answered, options, expected):
    status = next_step(view(world, answered, **options), None, NOW).status
    assert (status.state, status.message, status.requeue_after_seconds) == expected


@pytest.mark.parametrize(
    ("state", "retries", "verdict", "expected"),
    [
        ("Pending", None, None, "Pending"),
        ("Pending", None, HasRoom(), "Ready"),
        ("Ready", None, None, "Ready"),
        ("Ready", None, AN_ORDER, "Pending"),  # Another has taken the room.
        ("Ready", None, SharesNodes(), "Pending"),
        ("Pending", 2, NoNodeHelps("main"), "Retry"),
        ("Pending", 3, NoNodeHelps("main"), "Rejected"),
    ],
)
def test_without_a_request_the_state_follows_the_verdict(world, state, retries, verdict, expected):
    step = next_step(view(world, state=state, retries=retries), verdict, NOW)
    assert (step.status.state, step.order) == (expected, verdict if verdict is AN_ORDER else None)


@pytest.mark.parametrize(
    ("made", "verdict", "expected"),
    [
        (request("Accepted"), HasRoom(), (True, None)),
        (request("Provisioned"), HasRoom(), (False, None)),
        (request(provisioningClassName="queued.example.com"), HasRoom(), (False, None)),
        (request(age=99), AN_ORDER, (False, None)),
        (request(refused=True, age=60), AN_ORDER, (True, None)),
        (request(refused=True, age=20), AN_ORDER, (False, NOW + 40)),
        (request(refused=True, age=60, annotations={ORDER: hash_of(AN_ORDER)}), AN_ORDER, (False, None)),
    ],
)
def test_a_request_is_withdrawn_if_it_is_needless_or_refused_and_outdated(world, made, verdict, expected):
    step = next_step(view(world, made), verdict, NOW)
    assert (step.withdraw, step.again_at) == expected


@pytest.mark.parametrize(
    ("made", "options", "is_current"),
    [
        (request(), {}, True),  # Kueue made it, so it has none of our annotations.
        (request(annotations={RESERVED_AT: str(NOW)}), {}, True),
        (request(annotations={RESERVED_AT: "1"}), {}, False),
        (request(), {"retries": 1}, False),
        (request(), {"provisioningClassName": "other"}, False),
        (request(), {"provisioningClassName": "other", "admitted": True}, True),
        (request(parameters={"a": "old"}), {"parameters": {"a": "new"}}, False),
        (request(parameters={"own": "job"}), {"parameters": {"own": "config"}}, True),
    ],
)
def test_a_request_counts_if_it_is_for_this_quota_and_this_config(world, made, options, is_current):
    check, obj = view(world, **options), {"metadata": {"annotations": {"provreq.kueue.x-k8s.io/own": "job"}}}
    assert (check.current_among([made], parameters_for(obj, check.config)) is made) == is_current


@pytest.mark.parametrize(
    ("made", "options", "was_refused", "expected"),
    [
        (None, {}, False, Standing.NEW),
        (None, {}, True, Standing.REFUSED),
        (None, {"state": "Ready"}, False, Standing.FOUND_ROOM),
        (request("Provisioned"), {"state": "Ready"}, False, Standing.REQUESTED),
        (request(refused=True), {}, False, Standing.REFUSED),
        (request(), {"state": "Retry"}, False, None),
        (request(), {"admitted": True}, False, None),
    ],
)
def test_a_demands_standing(world, made, options, was_refused, expected):
    demand = view(world, made, **options).demand(was_refused=was_refused)
    assert (demand and demand.standing) == expected


@pytest.mark.parametrize(
    ("managed", "names"),
    [([], ["main", "cpu"]), ([GPU], ["main"]), (["cpu"], ["cpu"]), ([f"{GPU}mem-percentage"], ["main"])],
)
def test_the_managed_pod_sets_are_sent_to_the_requests_nodes(world, managed, names):
    selector = [
        {"key": k, "valueFromProvisioningClassDetail": d} for k, d in (("batch", "Batch"), ("x", "Missing"))
    ]
    check = view(
        world, request("Provisioned"), managedResources=managed, podSetUpdates={"nodeSelector": selector}
    )
    annotations = {CONSUMES: "w-grow-1", "autoscaling.x-k8s.io/provisioning-class-name": ATOMIC}
    assert next_step(check, None, NOW).status.pod_set_updates == [
        {"name": name, "annotations": annotations, "nodeSelector": {"batch": "b"}} for name in names
    ]
