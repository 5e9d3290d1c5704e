"""One node, with each of its cards and their slices."""

from extender.answers.nodes_in_service import is_cordoned, is_ready
from extender.answers.view import View
from extender.answers.whole_cards import model_of
from extender.answers.wording import describe_instance
from extender.devices.cards import Node
from extender.devices.fit import open_profiles
from extender.placement.ledger.bookings import rooms_left
from extender.placement.ledger.entries import BookingState, Entry, NominationOwner, Owner, PodOwner
from extender.placement.ledger.view import LedgerView
from extender.values.objects import Json, Key

_STATES = {BookingState.NOMINATED: "kept", BookingState.HELD: "held"}


def describe_node(view: View, ledger: LedgerView, node: Node) -> Json:
    """Describe a node for a reader who may see every namespace."""
    entries = ledger.entries_on(node.name)
    slices: dict[str, list[Json]] = {}
    geometries = {card.uuid: card.kind.geometry for card in node.cards}
    for owner, entry in entries.items():
        names = _whose(view, owner, entry)
        for use in entry.booking.usage:
            size: Json = {"memoryMiB": use.memory_mib, "cores": use.cores}
            if use.instances:
                size["instances"] = [
                    describe_instance(each, geometries.get(use.uuid)) for each in use.instances
                ]
            slices.setdefault(use.uuid, []).append(names | size)
    # A nomination lies over the slices that it waits for, so it would make a card more than full.
    in_use = [entry.booking for entry in entries.values() if entry.state is not BookingState.NOMINATED]
    cards = []
    for card, room in zip(node.cards, rooms_left(node, in_use), strict=True):
        kind = card.kind
        mig = {"openProfiles": [each.name for each in open_profiles(kind, room)]} if kind.geometry else {}
        cards.append(
            {
                "uuid": card.uuid,
                "index": card.index,
                "type": kind.type,
                "model": model_of(kind),
                "unusable": kind.unusable,
                "memoryMiB": {"used": kind.memory_mib - room.memory_mib, "total": kind.memory_mib},
                "cores": {"used": kind.cores - room.cores, "total": kind.cores},
                "slots": {"used": kind.slots - room.slots, "total": kind.slots},
                "slices": slices.get(card.uuid, []),
                **mig,
            }
        )
    return {
        "name": node.name,
        "cordoned": is_cordoned(node),
        "ready": is_ready(node),
        "problems": [problem for _, problem in node.problems],
        "cards": cards,
    }


def _whose(view: View, owner: Owner, entry: Entry) -> Json:
    pod, workload = None, entry.pod_set.workload if entry.pod_set else None
    if isinstance(owner, PodOwner):
        pod = view.key_of(owner.uid)
    elif isinstance(owner, NominationOwner) and isinstance(owner.preemptor, Key):
        workload = owner.preemptor
    reservation = view.queues.reservations.get(workload) if workload else None
    return {
        "pod": pod and str(pod),
        "workload": reservation and str(workload),
        "clusterQueue": reservation and reservation.cluster_queue,
        "localQueue": reservation and reservation.workload.queue.name,
        "namespace": entry.booking.namespace,
        "state": _STATES.get(entry.state, "bound"),
    }
