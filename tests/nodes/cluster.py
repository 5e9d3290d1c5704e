"""The whole cluster: the control plane, two nodes and a device plugin for each."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from extender.kube.resources import NODES, SERVICE_ACCOUNTS
from extender.sandbox import hami
from extender.sandbox.blocking import BlockingClient
from extender.sandbox.processes import Workspace
from extender.values.conditions import is_true
from extender.values.objects import Key
from tests.nodes import network
from tests.nodes.control_plane import ControlPlane
from tests.nodes.node import Node
from tests.nodes.plugin.allocator import Allocator
from tests.nodes.plugin.server import PluginServer
from tests.nodes.supplies import Supplies
from tests.nodes.waiting import PATIENCE

FIRST, SECOND = NAMES = ("node-1", "node-2")

_PLUGIN_ACCOUNT = Key("kube-system", "hami-device-plugin")


class Cluster:
    """Starts everything, and returns when both nodes are ready and offer their cards."""

    def __init__(self, supplies: Supplies, exits: ExitStack) -> None:
        self.supplies = supplies
        network.create_bridge()
        workspace = exits.enter_context(closing(Workspace()))
        self.control_plane = ControlPlane(workspace, supplies.kubernetes, NAMES)
        exits.callback(self.control_plane.close)

        self.nodes = {
            name: exits.enter_context(closing(Node(name, number, self.control_plane, supplies)))
            for number, name in enumerate(NAMES, start=1)
        }
        with ThreadPoolExecutor() as pool:
            list(pool.map(Node.start, self.nodes.values()))

        plugin_api = exits.enter_context(closing(BlockingClient(self._plugin_kubeconfig(), "plugin")))
        self.plugins = {name: Allocator(name, plugin_api) for name in NAMES}
        for name, node in self.nodes.items():
            folder = node.namespaces.path("/var/lib/kubelet/device-plugins")
            exits.enter_context(closing(PluginServer(self.plugins[name], folder)))
        for name in NAMES:
            self.wait_for_node(name)
            self.plugins[name].register_cards()

    def wait_for_node(self, name: str) -> None:
        """Wait until a node takes pods and offers all its slots."""
        api = self.control_plane.api
        slots = str(len(self.plugins[name].device_ids))

        def is_usable() -> bool:
            node = api.run(api.client.find(NODES, Key("", name)))
            return (
                node is not None
                and is_true(node, "Ready")
                and not node["spec"].get("taints")
                and node["status"]["allocatable"].get(hami.NVIDIA.count_resource) == slots
            )

        self.nodes[name].kubelet.wait_until(is_usable, PATIENCE)

    @contextmanager
    def node_cut_off(self, name: str) -> Iterator[None]:
        """Take a node off the network for a while, and then wait until it is back."""
        self.nodes[name].link.cut()
        try:
            yield
        finally:
            self.nodes[name].link.mend()
            self.wait_for_node(name)

    def _plugin_kubeconfig(self) -> Path:
        """Make an account with no more rights than HAMi's plugin has, so that our guards apply to it."""
        api, account = self.control_plane.api, _PLUGIN_ACCOUNT._asdict()
        api.run(api.client.create(SERVICE_ACCOUNTS, {"metadata": account}))
        common = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": _PLUGIN_ACCOUNT.name}}
        rule = {"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["get", "list", "patch"]}
        binding = {
            "roleRef": {"kind": "ClusterRole", "name": _PLUGIN_ACCOUNT.name},
            "subjects": [{"kind": "ServiceAccount", **account}],
        }
        api.apply({**common, "kind": "ClusterRole", "rules": [rule]})
        api.apply({**common, "kind": "ClusterRoleBinding", **binding})
        return self.control_plane.service_account_kubeconfig(_PLUGIN_ACCOUNT)
