"""A queue whose flavor has a topology of racks and hosts, and a way to see where its pods are."""

from extender.kube.resources import CLUSTER_QUEUES, LOCAL_QUEUES, PODS, RESOURCE_FLAVORS, TOPOLOGIES
from extender.values.objects import Json, labels_of
from extender.values.topology import HOSTNAME
from tests.controllers.jobs.queues import resource_groups
from tests.harness import until
from tests.harness.api import Api

RACK = "example.com/rack"


def add_racks(api: Api, cards: int = 1, **nodes_by_rack: str) -> None:
    """Add the nodes of each rack, whose names are single letters, and the queue `q`."""
    for rack, nodes in nodes_by_rack.items():
        for name in nodes:
            api.add_node(name, cards=cards, labels={"pool": "racks", RACK: rack})
    levels = [{"nodeLabel": RACK}, {"nodeLabel": HOSTNAME}]
    api.create(TOPOLOGIES, {"metadata": {"name": "racks"}, "spec": {"levels": levels}})
    flavor = {"nodeLabels": {"pool": "racks"}, "topologyName": "racks"}
    api.create(RESOURCE_FLAVORS, {"metadata": {"name": "racks"}, "spec": flavor})
    spec = {"namespaceSelector": {}, "resourceGroups": resource_groups(racks=100)}
    api.create(CLUSTER_QUEUES, {"metadata": {"name": "cq"}, "spec": spec})
    api.create(LOCAL_QUEUES, {"metadata": {"name": "q"}, "spec": {"clusterQueue": "cq"}})


def pinned_nodes(api: Api, index_label: str, count: int, phase: str = "Running") -> list[str]:
    """Wait for this many pinned pods, and list the nodes that they select in the order of their indexes."""

    def reached() -> list[Json]:
        pods = [each for each in api.items(PODS) if HOSTNAME in each["spec"].get("nodeSelector", {})]
        assert [each["status"]["phase"] for each in pods] == [phase] * count
        return pods

    pods = sorted(until(reached), key=lambda each: int(labels_of(each)[index_label]))
    return [each["spec"]["nodeSelector"][HOSTNAME] for each in pods]
