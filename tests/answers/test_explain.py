"""The cause that `explain` names. Every figure follows from the cards and quotas of its case."""

import pytest

from extender.answers.explanation import Cause
from extender.values.quantities import CARDS
from tests.answers.asking import A100, cordon, explain, explain_pod, look_from_outside
from tests.queueing.objects import GPU, MEMORY
from tests.queueing.timed_world import PATIENCE, TimedWorld


def two_models():
    """A half-full T4, and two nodes of eight A100s, of which one card on each is taken."""
    world = TimedWorld()
    world.node("t4")
    for name in ("a", "b"):
        world.node(name, [A100 | {"count": 8}], flavor="a100")
    world.queue("q", {"t4": {CARDS: 8}, "a100": {CARDS: 8}})
    world.start("half", gpu=1, gpumem=7680)
    for name in ("a", "b"):
        assert world.schedule(world.unqueued(f"on-{name}", gpu=1), world.rows(name)).placement
    return world


def on(flavor):
    return {"nodeSelector": {"flavor": flavor}}


@pytest.mark.parametrize(
    ("job", "cause", "summary"),
    [
        (
            {"gpu": 1, "gpumem": 100000},
            Cause.NEVER_FITS,
            "no card is that large; the largest that it may use has 81920 MiB.",
        ),
        ({"gpu": 16}, Cause.NEVER_FITS, "no node has 16 that it may use; the most on one node is 8."),
        ({"gpu": 8, "pods": 3}, Cause.NEVER_FITS, "even empty, its nodes have room for 2."),
        ({"gpu": 1, "spec": {"nodeSelector": {"no": "such"}}}, Cause.NEVER_FITS, "No node matches"),
        ({"gpu": 8, "pods": 2}, Cause.ABOVE_QUOTA, "ClusterQueue q can never have more than 8."),
        ({"gpu": 8}, Cause.NO_ROOM, "Needs 8 idle A100 cards on one node; the best node has 7."),
        ({"gpu": 1, "spec": on("t4")}, Cause.NO_ROOM, "Needs 1 idle Tesla T4 card; none is idle."),
        ({"gpu": 1, "gpumem": 8000, "spec": on("t4")}, Cause.NO_ROOM, "on node t4, has 7680 MiB free."),
        ({"gpu": 1, "cpu": 1}, Cause.BLOCKED, "Asks for cpu, for which ClusterQueue q has no quota."),
        ({"gpu": 1, "spec": on("v100")}, Cause.BLOCKED, "No flavor of its queue suits it"),
        ({"gpu": 1, "queue": "typo"}, Cause.BLOCKED, "LocalQueue typo doesn't exist."),
    ],
)
def test_the_first_sentence_names_the_real_cause(job, cause, summary):
    world = two_models()
    world.start("asked", **job)
    explanation = explain(world, "asked")
    assert explanation.cause is cause
    assert summary in explanation.summary


def test_a_pod_is_not_shown_a_card_that_is_too_small_for_it():
    world = two_models()
    assert "the largest that it may use has 81920 MiB" in explain_pod(world, gpu=1, gpumem=100000).summary
    assert "most on a node whose cards would do is 64" in explain_pod(world, gpu=1, cpu=100).summary
    for name in ("a", "b"):
        world.schedule(world.unqueued(f"more-{name}", gpu=7, gpumem=70000), world.rows(name))
    assert "has 11920 MiB free" in explain_pod(world, gpu=1, gpumem=16000).summary


def test_quota_is_the_cause_if_there_is_room_and_says_who_has_to_end():
    world = TimedWorld()
    world.node("a", 4)
    world.queue("q", {"t4": {GPU: 9, MEMORY: 10000}})
    for name, mib in (("small", 1000), ("large", 7000), ("asked", 6000)):
        world.start(name, gpu=1, gpumem=mib)
    explanation = explain(world, "asked")
    assert (
        explanation.summary
        == f"Needs 6000 {MEMORY} of quota in flavor t4; ClusterQueue q uses 8000 of its 10000."
    )
    assert explanation.help[-1] == "It would fit after the end of Workload ns/large."
    assert explain(world, "asked", tenant="other").help[-1].endswith("the end of a job of another namespace.")


def cohort(cards, **own):
    world = TimedWorld()
    world.node("a", cards)
    world.queue("q", {"t4": {CARDS: 2}}, cohortName="all", **own)
    world.queue("other", {"t4": {CARDS: 2}}, cohortName="all")
    return world


@pytest.mark.parametrize(
    ("cards", "others", "asked", "summary"),
    [
        (8, 3, 2, "has 1 free, since other queues of cohort all have borrowed the rest."),
        (8, 2, 3, "has 2 of its own, uses 0, and can get only 2 more."),
        (4, 2, 3, "Needs 3 idle Tesla T4 cards on one node; the best node has 2."),
    ],
)
def test_in_a_cohort_it_tells_lent_quota_from_a_lack_of_cards(cards, others, asked, summary):
    world = cohort(cards)
    world.start("theirs", queue="other", gpu=others)
    world.start("asked", gpu=asked)
    assert explain(world, "asked").summary.endswith(summary)


def test_quota_that_a_strict_head_waits_for_is_kept_from_borrowers():
    world = cohort(8, queueingStrategy="StrictFIFO")
    world.start("theirs", queue="other", gpu=3)
    world.start("head", gpu=2)
    world.start("behind", gpu=1)
    world.start("borrower", queue="other", gpu=1)
    assert world.admitted() == ["theirs"]
    assert "kept for Workload ns/head" in explain(world, "borrower").summary
    assert explain(world, "behind").summary.startswith("Waits behind Workload ns/head")


@pytest.mark.parametrize(("taint", "state"), [("unschedulable", "cordoned"), ("not-ready", "not ready")])
def test_a_gang_whose_node_was_drained_is_told_so(taint, state):
    world = TimedWorld()
    for name in ("a", "b"):
        world.node(name)
    world.queue("q", {"t4": 9})
    world.start("gang", pods=2, gpu=1)
    cordon(world, "b", f"node.kubernetes.io/{taint}")
    world.end_pod(next(uid for uid, each in world.pods.items() if each.booking.node == "b"))
    world.decide()
    world.submit("later", pods=2, gpu=1)
    for explanation in (explain_pod(world, "gang", gpu=1), explain(world, "later")):
        assert explanation.summary == f"Cannot start without node b, which is {state}."
    assert "gang" not in str(explain_pod(world, "gang", gpu=1).help)
    assert explain_pod(world, gpu=1).summary == f"Has no room but on node b, which is {state}."


def test_an_unhealthy_card_is_named_if_it_alone_is_missing():
    world = TimedWorld()
    world.node("a", [{"count": 3}, {"health": False}])
    world.queue("q", {"t4": 9})
    world.start("asked", gpu=4)
    assert explain(world, "asked").summary.endswith("node a has the room, but its card 3 is unhealthy.")
    world.start("wider", gpu=5)
    assert explain(world, "wider").cause is Cause.NEVER_FITS


def test_a_new_replica_waits_for_its_own_old_one_and_not_for_others():
    world = TimedWorld()
    world.node("a", 2)
    world.queue("q", {"t4": 9})
    world.start("old", "unrelated", "new", gpu=1)
    explanation = explain(world, "new", old_replicas=["old"])
    assert explanation.cause is Cause.OWN_OLD_REPLICAS
    assert "maxSurge: 0" in explanation.help[0]
    assert "unrelated" not in str(explanation)
    world.start("larger", gpu=2)
    assert explain(world, "larger", old_replicas=["old"]).cause is Cause.NO_ROOM


@pytest.mark.parametrize("short_of", [(4, 9), (9, 4)], ids=["cards", "quota"])
@pytest.mark.parametrize("from_outside", [False, True])
def test_room_that_is_kept_is_not_taken_for_free(short_of, from_outside):
    world, (cards, quota) = TimedWorld(), short_of
    world.node("a", cards)
    world.queue("q", {"t4": quota})
    world.start("running", gpu=1, limit=100)
    ends_at = world.now + 100
    world.starve(gpu=4)
    world.start("small", gpu=1)
    if from_outside:
        look_from_outside(world)
    small = explain(world, "small")
    assert (
        small.summary == "The free room that it needs is kept for Workload ns/large, which has waited longer."
    )
    assert "activeDeadlineSeconds" in small.help[0]
    assert "large" not in str(explain(world, "small", tenant="other"))
    assert explain(world, "large").free_by == ends_at


def test_a_stored_nomination_goes_when_the_room_is_no_longer_kept():
    world = TimedWorld()
    world.node("a", 2)
    world.queue("q", {"t4": 9})
    world.start("running", gpu=1)
    world.starve(gpu=2)
    assert world.objects["large"]["status"]["nomination"]["reason"] == "Collecting"
    world.finish("running")
    world.run()
    assert world.admitted() == ["large"]
    assert "nomination" not in world.objects["large"]["status"]


@pytest.mark.parametrize(
    ("limits", "cards", "free_after"),
    [
        ([300, 100, 200, None], 1, 100),
        ([300, 100, 200, None], 2, 200),
        ([300, 100, 200, None], 3, 300),
        ([300, 100, 200, None], 4, None),
        ([None] * 4, 1, None),
        ([1, None, None, None], 1, None),  # It is overdue, and so has shown that its limit is not kept.
    ],
)
def test_the_time_comes_from_declared_limits_alone(limits, cards, free_after):
    world = TimedWorld()
    world.node("a", 4)
    world.queue("q", {"t4": 9})
    began = world.now
    for number, limit in enumerate(limits):
        world.start(f"running-{number}", gpu=1, limit=limit)
    world.start("asked", gpu=cards)
    world.pass_time(PATIENCE / 2)
    assert explain(world, "asked").free_by == (free_after and began + free_after)
