"""Which nodes are ours, in a cluster that we share with HAMi's scheduler."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from extender.config.pool import Pool
from extender.sync.peers import HAMI, PEER_NAMESPACES
from extender.values.objects import Json, Key, labels_of
from extender.values.selectors import Selector, equal_to, matches

OUTSIDE_POOL = "NodeOutsidePool: the node lacks the labels of vgpu-extender's pool"
MANAGED_BY_HAMI = (
    "NodeManagedByHami: HAMi's scheduler manages this node too; keep the node out of its "
    "--node-label-selector, and restart it"
)
_SELECTOR_FLAG = "--node-label-selector"


def node_selector_of(scheduler_pod: Json) -> Selector:
    """Read the labels that HAMi's scheduler requires of its nodes. None at all means every node."""
    labels: dict[str, str] = {}
    for container in scheduler_pod["spec"]["containers"]:
        words = [*(container.get("command") or ()), *(container.get("args") or ())]
        for word, following in zip(words, [*words[1:], ""], strict=False):
            flag, equals, value = word.partition("=")
            if flag == _SELECTOR_FLAG:
                for pair in (value if equals else following).split(","):
                    name, _, wanted = pair.partition("=")
                    labels[name] = wanted
    # What we cannot read, such as a variable, might match any node.
    is_readable = all(name and "$" not in name + wanted for name, wanted in labels.items())
    return equal_to(labels) if is_readable else ()


@dataclass
class _HamiScheduler:
    """One pod of HAMi's scheduler."""

    uid: str
    selector: Selector
    # It keeps a node that it has once seen, even when that node's labels change.
    nodes: set[str] = field(default_factory=set)


class PoolBoundary:
    """Follows the pods of HAMi's scheduler, so that we never hand out the cards of a node that it manages."""

    def __init__(self, pool: Pool, own_namespace: str, on_change: Callable[[], None]) -> None:
        self._selector = equal_to(pool.node_labels)
        self._peer_namespaces = {*PEER_NAMESPACES, own_namespace}
        self._on_change = on_change
        self._schedulers: dict[Key, _HamiScheduler] = {}

    def hami_is_confined(self) -> bool:
        """Whether we can see HAMi's scheduler, and every pod of it keeps to some of the nodes."""
        return bool(self._schedulers) and all(each.selector for each in self._schedulers.values())

    def why_not_ours(self, node: str, labels: Mapping[str, str]) -> str:
        """Take in a node's labels, and say why its cards are not ours, if they are not."""
        for scheduler in self._schedulers.values():
            if matches(scheduler.selector, labels):
                scheduler.nodes.add(node)
        if not matches(self._selector, labels):
            return OUTSIDE_POOL
        return MANAGED_BY_HAMI if any(node in each.nodes for each in self._schedulers.values()) else ""

    def forget_node(self, node: str) -> None:
        for scheduler in self._schedulers.values():
            scheduler.nodes.discard(node)

    def on_pod(self, key: Key, pod: Json | None) -> None:
        if key.namespace not in self._peer_namespaces:
            return
        known = self._schedulers.get(key)
        if pod is not None and _may_schedule(pod):
            if known is None or known.uid != pod["metadata"]["uid"]:
                self._schedulers[key] = _HamiScheduler(pod["metadata"]["uid"], node_selector_of(pod))
                self._on_change()
        elif known is not None:
            del self._schedulers[key]
            self._on_change()


def _may_schedule(pod: Json) -> bool:
    """Whether this is a pod of HAMi's scheduler on a node. It can bind before it is reported ready."""
    has_ended = (pod.get("status") or {}).get("phase") in ("Succeeded", "Failed")
    is_hami = set(HAMI.labels) <= labels_of(pod).items()
    return is_hami and bool(pod["spec"].get("nodeName")) and not has_ended
