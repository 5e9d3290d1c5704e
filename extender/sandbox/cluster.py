"""The whole sandbox: a control plane, and the agent that plays its nodes."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from extender.kube.errors import ApiError
from extender.kube.resources import NODES
from extender.sandbox.agent import Agent
from extender.sandbox.binaries import control_plane_binaries
from extender.sandbox.blocking import BlockingClient
from extender.sandbox.control_plane import ControlPlane
from extender.sandbox.description import NodeGroup
from extender.sandbox.errors import SandboxError
from extender.sandbox.nodes import objects_of
from extender.sandbox.processes import Workspace


@dataclass(frozen=True)
class Sandbox:
    """A running control plane, and the agent that plays its nodes."""

    control_plane: ControlPlane
    agent: Agent

    def add_nodes(self, groups: Iterable[NodeGroup]) -> None:
        api = self.control_plane.api
        objects = [obj for group in groups for obj in objects_of(group)]
        try:
            # A Node's status is accepted on create, but not on apply.
            api.run_all(api.client.create(NODES, obj) for obj in objects if obj["kind"] == NODES.kind)
            self.control_plane.apply(obj for obj in objects if obj["kind"] != NODES.kind)
        except ApiError as error:
            raise SandboxError(f"cannot add the nodes: {error}") from error


@contextmanager
def open_sandbox(bin_dir: Path | None = None, *, consumable_capacity: bool = True) -> Iterator[Sandbox]:
    """Run a sandbox for the length of the block.

    It has no nodes and no scheduler yet: see `add_nodes`, `use_scheduler` and `Extender.deploy`.
    """
    binaries = control_plane_binaries(bin_dir)
    with ExitStack() as stack:
        workspace = stack.enter_context(closing(Workspace()))
        control_plane = ControlPlane(workspace, binaries, consumable_capacity=consumable_capacity)
        stack.callback(control_plane.close)
        control_plane.wait_ready()
        kubelet = stack.enter_context(closing(BlockingClient(control_plane.kubeconfig, "sandbox-kubelet")))
        agent = Agent(kubelet.client)
        kubelet.start(agent.run())
        yield Sandbox(control_plane, agent)
