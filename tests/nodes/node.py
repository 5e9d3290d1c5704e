"""One node: containerd and a kubelet, in namespaces of their own."""

import json
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from extender.values.objects import Json
from tests.nodes import images
from tests.nodes.control_plane import ControlPlane
from tests.nodes.namespaces import Namespaces
from tests.nodes.network import Link
from tests.nodes.prerequisites import cgroup_hierarchies
from tests.nodes.supplies import Supplies

_CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
disable_apparmor = true
disable_cgroup = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{programs}/usr/lib/cni"
conf_dir = "{folder}"
"""

_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    # It may change no tunable, cgroup or firewall.
    "featureGates": {"KubeletInUserNamespace": True},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "makeIPTablesUtilChains": False,
    # The state of the machine is no reason to stop, or to evict a pod or an image.
    "failCgroupV1": False,
    "failSwapOn": False,
    "evictionHard": {"memory.available": "1Mi"},
    "imageGCHighThresholdPercent": 100,
    "enableServer": False,
    "resolvConf": "",
    "volumePluginDir": "/run/volume-plugins",
}


class Node:
    """A node of the cluster.

    It shares our pid namespace, which is the run's own, so its processes can be signalled directly.
    """

    def __init__(self, name: str, number: int, control_plane: ControlPlane, supplies: Supplies) -> None:
        self.name = name
        self._supplies = supplies
        self._folder = control_plane.workspace.folder / name
        self._folder.mkdir()
        self.namespaces = Namespaces("mount", "net", "ipc", "uts")
        self.namespaces.run("hostname", name)
        self.link = Link(self.namespaces, number)
        self._mount_file_systems()
        self._write_configuration()

        containerd = ["containerd", f"--config={self._folder / 'containerd.toml'}"]
        kubelet = [
            supplies.kubernetes / "kubelet",
            f"--config={self._folder / 'kubelet.yaml'}",
            f"--kubeconfig={control_plane.node_kubeconfigs[name]}",
            f"--node-ip={self.link.address}",
            "--node-labels=gpu=on",
            "--v=2",
        ]
        process = control_plane.workspace.process
        self._containerd = process(f"{name}-containerd", self.namespaces.command(*containerd))
        self.kubelet = process(f"{name}-kubelet", self.namespaces.command(*kubelet))

    def start(self) -> None:
        self._containerd.spawn()
        self._containerd.wait_until(self.namespaces.path("/run/containerd/containerd.sock").exists)
        for archive in self._supplies.images.values():
            self._ctr("images", "import", archive)
        self.kubelet.spawn()

    def close(self) -> None:
        self.namespaces.close()

    def output(self, pod: Json, container: str) -> list[str]:
        """Return the lines that a container has written in all its runs."""
        folder = "/var/log/pods/{namespace}_{name}_{uid}/".format(**pod["metadata"]) + container
        records = [
            record
            for log in sorted(self.namespaces.path(folder).glob("*.log"))
            for record in log.read_text().splitlines()
        ]
        # A record has the time, the stream and a flag before the line.
        return [record.split(" ", 3)[-1] for record in records]

    @contextmanager
    def kubelet_paused(self) -> Iterator[None]:
        self.kubelet.pause()
        try:
            yield
        finally:
            self.kubelet.resume()

    @contextmanager
    def frozen(self, container_status: Json) -> Iterator[None]:
        """Stop a container's main process for a while. Its sockets stay open."""
        wanted = container_status["containerID"].removeprefix("containerd://")
        tasks = [line.split() for line in self._ctr("tasks", "list").splitlines()]
        (pid,) = [int(pid) for task, pid, _ in tasks if task == wanted]
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            if Path(f"/proc/{pid}").exists():  # A failed liveness probe ends it.
                os.kill(pid, signal.SIGCONT)

    def _ctr(self, *arguments: object) -> str:
        return self.namespaces.run("ctr", "--namespace=k8s.io", *arguments)

    def _mount_file_systems(self) -> None:
        """Give the node its own state folders, and a view of the cgroups that it cannot change."""
        inside = self.namespaces.run
        for name in ("lib", "log"):
            (self._folder / name).mkdir()
            inside("mount", "--bind", self._folder / name, f"/var/{name}")
        inside("mount", "--types=tmpfs", "none", "/run")
        inside("mount", "--types=sysfs", "none", "/sys")
        inside("mount", "--types=tmpfs", "none", "/sys/fs/cgroup")
        for controllers in cgroup_hierarchies():  # The kubelet does not start unless it sees them all.
            options = ",".join(["ro", *controllers])
            for name in controllers:
                inside("mount", "--mkdir", "--types=cgroup", "-o", options, "none", f"/sys/fs/cgroup/{name}")
        inside("mount", "--make-rshared", "/")

    def _write_configuration(self) -> None:
        addresses = {"type": "host-local", "ranges": [[{"subnet": self.link.pod_subnet}]]}
        bridge = {"type": "bridge", "isDefaultGateway": True, "ipMasq": False, "ipam": addresses}
        pod_network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}
        (self._folder / "pods.conflist").write_text(json.dumps(pod_network))
        (self._folder / "kubelet.yaml").write_text(json.dumps(_KUBELET))
        (self._folder / "containerd.toml").write_text(
            _CONTAINERD.format(pause=images.PAUSE, programs=self._supplies.programs, folder=self._folder)
        )
