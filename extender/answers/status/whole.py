"""The parts of the status, put together and filtered."""

from collections.abc import Collection

import numpy as np

from extender.answers.errors import QuestionError
from extender.answers.filters import Filters
from extender.answers.status.models import describe_models
from extender.answers.status.nodes import describe_node
from extender.answers.status.problems import kept_room, node_problems, problem, queue_problems
from extender.answers.status.queues import QueueFigures, WrittenReason
from extender.answers.view import View
from extender.answers.whole_cards import kinds_in, model_of
from extender.answers.wording import counted, some
from extender.devices.cards import Node
from extender.placement.ledger.simulation import Simulation
from extender.queueing.model.queues import ClusterQueue, Flavor
from extender.values.objects import Json
from extender.values.steps import Steps, in_batches

_LISTED_FOR_A_TENANT = 200  # problems, and pods without a node
_QUEUES_FOR_A_TENANT = 32


def status_of(view: View, written_reason: WrittenReason, filters: Filters) -> Steps[Json]:
    """Describe the cluster. A tenant gets the queues of its namespace, and no nodes."""
    ledger = view.engine.ledger.simulate()
    namespace = view.tenant or filters.namespace
    nodes = _chosen_nodes(ledger, filters)
    rows = np.zeros(len(ledger.nodes), np.bool_)
    rows[[ledger.rows[node.name] for node in nodes]] = True
    models = [
        each for each in (yield from describe_models(ledger, rows)) if filters.accepts_model(each["model"])
    ]
    if filters.model and not models:
        raise QuestionError(f"no model of card has {filters.model!r} in its name")
    figures = QueueFigures(view, written_reason, namespace)
    yield from figures.find_waiting()
    chosen, queues = (yield from _chosen_queues(view, filters, namespace)), []
    for queue in chosen.values():
        described = yield from figures.describe_queue(queue)
        queues.append(described)
    is_narrowed = bool(filters.node or filters.model or filters.queue)
    status: Json = {
        "namespace": view.tenant,
        "models": models,
        "nodes": [] if view.tenant else (yield from _nodes(view, ledger, nodes, filters, chosen)),
        "clusterQueues": queues,
        "cohorts": (yield from figures.describe_cohorts(chosen)),
        "workloadsWithoutQueue": [] if is_narrowed else (yield from figures.describe_waiting("")),
        "unschedulablePods": [] if is_narrowed else (yield from _unschedulable_pods(view, namespace)),
    }
    status["problems"] = yield from _problems(view, ledger, nodes, status, filters)
    for key in ("problems", "unschedulablePods") if view.tenant else ():
        status[key] = status[key][:_LISTED_FOR_A_TENANT]
    return status


def _chosen_nodes(ledger: Simulation, filters: Filters) -> list[Node]:
    if filters.node:
        if (node := ledger.node(filters.node)) is None:
            raise QuestionError(f"there is no node {filters.node}")
        return [node]
    nodes = (ledger.node_at(row) for _, row in sorted(ledger.rows.items()))
    return [node for node in nodes if node.cards or node.problems]


def _chosen_queues(view: View, filters: Filters, namespace: str) -> Steps[dict[str, ClusterQueue]]:
    catalog, tree = view.queues.catalog, view.queues.reservations.tree
    local = {key: each for key, each in catalog.local_queues.items() if namespace in ("", key.namespace)}
    of_namespace = {each.cluster_queue for each in local.values()}
    behind_name = {each.cluster_queue for key, each in local.items() if key.name == filters.queue}
    node, chosen = view.engine.ledger.node(filters.node), {}
    for name, queue in sorted(catalog.cluster_queues.items()):
        yield 1
        above = [each.name for each in tree.queues[name].path] if name in tree.queues else [name]
        is_named = not filters.queue or filters.queue in above or name in behind_name
        if not is_named or (namespace and name not in of_namespace):
            continue
        flavors = [catalog.flavors[each] for each in queue.flavors if each in catalog.flavors]
        if node is not None:
            flavors = [each for each in flavors if each.labels.items() <= node.labels.items()]
        if filters.model:
            flavors = [each for each in flavors if _has_model(view, each, filters)]
        if flavors or not (filters.node or filters.model):
            chosen[name] = queue
        if view.tenant and len(chosen) == _QUEUES_FOR_A_TENANT:
            break
    if filters.queue and not chosen and not (filters.node or filters.model):
        where = f" that namespace {namespace} uses" if namespace else ""
        raise QuestionError(f"there is no ClusterQueue, cohort or LocalQueue {filters.queue}{where}")
    return chosen


def _has_model(view: View, flavor: Flavor, filters: Filters) -> bool:
    return any(
        filters.accepts_model(model_of(kind)) for kinds in kinds_in(view, flavor).values() for kind in kinds
    )


def _nodes(
    view: View, ledger: Simulation, nodes: list[Node], filters: Filters, queues: Collection[str]
) -> Steps[list[Json]]:
    """Describe the nodes. A filter by queue or namespace leaves the cards on which those have a slice."""

    def is_chosen(part: Json) -> bool:
        is_in_queue = not filters.queue or part["clusterQueue"] in queues
        return is_in_queue and filters.namespace in ("", part["namespace"])

    described = []
    for node in nodes:
        each = describe_node(view, ledger, node)
        if filters.model:
            each["cards"] = [card for card in each["cards"] if filters.accepts_model(card["model"])]
        if filters.queue or filters.namespace:
            each["cards"] = [card for card in each["cards"] if any(map(is_chosen, card["slices"]))]
        if each["cards"] or not (filters.model or filters.queue or filters.namespace):
            described.append(each)
        yield 1
    return described


def _unschedulable_pods(view: View, namespace: str) -> Steps[list[str]]:
    keys = []
    for batch in in_batches(view.pods.values()):
        for pod in batch:
            asks_for_cards = pod.request is None or pod.request.slices
            if (
                pod.unschedulable
                and not pod.finished
                and asks_for_cards
                and namespace in ("", pod.key.namespace)
            ):
                keys.append(str(pod.key))
        yield 1
    return sorted(keys)


def _problems(
    view: View, ledger: Simulation, nodes: list[Node], status: Json, filters: Filters
) -> Steps[list[Json]]:
    problems: list[Json] = []
    for node in nodes:
        if not filters.model or any(filters.accepts_model(model_of(card.kind)) for card in node.cards):
            problems += node_problems(view, ledger, node)
        yield 0
    for queue in status["clusterQueues"]:
        problems += queue_problems(queue)
    if lost := [each["workload"] for each in status["workloadsWithoutQueue"]]:
        problems.append(
            problem("NoQueue", "", f"{counted(len(lost), 'Workload')} with no ClusterQueue: {some(lost)}")
        )
    if pods := status["unschedulablePods"]:
        problems.append(
            problem("Unschedulable", "", f"{counted(len(pods), 'pod')} without a node: {some(pods)}")
        )
    names = {node.name for node in nodes}
    for key in list(view.queues.nominated):
        if not filters.node or any(owner.node in names for owner in view.engine.nominations.of(key)):
            problems.append(kept_room(view, key))
        yield 1
    return problems
