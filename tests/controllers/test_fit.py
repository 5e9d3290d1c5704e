"""Admitted work has a place, and keeps it."""

from extender.kube.resources import CLUSTER_QUEUES, JOBS, PODS, RESOURCE_QUOTAS
from extender.queueing import keys
from tests.controllers.admission import AMPLE, add_flavor, add_queue, pending, start, usage
from tests.controllers.jobs.queues import condition, running_pods, workload_of
from tests.harness import container, job, pod, stays, until
from tests.queueing.objects import CORES, GPU, MEMORY

GATED = {"schedulingGates": [{"name": "example.com/later"}]}


def admit_without_starting(cluster, name, **options):
    """Returns its pod, which another party's gate keeps from the scheduler."""
    cluster.create(job(name, queue="q", spec=GATED, **options))
    return until(lambda: cluster.items(PODS, labelSelector=f"app={name}"))[0]


def ungate(cluster, gated):
    cluster.patch(gated, {"spec": {"schedulingGates": None}})
    return cluster.running(gated)


def test_the_charge_is_what_the_cards_give_and_finished_jobs_stay_free_across_a_restart(cluster):
    cluster.add_node("a", cards=3)
    add_queue(cluster)
    templates = {
        "two": {"containers": [container("a", gpu=1, gpumem=1000), container("b", gpu=1, gpumem=3000)]},
        "whole": {"gpu": 1},
        "half": {"gpu": 1, "gpumem_percentage": 50},
        "uncounted": {"gpumem": 1024},
    }
    for name, template in templates.items():
        cluster.create(job(name, queue="q", **template))
    pods = [running_pods(cluster, name, 1)[0] for name in templates]
    given = sum(mib for each in pods for slices in cluster.slices(each) for _, mib, _ in slices)
    assert given == 4000 + 15360 + 7680 + 1024
    usage(cluster, "q", {("any", GPU): "5", ("any", MEMORY): str(given), ("any", CORES): "100"})

    for each in pods:
        cluster.finish(each)
    usage(cluster, "q", {})
    cluster.extender.restart()
    start(cluster, "later", gpu=3)
    usage(cluster, "q", {("any", GPU): "3", ("any", MEMORY): "46080", ("any", CORES): "300"})


def test_a_job_within_quota_waits_for_a_card_and_a_smaller_one_passes(cluster):
    cluster.add_node("a", cards=2)
    add_queue(cluster)
    for name in ("x", "y"):
        cluster.create(pod(name, gpu=1, gpumem=10360))
        cluster.running(name)
    cluster.create(job("large", queue="q", gpu=1, gpumem=8000))
    pending(cluster, "large", "no GPU has 8000 MiB free now (the most free on one card is 5000 MiB)")
    start(cluster, "small", gpu=1, gpumem=4000)
    cluster.finish("x")
    running_pods(cluster, "large", 1)


def test_of_two_gangs_one_runs_in_full_and_the_other_holds_nothing(cluster):
    cluster.add_node("a", cards=3)
    add_queue(cluster)
    for name in ("first", "second"):
        cluster.create(job(name, queue="q", parallelism=2, gpu=1))
    running_pods(cluster, "first", 2)
    pending(cluster, "second", "room for 1 of 2 pods")
    cluster.create(pod("unqueued", gpu=1))
    cluster.running("unqueued")


def test_a_resource_quota_stops_queued_jobs_until_it_is_lifted(cluster):
    cluster.add_node("a", cards=3)
    add_queue(cluster)
    hard = {"limits.nvidia.com/gpumem": "4000"}
    quota = cluster.create(RESOURCE_QUOTAS, {"metadata": {"name": "cap"}, "spec": {"hard": hard}})
    until(lambda: cluster.get(quota)["status"]["hard"])
    cluster.create(job("pair", queue="q", gpu=2, gpumem=3000))
    cluster.create(job("whole", queue="q", gpu=1))
    for name in ("pair", "whole"):
        pending(cluster, name, "ResourceQuota of its namespace (limits.nvidia.com/gpumem: 4000)")
    cluster.delete(quota)
    for name in ("pair", "whole"):
        running_pods(cluster, name, 1)


def test_a_hold_keeps_unqueued_pods_out_also_across_a_kill(cluster):
    cluster.add_node("a")
    add_queue(cluster)
    gated = admit_without_starting(cluster, "held", gpu=1, gpumem=10000)
    assert [each["node"] for each in workload_of(cluster, "held")["status"]["heldCards"]] == ["a"]
    cluster.create(pod("before", gpu=1, gpumem=10000))
    cluster.unschedulable("before", "CardInsufficientMemory")
    cluster.extender.restart()
    cluster.create(pod("after", gpu=1, gpumem=10000))
    cluster.unschedulable("after", "CardInsufficientMemory")
    assert cluster.slices(ungate(cluster, gated)) == [[("GPU-a-0", 10000, 0)]]


def test_a_hold_moves_when_a_plain_pod_takes_its_cpu(cluster):
    cluster.add_node("a", cpu="4")
    add_queue(cluster)
    gated = admit_without_starting(cluster, "held", gpu=1, cpu=3)
    cluster.add_node("b", cpu="4")
    cluster.create(pod("plain", cpu=3, spec={"nodeSelector": {"kubernetes.io/hostname": "a"}}))
    cluster.running("plain")
    cluster.create(pod("unqueued", gpu=1))
    assert cluster.running("unqueued")["spec"]["nodeName"] == "a"
    assert ungate(cluster, gated)["spec"]["nodeName"] == "b"


def test_a_flavor_without_nodes_is_passed_over_unless_the_pool_is_autoscaled(cluster):
    for name in ("empty", "real"):
        add_flavor(cluster, name, nodeLabels={"pool": name})
    cluster.add_node("a", labels={"pool": "real"})
    add_queue(cluster, quotas={"empty": AMPLE, "real": AMPLE})
    assert start(cluster, "first", gpu=1)["spec"]["nodeSelector"] == {"pool": "real"}
    cluster.create(job("second", queue="q", gpu=1))
    pending(cluster, "second", f'annotate the ClusterQueue with {keys.CHECK_FIT}: "false"')
    stays(lambda: cluster.get(JOBS, "second")["spec"]["suspend"], 0.2)

    cluster.annotate(CLUSTER_QUEUES, "q", {keys.CHECK_FIT: "false"})
    condition(cluster, "second", "Admitted")
    assert "heldCards" not in workload_of(cluster, "second")["status"]
    cluster.add_node("scaled-up", labels={"pool": "empty"})
    running_pods(cluster, "second", 1)
