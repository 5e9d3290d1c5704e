"""Shrinking the status to what the page draws at once. It fetches a node's pods when it needs them.

The overview has the status' keys, but for these, in which a number may be a position in another list:

    nodes      [name, condition, [card, ...]]
    a card     [position in cardModels, 1 if it is unusable or else 0, [slice, ...]]
    a slice    [percent of the card, state, position in owners]
    owners     [namespace, ClusterQueue, LocalQueue]
    waiting    [kind, namespace/name, ClusterQueue, LocalQueue, priority, cards, queuedAt]

What does not apply, such as the queue of a pod that has none, is null.
"""

from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

from extender.values.objects import Json
from extender.values.steps import Steps

T = TypeVar("T", bound=Hashable)
Owner = tuple[str, str | None, str | None]


class _Numbering(Generic[T]):
    """Gives each distinct value a position, so that it is sent once however often it occurs."""

    def __init__(self) -> None:
        self._positions: dict[T, int] = {}

    def position_of(self, value: T) -> int:
        return self._positions.setdefault(value, len(self._positions))

    def values(self) -> list[T]:
        return list(self._positions)


def overview_of(status: Json) -> Steps[Json]:
    """Build the overview from what `status --json` prints. A tenant's status has no nodes."""
    models, owners = _Numbering[str](), _Numbering[Owner]()
    nodes = []
    for node in status["nodes"]:
        cards = [_card(card, models, owners) for card in node["cards"]]
        nodes.append((node["name"], _condition(node), cards))
        yield 1
    waiting = []
    for row in _waiting(status):
        waiting.append(row)
        yield 0
    queues = [{key: queue[key] for key in queue if key != "waiting"} for queue in status["clusterQueues"]]
    return {
        "namespace": status["namespace"],
        "models": status["models"],
        "problems": status["problems"],
        "cohorts": status["cohorts"],
        "clusterQueues": queues,
        "nodes": nodes,
        "cardModels": models.values(),
        "owners": owners.values(),
        "waiting": waiting,
    }


def _condition(node: Json) -> str:
    """Say in a word or two why a node takes no pods, or may not take all that it should."""
    if not node["ready"]:
        return "not ready"
    if node["cordoned"]:
        return "cordoned"
    return "problem" if node["problems"] else ""


def _card(card: Json, models: _Numbering[str], owners: _Numbering[Owner]) -> tuple[object, ...]:
    slices = []
    for each in card["slices"]:
        owner = owners.position_of((each["namespace"], each["clusterQueue"], each["localQueue"]))
        slices.append((_percent_of_card(each, card), each["state"], owner))
    return models.position_of(card["model"]), int(bool(card["unusable"])), slices


def _percent_of_card(piece: Json, card: Json) -> int:
    """Return the larger of a slice's shares of memory and of cores, as quota in cards counts it."""
    shares = [piece[key] / card[key]["total"] for key in ("memoryMiB", "cores") if card[key]["total"]]
    return max(1, round(100 * max(shares, default=1)))


def _waiting(status: Json) -> Iterator[tuple[object, ...]]:
    """Yield each queue's Workloads in their order, then those without a queue, then pods without a node."""
    lines = [(queue["name"], queue["waiting"]) for queue in status["clusterQueues"]]
    for queue, workloads in [*lines, (None, status["workloadsWithoutQueue"])]:
        for each in workloads:
            figures = each["priority"], each["cards"], each["queuedAt"]
            yield "workload", each["workload"], queue, each["localQueue"], *figures
    for pod in status["unschedulablePods"]:
        yield "pod", pod, None, None, None, None, None
