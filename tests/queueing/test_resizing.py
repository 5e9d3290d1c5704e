"""Admitted Workloads that grow and shrink."""

from extender.queueing.entries import Setback
from extender.queueing.model.phases import Phase
from extender.values.conditions import find_condition
from tests.queueing.objects import GPU
from tests.queueing.world import World, key


def world_with(cards, quota, pods=2, **spec):
    world = World()
    world.node("a", cards)
    world.queue("q", {"t4": quota}, **spec)
    world.start("web", pods=pods, gpu=1, priority=5)
    return world


def admitted(world, name="web"):
    assignment = world.assignment(name)
    return assignment["count"], assignment["resourceUsage"][GPU]


def why_new_pods_wait(world):
    found = find_condition(world.objects["web"], "ScaleUpPending")
    return found and found["message"]


def test_new_pods_get_quota_and_holds_while_the_old_ones_stay():
    world = world_with(4, 4)
    before = world.cards_of("web")
    world.resize("web", 4)
    world.decide()
    assert (admitted(world), why_new_pods_wait(world)) == ((4, "4"), None)
    for _ in range(2):
        assert not world.schedule(world.unqueued("other", gpu=1), world.rows()).placement
        world.restart()
    world.bind("web")
    assert set(before) < set(world.cards_of("web"))


def test_new_pods_wait_for_quota_and_count_as_pending():
    world = world_with(4, 2)
    world.resize("web", 3)
    world.run()
    assert admitted(world) == (2, "2")
    assert "insufficient unused quota" in why_new_pods_wait(world)
    assert world.queues.waiting[key("q")] == 1
    world.queue("q", {"t4": 3})
    world.run()
    assert (admitted(world), why_new_pods_wait(world), world.queues.waiting[key("q")]) == ((3, "3"), None, 0)


def test_new_pods_wait_for_cards_of_the_flavor_that_it_has():
    world = world_with(2, 9)
    world.node("b", 4, "a100")
    world.queue("q", {"t4": 9, "a100": 9})
    world.resize("web", 3)
    world.run()
    assert "insufficient free cards in flavor t4" in why_new_pods_wait(world)
    world.resize("web", 2)
    world.run()
    assert (why_new_pods_wait(world), len(world.queues.entries)) == (None, 1)


def test_what_a_shrinking_frees_goes_to_others_and_must_be_queued_for_again():
    world = world_with(3, 3, pods=3)
    world.start("other", gpu=1)
    world.resize("web", 2)
    world.run()
    assert (admitted(world), world.admitted()) == ((2, "2"), ["web", "other"])
    world.resize("web", 3)
    world.run()
    assert admitted(world) == (2, "2")


def test_it_grows_again_from_no_pods():
    world = world_with(2, 2)
    world.resize("web", 0)
    world.run()
    assert admitted(world) == (0, "0")
    world.resize("web", 2)
    world.run()
    assert admitted(world) == (2, "2")


def test_new_pods_queue_behind_those_that_were_waiting_also_after_a_restart():
    world = world_with(3, 3)
    world.start("running", "earlier", gpu=1, priority=5)
    world.wait(5)
    world.resize("web", 3)
    world.run()
    world.wait(5)
    world.start("later", gpu=1, priority=5)
    world.restart()
    for ending, pods in (("running", 2), ("earlier", 3)):
        world.finish(ending)
        world.run()
        assert admitted(world)[0] == pods
    assert world.admitted() == ["web"]


def test_new_pods_preempt_others_but_never_their_own_workload():
    world = world_with(3, 3, preemption={"withinClusterQueue": "LowerOrNewerEqualPriority"})
    world.start("low", gpu=1)
    world.resize("web", 4)
    world.run()
    assert world.evictions == []
    world.resize("web", 3)
    world.run()
    world.decide()
    assert (admitted(world), world.preemptor_of) == ((3, "3"), {"low": "web"})


def test_an_eviction_ends_the_wait_and_the_whole_size_is_queued():
    world = world_with(3, 2, preemption={"withinClusterQueue": "LowerPriority"})
    world.resize("web", 3)
    world.start("urgent", gpu=1, priority=9)
    assert (world.admitted(), why_new_pods_wait(world)) == (["urgent"], None)
    world.finish("urgent")
    world.queue("q", {"t4": 3})
    world.run()
    assert admitted(world) == (3, "3")


def test_a_growth_that_cannot_be_stored_gives_its_room_back_for_a_while():
    world = world_with(3, 3)
    world.resize("web", 3)
    while world.advance():
        pass
    world.queues.undo_growth(key("web"), Setback("Pending", "refused", world.now + 30))
    world.decide()
    world.write("web")
    assert (len(world.ledger.entries), why_new_pods_wait(world)) == (2, "1 new pod(s) wait: refused")
    world.wait(31)
    world.decide()
    assert admitted(world) == (3, "3")


def test_new_pods_wait_while_their_flavor_is_gone():
    world = world_with(3, 3)
    world.queue("q", {"a100": 3})
    world.queues.set_flavor("t4", None)
    world.resize("web", 3)
    world.decide()
    world.write("web")
    assert "ResourceFlavor t4 no longer exists" in why_new_pods_wait(world)


def test_a_growth_that_an_earlier_leader_stores_late_cannot_pass_the_quota():
    world = world_with(4, 3)
    world.start("other", gpu=1)
    world.resize("web", 3)
    world.restart()
    world.assignment("web").update(count=3, resourceUsage={GPU: "3"})
    world.publish("web")
    world.drive(world.engine.judge_late_admissions(lambda _: ()))
    assert world.queues.entries[key("web")].phase is Phase.EVICTING
