"""Random histories on MIG, Ascend and Moore Threads, checked at every step against the oracle."""

import random
from collections import Counter

import pytest

from extender.devices.allocations import ContainerSlices, Slice
from extender.placement.ledger.bookings import Placement
from extender.placement.refusals import Cause
from extender.placement.search.replacements import same_cards
from extender.values.requests import ContainerPhase
from tests.placement import oracle
from tests.placement.mig_cases import MigCases
from tests.placement.mig_oracle import MigNode, plain_slice
from tests.placement.oracle import Container, Pod
from tests.placement.vendor_cases import AscendCases, MooreThreadsCases
from tests.placement.world import STEPS, Resident, World


class VendorWorld(World):
    """Counts the kinds of placement and refusal that it sees."""

    weights = STEPS | {"find_a_plain_slice": 0.5}

    def find_a_plain_slice(self):
        """A pod from before a card was put in MIG mode turns out to be on it."""
        nodes, used = [node for node in self.present if isinstance(node, MigNode)], self._used()
        if idle := [(node, card) for node in nodes for card in node.cards if not used[card.uuid, "slots"]]:
            node, card = self.rng.choice(idle)
            self.arrivals += 1
            pod = Pod(f"p{self.arrivals}", [Container(memory=1000)])
            given = ContainerSlices(self.cases.VENDOR, 0, ContainerPhase.APP, (Slice(card.uuid, 1000, 0),))
            assignment = ((plain_slice(card, 1000),),)
            self.residents[pod.name] = Resident(pod, node, Placement(None, (given,)), assignment, "bound")
            self._watch(self.residents[pod.name])
            self.seen["plain slices"] += 1

    def check_refusal(self, refusal, node, pod):
        """Past the search's limit, a refusal that could have said `never` does not."""
        fits_when_empty = oracle.fits(node, pod, Counter())
        assert not (refusal.never and fits_when_empty)
        self.seen["unproven"] += not (refusal.never or fits_when_empty)
        self.seen[refusal.cause] += 1
        if isinstance(node, MigNode) and fits_when_empty:
            assert refusal.cause not in (Cause.NO_FREE_MEMORY, Cause.NO_FREE_CORES)

    def _settle(self, pod, placement, assumed, state):
        super()._settle(pod, placement, assumed, state)
        resident = self.residents[pod.name]
        node, request = self.cases.node_record(resident.node), self.cases.pending(pod).request
        # Cards that differ only in their slots, or profiles in one place, can mislead this search.
        recovered = same_cards(node, request, placement.booking).allocation
        self.seen["not recovered"] += bool(placement.allocation) and not recovered
        for container, given in zip(pod.containers, resident.assignment, strict=True):
            self.seen["init containers"] += container.phase == "init"
            self.seen["several cards"] += len(given) > 1
            self.seen["modules"] += len(given) > 1 and resident.node.cards[0].model == "Ascend910C"
            for instance in given if isinstance(resident.node, MigNode) else ():
                (card,) = (card for card in resident.node.cards if card.uuid == instance.uuid)
                smallest = min(each.memory for each in card.instances_for(pod, container))
                self.seen["larger instances"] += instance.memory > smallest
                self.seen["by placement" if instance.layout is None else "in a layout"] += 1


COMMON = ["fits", "never", "not now", "init containers", "several cards", Cause.RESOURCE_QUOTA]
MIG = ["by placement", "in a layout", "larger instances", "plain slices", Cause.NO_FREE_INSTANCE]


@pytest.mark.usefixtures("untraced")
@pytest.mark.parametrize(
    ("kind", "seeds", "own_states"),
    [
        (MigCases, 18, MIG),
        (AscendCases, 14, [Cause.OTHER_MODE_IN_USE, "modules"]),
        (MooreThreadsCases, 8, [Cause.NEVER_TOGETHER, Cause.NO_FREE_CORES]),
    ],
    ids=["MIG", "Ascend", "Moore Threads"],
)
def test_nothing_is_given_twice_no_room_leaks_and_no_pod_that_fits_is_refused(kind, seeds, own_states):
    seen = Counter()
    for seed in range(seeds):
        print("seed", seed)
        world = VendorWorld(seed, kind(random.Random(seed)))
        world.live(70)
        seen += world.seen
    print(seen)
    assert min(seen[state] for state in COMMON + own_states) >= 3
    assert seen["unproven"] <= seen["never"] // 100
    assert seen["not recovered"] <= seen["fits"] // 1000
