"""What `doctor` reads of a cluster once, for all its checks."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from extender.config.settings import Settings
from extender.inspection.configuration import Configuration
from extender.inspection.listed_cluster import ListedCluster, list_cluster
from extender.inspection.listed_jobs import ListedJobs
from extender.jobs.framework.metadata import is_deleting
from extender.kube.client import Client
from extender.kube.informers import Informers
from extender.kube.resources import (
    CRDS,
    DEPLOYMENTS,
    JOBS,
    MUTATING_WEBHOOKS,
    NAMESPACES,
    NODES,
    PODS,
    STATEFUL_SETS,
    VALIDATING_WEBHOOKS,
    Resource,
)
from extender.queueing.keys import GROUP
from extender.queueing.model.workloads import Workload
from extender.sync.peers import HAMI, KUEUE, OwnIdentity, Peer, PeerEvidence, find_signs
from extender.values.conditions import is_true
from extender.values.objects import Json, Key, key_of, labels_of
from extender.values.selectors import equal_to, matches
from extender.webhooks.ca_bundle import REGISTRATION
from extender.webhooks.pods import has_opted_out

CRON_JOBS = Resource("batch/v1", "CronJob", "cronjobs")
_DAEMON_SETS = Resource("apps/v1", "DaemonSet", "daemonsets")
_WORK = (DEPLOYMENTS, STATEFUL_SETS, _DAEMON_SETS, CRON_JOBS, JOBS, PODS)


class Work(NamedTuple):
    """A pod, or an object that makes pods. A CronJob is given as the next Job that it will make."""

    source: Resource
    object: Json

    @property
    def kind(self) -> str:
        """The kind of `object`."""
        return JOBS.kind if self.source is CRON_JOBS else self.source.kind

    @property
    def name(self) -> str:
        return f"{self.source.kind} {key_of(self.object)}"

    @property
    def namespace(self) -> str:
        return key_of(self.object).namespace

    @property
    def next_pod(self) -> Json:
        """Its template or, for a pod, the like of it before it is scheduled."""
        if self.kind != PODS.kind:
            template: Json = {"metadata": {}} | self.object["spec"]["template"]
            return template
        spec = {field: value for field, value in self.object["spec"].items() if field != "nodeName"}
        return {"metadata": self.object["metadata"], "spec": spec}


@dataclass(frozen=True)
class Survey:
    client: Client
    configuration: Configuration
    namespace: str  # ours
    plan: bool  # The settings are those of a step that is yet to be taken.
    registrations: Mapping[tuple[str, str], Json]  # all webhook configurations, by kind and name
    crds: list[Json]
    peer_signs: Mapping[Peer, list[PeerEvidence]]
    informers: Informers
    listed: ListedCluster
    jobs: ListedJobs | None  # None if queueing is off

    @property
    def settings(self) -> Settings:
        return self.configuration.settings

    @property
    def registration(self) -> Json | None:
        """Our mutating webhooks, if they are registered."""
        return self.registrations.get((MUTATING_WEBHOOKS.kind, REGISTRATION))

    @property
    def has_taken_over_queues(self) -> bool:
        """Whether the queues are ours already, so that a comparison with Kueue is of no more interest."""
        targets = [hook["clientConfig"] for hook in (self.registration or {}).get("webhooks") or ()]
        paths = [each["service"]["path"] if "service" in each else each["url"] for each in targets]
        return any(path.endswith("/mutate-queued") for path in paths) and not self.peer_signs[KUEUE]

    @property
    def hami_excludes_us(self) -> bool:
        """Whether HAMi's scheduler is active and may bind to any node, so that we would bind to none."""
        boundary = self.listed.cluster.nodes.pool
        return bool(self.peer_signs[HAMI]) and not (boundary is not None and boundary.hami_is_confined())

    def registrations_of(self, peer: Peer) -> list[Json]:
        """List the webhook configurations of HAMi's scheduler or of Kueue."""
        if peer is KUEUE:
            return [
                obj for (_, name), obj in self.registrations.items() if re.search("kueue-.*webhook", name)
            ]
        return [
            obj
            for obj in self.registrations.values()
            if any(hook["name"] == "vgpu.hami.io" for hook in obj.get("webhooks") or ())
        ]

    def kueue_crds(self, *kinds: str) -> list[Json]:
        return [c for c in self.crds if c["spec"]["group"] == GROUP and c["spec"]["names"]["kind"] in kinds]

    def unreadable_crds(self) -> list[Key]:
        """List the CRDs of a Kueue that is too old to serve the version that we read."""
        return [
            key_of(crd)
            for crd in self.kueue_crds("ClusterQueue", "Workload")
            if not any(each["name"] == "v1beta2" and each["served"] for each in crd["spec"]["versions"])
        ]

    def objects(self, resource: Resource) -> Iterator[Json]:
        """Yield the namespaces, the nodes, or the objects of a kind of work."""
        informer = self.informers.of(resource)
        return filter(None, map(informer.get, sorted(informer)))

    def namespace_labels(self, name: str) -> Mapping[str, str]:
        return labels_of(self.informers.of(NAMESPACES).get(Key("", name)) or {})

    def is_in_pool(self, namespace: str) -> bool:
        """Whether the namespace is one of the pool's. Without a pool, all are."""
        return self.settings.pool is None or namespace in self.settings.pool.namespaces

    def pool_nodes(self) -> list[Json]:
        """List the nodes that the pool selects. Without a pool, it is all nodes."""
        selector = equal_to(self.settings.pool.node_labels) if self.settings.pool else ()
        return [node for node in self.objects(NODES) if matches(selector, labels_of(node))]

    def is_served(self, namespace: str) -> bool:
        """Whether our pod webhook is called for the pods of this namespace."""
        obj = self.informers.of(NAMESPACES).get(Key("", namespace)) or {}
        return self.is_in_pool(namespace) and not has_opted_out(obj)

    def unfinished_workloads(self) -> list[Workload]:
        """List the waiting and the admitted Workloads in the namespaces of the pool."""
        unfinished = [each for each in self.listed.workloads if each.waiting or each.admission]
        return [each for each in unfinished if self.is_in_pool(each.key.namespace)]

    def work(self) -> Iterator[Work]:
        """Yield all unfinished work in the namespaces of the pool."""
        for resource in _WORK:
            for obj in self.objects(resource):
                key = key_of(obj)
                if is_finished(obj) or is_deleting(obj) or not self.is_in_pool(key.namespace):
                    continue
                if resource is CRON_JOBS:
                    job = obj["spec"]["jobTemplate"]
                    job["metadata"] = (job.get("metadata") or {}) | key._asdict()
                    yield Work(resource, job)
                else:
                    yield Work(resource, obj)


def is_finished(obj: Json) -> bool:
    """Whether a pod, a Job or a job of another of Kueue's frameworks has ended."""
    status = obj.get("status") or {}
    endings = ("Succeeded", "Complete", "Completed", "Failed")
    if status.get("phase") in endings or status.get("jobDeploymentStatus") in endings:
        return True
    return any(is_true(obj, ending) for ending in endings)


async def take_survey(client: Client, configuration: Configuration, namespace: str, *, plan: bool) -> Survey:
    settings = configuration.settings
    if configuration.installed is not None:
        namespace = key_of(configuration.installed).namespace
    registrations = {}
    for resource in (MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS):
        for obj in await client.items(resource):
            registrations[resource.kind, key_of(obj).name] = obj
    own = OwnIdentity(namespace, REGISTRATION)
    signs = {peer: await find_signs(client, peer, own) for peer in (HAMI, KUEUE)}
    crds = await client.items(CRDS)
    informers = Informers(client)
    for resource in (NAMESPACES, NODES, *_WORK):
        informers.of(resource, keep=True)
    jobs = ListedJobs(client, informers, settings.queueing, namespace) if settings.queueing.enabled else None
    listed = await list_cluster(client, settings, informers, namespace)
    return Survey(client, configuration, namespace, plan, registrations, crds, signs, informers, listed, jobs)
