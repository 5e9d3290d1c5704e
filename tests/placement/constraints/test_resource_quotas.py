"""What Kubernetes' own ResourceQuotas count, and what that means for admission."""

from dataclasses import replace

import pytest

from extender.kube.resources import PRIORITY_CLASSES, RESOURCE_QUOTAS
from extender.placement.constraints.queries import Requesting
from extender.placement.ledger.bookings import Booking
from extender.placement.ledger.entries import PodSetKey
from extender.placement.resource_quotas import read_enforced_limits
from extender.placement.unplaced_pods import PodKind, UnplacedPod, UnplacedPods
from extender.queueing.keys import SUSPENDING_PARENT
from extender.queueing.model.templates import TemplateReader
from extender.values.quantities import parse_amount
from extender.values.quota_use import Creation, PodScopes
from tests.harness import container, pod, until
from tests.placement.cases import DEVICES
from tests.placement.constraints import scenes
from tests.placement.constraints.objects import away_from, term
from tests.placement.constraints.test_admission import PREEMPTS, bind_plain, held, waits, world_of
from tests.queueing.world import key

DEADLINE = {"activeDeadlineSeconds": 600}
HIGH = {"priorityClassName": "quota-high"}
ORDINARY = PodScopes(("NotBestEffort", "NotTerminating"), "")


def of_class(operator, *values):
    expression = {"scopeName": "PriorityClass", "operator": operator, "values": list(values)}
    return {"scopeSelector": {"matchExpressions": [expression]}}


def sized(name="main", *, cpu, sidecar=False, **more):
    built = container(
        name, cpu=cpu, sidecar=sidecar, limits={"memory": "1Gi", "ephemeral-storage": "2Gi"}, **more
    )
    built["resources"]["requests"] = {"cpu": "100m"}
    return built


def limit(world, hard, **scopes):
    world.placer.quotas.set_enforced(key("cap"), read_enforced_limits({"spec": {"hard": hard, **scopes}}))
    world.queues.wake_namespace("ns")


def test_we_count_what_the_api_server_counts(api):
    api.create(PRIORITY_CLASSES, {"metadata": {"name": "quota-high"}, "value": 5})
    preferred = [{"weight": 1, "podAffinityTerm": term("a", namespaceSelector={})}]
    liking = {"affinity": {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}}
    first = [sized("side", cpu=1, sidecar=True), sized("init", cpu=7)]
    templates = [
        pod("idle"),
        pod("slices", containers=[sized(n, cpu=1, gpu=2, gpumem=3000, gpucores=30) for n in "ab"], spec=HIGH),
        pod("phases", containers=[sized(cpu=2)], init=first, spec=DEADLINE | liking),
        pod("whole", containers=[sized(cpu=1)], spec={"resources": {"limits": {"cpu": "16"}}}),
        pod("named", cpu="500m", spec=away_from("a", namespaces=["other"])),
        pod("zero", cpu=0, spec=away_from("a") | DEADLINE),
    ]
    stored = [api.create(each | {"spec": each["spec"] | {"schedulerName": "none"}}) for each in templates]
    compute = dict.fromkeys(("pods", "requests.cpu", "limits.cpu", "limits.memory"), "1Ti")
    rest = ("limits.ephemeral-storage", "requests.nvidia.com/gpumem", "requests.nvidia.com/gpucores")
    scoped = ("Terminating", "NotTerminating", "NotBestEffort", "CrossNamespacePodAffinity")
    classes = [("In", "quota-high"), ("NotIn", "quota-high"), ("Exists",), ("DoesNotExist",)]
    specs = [
        {"hard": compute | dict.fromkeys(rest, "1Ti")},
        {"hard": {"pods": "9"}, "scopes": ["BestEffort"]},
        {"hard": compute, "scopes": ["NotTerminating"], **of_class("NotIn", "quota-high")},
        *({"hard": compute, "scopes": [scope]} for scope in scoped),
        *({"hard": compute, **of_class(*each)} for each in classes),
    ]
    quotas = [
        api.create(RESOURCE_QUOTAS, {"metadata": {"name": f"q{number}"}, "spec": spec})
        for number, spec in enumerate(specs)
    ]
    records = map(scenes.record_of, stored)
    bookings = [
        Booking("", api.namespace, each.request.host, constraints=each.constraints) for each in records
    ]
    for quota in quotas:
        ours = {
            resource: sum(Requesting(api.namespace, resource, scopes).amount(each, {}) for each in bookings)
            for resource, scopes in read_enforced_limits(quota)
        }

        def agrees(quota=quota, ours=ours):
            used = api.get(quota)["status"].get("used", {})
            theirs = {
                name.removeprefix("requests."): parse_amount(name.split(".", 1)[-1], amount)
                for name, amount in used.items()
            }
            assert ours == theirs, quota["spec"]
            return True

        until(agrees, 10)


@pytest.mark.parametrize(
    ("name", "most", "text"),
    [("limits.cpu", "4", "4"), ("requests.nvidia.com/gpumem", "2000", "2k")],
)
def test_limits_and_card_memory_count_as_written_and_victims_give_them_back(name, most, text):
    world, each = world_of({"a1": 8}, preemption=PREEMPTS), [container(cpu=2, gpu=2, gpumem=1000)]
    each[0]["resources"]["requests"] = {"cpu": "100m"}
    limit(world, {name: most})
    world.submit("low", containers=each)
    assert held(world, "low")
    world.submit("equal", pods=2, containers=each)
    assert waits(world, "equal").endswith(f"limits {name} to {text}")
    world.start("urgent", pods=2, priority=9, containers=each)
    assert (world.evictions, world.admitted()) == (["low"], ["urgent"])


@pytest.mark.parametrize(
    ("scopes", "inside", "outside"),
    [
        ({"scopes": ["Terminating"]}, {"spec": DEADLINE}, {}),
        ({"scopes": ["NotTerminating"]}, {}, {"spec": DEADLINE}),
        ({"scopes": ["BestEffort"]}, {"cpu": 0}, {"cpu": 1}),
        ({"scopes": ["NotBestEffort"]}, {"cpu": 1}, {}),
        (
            {"scopes": ["CrossNamespacePodAffinity"]},
            {"spec": away_from("a", namespaces=["b"])},
            {"spec": away_from("a")},
        ),
        (of_class("In", "quota-high"), {"spec": HIGH}, {"spec": {"priorityClassName": "low"}}),
        # Without a dry run, a pod that names no class may still get the default one.
        (of_class("NotIn", "low"), {"spec": HIGH}, {}),
    ],
)
def test_a_scoped_quota_counts_and_stops_only_the_pods_in_its_scope(scopes, inside, outside):
    world = world_of({"a1": 8})
    limit(world, {"pods": "2"}, **scopes)
    bind_plain(world, "resident", "a1", **inside)
    world.submit("too-many", pods=2, gpu=1, **inside)
    world.submit("outside", pods=2, gpu=1, **outside)
    assert "exceeded quota" in waits(world, "too-many")
    world.submit("last", gpu=1, **inside)
    world.decide()
    assert sorted(world.admitted()) == ["last", "outside"]


def test_a_pod_counts_as_its_hold_did_between_filter_and_the_watch():
    world = world_of({"a1": 8})
    limit(world, {"limits.cpu": "2"})
    world.submit("first", gpu=1, cpu=2)
    assert held(world, "first")
    pending = replace(world.unqueued("p", gpu=1, cpu=2), pod_set=PodSetKey(key("first"), "main"))
    constraints = replace(pending.request.constraints, quota_use=None)
    pending = replace(pending, request=pending.request.with_constraints(constraints))
    assert world.engine.scheduler.filter(pending, world.rows(), world.now).taken_over
    world.submit("second", gpu=1, cpu=2)
    assert "exceeded quota" in waits(world, "second")


def test_pods_without_a_node_count_but_never_stop_themselves():
    world = world_of({"a1": 8})
    unplaced = world.placer.quotas.unplaced
    limit(world, {"pods": "1"})
    for name in ("web-0", "web-1"):
        unplaced.set(key(name), UnplacedPod(PodKind(ORDINARY, is_gated=True, is_replica=True), {"pods": 1}))
    world.submit("job", gpu=1)
    assert "exceeded quota" in waits(world, "job")
    replica = {"gpu": 1, "annotations": {SUSPENDING_PARENT: "statefulset"}}
    world.submit("larger", pods=3, **replica)
    assert "(room for 2 of 3 pods): exceeded quota" in waits(world, "larger")
    world.submit("web", pods=2, **replica)
    assert held(world, "web") == ["a1", "a1"]
    world.submit("plain", gpu=1)
    world.objects["plain"]["metadata"]["ownerReferences"] = [{"apiVersion": "v1", "kind": "Pod"}]
    world.publish("plain")
    assert held(world, "plain") == ["a1"]


def test_the_totals_of_unplaced_pods_follow_them_and_leave_out_a_strict_queue():
    unplaced = UnplacedPods()
    for number, is_gated in enumerate((False, False, True)):
        record = UnplacedPod(PodKind(ORDINARY, is_gated), {"pods": 1, "cpu": 10**number})
        assert [unplaced.set(key(f"p{number}"), record) for _ in range(2)] == [True, False]
    (terminating,) = read_enforced_limits({"spec": {"hard": {"cpu": "1"}, "scopes": ["Terminating"]}})
    assert unplaced.use("ns", *terminating, with_replicas=True) == 0
    assert unplaced.use("ns", "cpu", (), with_replicas=True) == 111
    unplaced.has_strict_queue = lambda _: True
    for number, left in enumerate((11, 10, 0)):
        assert unplaced.use("ns", "cpu", (), with_replicas=True) == left
        assert unplaced.set(key(f"p{number}"), None)


def test_a_template_counts_overhead_only_beside_a_limit_and_a_size_as_the_webhook_will_write_it():
    template = pod("p", gpu=1, gpumem="4Gi", cpu=1, spec={"overhead": {"cpu": "250m", "memory": "1Gi"}})
    use = TemplateReader(DEVICES).read(template, "ns").request.constraints.quota_use
    assert dict(use.amounts) == {"limits.cpu": 1250, "nvidia.com/gpu": 1, "nvidia.com/gpumem": 4096}
    assert use.creation is Creation.AFTER_ADMISSION
