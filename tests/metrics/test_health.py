"""The gauges and events for failed cards, and for nodes that take no pods."""

from extender.metrics.health import MISSING_SECONDS
from tests.metrics.replica import Replica, values

GOOD, BAD = {}, {"health": False}


def with_pods_on_the_second_card(**options):
    replica = Replica(**options)
    replica.node("a", [GOOD, GOOD])
    replica.pod("other", "a", (0, 1000, 0))
    for name in ("one", "two"):
        replica.pod(name, "a", (1, 1000, 0))
    assert replica.new_events() == []
    return replica


def failed(replica):
    return values(replica.health.gauges(), "vgpu_extender_failed_card_pods", "device_uuid", "reason")


def healthy(replica):
    return values(replica.health.gauges(), "vgpu_extender_card_healthy", "device_uuid")


def subjects(replica):
    return sorted((subject, reason) for subject, _, reason, _ in replica.new_events())


def test_an_unhealthy_card_warns_its_node_and_its_pods_once_and_then_recovers():
    replica = with_pods_on_the_second_card()
    replica.node("a", [GOOD, BAD])
    said = "Card GPU-a-1 is reported as unhealthy"
    assert sorted(replica.new_events()) == [
        ("Node a", "Warning", "CardUnhealthy", f"{said}; pods affected: 2"),
        ("Pod one", "Warning", "CardUnhealthy", f"{said} on node a"),
        ("Pod two", "Warning", "CardUnhealthy", f"{said} on node a"),
    ]
    assert healthy(replica) == {("GPU-a-0",): 1, ("GPU-a-1",): 0}
    assert failed(replica) == {("GPU-a-1", "unhealthy"): 2}

    replica.node("a", [GOOD, BAD])
    replica.pod("one", "a", (1, 1000, 0), phase="Failed")
    assert replica.new_events() == []
    assert failed(replica) == {("GPU-a-1", "unhealthy"): 1}
    replica.pod("late", "a", (1, 1000, 0))
    assert subjects(replica) == [("Pod late", "CardUnhealthy")]

    replica.node("a", [GOOD, GOOD])
    assert replica.new_events() == [("Node a", "Normal", "CardRecovered", "Card GPU-a-1 is healthy again")]
    assert failed(replica) == {}


def test_a_card_that_vanishes_is_missing_for_a_day_or_while_pods_have_it():
    replica = with_pods_on_the_second_card()
    replica.node("a", [GOOD, GOOD, GOOD])
    assert subjects(replica) == []
    replica.node("a", [GOOD])
    assert subjects(replica) == [(each, "CardMissing") for each in ("Node a", "Pod one", "Pod two")]
    assert failed(replica) == {("GPU-a-1", "missing"): 2, ("GPU-a-2", "missing"): 0}
    replica.now += MISSING_SECONDS
    replica.node("a", [GOOD])
    assert subjects(replica) == []
    assert healthy(replica) == {("GPU-a-0",): 1, ("GPU-a-1",): 0}
    replica.node("a", [GOOD, GOOD])
    assert subjects(replica) == [("Node a", "CardRecovered")]


def test_a_plugin_that_restarts_gives_one_event_each_way_and_warns_no_pod():
    replica = with_pods_on_the_second_card()
    replica.node("a", [GOOD, GOOD], plugin_runs=False)
    assert subjects(replica) == [("Node a", "CardHealthUnknown")]
    assert failed(replica) == {("GPU-a-0", "unknown"): 1, ("GPU-a-1", "unknown"): 2}
    replica.node("a", [GOOD, GOOD])
    assert subjects(replica) == [("Node a", "CardRecovered")]


def test_only_nodes_with_cards_are_reported_as_cordoned_or_not_ready():
    replica = with_pods_on_the_second_card()
    replica.node("plain", [])
    replica.catch_up()
    replica.node("plain", [], cordoned=True, ready="False")
    replica.node("a", [GOOD, GOOD], cordoned=True)
    replica.node("b", [GOOD], ready="Unknown")
    [(subject, _, reason, message)] = replica.new_events()
    assert (subject, reason) == ("Node a", "CardsCordoned")
    assert message.endswith("cards: 2, pods on them: 3")
    unavailable = values(replica.health.gauges(), "vgpu_extender_node_unavailable_cards", "node", "reason")
    assert unavailable == {("a", "cordoned"): 2, ("b", "not_ready"): 1}


def test_a_new_leader_exports_what_had_failed_before_and_repeats_no_event():
    replica = with_pods_on_the_second_card(leading=False)
    replica.node("a", [BAD], cordoned=True)
    replica.leading = True
    assert replica.new_events() == []
    replica.node("a", [BAD], cordoned=True)
    assert replica.new_events() == []
    assert failed(replica) == {("GPU-a-0", "unhealthy"): 1, ("GPU-a-1", "missing"): 2}
