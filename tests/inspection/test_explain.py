"""`status` and `explain` on a cluster with running, waiting and hopeless work."""

import re

import orjson

from extender.kube.resources import NODES, PODS, WORKLOADS
from tests.controllers.jobs.queues import condition, running_pods, set_active, workload_of
from tests.harness import job, pod, stateful_set, until
from tests.inspection.commands import MEMORY, add_queue, explain, run


def account(api, name, resources):
    """The kubeconfig of someone who can read only these, in the test's namespace."""
    api.kubectl("create", "role", name, "--verb=get,list", f"--resource={resources}")
    api.kubectl("create", "rolebinding", name, f"--role={name}", f"--serviceaccount={api.namespace}:{name}")
    return api.kubeconfig_for(name)


def test_waiting_work_is_told_its_place_its_shortage_and_what_must_finish(cluster):
    ns = cluster.namespace
    cluster.add_node("a", cards=1, memory=16000)
    add_queue(cluster, "q", 10000)
    add_queue(cluster, "roomy", 100000)
    cluster.create(job("small", queue="q", gpu=1, gpumem=1000))
    cluster.create(job("large", queue="q", gpu=1, gpumem=7000))
    running_pods(cluster, "small", 1)
    [large] = running_pods(cluster, "large", 1)
    cluster.running(cluster.create(pod("plain", gpu=1, gpumem=5000, gpucores=30)))
    for name, queue, size in (("first", "q", 9000), ("second", "q", 6000), ("huge", "roomy", 20000)):
        cluster.create(job(name, queue=queue, gpu=1, gpumem=size))
        condition(cluster, name, "QuotaReserved", "False")
    cluster.create(pod("late", gpu=1, gpumem=10000))
    cluster.unschedulable("late")
    name_of = {name: f"{ns}/{workload_of(cluster, name)['metadata']['name']}" for name in ("first", "large")}
    for name in ("small", "large"):  # the last writes of the server, which must not count as the commands'
        condition(cluster, name, "PodsReady")
    versions = [each["metadata"]["resourceVersion"] for each in cluster.items(WORKLOADS)]

    second = explain(cluster, "second")
    assert second["Place"].startswith("2 of 2 in ClusterQueue q")
    assert second["Place"].endswith(f"behind Workload {name_of['first']}")
    assert (
        second["Quota"]
        == f"{MEMORY} in any: needs 6000, 2000 free, 4000 short (the queue uses 8000 of 10000)"
    )
    assert "the closest, on node a, has 3000 MiB free" in second["help"]
    assert second["help"].endswith(f"after the end of Workload {name_of['large']}.")
    printed = run(cluster.kubeconfig, "explain", f"{ns}/second")
    assert printed.startswith(
        f"Needs 6000 {MEMORY} of quota in flavor any; ClusterQueue q uses 8000 of its 10000."
    )

    huge = explain(cluster, "huge")
    assert (huge["cause"], huge["help"]) == ("NeverFits", "Ask for at most 16000 MiB of each card.")

    late = explain(cluster, "late")
    assert late["summary"].endswith("has 3000 MiB free.")
    assert late["help"].endswith(f"pod {ns}/{large['metadata']['name']}.")

    running = explain(cluster, large["metadata"]["name"])
    assert running["State"] == "admitted by ClusterQueue q"
    assert "7000 MiB and 0 cores of GPU-a-0" in running["Placed"]

    reader = explain(cluster, "second", account(cluster, "reader", "workloads.kueue.x-k8s.io"))
    assert "4k more needed" in reader["summary"]
    assert "vgpu-extender-tenant" in reader["Note"]
    pods_only = account(cluster, "pods-only", "pods")
    assert "no GPU has 10000 MiB free now" in explain(cluster, "late", pods_only)["Last attempt"]
    assert "forbidden" in run(pods_only, "status", code=1)

    status = orjson.loads(run(cluster.kubeconfig, "status", "--json"))
    [card] = status["nodes"][0]["cards"]
    assert (card["memoryMiB"], card["cores"]["used"]) == ({"used": 13000, "total": 16000}, 30)
    assert sorted(each["memoryMiB"] for each in card["slices"]) == [1000, 5000, 7000]
    queue = status["clusterQueues"][0]
    assert queue["quotas"][1] == {"flavor": "any", "resource": MEMORY, "used": 8000, "nominal": 10000}
    assert (queue["admitted"], queue["waiting"][0]["workload"]) == (2, name_of["first"])
    assert status["unschedulablePods"] == [f"{ns}/late"]
    text = run(cluster.kubeconfig, "status", "--all")
    assert re.search(r"  0 █+▓+█+·{4} +13000/16000 MiB", text)
    assert "ClusterQueue q: 2 admitted, 2 waiting" in text
    assert versions == [each["metadata"]["resourceVersion"] for each in cluster.items(WORKLOADS)]


def test_work_that_is_blocked_by_something_other_than_room(cluster):
    cluster.add_node("a", cards=1, memory=16000)
    add_queue(cluster, "strict", 4000, queueingStrategy="StrictFIFO")
    gated = {"schedulingGates": [{"name": "example.com/wait"}]}
    cluster.create(job("gated", queue="strict", gpu=1, gpumem=500, spec=gated))
    condition(cluster, "gated", "Admitted")
    for name, queue, size in (("head", "strict", 4000), ("tail", "strict", 100), ("lost", "nowhere", 100)):
        cluster.create(job(name, queue=queue, gpu=1, gpumem=size))
        workload_of(cluster, name)
    cluster.create(pod("picky", gpu=1, spec={"nodeSelector": {"no": "such"}}))

    assert "StrictFIFO" in explain(cluster, "tail")["summary"]
    assert explain(cluster, "lost")["summary"] == "LocalQueue nowhere doesn't exist."
    assert explain(cluster, "picky")["summary"].startswith("No node matches")
    until(lambda: "by the scheduling gate example.com/wait" in explain(cluster, "gated")["summary"])
    set_active(cluster, "lost", False)
    assert explain(cluster, "lost")["summary"] == "Is deactivated."
    assert re.search(r"░ held for \S+gated\S+  500 MiB", run(cluster.kubeconfig, "status", "--node=a"))
    assert "found no job, pod or Workload" in run(cluster.kubeconfig, "explain", "default/none", code=1)
    assert "NAMESPACE/NAME" in run(cluster.kubeconfig, "explain", "a/b/c", code=2)
    assert "no kind that" in run(cluster.kubeconfig, "explain", "service", "none", code=1)


def test_a_drained_gang_a_stateful_set_and_an_unhealthy_card_under_a_pod(cluster):
    for name in "ab":
        cluster.add_node(name, memory=16000)
    add_queue(cluster, "q", 100000)
    cluster.create(job("gang", parallelism=2, queue="q", gpu=1))
    pods = {each["spec"]["nodeName"]: each["metadata"]["name"] for each in running_pods(cluster, "gang", 2)}
    cluster.create(stateful_set("db", queue="q", gpu=1, gpumem=20000))
    condition(cluster, "db", "QuotaReserved", "False")
    assert "no card is that large" in explain(cluster, "db")["summary"]
    assert explain(cluster, "sts/db")["kind"] == "StatefulSet"

    cluster.kubectl("cordon", "b")
    cluster.delete(PODS, pods["b"])  # `kubectl drain` would wait ten seconds for the Job's finalizer.
    until(lambda: explain(cluster, "job gang")["summary"].endswith("without node b, which is cordoned."))
    register = "hami.io/node-nvidia-register"
    [card] = orjson.loads(cluster.get(NODES, "a")["metadata"]["annotations"][register])
    cluster.annotate(NODES, "a", {register: orjson.dumps([card | {"health": False}]).decode()})
    text = run(cluster.kubeconfig, "status")
    assert f"node a, card 0: unhealthy, under pod {cluster.namespace}/{pods['a']}" in text
    assert "node b is cordoned" in text
