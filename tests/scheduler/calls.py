"""Calling the extender as kube-scheduler would, for pods that no scheduler looks at."""

from extender.kube.resources import NODES
from extender.values.objects import annotations_of
from tests.harness import pod, until

LOCK = "hami.io/mutex.lock"


def unscheduled(cluster, name, **options):
    return cluster.create(pod(name, scheduler="none", **options))


def filter_(cluster, obj, *nodes):
    return cluster.extender.call("/filter", {"Pod": obj, "NodeNames": nodes})


def has_room(cluster, node, **size):
    """A call that offers a node unknown to the cluster holds nothing, so asking changes nothing."""
    nodes = {"items": [{"metadata": {"name": name}} for name in (node, "elsewhere")]}
    return cluster.extender.call("/filter", {"Pod": pod("probe", **size), "Nodes": nodes})["NodeNames"] == [
        node
    ]


def known_node(cluster, name, **fields):
    node = cluster.add_node(name, **fields)
    until(lambda: has_room(cluster, name, gpu=1))
    return node


def bind(cluster, obj, node):
    """The error, which is empty if the pod was bound."""
    metadata = obj["metadata"]
    call = {"PodNamespace": metadata["namespace"], "PodName": metadata["name"], "PodUID": metadata["uid"]}
    return cluster.extender.call("/bind", call | {"Node": node})["Error"]


def lock_of(cluster, node):
    """The name of the pod that holds the node's lock."""
    return annotations_of(cluster.get(NODES, node)).get(LOCK, "").rpartition(",")[2]
