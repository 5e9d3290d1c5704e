"""The network of a run: a bridge that joins the control plane to the nodes, with no way out."""

from pathlib import Path

from tests.nodes.commands import run
from tests.nodes.namespaces import Namespaces

CONTROL_PLANE = "10.200.0.1"
SERVICES = "10.96.0.0/16"
# The address of the `kubernetes` Service. The API server answers on it, so the pods need no kube-proxy.
API_SERVICE = "10.96.0.1"

BRIDGE = "nodes"


def create_bridge() -> None:
    run("ip", "link", "set", "lo", "up")
    run("ip", "link", "add", BRIDGE, "up", "type", "bridge")
    run("ip", "address", "add", f"{CONTROL_PLANE}/24", "dev", BRIDGE)
    run("ip", "address", "add", f"{API_SERVICE}/32", "dev", BRIDGE)
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")  # Each network namespace has its own.


class Link:
    """Joins a node to the bridge, and routes the addresses of its pods to it."""

    def __init__(self, node: Namespaces, number: int) -> None:
        self.address = f"10.200.0.{10 + number}"
        self.pod_subnet = f"10.244.{number}.0/24"
        self._port = f"node{number}"
        run("ip", "link", "add", self._port, "type", "veth", "peer", "name", "eth0", "netns", node.pid)
        run("ip", "link", "set", self._port, "master", BRIDGE, "up")
        run("ip", "route", "add", self.pod_subnet, "via", self.address)
        node.run("ip", "link", "set", "lo", "up")
        node.run("ip", "link", "set", "eth0", "up")
        node.run("ip", "address", "add", f"{self.address}/24", "dev", "eth0")
        node.run("ip", "route", "add", "default", "via", CONTROL_PLANE)

    def cut(self) -> None:
        """Drop every packet to and from the node, as when it loses power."""
        run("ip", "link", "set", self._port, "nomaster")

    def mend(self) -> None:
        run("ip", "link", "set", self._port, "master", BRIDGE)
