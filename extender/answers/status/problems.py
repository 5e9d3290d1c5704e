"""Whatever is wrong with nodes and cards, and the room that is kept for waiting work."""

from collections.abc import Iterator

from extender.answers.nodes_in_service import is_cordoned, is_ready
from extender.answers.view import View
from extender.answers.wording import counted, some
from extender.devices.cards import CORDONED, UNHEALTHY, Node
from extender.placement.ledger.entries import PodOwner
from extender.placement.ledger.view import LedgerView
from extender.sync.pool import OUTSIDE_POOL
from extender.values.objects import Json, Key
from extender.values.quantities import CARDS

_MOSTLY_USED = 0.9
_STATES = {UNHEALTHY: "unhealthy", CORDONED: "listed in hami.io/device-cordon"}


def problem(kind: str, subject: object, text: str) -> Json:
    return {"kind": kind, "subject": str(subject), "text": text}


def node_problems(view: View, ledger: LedgerView, node: Node) -> Iterator[Json]:
    for _, text in node.problems:
        if text != OUTSIDE_POOL:
            yield problem("NodeUnusable", node.name, f"node {node.name}: {text}")
    if node.cards and (is_cordoned(node) or not is_ready(node)):
        kind, state = ("NodeCordoned", "cordoned") if is_ready(node) else ("NodeNotReady", "not ready")
        pods = _pods_on(ledger, node, {card.uuid for card in node.cards})
        still = f", and still has {counted(len(pods), 'pod')} on its cards" if pods else ""
        yield problem(kind, node.name, f"node {node.name} is {state}{still}")
    for reason in dict.fromkeys(card.kind.unusable for card in node.cards if card.kind.unusable):
        cards = [card for card in node.cards if card.kind.unusable == reason]
        which = f"card {cards[0].index}" if len(cards) == 1 else f"cards {some(card.index for card in cards)}"
        pods = _pods_on(ledger, node, {card.uuid for card in cards})
        under = f", under {view.name(pods)}" if pods else ""
        kind, state = "CardUnhealthy" if reason == UNHEALTHY else "CardUnusable", _STATES.get(reason, reason)
        yield problem(kind, node.name, f"node {node.name}, {which}: {state}{under}")
    listed = {card.uuid for card in node.cards}
    booked = {use.uuid for entry in ledger.entries_on(node.name).values() for use in entry.booking.usage}
    is_sliced = any(not card.kind.whole_only for card in node.cards)
    if is_sliced and (pods := _pods_on(ledger, node, booked - listed)):
        text = f"node {node.name} no longer lists the card under {view.name(pods)}"
        yield problem("CardMissing", node.name, text)


def queue_problems(queue: Json) -> Iterator[Json]:
    """Find what is wrong with a ClusterQueue, from its part of the status."""
    name, cards = queue["name"], queue["cards"]
    if queue["inactive"]:
        yield problem("QueueInactive", name, f"ClusterQueue {name} is inactive: {queue['inactive']}")
    # Its figures in cards would not show why work waits.
    if queue["waitingCount"] and cards["nominal"] and cards["used"] < _MOSTLY_USED * cards["nominal"]:
        for quota in queue["quotas"]:
            if 0 < quota["nominal"] == quota["used"] and quota["resource"] != CARDS:
                what = f"{quota['resource']} in flavor {quota['flavor']}"
                yield problem("QuotaUsedUp", name, f"ClusterQueue {name} has used up its {what}")


def kept_room(view: View, key: Key) -> Json:
    """Describe a Workload's nomination. It is no fault, but it makes cards stand idle."""
    nodes = dict.fromkeys(owner.node for owner in view.engine.nominations.first_places([key]))
    what = f"room on {some(nodes)}" if nodes else "quota"
    subject = key if view.may_see(key.namespace) else ""
    return problem("RoomKept", subject, f"kept for {view.name([key])}: {what}")


def _pods_on(ledger: LedgerView, node: Node, uuids: set[str]) -> list[str]:
    return [
        owner.uid
        for owner, entry in ledger.entries_on(node.name).items()
        if isinstance(owner, PodOwner) and any(use.uuid in uuids for use in entry.booking.usage)
    ]
