"""Accounting and card health, when every card of the cluster fails at once."""

from collections.abc import Iterator
from itertools import count
from typing import cast

from bench.speed import objects
from bench.speed.worst_case.timing import Cost, StepTimer, collecting_as_the_server_does
from extender.config.settings import ConfigPaths, load_settings
from extender.kube.client import Client
from extender.kube.events import Recorder
from extender.kube.informer import Informer
from extender.kube.informers import Informers
from extender.metrics.accounting import Accounting
from extender.metrics.card_users import CardUsers
from extender.metrics.health import CardHealth
from extender.modes import engine_for, watch_cluster
from extender.sandbox.description import Card, NodeGroup
from extender.sandbox.nodes import node_object
from extender.values.objects import Json

NODES = 5000
PODS_ON_A_NODE = 4
PODS_ON_THE_FULLEST = 250
_NO_CLIENT = cast("Client", None)  # Nothing is listed, and no event is sent.


def every_card_fails(scale: float) -> Cost:
    """Time the reviews, the events and a scrape. Each node's pods are in a namespace of their own."""
    settings, informers, versions = load_settings(ConfigPaths()), Informers(_NO_CLIENT), count(1)
    cluster = watch_cluster(informers, engine_for(settings), settings)
    users, clock = CardUsers(cluster), count().__next__
    accounting = Accounting(cluster, users, lambda: True, clock)
    health = CardHealth(cluster, users, Recorder(_NO_CLIENT), lambda: True, clock)

    def show(informer: Informer, obj: Json) -> None:
        metadata = obj["metadata"]
        metadata |= {"uid": metadata["name"], "resourceVersion": str(next(versions))}
        metadata["creationTimestamp"] = "2026-01-01T00:00:00Z"
        informer.observe(obj)

    def show_nodes(*, healthy: bool) -> None:
        for name in names:
            cards = [Card(count=objects.CARDS, health=healthy)]
            show(cluster.node_informer, node_object(NodeGroup(name=name, cards=cards)))

    names = [objects.node_name(number) for number in range(round(NODES * scale))]
    show_nodes(healthy=True)
    for name in names:
        for number in range(PODS_ON_THE_FULLEST if name == names[0] else PODS_ON_A_NODE):
            pod = objects.bound_pod(f"{name}-{number}", name, [(n, 50, 0) for n in range(objects.CARDS)])
            pod["metadata"]["namespace"] = name
            show(cluster.pod_informer, pod)
    list(accounting.catch_up())
    list(health.catch_up())
    show_nodes(healthy=False)

    timer = StepTimer()
    with collecting_as_the_server_does():
        scraped = accounting.counters(for_prometheus=True), health.gauges()
        for steps in (accounting.catch_up(), health.catch_up(), *scraped):
            _time_each(steps, timer)
    return timer.cost()


def _time_each(steps: Iterator[object], timer: StepTimer) -> None:
    has_more = True
    while has_more:
        with timer.step():
            has_more = next(steps, None) is not None
