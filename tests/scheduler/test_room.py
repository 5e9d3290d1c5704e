"""Room is charged while it is used, and comes back, to those who wait, whatever goes wrong."""

from concurrent.futures import ThreadPoolExecutor

from extender.kube.resources import NODES, PODS
from extender.sandbox import keys
from tests.harness import container, pod, stays, until
from tests.scheduler.calls import bind, filter_, has_room, known_node, lock_of, unscheduled


def test_sidecars_are_charged_and_containers_are_placed_in_any_order(cluster):
    cluster.add_node("a")
    cluster.create(pod("p", init=[container("side", sidecar=True, gpu=1, gpumem=6000)], gpu=1, gpumem=6000))
    cluster.running("p")
    assert [has_room(cluster, "a", gpu=1, gpumem=size) for size in (3360, 3361)] == [True, False]

    cluster.add_node("b", cards=[{"memory": 12000}, {"memory": 5000}])
    pair = [container("small", gpu=1, gpumem=4000), container("large", gpu=1, gpumem=12000)]
    cluster.create(pod("q", containers=pair))
    assert cluster.slices(cluster.running("q")) == [[("GPU-b-1", 4000, 0)], [("GPU-b-0", 12000, 0)]]


def test_a_waiting_pod_starts_when_the_holder_finishes_or_is_deleted(cluster):
    cluster.add_node("a")
    holder = cluster.running(cluster.create(pod("first", gpu=1)))
    for name, end in (("second", cluster.finish), ("third", cluster.delete)):
        cluster.unschedulable(cluster.create(pod(name, gpu=1)), "free now")
        end(holder)
        holder = cluster.running(name)


def test_a_waiting_pod_is_woken_when_we_hear_last_of_a_deletion_or_miss_it(cluster):
    proxy = cluster.proxy()
    cluster.extender.restart(kubeconfig=proxy.kubeconfig)
    cluster.add_node("a")
    holder = cluster.running(cluster.create(pod("first", gpu=1)))
    for name, lose_touch in (("second", proxy.pause), ("third", proxy.cut)):
        cluster.unschedulable(cluster.create(pod(name, gpu=1)), "free now")
        lose_touch()
        cluster.delete(holder, gracePeriodSeconds=0)
        # kube-scheduler's own retry comes now, and meets our stale ledger.
        stays(lambda: not has_room(cluster, "a", gpu=1), 1.2)
        proxy.resume()
        holder = cluster.running(name)
        assert "vgpu-extender/touched" in holder["metadata"]["annotations"]


def test_a_hold_that_expires_wakes_the_pod_that_it_kept_out(cluster):
    known_node(cluster, "a")
    assert filter_(cluster, unscheduled(cluster, "never-bound", gpu=1), "a")["NodeNames"] == ["a"]
    cluster.unschedulable(cluster.create(pod("p", gpu=1)), "free now")
    cluster.running("p")


def test_a_binding_that_fails_gives_back_the_room_and_the_lock(cluster):
    known_node(cluster, "a")
    gated = unscheduled(cluster, "p", gpu=1, spec={"schedulingGates": [{"name": "example.com/gate"}]})
    filter_(cluster, gated, "a")
    assert not has_room(cluster, "a", gpu=1)
    assert "schedulingGates" in bind(cluster, gated, "a")
    assert has_room(cluster, "a", gpu=1)
    assert not lock_of(cluster, "a")


def test_of_two_binds_for_one_card_one_wins_and_repeating_it_is_harmless(cluster):
    known_node(cluster, "a")
    rivals = [unscheduled(cluster, name, gpu=1) for name in ("p", "q")]
    with ThreadPoolExecutor() as pool:
        errors = list(pool.map(lambda rival: bind(cluster, rival, "a"), rivals))
    winner = cluster.running(rivals[errors.index("")])
    assert "no longer fits" in max(errors)
    assert not bind(cluster, winner, "a")
    assert "already bound to a" in bind(cluster, winner, "b")
    assert not has_room(cluster, "a", gpu=1, gpumem=1)


def test_a_pod_whose_allocation_cannot_be_read_blocks_its_nodes_cards_and_is_reported(cluster):
    known_node(cluster, "a", cards=2)
    annotations = {keys.ADMITTED: "true", "hami.io/vgpu-devices-allocated": "GPU-a-0;NVIDIA"}
    old = unscheduled(cluster, "old", gpu=1, gpumem=100, annotations=annotations, spec={"nodeName": "a"})
    until(lambda: "UnreadableAllocation" in {event["reason"] for event in cluster.events("old")})
    cluster.unschedulable(cluster.create(pod("p", gpu=1, gpumem=100)), "allocation cannot be read")
    cluster.delete(old)
    cluster.running("p")


def test_a_burst_survives_kill_9(cluster):
    cluster.add_node("a", cards=2, allocate_seconds=0.1)
    for n in range(14):
        cluster.create(pod(f"p{n}", gpu=1, gpumem=3000))

    def running():
        return [each for each in cluster.items(PODS) if each["status"]["phase"] == "Running"]

    until(lambda: lock_of(cluster, "a"))
    assert len(running()) < 10
    cluster.extender.restart()
    until(lambda: len(running()) == 10)
    for each in cluster.items(PODS):
        if "nodeName" not in each["spec"]:
            cluster.unschedulable(each, "no GPU has 3000 MiB free now")
    assert [has_room(cluster, "a", gpu=2, gpumem=size) for size in (360, 361)] == [True, False]


def test_pods_wait_for_the_units_that_the_kubelet_keeps_for_finished_init_containers(cluster):
    cluster.add_node("a", cards=4)  # 40 units
    for n in range(9):
        cluster.create(pod(f"wide-{n}", init=[container("init", gpu=4, gpumem=100)], gpu=1, gpumem=100))
    for n in range(9):
        cluster.running(f"wide-{n}")
    for n in range(4):
        cluster.running(cluster.create(pod(f"late-{n}", gpu=1, gpumem=100)))
    for n in (4, 5):
        cluster.unschedulable(cluster.create(pod(f"late-{n}", gpu=1, gpumem=100)), "too few slots left")

    cluster.finish("wide-0")
    assert all(cluster.running(f"late-{n}") for n in (4, 5))


def test_an_init_container_and_its_app_get_the_same_card(cluster):
    """The app alone would go to the card that is nearly full."""
    cluster.add_node("a", cards=2, annotations={keys.PREFERRED_ALLOCATION: ""})
    cluster.running(cluster.create(pod("first", gpu=1, gpumem=10000)))
    cluster.create(pod("p", init=[container("init", gpu=1, gpumem=8000)], gpu=1, gpumem=4000))
    assert cluster.slices(cluster.running("p")) == [[("GPU-a-1", 8000, 0)], [("GPU-a-1", 4000, 0)]]


def test_a_node_with_hamis_plugin_is_waited_for_whatever_its_labels(cluster):
    cluster.add_node("a", kind="nvidia", cards=4)  # It looks like four whole cards, but is one card's slots.
    labels = {"app.kubernetes.io/component": "hami-device-plugin"}
    plugin = pod("plugin", labels=labels, spec={"nodeName": "a"})
    cluster.running(cluster.create(plugin))  # A tenant's pod proves nothing.
    until(lambda: has_room(cluster, "a", gpu=1))
    plugin["metadata"]["namespace"] = "kube-system"
    cluster.running(cluster.create(plugin))
    until(lambda: not has_room(cluster, "a", gpu=1))
    cluster.unschedulable(cluster.create(pod("p", gpu=1)), "node unregistered")

    cluster.annotate(NODES, "a", {"hami.io/node-nvidia-register": "GPU-a-0,4,15360,100,NVIDIA-T4,0,true:"})
    assert cluster.slices(cluster.running("p")) == [[("GPU-a-0", 15360, 100)]]
