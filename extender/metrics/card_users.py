"""Which pods have cards on each node."""

from extender.sync.cluster import Cluster, PodChanged
from extender.sync.pods import Pod
from extender.values.objects import Key


def has_cards(pod: Pod) -> bool:
    """Whether the pod is bound, has not ended, and has cards."""
    return pod.booking is not None and bool(pod.booking.usage or pod.booking.unnamed)


class CardUsers:
    """An index of the pods that have cards, by node. The ledger has one too, but without their names."""

    def __init__(self, cluster: Cluster) -> None:
        self._by_node: dict[str, dict[Key, Pod]] = {}
        cluster.engine.bus.subscribe(PodChanged, self._on_pod)

    def on(self, node: str) -> list[Pod]:
        return list(self._by_node.get(node, {}).values())

    def _on_pod(self, notice: PodChanged) -> None:
        before, pod = notice
        if before is not None and before.node in self._by_node:
            self._by_node[before.node].pop(before.key, None)
            if not self._by_node[before.node]:
                del self._by_node[before.node]
        if pod is not None and has_cards(pod):
            self._by_node.setdefault(pod.node, {})[pod.key] = pod
