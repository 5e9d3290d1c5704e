"""An exception in filter is that pod's problem alone."""

from contextlib import nullcontext

from extender.placement.placer import Placer
from extender.scheduler.calls import NodesCall
from tests.harness import pod
from tests.worst_cases import filter_calls


def test_a_pod_over_which_filter_fails_is_refused_visibly_and_the_next_is_served(monkeypatch):
    scheduler = filter_calls.Scheduler(0.001, nullcontext)
    with monkeypatch.context() as patched:
        patched.setattr(Placer, "costs", lambda *_: 1 / 0)
        reply = scheduler.handlers.filter(
            NodesCall(filter_calls.stored(pod("bad", gpu=1, gpumem=100)), ["n0", "n1"], None)
        )
    assert not reply["NodeNames"]
    assert [reason.partition(":")[0] for reason in reply["FailedNodes"].values()] == ["SetAside"] * 2
    assert scheduler.world.set_aside.pop()[:3] == ("v1", "Pod", ("ns", "bad"))
    assert scheduler.filter(pod("good", gpu=1, gpumem=100))["NodeNames"]
