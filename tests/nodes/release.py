"""The chart's release in the cluster, and its replicas."""

import subprocess
import sys
from pathlib import Path

from extender.kube.resources import CRDS, DEPLOYMENTS, LEASES, PODS, SECRETS, Resource
from extender.values.conditions import is_true
from extender.values.objects import Json, Key, key_of
from tests.harness.api import describe_pod
from tests.harness.chart import CHART, NAME, helm
from tests.nodes import images
from tests.nodes.cluster import Cluster
from tests.nodes.waiting import PATIENCE, until

NAMESPACE = "kube-system"
REPLICAS = 2

_KEY = Key(NAMESPACE, NAME)
_ENDPOINT_SLICES = Resource("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")


class Release:
    """Installs, changes and removes the release with Helm."""

    def __init__(self, cluster: Cluster) -> None:
        self._kubeconfig = cluster.control_plane.kubeconfig
        self._api = cluster.control_plane.api
        self.is_plain = False  # Whether the working tree's chart is installed, with no values of a test's.
        self._is_installed = False

    def deploy(
        self, values: Json | None = None, *, tag: str = images.CURRENT, chart: Path = CHART, wait: bool = True
    ) -> None:
        """Install or upgrade the release, and wait for its rollout."""
        self.is_plain, self._is_installed = False, True
        settings = [
            f"extender.image.repository={images.EXTENDER}",
            f"extender.image.tag={tag}",
            # On a small machine the chart's requests would decide which node a replica goes to.
            "extender.resources.requests.cpu=10m",
            "kubeScheduler.resources.requests.cpu=10m",
        ]
        flags = ["--install", "--reset-values", f"--set-string={','.join(settings)}"]
        self._helm("upgrade", NAME, chart, *flags, values=values)
        if wait:
            self.wait_for_rollout()
            self.is_plain = not values and (tag, chart) == (images.CURRENT, CHART)

    def remove(self) -> None:
        """Uninstall the release, and delete what that leaves."""
        if not self._is_installed:
            return
        self._helm("uninstall", NAME, f"--timeout={PATIENCE}s")
        self.is_plain = self._is_installed = False
        until(lambda: not self.replicas())
        leftovers = [(CRDS, key_of(crd)) for crd in self._api.items(CRDS)]
        leftovers += [(LEASES, _KEY), (SECRETS, Key(NAMESPACE, f"{NAME}-webhook"))]
        self._api.run_all(self._api.client.delete(resource, key) for resource, key in leftovers)
        until(lambda: not self._api.items(CRDS))

    def wait_for_rollout(self) -> None:
        """Wait until there are only ready replicas of the latest template, and one of them leads."""

        def is_done() -> bool:
            deployment = self._api.run(self._api.client.get(DEPLOYMENTS, _KEY))
            status, replicas = deployment["status"], self.replicas()
            assert status["observedGeneration"] == deployment["metadata"]["generation"]
            assert status["updatedReplicas"] == len(replicas) == len(self.ready()) == REPLICAS, [
                describe_pod(pod) for pod in replicas.values()
            ]
            return self.leader() in replicas

        until(is_done)

    def replicas(self) -> dict[str, Json]:
        pods = self._api.items(PODS, NAMESPACE, labelSelector=f"app.kubernetes.io/name={NAME}")
        return {key_of(pod).name: pod for pod in pods}

    def ready(self) -> set[str]:
        return {
            name
            for name, pod in self.replicas().items()
            if is_true(pod, "Ready") and "deletionTimestamp" not in pod["metadata"]
        }

    def endpoints(self) -> set[str]:
        """Return the replicas to which the Service sends calls."""
        slices = self._api.items(
            _ENDPOINT_SLICES, NAMESPACE, labelSelector=f"kubernetes.io/service-name={NAME}"
        )
        return {
            endpoint["targetRef"]["name"]
            for each in slices
            for endpoint in each["endpoints"] or []
            if endpoint["conditions"]["ready"]
        }

    def leader(self) -> str:
        """Return the name of the pod that holds the Lease, or nothing if no pod does."""
        lease = self._api.run(self._api.client.get(LEASES, _KEY))
        host_name = lease["spec"].get("holderIdentity", "").partition("_")[0]
        for name, pod in self.replicas().items():
            if host_name == (pod["spec"].get("nodeName") if pod["spec"].get("hostNetwork") else name):
                return name
        return ""

    def doctor(self) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, "-m", "extender", "doctor", f"--kubeconfig={self._kubeconfig}"]
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)

    def _helm(self, *arguments: object, values: Json | None = None) -> None:
        helm(*arguments, f"--namespace={NAMESPACE}", values=values, kubeconfig=self._kubeconfig)


def container_statuses(pod: Json) -> dict[str, Json]:
    """Return the status of each container of a pod by its name, whether it is an init container or not."""
    status = pod["status"]
    both = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    return {each["name"]: each for each in both}
