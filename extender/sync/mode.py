"""The seam between the two ways in which a cluster hands out cards: device plugins, and DRA."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from extender.devices.cards import Node
from extender.devices.requests import PodRequest
from extender.kube.client import Client
from extender.kube.events import Recorder
from extender.kube.informers import Informers
from extender.placement.ledger.columns import Rows
from extender.placement.pod_scheduler import PendingPod
from extender.sync.pods import Pod
from extender.values.objects import Json, Key

if TYPE_CHECKING:
    from extender.sync.cluster import Cluster

# Called for a pod that no node has room for, with its spec and the rows offered. It may start a preemption,
# and returns an addition to the pod's reasons.
OnRefused = Callable[[Key, PendingPod, Json, Rows], str]


class Runner(Protocol):
    async def run(self) -> None:
        """Work until cancelled."""


class Mode(Protocol):
    """All that differs between the modes while the process runs. One instance serves one `Cluster`."""

    gates: tuple[str, ...]  # the scheduling gates behind which a pod waits for its cards

    async def check_cluster(self, client: Client, namespace: str) -> str:
        """Say what the cluster lacks for this mode, if anything."""

    # Reading the cluster.

    def watch(self, informers: Informers, cluster: "Cluster") -> None:
        """Watch whatever else describes cards and their use. The cluster calls it once."""

    def complete_node(self, node: Node) -> Node:
        """Add to a node what its Node object does not say."""

    def complete_pod(self, pod: Pod, obj: Json) -> Pod:
        """Add to a pod's record what its resources and allocation annotations do not say."""

    def pod_changed(self, before: Pod | None, pod: Pod | None) -> None:
        """Follow a change to a pod, once the ledger has it."""

    def as_written(self, pod: Json) -> Json:
        """Return a pod or a pod template with the resources that its author gave it."""

    # The pod webhook.

    def is_rewritten(self, pod: Json) -> bool:
        """Whether the pod asks for cards in the form that `rewrite` gives it."""

    def undo_rewrite(self, pod: Json) -> None:
        """Change a copy of a rewritten pod back, in place."""

    def check_request(self, request: PodRequest) -> None:
        """Raise a `RequestError` if this mode cannot serve the request."""

    def rewrite(self, pod: Json, request: PodRequest, namespace: str) -> None:
        """Change a new pod, in place, into the form in which this mode gives it cards."""

    # Scheduling.

    def why_not_at_filter(self) -> str:
        """Say why a pod that still asks for cards at filter must be refused, if it must."""

    def controller(self, client: Client, recorder: Recorder, on_refused: OnRefused) -> Runner | None:
        """Build what gives pods their cards before they are scheduled, if bind does not."""


class DevicePluginMode:
    """HAMi's device plugins. Nodes and pods say all there is in their annotations, so it adds nothing."""

    gates: tuple[str, ...] = ()

    async def check_cluster(self, client: Client, namespace: str) -> str:
        return ""

    def watch(self, informers: Informers, cluster: "Cluster") -> None:
        pass

    def complete_node(self, node: Node) -> Node:
        return node

    def complete_pod(self, pod: Pod, obj: Json) -> Pod:
        return pod

    def pod_changed(self, before: Pod | None, pod: Pod | None) -> None:
        pass

    def as_written(self, pod: Json) -> Json:
        return pod

    def is_rewritten(self, pod: Json) -> bool:
        return False

    def undo_rewrite(self, pod: Json) -> None:
        pass

    def check_request(self, request: PodRequest) -> None:
        pass

    def rewrite(self, pod: Json, request: PodRequest, namespace: str) -> None:
        pass

    def why_not_at_filter(self) -> str:
        return ""

    def controller(self, client: Client, recorder: Recorder, on_refused: OnRefused) -> Runner | None:
        return None
