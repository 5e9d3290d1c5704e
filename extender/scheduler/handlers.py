"""Filter and prioritize. Neither awaits, and a booking is made only on a check that is still current."""

import asyncio
import time
from collections import OrderedDict
from itertools import compress, repeat
from typing import NamedTuple

import numpy as np

from extender.consolidation.pods import controller_of
from extender.devices.inventory import read_node
from extender.devices.requests import uncounted_request, unsupported_request
from extender.devices.slices import RequestError
from extender.engine import Engine
from extender.placement.ledger.columns import Floats, Rows
from extender.placement.ledger.name_index import NameIndex
from extender.placement.pod_scheduler import Decision, PendingPod
from extender.placement.refusals import Cause, Refusal
from extender.placement.search.feasibility import Feasibility
from extender.placement.wording import describe_refusal
from extender.queueing.settings import QueueingSettings
from extender.scheduler.calls import SMALL_CALL, CallError, LongCall, NodesCall, reading
from extender.scheduler.preemption import PodPreemptor
from extender.sync.cluster import Cluster
from extender.sync.pods import read_pending_pod
from extender.values.bus import SetAside
from extender.values.objects import Json, Key
from extender.values.selectors import NodeRulesError, parse_node_rules

_TOP_SCORE = 10
_REMEMBERED = 8


class _Scores(NamedTuple):
    """What filter found, kept for the prioritize call that follows it."""

    winner: str
    rows: Rows
    costs: Floats | None


class _Reply:
    """A filter reply, built from the positions of nodes in the call."""

    def __init__(self, call: NodesCall) -> None:
        self._call = call
        self.fitting = np.zeros(len(call.names), np.bool_)
        self._failed: tuple[dict[str, str], dict[str, str]] = {}, {}

    def refuse(self, refusal: Refusal, positions: Rows, suffix: str = "") -> None:
        # kube-scheduler passes the reason through a format function.
        reason = (describe_refusal(refusal) + suffix).replace("%", " percent")
        self._failed[refusal.never].update(
            zip(map(self._call.names.__getitem__, positions.tolist()), repeat(reason))
        )

    def add(self, decision: Decision, positions: Rows, suffix: str = "") -> None:
        self.fitting[positions] = decision.fitting
        for refusal, refused in decision.refusals:
            self.refuse(refusal, positions[refused], "" if refusal.never else suffix)

    def json(self) -> Json:
        chosen = self.fitting.tobytes()
        names, nodes = self._call.names, self._call.nodes
        return {
            "NodeNames": list(compress(names, chosen)) if 0 in chosen else names,
            "Nodes": None if nodes is None else {"items": list(compress(nodes, chosen))},
            "FailedNodes": self._failed[False],
            "FailedAndUnresolvableNodes": self._failed[True],
            "Error": "",
        }


class ExtenderHandlers:
    """Turns kube-scheduler's calls into questions for the `PodScheduler`, and its decisions into replies."""

    def __init__(self, engine: Engine, cluster: Cluster, preemptor: PodPreemptor) -> None:
        self._engine = engine
        self._cluster = cluster
        self._ledger = engine.ledger
        self._names = NameIndex(engine.ledger)
        self._preemptor = preemptor
        self._scores: OrderedDict[str, _Scores] = OrderedDict()

    def filter(self, call: NodesCall) -> Json:
        reply, every_node = _Reply(call), np.arange(len(call.names))
        try:
            pod = self.read(call.pod)
            if isinstance(pod, Refusal):
                reply.refuse(pod, every_node)
            elif not pod.request.slices:
                reply.fitting[:] = True
            else:
                self._filter(call, pod, reply)
        except CallError:
            raise
        except Exception as error:
            self._set_aside(call, error)
            reply = _Reply(call)
            reply.refuse(Refusal(Cause.INTERNAL_ERROR), every_node)
        return reply.json()

    def prioritize(self, call: NodesCall) -> list[Json]:
        """Score the nodes for a pod with cards. Filter has usually done the work already."""
        with reading("Pod"):
            scores = self._scores.pop(call.pod["metadata"].get("uid"), None)
        if scores is None or scores.winner not in call.names:
            pod = self.read(call.pod)
            if isinstance(pod, Refusal) or not pod.request.slices:
                return []
            rows = self._known_rows(call.names)
            scores = _scores_of(self._engine.scheduler.consider(pod, rows), rows)
        self._refresh_after_reply()
        return self._graded(call, scores)

    def prioritize_without_names(self, call: LongCall) -> list[Json] | None:
        """Answer as `prioritize` would, if that is with filter's winner alone. None: it takes the names."""
        uid = call.pod["metadata"].get("uid") or ""
        scores = self._scores.get(uid)
        if scores is None or not call.offers(scores.winner) or _has_pod_preferences(call.pod):
            return None
        del self._scores[uid]
        self._refresh_after_reply()
        return [{"Host": scores.winner, "Score": _TOP_SCORE}]

    def prioritize_plain(self, call: NodesCall) -> list[Json]:
        """Score the nodes for a pod without cards. Where its cpu and memory go can strand cards."""
        if not self._may_need_plain_scores(call.pod):
            return []
        pod = self.read(call.pod)
        if isinstance(pod, Refusal) or pod.request.slices:
            return []
        rows = self._known_rows(call.names)
        # kube-scheduler has checked cpu and memory against pods, but not against the Workloads' holds.
        with_room = rows[self._ledger.hosts_with_room(pod.request.host)[rows]]
        rows = with_room if len(with_room) and pod.pod_set is None else rows
        return self._graded(
            call, _scores_of(self._engine.scheduler.filter(pod, rows, time.monotonic()), rows)
        )

    def prioritize_plain_without_names(self, call: LongCall) -> list[Json] | None:
        """Answer as `prioritize_plain` would, if that is with no scores. None: it takes the names."""
        return None if self._may_need_plain_scores(call.pod) else []

    def read(self, obj: Json) -> PendingPod | Refusal:
        """Read the pod of a call, or say why no node may take it."""
        devices, spec = self._cluster.devices, obj["spec"]
        with reading("Pod"):
            try:
                pod = read_pending_pod(obj, devices)
                parse_node_rules(spec)
            except (RequestError, NodeRulesError) as error:
                return Refusal(Cause.INVALID_REQUEST, detail=str(error))
            hash(pod)  # Raises for a list or an object where a string belongs.
            problem = self._cluster.mode.why_not_at_filter() if pod.request.slices else None
            pool = self._cluster.pool
            if pod.request.slices and pool is not None and pod.namespace not in pool.namespaces:
                problem = f"NamespaceOutsidePool: {pod.namespace} is not a namespace of vgpu-extender's pool"
            if not problem and (pod.request.slices or self._is_ours(obj)):
                problem = unsupported_request(spec, devices) or uncounted_request(spec, pod.request)
        return Refusal(Cause.INVALID_REQUEST, detail=problem) if problem else pod

    def _known_rows(self, names: list[str]) -> Rows:
        rows = self._names.rows(names)
        return rows[rows >= 0]

    def _refresh_after_reply(self) -> None:
        """Renew the figures that a booking has outdated, so that the next filter call need not wait."""
        asyncio.get_running_loop().call_soon(self._engine.placer.refresh)

    def _may_need_plain_scores(self, obj: Json) -> bool:
        return self._is_ours(obj) and not self._has_cards(obj)

    def _has_cards(self, obj: Json) -> bool:
        """Whether filter has booked cards for the pod, which spares reading it again."""
        entry = self._engine.pods.entry(obj["metadata"].get("uid") or "")
        return entry is not None and bool(entry.booking.usage)

    def _is_ours(self, obj: Json) -> bool:
        return obj["spec"].get("schedulerName") in (None, *self._cluster.profiles)

    def _filter(self, call: NodesCall, pod: PendingPod, reply: _Reply) -> None:
        """Decide for a pod with cards, and keep what prioritize, waking and preemption will need."""
        rows = self._names.rows(call.names)
        known, unknown = np.flatnonzero(rows >= 0), np.flatnonzero(rows < 0)
        rows, scheduler, now = rows[known], self._engine.scheduler, time.monotonic()
        if call.nodes is not None and len(unknown):
            reply.add(
                self._on_new_nodes(pod, [call.nodes[position] for position in unknown.tolist()]), unknown
            )
            reply.add(scheduler.consider(pod, rows, explain_all=True), known)
            return
        if len(unknown):
            reply.refuse(Refusal(Cause.UNKNOWN_NODE), unknown)
        new_places = self._engine.consolidator.new_places
        if new_places.awaits_replacement():  # The pod may be one that the watch has not shown yet.
            with reading("Pod"):
                controller = controller_of(call.pod)
            new_places.offer_to_pod(pod.uid, controller, pod.request)
        is_small = len(call.names) <= SMALL_CALL
        found = None if is_small else scheduler.feasibility(pod, rows)
        if found is not None and found.fits.any():
            reply.fitting[known] = found.fits
            asyncio.get_running_loop().call_soon(
                self._choose_after_reply, call, pod, rows, found, self._ledger.revision
            )
            return
        decision = scheduler.filter(pod, rows, now, explain_all=is_small, found=found)
        suffix = ""
        if (scores := _scores_of(decision, rows)) is not None:
            self._remember(pod, scores)
        else:
            key, spec = _key_of(call), call.pod["spec"]
            self._engine.refused_pods.add(key, pod, spec.get("priority") or 0, rows, now)
            if any(not refusal.never for refusal, _ in decision.refusals):
                clear = scheduler.clear_of_holds(pod)  # Elsewhere, no eviction would help.
                suffix = self._preemptor.on_refused(
                    key, pod, spec, rows if clear is None else rows[clear[rows]]
                )
        reply.add(decision, known, suffix)

    def _choose_after_reply(
        self, call: NodesCall, pod: PendingPod, rows: Rows, found: Feasibility, revision: int
    ) -> None:
        """Choose the winner and assume the pod on it, while kube-scheduler decodes a long reply.

        That saves about 15% of the time. If the pod no longer fits, or this fails, nothing is assumed.
        Bind checks the node in any case.
        """
        scheduler, now = self._engine.scheduler, time.monotonic()
        try:
            if revision == self._ledger.revision:
                decision = scheduler.filter(pod, rows, now, found=found)
            else:
                rows = self._known_rows(call.names)
                decision = scheduler.filter(pod, rows, now)
        except Exception as error:
            self._set_aside(call, error)
            return
        if (scores := _scores_of(decision, rows)) is not None:
            self._remember(pod, scores)

    def _remember(self, pod: PendingPod, scores: _Scores) -> None:
        """Note that the pod has found a place, and keep its scores for prioritize."""
        self._engine.refused_pods.discard(pod.uid)
        self._scores[pod.uid] = scores
        if len(self._scores) > _REMEMBERED:
            self._scores.popitem(last=False)

    def _set_aside(self, call: NodesCall, error: Exception) -> None:
        uid = call.pod["metadata"].get("uid") or ""
        self._engine.bus.publish(SetAside("v1", "Pod", _key_of(call), uid, error))

    def _on_new_nodes(self, pod: PendingPod, nodes: list[Json]) -> Decision:
        """Decide for an autoscaler on nodes that do not exist. They are empty, and nothing is booked."""
        engine = Engine(self._engine.placer.settings, QueueingSettings(), time.time)
        with reading("Nodes"):
            for obj in nodes:
                engine.ledger.set_node(read_node(obj, self._cluster.devices))
        rows = np.array([engine.ledger.rows[obj["metadata"]["name"]] for obj in nodes])
        return engine.scheduler.consider(pod, rows, explain_all=True)

    def _graded(self, call: NodesCall, scores: _Scores | None) -> list[Json]:
        """Turn costs into scores. Only the winner gets the top one; the rest matter if it is outvoted."""
        if scores is None:
            return []
        if len(call.names) > SMALL_CALL and not _has_pod_preferences(call.pod):
            return [{"Host": scores.winner, "Score": _TOP_SCORE}]
        by_row = np.zeros(len(self._ledger.nodes) + 1, np.intp)  # The last is for unknown nodes.
        if scores.costs is not None:
            levels, ranks = np.unique(scores.costs.round(6), return_inverse=True)
            by_row[scores.rows] = _TOP_SCORE - 1 - ranks * (_TOP_SCORE - 1) // max(len(levels) - 1, 1)
        return [
            {"Host": name, "Score": _TOP_SCORE if name == scores.winner else score}
            for name, score in zip(call.names, by_row[self._names.rows(call.names)].tolist(), strict=True)
        ]


def _key_of(call: NodesCall) -> Key:
    metadata = call.pod["metadata"]
    return Key(metadata.get("namespace") or "default", metadata.get("name") or "")


def _scores_of(decision: Decision, rows: Rows) -> _Scores | None:
    if decision.placement is None:
        return None
    return _Scores(decision.placement.booking.node, rows[decision.fitting], decision.costs)


def _has_pod_preferences(pod: Json) -> bool:
    with reading("Pod"):
        spec = pod["spec"]
        affinity = spec.get("affinity") or {}
        return bool(
            spec.get("topologySpreadConstraints")
            or affinity.get("podAffinity")
            or affinity.get("podAntiAffinity")
        )
