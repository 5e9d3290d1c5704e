"""LocalQueue, in both versions."""

from typing import Annotated

from extender.api.cluster_queues import FlavorsUsage, QueueStatus, StopPolicy
from extender.api.fields import BY_NAME, ObjectName, Time
from extender.api.quotas import FairSharing
from extender.api.schema import Model, check, checks


class LocalQueueSpec(Model):
    model_config = checks(
        check(
            "!has(oldSelf.clusterQueue)"
            " || has(self.clusterQueue) && self.clusterQueue == oldSelf.clusterQueue",
            "field is immutable",
            ".clusterQueue",
        )
    )

    cluster_queue: ObjectName | None = None
    """The ClusterQueue that admits this queue's Workloads. It cannot be changed."""
    stop_policy: StopPolicy = "None"
    """Hold admits nothing new. HoldAndDrain also evicts what is admitted."""
    fair_sharing: FairSharing | None = None


class ListedTaint(Model):
    key: str
    value: str | None = None
    effect: str
    time_added: Time | None = None


class ListedTopology(Model):
    name: str
    levels: list[str]


class ListedFlavor(Model):
    name: ObjectName
    resources: list[str] | None = None
    node_labels: dict[str, str] | None = None
    node_taints: list[ListedTaint] | None = None
    topology: ListedTopology | None = None


class _Status(QueueStatus):
    flavors: Annotated[list[ListedFlavor], BY_NAME] | None = None
    """Kept if an older Kueue wrote it."""


class LocalQueueStatus(_Status):
    flavors_usage: FlavorsUsage | None = None
    """The quota that this queue's admitted Workloads hold."""


class LocalQueueStatusV1Beta1(_Status):
    flavor_usage: FlavorsUsage | None = None
    """The quota that this queue's admitted Workloads hold."""


class LocalQueue(Model):
    """A namespace's door to a ClusterQueue. Jobs name it in the label kueue.x-k8s.io/queue-name."""

    spec: LocalQueueSpec = LocalQueueSpec()
    status: LocalQueueStatus | None = None


class LocalQueueV1Beta1(Model):
    """A namespace's door to a ClusterQueue. Jobs name it in the label kueue.x-k8s.io/queue-name."""

    spec: LocalQueueSpec = LocalQueueSpec()
    status: LocalQueueStatusV1Beta1 | None = None
