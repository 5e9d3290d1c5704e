"""The kubelet still calls Allocate for a pod that was deleted just after its Binding.

If the node lock names another pod by then, the plugin spends that pod's slices, and so on down the queue.
"""

import time
from itertools import chain

import pytest

from extender.kube.resources import PODS
from extender.sandbox import hami
from extender.values.objects import annotations_of
from tests.nodes.builders import container, pod
from tests.nodes.cluster import FIRST
from tests.nodes.release import container_statuses
from tests.nodes.waiting import until


def pods(prefix, count, least_memory):
    """Build pods that each ask for another size, so that a swap shows."""
    return [
        pod(f"{prefix}-{index}", container(gpu=1, gpumem=least_memory + index), node=FIRST)
        for index in range(count)
    ]


def names(objects):
    return [each["metadata"]["name"] for each in objects]


def is_just_bound(pod):
    return "nodeName" in pod["spec"] and annotations_of(pod)[hami.BIND_PHASE] == "allocating"


def is_half_served(pod):
    """Tell whether the plugin has spent the pod's slices, and has yet to free the lock."""
    return is_just_bound(pod) and not any(hami.parse_slots(annotations_of(pod)[hami.NVIDIA.to_allocate]))


@pytest.mark.parametrize(
    ("real_pace", "moment", "count"),
    [(True, is_just_bound, 6), (True, is_half_served, 2), (False, is_just_bound, 6)],
    ids=["before-allocate", "during-allocate", "with-a-fast-plugin"],
)
def test_forced_deletes_while_binding_leave_the_others_their_slices(
    cluster, tenant, real_pace, moment, count
):
    cluster.plugins[FIRST].real_pace = real_pace
    doomed, kept = pods("doomed", count, 501), pods("kept", count, 2001)

    with tenant.force_deleting(names(doomed), when=moment):
        tenant.create_all(chain.from_iterable(zip(doomed, kept, strict=True)))

    tenant.assert_given_as_booked(names(kept))
    assert tenant.locks() == []


def test_forced_deletes_under_a_paused_kubelet_leave_the_others_their_slices(cluster, tenant):
    with cluster.nodes[FIRST].kubelet_paused():
        doomed = tenant.create_all(pods("doomed", 6, 501))
        until(tenant.bound)
        kept = tenant.create_all(pods("kept", 6, 2001))
        for name in doomed:
            tenant.delete(PODS, name, gracePeriodSeconds=0)
        time.sleep(10)  # The length of the outage, in which a scheduler could hand the lock on.

    tenant.assert_given_as_booked(kept)
    assert tenant.locks() == []


def test_a_restarted_kubelet_keeps_its_pods_and_serves_new_ones(cluster, tenant):
    kubelet, plugin = cluster.nodes[FIRST].kubelet, cluster.plugins[FIRST]
    with_init = pod(
        "with-init",
        container(gpu=1, gpumem=1001),
        init=[container("init", seconds=0, gpu=2, gpumem=1002)],
        node=FIRST,
    )
    old = tenant.create_all([*pods("old", 2, 501), with_init])
    before = [container_statuses(each)["main"]["containerID"] for each in tenant.started(old)]
    listings = plugin.listings

    kubelet.stop()
    # The kubelet meets this pod before the plugin is back, and may fail it without a call to Allocate.
    (meanwhile,) = tenant.create_all(pods("meanwhile", 1, 1501))
    until(lambda: meanwhile in tenant.bound())
    kubelet.spawn()
    until(lambda: plugin.listings > listings)
    tenant.settled([meanwhile])
    new = tenant.create_all(pods("new", 3, 2001))

    tenant.assert_given_as_booked([*old, *new])
    assert [container_statuses(each)["main"]["containerID"] for each in tenant.started(old)] == before
