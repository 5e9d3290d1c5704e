"""The cluster as one test uses it: in a namespace of its own, with the helpers of the other tests."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, aclosing, contextmanager

from extender.kube.errors import ApiError
from extender.kube.resources import (
    CLUSTER_QUEUES,
    EVENTS,
    JOBS,
    LOCAL_QUEUES,
    NODES,
    PODS,
    RESOURCE_FLAVORS,
    WORKLOADS,
    Resource,
)
from extender.sandbox import hami
from extender.sandbox.audit import find_problems
from extender.values.objects import Json, annotations_of, key_of
from tests.harness.api import Api, describe_pod
from tests.nodes import builders, comparison
from tests.nodes.cluster import Cluster
from tests.nodes.plugin.allocator import CARD_MEMORY_MIB
from tests.nodes.waiting import until

_STARTED = ("Running", "Succeeded")


class Tenant(Api):
    """Adds what needs real containers to `Api`. Its methods for simulated nodes do not apply."""

    def __init__(self, cluster: Cluster, exits: ExitStack) -> None:
        super().__init__(cluster, exits)
        self._nodes = cluster.nodes

    def create_all(self, objects: Iterable[Json]) -> list[str]:
        """Create objects in their order, and return their names."""
        return [key_of(self.create(obj)).name for obj in objects]

    def add_queue(self, name: str, gpus: int) -> None:
        """Create a LocalQueue whose ClusterQueue has quota for so many slices, of any size."""
        quotas = [
            {"name": "nvidia.com/gpu", "nominalQuota": gpus},
            {"name": "nvidia.com/total-gpumem", "nominalQuota": gpus * CARD_MEMORY_MIB},
        ]
        group = {
            "coveredResources": [quota["name"] for quota in quotas],
            "flavors": [{"name": name, "resources": quotas}],
        }
        for resource, spec in (
            (RESOURCE_FLAVORS, {}),
            (CLUSTER_QUEUES, {"namespaceSelector": {}, "resourceGroups": [group]}),
            (LOCAL_QUEUES, {"clusterQueue": name}),
        ):
            self.create(resource, {"metadata": {"name": name}, "spec": spec})
            self._exits.callback(self._remove_all, resource)
        # The garbage collector takes up to 30 s to learn of a new kind.
        self._exits.callback(self._remove_all, WORKLOADS)

    def pods(self, **query: str) -> dict[str, Json]:
        return {key_of(pod).name: pod for pod in self.items(PODS, **query)}

    def bound(self) -> set[str]:
        return set(self.pods(fieldSelector="spec.nodeName!="))

    @contextmanager
    def force_deleting(self, names: Iterable[str], when: Callable[[Json], bool]) -> Iterator[None]:
        """Delete each of these pods without grace, the moment that `when` is true of it.

        The block creates the pods, and ends when all are deleted. Polling would miss the moment.
        """
        client, left = self._api.client, set(names)
        version = self._api.run(client.call("GET", PODS.path(self.key(""))))["metadata"]["resourceVersion"]

        async def watch() -> None:
            async with aclosing(client.watch(PODS, version, self.namespace)) as events:
                async for event in events:
                    pod = event["object"]
                    if event["type"] == "MODIFIED" and key_of(pod).name in left and when(pod):
                        await client.delete(PODS, key_of(pod), gracePeriodSeconds=0)
                        left.remove(key_of(pod).name)
                        if not left:
                            return

        self._api.start(watch())
        yield
        until(lambda: not left)

    def started(self, names: Iterable[str]) -> list[Json]:
        """Wait until all these pods have started or failed, and fail if any has failed."""
        __tracebackhide__ = True
        pods = self.settled(names)
        assert [describe_pod(pod) for pod in pods if pod["status"]["phase"] not in _STARTED] == []
        return pods

    def settled(self, names: Iterable[str]) -> list[Json]:
        """Wait until none of these pods is pending, and return them."""
        wanted = list(names)

        def none_pending() -> list[Json]:
            current = self.pods()
            pods = [current[name] for name in wanted]
            pending = [describe_pod(pod) for pod in pods if pod["status"]["phase"] == "Pending"]
            assert not pending, pending
            return pods

        return until(none_pending)

    def assert_given_as_booked(self, names: Iterable[str]) -> None:
        """Wait for these pods. All must start, each container with its own slices, on cards with room."""
        __tracebackhide__ = True
        faults = []
        for pod in self.settled(names):
            if pod["status"]["phase"] in _STARTED:
                faults += comparison.differences(pod, self._nodes[pod["spec"]["nodeName"]])
            else:
                faults.append(describe_pod(pod))
        unfinished = self.items(PODS, fieldSelector="status.phase!=Failed")
        faults += find_problems(self.items(NODES), unfinished)
        assert not faults, "\n".join(faults)

    def locks(self) -> list[str]:
        return [lock for node in self.items(NODES) if (lock := annotations_of(node).get(hami.LOCK))]

    def messages(self, reason: str) -> list[str]:
        """Return the messages of this namespace's events that have this reason."""
        return [event["message"] for event in self.items(EVENTS, fieldSelector=f"reason={reason}")]

    def webhook_answers(self) -> bool:
        """Tell whether the API server would now accept a pod with a card, and route it to our scheduler."""
        pod = builders.pod("dry-run", builders.container(gpu=1))
        pod["metadata"]["namespace"] = self.namespace
        try:
            accepted = self._api.run(self._api.client.create(PODS, pod, dryRun="All"))
        except ApiError:
            return False
        return accepted["spec"]["schedulerName"] != "default-scheduler"

    def remove_work(self) -> None:
        """Delete this namespace's Jobs and pods, and wait until the kubelets have ended them."""
        self._remove_all(JOBS)
        self._remove_all(PODS)

    def _remove_all(self, resource: Resource) -> None:
        for obj in self.items(resource):
            self.delete(obj)
        until(lambda: not self.items(resource))
