"""Card-seconds. The expected shares are those in the manual's table of quota in cards."""

import json

import pytest

from extender.devices.vendors.mig_formats import MIG_ALLOCATIONS
from extender.metrics.meters import IDLE_SECONDS, MAX_IDLE, ZERO_SECONDS, Meters
from extender.queueing.keys import POD_SET, WORKLOAD
from tests.metrics.replica import Replica, values

T4 = {"model": "T4", "memory": 15360}
WHOLE = (0, 15360, 100)


def seconds(replica, *labels, for_prometheus=False):
    pieces = replica.accounting.counters(for_prometheus=for_prometheus)
    return values(pieces, "vgpu_extender_card_seconds_total", *labels)


def with_one_whole_card(**options):
    replica = Replica(**options)
    replica.node("a", [T4])
    replica.pod("p", "a", WHOLE)
    return replica


@pytest.mark.parametrize(
    ("slices", "expected"),
    [
        ([WHOLE, (1, 15360, 100)], {("NVIDIA-T4",): 20}),
        ([(0, 7680, 10)], {("NVIDIA-T4",): 5}),
        ([(0, 1024, 30), (1, 1024, 30)], {("NVIDIA-T4",): 6}),
        ([(0, 5120, 0)], {("NVIDIA-T4",): 3.33}),
        ([(0, 0, 30)], {("NVIDIA-T4",): 3}),
        ([(0, 7680, 0), (2, 7680, 0)], {("NVIDIA-T4",): 5, ("NVIDIA-A10",): 2.5}),
        pytest.param([(0, 99999, 900)], {("NVIDIA-T4",): 10}, id="more than the card"),
        pytest.param([(7, 1000, 0)], {}, id="no such card"),
    ],
)
def test_a_slice_counts_the_larger_of_its_shares_of_memory_and_cores(slices, expected):
    replica = Replica()
    replica.node("a", [T4, T4, {"model": "A10", "memory": 30720}])
    replica.pod("p", "a", *slices)
    replica.wait(10)
    assert seconds(replica, "model") == expected


def test_cards_under_the_vendors_own_plugin_count_whole_and_seven_small_instances_as_one():
    replica = Replica()
    replica.node("plain", [T4 | {"count": 4}], "nvidia")
    replica.pod("p", "plain", gpu=3)
    replica.node("mig", [{}], "mig")
    for start in range(7):
        place = {"profile": "1g.5gb", "placement": {"start": start, "size": 1}}
        records = json.dumps([{"containerIndex": 0, "deviceIndex": 0, "gpuUUID": "GPU-mig-0", **place}])
        replica.pod(f"i{start}", "mig", (0, 5120, 15), annotations={MIG_ALLOCATIONS: records})
    replica.wait(10)
    assert sorted(seconds(replica, "model").values()) == [9.94, 30]  # An instance is 142m.


def test_a_pod_that_lives_between_two_scrapes_counts_exactly():
    replica = with_one_whole_card()
    replica.now += 0.25
    replica.pod("p", "a", WHOLE, phase="Succeeded")
    replica.wait(60)
    assert seconds(replica, "namespace", "local_queue", "cluster_queue") == {("lab", "", ""): 0.25}


def test_a_pod_that_is_listed_before_its_node_and_its_workload_gets_its_model_and_queues():
    replica = Replica(leading=False)
    replica.pod("p", "a", WHOLE, labels={POD_SET: "main"}, annotations={WORKLOAD: "w"})
    replica.wait(1)
    replica.node("a", [T4])
    replica.workload("w", "local", "shared")
    replica.wait(1)
    replica.leading = True
    replica.wait(10)
    replica.workload("w", "other", "other")  # The pod is from the earlier admission.
    replica.node("a", [T4, T4])
    replica.wait(10)
    assert seconds(replica, "local_queue", "cluster_queue", "model") == {("local", "shared", "NVIDIA-T4"): 20}


def test_only_the_time_of_leading_counts_and_a_former_leader_keeps_its_total():
    replica = with_one_whole_card(leading=False)
    replica.wait(100)
    assert seconds(replica) == {}
    for leading, total in ((True, 10), (False, 10), (True, 20)):
        replica.leading = leading
        replica.wait(10)
        assert seconds(replica) == {(): total}


def test_a_frozen_leader_does_not_count_the_time_that_its_successor_has_counted():
    replica = with_one_whole_card()
    replica.now += 600
    assert seconds(replica)[()] < 2


def test_prometheus_first_sees_zero_however_late_it_comes_and_others_see_the_total():
    replica = with_one_whole_card()
    replica.wait(300)
    assert seconds(replica) == {(): 300}
    for _ in range(2):  # as each of a pair of servers
        assert seconds(replica, for_prometheus=True) == {(): 0}
        replica.wait(ZERO_SECONDS // 2)
    assert seconds(replica, for_prometheus=True) == {(): 300 + ZERO_SECONDS}


def test_series_go_once_they_are_idle_for_long_or_too_many_and_come_back_from_zero():
    now = 0.0
    meters = Meters(lambda: True, lambda: now)
    meters.change_rate("busy", 1)
    for team in range(MAX_IDLE + 2):
        meters.change_rate(team, 1)
        now += 0.5
        meters.change_rate(team, -1)
    assert dict(meters.totals(for_prometheus=True)).keys() == {"busy", *range(2, MAX_IDLE + 2)}
    now += IDLE_SECONDS + 1
    meters.tick()
    meters.change_rate(2, 1)
    now += 1
    totals = dict(meters.totals(for_prometheus=True))
    assert totals.keys() == {"busy", 2}
    assert totals["busy"] > totals[2] == 0
