"""A call with many nodes is answered before its winner is chosen. Anything may happen in between."""

import asyncio
from contextlib import nullcontext

import orjson
import pytest

from extender.placement.placer import Placer
from extender.scheduler.calls import SMALL_CALL, NodesCall, read_long_call
from tests.harness import pod
from tests.worst_cases.filter_calls import Scheduler, stored

NAMES = ["n0", "n1", *(f"unknown-{number}" for number in range(SMALL_CALL))]


@pytest.fixture
def scheduler():
    return Scheduler(0.001, nullcontext)


def assumed_node(scheduler, name, meanwhile=lambda: None):
    async def call():
        reply = scheduler.handlers.filter(NodesCall(stored(pod(name, gpu=1, gpumem=100)), NAMES, None))
        assert reply["NodeNames"] == ["n0", "n1"]
        meanwhile()
        await asyncio.sleep(0)

    asyncio.run(call())
    entry = scheduler.world.engine.pods.entry(name)
    return entry and entry.booking.node


@pytest.mark.parametrize(("gone", "expected"), [(["n0"], "n1"), (["n1"], "n0"), (["n0", "n1"], None)])
def test_a_pod_is_not_assumed_on_a_node_that_went_after_the_reply(scheduler, gone, expected):
    def remove_nodes():
        for name in gone:
            scheduler.world.ledger.remove_node(name)

    assert assumed_node(scheduler, "p", remove_nodes) == expected
    assert not scheduler.world.set_aside


def test_a_failure_after_the_reply_is_reported_and_the_next_pod_is_served(scheduler, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(Placer, "costs", lambda *_: 1 / 0)
        assert assumed_node(scheduler, "bad") is None
    assert scheduler.world.set_aside.pop()[:3] == ("v1", "Pod", ("ns", "bad"))
    assert assumed_node(scheduler, "good") in ("n0", "n1")


def body(obj, names=NAMES, **more):
    """Encode a call with its keys in kube-scheduler's order."""
    return orjson.dumps({"Pod": obj, "Nodes": None, "NodeNames": names, **more})


PREFERS = {"topologySpreadConstraints": [{"topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}]}


@pytest.mark.parametrize(
    ("spec", "gone", "is_answered"), [({}, [], True), ({}, ["n0", "n1"], False), (PREFERS, [], False)]
)
async def test_prioritize_skips_the_names_only_if_the_winner_is_all_it_would_give(
    scheduler, spec, gone, is_answered
):
    obj = stored(pod("p", gpu=1, gpumem=100, spec=spec))
    scheduler.handlers.filter(NodesCall(obj, NAMES, None))
    await asyncio.sleep(0)
    winner = scheduler.world.engine.pods.entry("p").booking.node
    # Names that only begin or end like the winner's must not pass for it.
    names = [*(name for name in NAMES if name not in gone), f"{winner}-b", f"a-{winner}"]
    answer = scheduler.handlers.prioritize_without_names(read_long_call(body(obj, names)))
    assert answer == ([{"Host": winner, "Score": 10}] if is_answered else None)


@pytest.mark.parametrize(
    "encoded",
    [
        body(pod("p"), NAMES[:SMALL_CALL]),
        body(pod("p"), More=["n"]),
        body(pod("p") | {"NodeNames": NAMES}, names=None),
        orjson.dumps({"NodeNames": None, "Pod": pod("p") | {"NodeNames": NAMES}})[:-1],
        body(pod("p"))[1:],
        orjson.dumps({"NodeNames": NAMES, "Pod": pod("p")}),
    ],
    ids=["short", "list after", "key in pod", "key in pod, cut short", "not JSON", "other order"],
)
def test_a_call_that_does_not_end_with_many_names_is_left_to_be_decoded_whole(encoded):
    assert read_long_call(encoded) is None
