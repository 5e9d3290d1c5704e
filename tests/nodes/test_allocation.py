"""Every container gets the slices that were booked for it."""

from extender.kube.resources import PODS
from extender.sandbox.pods import ADMISSION_ERROR
from extender.values.conditions import find_condition
from tests.harness import stays
from tests.nodes.builders import container, pod
from tests.nodes.cluster import FIRST
from tests.nodes.plugin.allocator import CARD_MEMORY_MIB
from tests.nodes.waiting import until


def init(name="init", **amounts):
    return container(name, seconds=0, **amounts)


def test_pods_of_every_shape_get_their_slices(tenant):
    # No two containers ask for the same memory, so that a swap shows.
    names = tenant.create_all(
        [
            pod("whole-card", container(gpu=1)),
            pod("slice", container(gpu=1, gpumem=3000, gpucores=30)),
            pod("memory-only", container(gpumem=1001)),
            pod("percentage", container(gpu=1, gpumem_percentage=25)),
            pod("two-cards", container(gpu=2, gpumem=1002, gpucores=20)),
            pod(
                "three-containers",
                container("first", gpu=1, gpumem=1003, gpucores=10),
                container("plain"),
                container("last", gpu=2, gpumem=1004, gpucores=5),
            ),
            pod("plain-init", container(gpu=1, gpumem=1005), init=[init()]),
            pod("larger-init", container(gpu=1, gpumem=1006), init=[init(gpu=1, gpumem=8000)]),
            pod("wider-init", container(gpu=1, gpumem=1007), init=[init(gpu=3, gpumem=1008)]),
            pod("only-init", container(), init=[init(gpu=1, gpumem=1009)]),
            pod(
                "sidecar",
                container(gpu=1, gpumem=1010),
                init=[container("sidecar", sidecar=True, gpu=1, gpumem=1011), init(gpu=1, gpumem=1012)],
            ),
        ]
    )

    tenant.assert_given_as_booked(names)
    sizes = {name: tenant.slices(name)[0][0][1:] for name in ("whole-card", "slice", "percentage")}
    assert sizes == {
        "whole-card": (CARD_MEMORY_MIB, 100),
        "slice": (3000, 30),
        "percentage": (CARD_MEMORY_MIB // 4, 0),
    }
    assert tenant.locks() == []


def test_no_bind_times_out_in_a_queue_of_more_than_30_seconds(cluster, tenant):
    cluster.plugins[FIRST].real_pace = True

    names = tenant.create_all(
        pod(f"burst-{index}", container(gpu=1, gpumem=1001 + index), node=FIRST) for index in range(22)
    )

    tenant.assert_given_as_booked(names)
    assert len(tenant.messages("Scheduled")) == len(names)
    # kube-scheduler starts the message so when a node refuses a pod, and not when a bind fails.
    assert [each for each in tenant.messages("FailedScheduling") if not each.startswith("0/2 nodes")] == []


def test_pods_wait_for_the_slots_that_the_kubelet_keeps_for_init_containers(tenant):
    """The kubelet counts a pod's widest container for life, so nine of these take 36 of the 40 slots."""
    wide = tenant.create_all(
        pod(f"wide-{index}", container(gpu=1, gpumem=101 + index), init=[init(gpu=4, gpumem=100)], node=FIRST)
        for index in range(9)
    )
    tenant.assert_given_as_booked(wide)

    late = tenant.create_all(
        pod(f"late-{index}", container(gpu=1, gpumem=201 + index), node=FIRST) for index in range(6)
    )

    def outcomes():
        pods = tenant.pods()
        return {name: outcome(pods[name]) for name in late}

    until(lambda: "Pending" not in outcomes().values())
    stays(lambda: ADMISSION_ERROR not in outcomes().values(), seconds=2)
    assert sorted(outcomes().values()) == ["Running"] * 4 + ["Unschedulable"] * 2

    tenant.delete(PODS, wide[0])
    tenant.assert_given_as_booked(late)


def outcome(pod):
    scheduled = find_condition(pod, "PodScheduled") or {}
    return pod["status"].get("reason") or scheduled.get("reason") or pod["status"]["phase"]


def test_an_app_stays_on_its_booked_card_when_the_plugin_follows_the_kubelet(cluster, tenant):
    """The kubelet reuses the init container's device for the app, and the plugin then hands out that card."""
    cluster.plugins[FIRST].preferred_allocation = True
    # This leaves room on one card for the app, but not for its init container.
    tenant.create(pod("neighbour", container(gpu=1, gpumem=CARD_MEMORY_MIB - 5000), node=FIRST))
    tenant.assert_given_as_booked(["neighbour"])

    tenant.create(pod("p", container(gpu=1, gpumem=4000), init=[init(gpu=1, gpumem=8000)], node=FIRST))

    tenant.assert_given_as_booked(["p"])
