"""One replica's accounting and card health, in this process, with a clock that the test moves."""

from itertools import count

from prometheus_client.parser import text_string_to_metric_families

from extender.config.settings import ConfigPaths, load_settings
from extender.kube.informers import Informers
from extender.kube.resources import NODES, PODS, WORKLOADS
from extender.metrics.accounting import Accounting
from extender.metrics.card_users import CardUsers
from extender.metrics.health import CardHealth
from extender.modes import engine_for, watch_cluster
from extender.sandbox.description import NodeGroup
from extender.sandbox.nodes import node_object
from extender.sync.queues import QueueSync
from tests.harness import pod

SETTINGS = load_settings(ConfigPaths())


class Replica:
    def __init__(self, *, leading=True):
        self.leading, self.now, self.events = leading, 0.0, []
        self._versions = count(1)
        self._informers = Informers(None)
        cluster = watch_cluster(self._informers, engine_for(SETTINGS), SETTINGS)
        QueueSync(self._informers, cluster, SETTINGS.queueing)
        users, sources = CardUsers(cluster), (lambda: self.leading, lambda: self.now)
        self.accounting = Accounting(cluster, users, *sources)
        self.health = CardHealth(cluster, users, self, *sources)

    def record(self, resource, key, _uid, reason, message, *, warning=False):
        self.events.append(
            (f"{resource.kind} {key.name}", "Warning" if warning else "Normal", reason, message)
        )

    def see(self, resource, obj):
        metadata = obj["metadata"]
        metadata |= {"uid": metadata["name"], "resourceVersion": str(next(self._versions))}
        metadata["creationTimestamp"] = "2026-01-01T00:00:00Z"
        self._informers.of(resource).observe(obj)

    def node(self, name, cards, kind="hami", *, cordoned=False, ready="True", plugin_runs=True):
        obj = node_object(NodeGroup(name=name, cards=cards, kind=kind))
        obj["spec"]["unschedulable"] = cordoned
        obj["status"]["conditions"][0]["status"] = ready
        if not plugin_runs:
            obj["status"]["allocatable"]["nvidia.com/gpu"] = "0"
        self.see(NODES, obj)

    def pod(self, name, node, *slices, gpu=0, phase="Running", labels=None, annotations=None):
        """Show a pod of namespace `lab`. A slice is a card's index, MiB and cores."""
        given = "".join(f"GPU-{node}-{card},NVIDIA,{mib},{cores}:" for card, mib, cores in slices)
        own = {"hami.io/vgpu-devices-allocated": f"{given};"} if slices else {}
        obj = pod(name, gpu=gpu or len(slices), labels=labels, annotations=own | (annotations or {}))
        obj["metadata"]["namespace"], obj["spec"]["nodeName"] = "lab", node
        self.see(PODS, obj | {"status": {"phase": phase}})

    def workload(self, name, local_queue, cluster_queue):
        pod_set = {"name": "main", "count": 1, "template": {"spec": pod(name, gpu=1)["spec"]}}
        admission = {"clusterQueue": cluster_queue, "podSetAssignments": [{"name": "main", "count": 1}]}
        reserved = {"type": "QuotaReserved", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}
        obj = {
            "metadata": {"namespace": "lab", "name": name, "generation": 1},
            "spec": {"queueName": local_queue, "podSets": [pod_set]},
            "status": {"admission": admission, "conditions": [reserved]},
        }
        self.see(WORKLOADS, obj)

    def catch_up(self):
        list(self.accounting.catch_up())
        list(self.health.catch_up())

    def wait(self, seconds):
        """Let time pass, in which the replica catches up once a second."""
        self.catch_up()
        for _ in range(seconds):
            self.now += 1
            self.catch_up()

    def new_events(self):
        self.catch_up()
        events, self.events = self.events, []
        return events


def values(pieces, metric, *labels):
    """Parse a metric's samples into a dict, by the values of these labels."""
    samples = [each for family in text_string_to_metric_families("".join(pieces)) for each in family.samples]
    return {tuple(map(each.labels.get, labels)): each.value for each in samples if each.name == metric}
