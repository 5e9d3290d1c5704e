"""DRA mode as the rest of the process sees it."""

import secrets

from extender.devices.cards import Node
from extender.devices.requests import PodRequest, check_pod_size
from extender.devices.settings import DeviceSettings
from extender.dra import pods
from extender.dra.cache import ClaimCache
from extender.dra.controller import ClaimController
from extender.dra.support import check_dra_support
from extender.kube.client import Client
from extender.kube.events import Recorder
from extender.kube.informers import Informers
from extender.sync.cluster import Cluster
from extender.sync.mode import OnRefused, Runner
from extender.sync.pods import Pod
from extender.values.objects import Json, annotations_of


class DraMode:
    """Implements `sync.mode.Mode`, which describes each method."""

    gates: tuple[str, ...] = (pods.GATE,)

    def __init__(self, devices: DeviceSettings) -> None:
        self._devices = devices

    async def check_cluster(self, client: Client, namespace: str) -> str:
        return await check_dra_support(client, namespace)

    def watch(self, informers: Informers, cluster: Cluster) -> None:
        self._cluster = cluster
        self._cache = ClaimCache(informers, cluster)

    def complete_node(self, node: Node) -> Node:
        return self._cache.complete_node(node)

    def complete_pod(self, pod: Pod, obj: Json) -> Pod:
        return self._cache.complete_pod(pod, obj)

    def pod_changed(self, before: Pod | None, pod: Pod | None) -> None:
        self._cache.pod_changed(before, pod)

    def as_written(self, pod: Json) -> Json:
        return pods.with_requests(pod)

    def is_rewritten(self, pod: Json) -> bool:
        return pods.REQUESTS in annotations_of(pod)

    def undo_rewrite(self, pod: Json) -> None:
        check_pod_size(pod["spec"])
        pods.undo_rewrite(pod)

    def check_request(self, request: PodRequest) -> None:
        pods.check_expressible(request)

    def rewrite(self, pod: Json, request: PodRequest, namespace: str) -> None:
        pods.rewrite(pod, request, namespace, self._devices, lambda: secrets.token_hex(4))

    def why_not_at_filter(self) -> str:
        return "in dra mode cards come from claims, and the webhook gave this pod none"

    def controller(self, client: Client, recorder: Recorder, on_refused: OnRefused) -> Runner:
        return ClaimController(client, self._cluster, self._cache, recorder, on_refused)
