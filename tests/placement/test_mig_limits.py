"""The many ways to divide a MIG card neither use up the search's steps nor confuse its refusals."""

import numpy as np

from extender.placement.refusals import Cause
from extender.values.objects import Key
from tests.placement.cases import POLICIES
from tests.placement.mig_cases import A100, CARD_MIB, MigCases, instances_by_layout
from tests.placement.mig_oracle import MigCard, MigNode
from tests.placement.oracle import Container, Pod

CASES = MigCases(None)


def three_cards():
    uuids = [f"GPU-a-{number}" for number in range(3)]
    cards = [MigCard(uuid, A100, CARD_MIB, instances=instances_by_layout(uuid, A100)) for uuid in uuids]
    return CASES.engine_for([MigNode("a", cards)], POLICIES[0])


def test_a_quota_that_cannot_cover_the_instances_leaves_the_steps_to_other_nodes():
    """The pod asks for 20000 MiB, and its instances come to 25600."""
    engine = three_cards()
    engine.placer.quotas.set(Key("limited", "quota"), {"nvidia.com/gpumem": 25000})
    request = CASES.pending(
        Pod("p", [Container(count=3, memory=4000), Container(count=2, memory=4000)])
    ).request
    limited, free = (engine.placer.feasibility(request, np.array([0]), name) for name in ("limited", "free"))
    assert free.fits[0]
    assert not limited.fits[0]
    assert limited.work <= free.work


def test_a_mutex_pod_with_more_instances_than_there_are_cards_is_told_never():
    containers = [Container("init", memory=8000), Container(count=3, memory=4000, cores=100)]
    assert three_cards().scheduler.commit(CASES.pending(Pod("p", containers, mutex=True)), "a").never


def test_a_mutex_pod_is_told_that_it_lacks_idle_cards_and_not_memory():
    scheduler = three_cards().scheduler
    scheduler.commit(CASES.pending(Pod("small", [Container(memory=1000)])), "a")
    pod = Pod("p", [Container(count=3, memory=1000)], mutex=True)
    assert scheduler.commit(CASES.pending(pod), "a").cause is Cause.NO_FREE_SLOT


def test_a_large_init_container_is_tried_before_all_the_ways_to_place_small_ones():
    small = [Container(count=3, memory=1000), Container(count=2, memory=1000)]
    pod = Pod("p", [Container("init", count=3), *small])
    assert three_cards().scheduler.commit(CASES.pending(pod), "a").never
