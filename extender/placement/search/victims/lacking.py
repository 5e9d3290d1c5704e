"""The least that victims must be worth for a gang to fit, whichever nodes they are on."""

from collections.abc import Sequence

import numpy as np

from extender.placement.ledger.view import LedgerView
from extender.placement.placer import Placer
from extender.placement.search.pod_sets import PodSet
from extender.values.steps import Steps


def worth_lacking(placer: Placer[LedgerView], pod_sets: Sequence[PodSet]) -> Steps[float]:
    """Work out in cards by how much any one container's memory, over all its pods, exceeds what is free."""
    cards, lacking = placer.ledger.cards, 0.0
    for pod_set in pod_sets:
        for wanted in pod_set.request.slices:
            usable = placer.eligibility.cards(wanted) & pod_set.allowed
            sizes = cards.memory_mib[usable]
            if sizes.size and sizes.all():
                needed = pod_set.pods * wanted.count * np.min(wanted.memory_on(sizes) / sizes)
                free = np.sum(np.maximum(cards.free_memory_mib[usable], 0) / sizes)
                lacking = max(lacking, float(needed - free))
            yield placer.ledger.scan_work
    return lacking
