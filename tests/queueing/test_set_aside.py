"""A Workload over which our own code fails, or works for too long, is set aside. The others go on."""

import pytest

from extender.placement.search.repair import HoldRepair
from extender.queueing.admission import judge
from extender.queueing.admission.commit import fit
from extender.queueing.admission.nominator import Nominator
from extender.queueing.manager import SET_ASIDE_SECONDS
from tests.queueing.objects import GPU, MEMORY
from tests.queueing.world import World, key


@pytest.fixture
def world():
    world = World()
    world.expects_failures = True
    world.node("a", 2)
    world.queue("q", {"t4": {GPU: 99, MEMORY: 10**6}}, queueingStrategy="StrictFIFO")
    return world


def fail_once(monkeypatch, owner, name):
    def fail(*_):
        monkeypatch.undo()
        raise ZeroDivisionError

    monkeypatch.setattr(owner, name, fail)


@pytest.mark.parametrize(
    ("owner", "name"), [(Nominator, "nominate"), (fit, "encode_held_cards")], ids=["judging", "committing"]
)
def test_a_failure_costs_only_that_workload_and_only_for_a_while(world, monkeypatch, owner, name):
    fail_once(monkeypatch, owner, name)
    world.start("bad", "good", gpu=1)
    assert world.admitted() == ["good"]
    assert len(world.ledger.entries) == 1
    assert world.condition("bad", "QuotaReserved") == ("False", "SetAside")
    assert "ZeroDivisionError" in world.message("bad")
    assert [(notice.kind, notice.key) for notice in world.set_aside] == [("Workload", key("bad"))]

    world.wait(SET_ASIDE_SECONDS - 1)
    world.run()
    assert world.admitted() == ["good"]
    world.wait(1)
    world.run()
    assert world.admitted() == ["bad", "good"]


def test_an_edit_has_it_tried_again_at_once(world, monkeypatch):
    fail_once(monkeypatch, Nominator, "nominate")
    world.start("bad", gpu=1)
    world.objects["bad"]["metadata"]["generation"] = 2
    world.publish("bad")
    world.run()
    assert world.admitted() == ["bad"]


def test_a_failure_over_the_holds_of_an_admitted_workload_leaves_it_admitted(world, monkeypatch):
    world.submit("w", gpu=1)
    world.decide()
    fail_once(monkeypatch, HoldRepair, "_place_one")
    world.node("b", 2)
    world.engine.holds.remove(next(iter(world.ledger.entries)))
    world.run()
    assert [notice.key for notice in world.set_aside] == [key("w")]
    assert len(world.pods_of("w")) == 1


def test_a_search_that_uses_up_its_budget_names_the_limit(world, monkeypatch):
    for name, units in (("BASE_WORK", 60), ("WORK_PER_POD", 0), ("WORK_PER_BOOKING", 0)):
        monkeypatch.setattr(judge, name, units)
    world.start("large", pods=20, gpu=1, gpumem=100)
    world.start("small", gpu=1)
    assert world.admitted() == ["small"]
    assert world.condition("large", "QuotaReserved") == ("False", "SearchLimit")
    assert "its limit of 60 units of work" in world.message("large")
