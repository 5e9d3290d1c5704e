"""A waiting Workload's `status.nomination`: the quota and the cards that the leader keeps for it.

It is written for those who look at the cluster from outside, who would otherwise take that room for free.
A new leader does not read it, and plans afresh.
"""

import math

from extender.placement.ledger.ledger import Ledger
from extender.placement.ledger.nominations import Nominations
from extender.queueing.entries import Nomination, WorkloadEntry
from extender.queueing.manager import QueueManager
from extender.queueing.model.held_cards import decode_held_cards, encode_held_cards
from extender.queueing.model.phases import Trigger, allows
from extender.queueing.model.status import NominationReason, StoredNomination
from extender.values.objects import Key
from extender.values.steps import Steps

MAX_PLACES = 512  # The list is built in one step.


def nomination_to_store(nominations: Nominations, entry: WorkloadEntry) -> StoredNomination | None:
    nomination, workload = entry.nomination, entry.workload
    if nomination is None:
        return None
    pod_set_of = {spec.template.request: spec.name for spec in workload.pod_sets}
    cards = [
        encode_held_cards(pod_set_of[place.request], place.request, place.placement)
        for place in nominations.entries_of(workload.key, MAX_PLACES)
        if place.request is not None and place.request in pod_set_of
    ]
    # A new plan may name the same places in another order, which is not worth a write.
    cards.sort(key=lambda held: (held["podSet"], held["node"], sorted(held["devices"].items())))
    complete_at = nominations.backfill.complete_at(workload.key)
    complete_by = None if complete_at is None else math.ceil(complete_at)
    quota = tuple(
        each._replace(topology=None, delayed_topology=None) for each in nomination.admission.assignments
    )
    admission = nomination.admission._replace(assignments=quota)
    return StoredNomination(_reason(nomination), admission, cards, complete_by)


def _reason(nomination: Nomination) -> NominationReason:
    if nomination.collecting:
        return NominationReason.COLLECTING
    return NominationReason.MOVING if nomination.moving else NominationReason.PREEMPTING


def restore_nomination(
    ledger: Ledger, manager: QueueManager, key: Key, stored: StoredNomination
) -> Steps[None]:
    """Keep the stored quota and cards in an engine that only looks on."""
    entry = manager.entries.get(key)
    if entry is None or not allows(entry.phase, Trigger.NOMINATE):
        return
    collecting = stored.reason is NominationReason.COLLECTING
    moving = stored.reason is NominationReason.MOVING
    manager.nominate(key, Nomination(stored.admission, 0, 0, (), collecting, moving))
    if stored.complete_by is not None:
        manager.nominations.backfill.allow_until(key, stored.complete_by)
    requests = {spec.name: spec.template.request for spec in entry.workload.pod_sets}
    for held in stored.cards:
        node, request = ledger.node(held["node"]), requests.get(held["podSet"])
        if node and request and (placement := decode_held_cards(held, node, request, key.namespace)):
            manager.nominations.add(key, request, placement)
        yield 1
