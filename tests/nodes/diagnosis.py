"""What the report of a failed test shows. The cluster and its logs are gone when the run ends."""

from extender.kube.resources import EVENTS, PODS
from extender.values.objects import Json, key_of
from tests.nodes.cluster import Cluster
from tests.nodes.release import NAMESPACE, container_statuses

_EVENTS_SHOWN = 40
_LINES_SHOWN = 25
_ROUTINE = {"Created", "MissingClusterDNS", "Pulled", "Started"}


def describe_cluster(cluster: Cluster, namespace: str) -> list[tuple[str, str]]:
    """Return titled texts: the latest events of the test and of the release, and the replicas' logs."""
    api = cluster.control_plane.api
    sections = [
        (f"Events in {name}", _describe_events(api.items(EVENTS, name)))
        for name in (namespace, NAMESPACE)
        if name
    ]
    for pod in api.items(PODS, NAMESPACE, fieldSelector="spec.nodeName!="):
        for container in container_statuses(pod):
            lines = cluster.nodes[pod["spec"]["nodeName"]].output(pod, container)
            sections.append((f"Log of {key_of(pod).name}/{container}", "\n".join(lines[-_LINES_SHOWN:])))
    return sections


def _describe_events(events: list[Json]) -> str:
    lines = [
        f"{event['metadata']['creationTimestamp']} {event['involvedObject']['name']} "
        f"{event['reason']}: {event.get('message')}"
        for event in events
        if event["reason"] not in _ROUTINE
    ]
    return "\n".join(sorted(lines)[-_EVENTS_SHOWN:])
