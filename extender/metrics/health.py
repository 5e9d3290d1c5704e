"""Cards that have failed, and nodes whose cards take no pods, as gauges and as events."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import islice
from typing import NamedTuple

from extender.devices.cards import MAX_CARDS, UNHEALTHY, Card
from extender.kube.events import Recorder
from extender.kube.resources import NODES, PODS
from extender.metrics.card_users import CardUsers, has_cards
from extender.metrics.exposition import Sample, gauge, labels
from extender.placement.ledger.ledger import RoomChanged
from extender.sync.cluster import Cluster, PodChanged
from extender.values.conditions import is_true
from extender.values.objects import Json, Key
from extender.values.steps import Steps

MISSING_SECONDS = 24 * 3600  # After this long, a card that no pod has counts as removed on purpose.
_HEALTH_REFUSAL = UNHEALTHY.partition(":")[0]  # begins every reason for which a card is not healthy


class Fault(StrEnum):
    UNHEALTHY = "unhealthy"  # Its device plugin says so.
    MISSING = "missing"  # It is no longer registered.
    UNKNOWN = "unknown"  # Its plugin has stopped, or does not say which of its cards has failed.


# The reason of each fault's events, and what they say of a card.
_EVENTS = {
    Fault.UNHEALTHY: ("CardUnhealthy", "reported as unhealthy"),
    Fault.MISSING: ("CardMissing", "no longer registered"),
    Fault.UNKNOWN: ("CardHealthUnknown", "not confirmed as healthy by a device plugin"),
}


class _Failure(NamedTuple):
    fault: Fault
    pods: Mapping[Key, str]  # the UIDs of those that have the card


class _Vanished(NamedTuple):
    card: Card
    since: float


class _NodeStatus(NamedTuple):
    uid: str
    is_cordoned: bool
    is_ready: bool


@dataclass(frozen=True, slots=True)
class _Health:
    """One node as it was last reviewed."""

    status: _NodeStatus
    cards: tuple[Card, ...] = ()
    vanished: Mapping[str, _Vanished] = field(default_factory=dict)  # by UUID
    failures: Mapping[str, _Failure] = field(default_factory=dict)  # by UUID


class CardHealth:
    """Reviews each node that has changed, and records an event for each difference that it finds.

    Every replica reviews, but only a change that came while it led gives an event. So a new leader does not
    repeat what its predecessor has said.
    """

    def __init__(
        self,
        cluster: Cluster,
        users: CardUsers,
        recorder: Recorder,
        leading: Callable[[], bool],
        clock: Callable[[], float],
    ) -> None:
        self._ledger = cluster.engine.ledger
        self._withheld = cluster.nodes.withheld
        self._users = users
        self._recorder = recorder
        self._leading = leading
        self._clock = clock
        self._statuses: dict[str, _NodeStatus] = {}
        self._nodes: dict[str, _Health] = {}
        self._changed: dict[str, bool] = {}  # by node, whether this replica led when it changed
        cluster.node_informer.subscribe(self._on_node)
        cluster.engine.bus.subscribe(RoomChanged, lambda notice: self._note_change(notice.node))
        cluster.engine.bus.subscribe(PodChanged, self._on_pod)

    def catch_up(self) -> Steps[None]:
        """Review the nodes that have changed."""
        for name in list(self._changed):
            is_news = self._changed.pop(name) and self._leading()
            before, after = self._nodes.pop(name, None), None
            if (status := self._statuses.get(name)) is not None and name not in self._withheld:
                if before is None or before.status.uid != status.uid:
                    before = _Health(status)
                after = self._nodes[name] = self._review(name, status, before)
            if is_news and before is not None and after is not None:
                self._tell_node(name, before, after)
                self._tell_pods(name, before, after)
            yield 1

    def gauges(self) -> Iterator[str]:
        """Yield the gauges. An empty piece only offers a pause."""
        healthy: list[Sample] = []
        affected: list[Sample] = []
        unavailable: list[Sample] = []
        for name, health in list(self._nodes.items()):
            for uuid, text in _card_labels(name, health).items():
                healthy.append((text, int(uuid not in health.failures)))
                if (failure := health.failures.get(uuid)) is not None:
                    affected.append((f"{text},{labels(reason=failure.fault)}", len(failure.pods)))
            status = health.status
            for reason, applies in (("cordoned", status.is_cordoned), ("not_ready", not status.is_ready)):
                if applies and health.cards:
                    unavailable.append((labels(node=name, reason=reason), len(health.cards)))
            yield ""
        yield from gauge("vgpu_extender_card_healthy", "0 for a card that has failed, or else 1.", healthy)
        yield from gauge("vgpu_extender_failed_card_pods", "The pods on a card that has failed.", affected)
        yield from gauge(
            "vgpu_extender_node_unavailable_cards",
            "The cards of a node that is cordoned or not ready.",
            unavailable,
        )

    def _on_node(self, key: Key, obj: Json | None) -> None:
        if obj is None:
            self._statuses.pop(key.name, None)
        else:
            is_cordoned = bool((obj.get("spec") or {}).get("unschedulable"))
            self._statuses[key.name] = _NodeStatus(obj["metadata"]["uid"], is_cordoned, is_true(obj, "Ready"))
        self._note_change(key.name)

    def _on_pod(self, notice: PodChanged) -> None:
        before, pod = notice
        if pod is not None and has_cards(pod) and (before is None or before.booking != pod.booking):
            self._note_change(pod.node)

    def _note_change(self, node: str) -> None:
        # What a list brought before the takeover must stay old news, if more comes before the review.
        self._changed.setdefault(node, self._leading())

    def _review(self, name: str, status: _NodeStatus, before: _Health) -> _Health:
        node = self._ledger.node(name)
        cards = node.cards if node else ()
        pods_by_card: dict[str, dict[Key, str]] = {}
        for pod in self._users.on(name):
            for use in pod.booking.usage[:MAX_CARDS] if pod.booking else ():
                pods_by_card.setdefault(use.uuid, {})[pod.key] = pod.uid
        vanished = self._vanished(before, cards)
        faults = {card.uuid: fault for card in cards if (fault := _fault_of(card))}
        # A pod's allocation also tells of a card that vanished before this process started.
        registered = {card.uuid for card in cards}
        missing = (uuid for uuid in (*vanished, *pods_by_card) if uuid not in registered)
        faults |= dict.fromkeys(islice(missing, 2 * MAX_CARDS), Fault.MISSING)
        failures = {uuid: _Failure(fault, pods_by_card.get(uuid, {})) for uuid, fault in faults.items()}
        return _Health(status, cards, vanished, failures)

    def _vanished(self, before: _Health, cards: tuple[Card, ...]) -> dict[str, _Vanished]:
        """Return the cards that the node has lost. None is lost once it has as many as it had."""
        if len(cards) >= len(before.cards) + len(before.vanished):
            return {}
        now, registered = self._clock(), {card.uuid for card in cards}
        known = {card.uuid: _Vanished(card, now) for card in before.cards} | dict(before.vanished)
        lost = [each for uuid, each in known.items() if uuid not in registered]
        return {each.card.uuid: each for each in lost[:MAX_CARDS] if now - each.since < MISSING_SECONDS}

    def _tell_node(self, name: str, before: _Health, after: _Health) -> None:
        """Record one event for each kind of change, however many cards it has happened to."""

        def record(reason: str, message: str, *, warning: bool = False) -> None:
            self._recorder.record(NODES, Key("", name), after.status.uid, reason, message, warning=warning)

        old_faults = {uuid: failure.fault for uuid, failure in before.failures.items()}
        for fault, (reason, what) in _EVENTS.items():
            failed = {
                uuid: failure.pods
                for uuid, failure in after.failures.items()
                if failure.fault is fault and old_faults.get(uuid) is not fault
            }
            if failed:
                pods = len({key for own in failed.values() for key in own})
                record(reason, f"{_cards_are(failed)} {what}; pods affected: {pods}", warning=True)
        if recovered := [
            c.uuid for c in after.cards if c.uuid in old_faults and c.uuid not in after.failures
        ]:
            record("CardRecovered", f"{_cards_are(recovered)} healthy again")
        if after.cards and after.status.is_cordoned and not before.status.is_cordoned:
            counts = f"cards: {len(after.cards)}, pods on them: {len(self._users.on(name))}"
            record("CardsCordoned", f"The node is cordoned, so its cards take no new pods; {counts}")

    def _tell_pods(self, name: str, before: _Health, after: _Health) -> None:
        """Warn the pods whose cards have failed. A plugin that only restarts does them no harm."""
        for fault in (Fault.UNHEALTHY, Fault.MISSING):
            cards_by_pod: dict[tuple[Key, str], list[str]] = {}
            for uuid, failure in after.failures.items():
                old = before.failures.get(uuid)
                warned = old.pods if old is not None and old.fault is fault else {}
                for pod in failure.pods.items() - warned.items() if failure.fault is fault else ():
                    cards_by_pod.setdefault(pod, []).append(uuid)
            reason, what = _EVENTS[fault]
            for (key, uid), uuids in cards_by_pod.items():
                message = f"{_cards_are(uuids)} {what} on node {name}"
                self._recorder.record(PODS, key, uid, reason, message, warning=True)


def _fault_of(card: Card) -> Fault | None:
    if card.kind.unusable == UNHEALTHY:
        return Fault.UNHEALTHY
    return Fault.UNKNOWN if card.kind.unusable.startswith(_HEALTH_REFUSAL) else None


def _cards_are(uuids: Iterable[str]) -> str:
    first, *others = uuids
    return f"Cards {', '.join([first, *others])} are" if others else f"Card {first} is"


def _card_labels(node: str, health: _Health) -> dict[str, str]:
    """Return HAMi's labels for each card, by UUID. Of a card that only a pod names, little is known."""
    texts = {uuid: labels(node=node, device_uuid=uuid) for uuid in health.failures}
    for card in (*health.cards, *(each.card for each in health.vanished.values())):
        texts[card.uuid] = labels(
            node=node, device_uuid=card.uuid, device_index=card.index, device_type=card.kind.type
        )
    return texts
