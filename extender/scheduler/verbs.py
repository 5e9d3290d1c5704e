"""Filter and prioritize. They never await, so nothing changes between their check and their hold."""

import asyncio
import time
from collections import OrderedDict
from itertools import compress, repeat
from typing import NamedTuple

import numpy as np

from extender.devices.inventory import read_node
from extender.devices.requests import RequestError, uncounted_request, unsupported_request
from extender.placement.columns import Floats, Mask, Rows
from extender.placement.decisions import Decider, Decision, PendingPod
from extender.placement.holds import Holds
from extender.placement.ledger import Ledger
from extender.placement.names import NameIndex
from extender.placement.placer import Placer
from extender.placement.refusals import Refusal
from extender.scheduler.calls import NodesCall, reading
from extender.scheduler.preemption import Preemptor
from extender.scheduler.waking import Waker
from extender.sync.cluster import Cluster
from extender.sync.pods import read_pending_pod
from extender.values.objects import Json, Key

# Up to this many nodes, replies are complete. Beyond it they leave out what kube-scheduler would not use.
SMALL_CALL = 256
_TOP_SCORE = 10
_REMEMBERED = 8
_UNKNOWN = Refusal("node unregistered: it is not known to vgpu-extender yet")


class _Scores(NamedTuple):
    winner: str
    rows: Rows
    costs: Floats | None


class _Reply:
    """A filter reply, built from the positions of nodes in the call."""

    def __init__(self, call: NodesCall) -> None:
        self._call = call
        self.fitting = np.zeros(len(call.names), np.bool_)
        self._failed: tuple[dict[str, str], dict[str, str]] = {}, {}

    def refuse(self, refusal: Refusal, positions: Rows) -> None:
        # kube-scheduler passes the reason through a format function.
        reason = refusal.reason.replace("%", " percent")
        self._failed[refusal.never].update(
            zip(map(self._call.names.__getitem__, positions.tolist()), repeat(reason))
        )

    def add(self, decision: Decision, positions: Rows, suffix: str = "") -> None:
        self.fitting[positions] = decision.fitting
        for refusal, refused in decision.refusals:
            self.refuse(refusal if refusal.never else Refusal(refusal.reason + suffix), positions[refused])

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


class Verbs:
    def __init__(self, cluster: Cluster, waker: Waker, preemptor: Preemptor) -> None:
        self._cluster = cluster
        self._ledger = cluster.ledger
        self._rows = NameIndex(cluster.ledger).rows
        self._waker = waker
        self._preemptor = preemptor
        self._scores: OrderedDict[str, _Scores] = OrderedDict()

    def filter(self, call: NodesCall) -> Json:
        reply = _Reply(call)
        pod = self.read(call.pod)
        if isinstance(pod, Refusal):
            reply.refuse(pod, np.arange(len(call.names)))
        elif not pod.request.slices:
            reply.fitting[:] = True
        else:
            self._filter(call, pod, reply)
        return reply.json()

    def prioritize(self, call: NodesCall) -> list[Json]:
        """For pods with cards, which filter has usually scored already."""
        with reading("Pod"):
            scores = self._scores.pop(call.pod["metadata"].get("uid"), None)
        if scores is None or scores.winner not in call.names:
            pod = self.read(call.pod)
            if isinstance(pod, Refusal) or not pod.request.slices:
                return []
            rows = self._rows(call.names)
            scores = _scores_of(self._cluster.decider.consider(pod, rows := rows[rows >= 0]), rows)
        # The hold has outdated its node's figures. The next filter call should not have to wait for them.
        asyncio.get_running_loop().call_soon(self._cluster.placer.refresh)
        return self._graded(call, scores)

    def prioritize_plain(self, call: NodesCall) -> list[Json]:
        """For pods without cards. Where their cpu and memory go decides which cards are stranded."""
        if not self._is_ours(call.pod) or self._has_cards(call.pod):
            return []
        pod = self.read(call.pod)
        if isinstance(pod, Refusal) or pod.request.slices:
            return []
        rows = self._rows(call.names)
        rows = rows[rows >= 0]
        # kube-scheduler has checked cpu and memory against pods, but not against the Workloads' holds.
        roomy = rows[self._ledger.hosts_with_room(pod.request.host)[rows]]
        rows = roomy if len(roomy) and pod.pod_set is None else rows
        return self._graded(call, _scores_of(self._cluster.decider.filter(pod, rows, time.monotonic()), rows))

    def read(self, obj: Json) -> PendingPod | Refusal:
        with reading("Pod"):
            try:
                pod = read_pending_pod(obj, self._cluster.devices)
            except RequestError as error:
                return Refusal(str(error), never=True)
            hash(pod)  # Raises for a list or an object where a string belongs.
            spec = obj["spec"]
            if pod.request.slices and not self._cluster.binds_cards:
                return Refusal(
                    "in dra mode cards come from claims, and the webhook gave this pod none", never=True
                )
            if pod.request.slices or self._is_ours(obj):
                reason = unsupported_request(spec, self._cluster.devices) or uncounted_request(
                    spec, pod.request
                )
                if reason:
                    return Refusal(reason, never=True)
        return pod

    def _has_cards(self, obj: Json) -> bool:
        """Whether filter has held cards for it, which spares reading it again."""
        booking = self._ledger.bookings.get(obj["metadata"].get("uid") or "")
        return booking is not None and bool(booking.usage)

    def _is_ours(self, obj: Json) -> bool:
        return obj["spec"].get("schedulerName") in (None, self._cluster.scheduler_name)

    def _filter(self, call: NodesCall, pod: PendingPod, reply: _Reply) -> None:
        rows = self._rows(call.names)
        known, unknown = np.flatnonzero(rows >= 0), np.flatnonzero(rows < 0)
        rows = rows[known]
        decider, small = self._cluster.decider, len(call.names) <= SMALL_CALL
        if call.nodes is not None and len(unknown):
            reply.add(self._simulate(pod, [call.nodes[position] for position in unknown.tolist()]), unknown)
            reply.add(decider.consider(pod, rows, explain_all=True), known)
            return
        reply.refuse(_UNKNOWN, unknown)
        fitting = None if small else decider.fitting(pod, rows)
        if fitting is not None and fitting.any():
            # kube-scheduler can decode the reply and run its own scorers while we choose the winner.
            reply.fitting[known] = fitting
            asyncio.get_running_loop().call_soon(
                self._choose, call, pod, rows, fitting, self._ledger.revision
            )
            return
        decision = decider.filter(pod, rows, time.monotonic(), explain_all=small, fitting=fitting)
        suffix = ""
        if not self._remember(pod, decision, rows):
            key = Key(pod.namespace, call.pod["metadata"].get("name") or "")
            self._waker.park(key, pod, rows)
            if any(not refusal.never for refusal, _ in decision.refusals):
                suffix = self._preemptor.consider(key, pod, call.pod["spec"], rows)
        reply.add(decision, known, suffix)

    def _choose(self, call: NodesCall, pod: PendingPod, rows: Rows, fitting: Mask, revision: int) -> None:
        decider = self._cluster.decider
        if revision == self._ledger.revision:
            decision = decider.filter(pod, rows, time.monotonic(), fitting=fitting)
        else:  # Other work came between, so check again.
            rows = self._rows(call.names)
            rows = rows[rows >= 0]
            decision = decider.filter(pod, rows, time.monotonic())
        self._remember(pod, decision, rows)

    def _remember(self, pod: PendingPod, decision: Decision, rows: Rows) -> bool:
        """Keep the scores for prioritize, and say whether there were any."""
        if (scores := _scores_of(decision, rows)) is None:
            return False
        self._waker.unpark(pod.uid)
        self._scores[pod.uid] = scores
        if len(self._scores) > _REMEMBERED:
            self._scores.popitem(last=False)
        return True

    def _simulate(self, pod: PendingPod, nodes: list[Json]) -> Decision:
        """An autoscaler asks about nodes that do not exist. They are empty, and nothing is held on them."""
        ledger = Ledger()
        with reading("Nodes"):
            for obj in nodes:
                ledger.set_node(read_node(obj, self._cluster.devices))
        placer = Placer(ledger, self._cluster.placer.settings)
        rows = np.array([ledger.rows[obj["metadata"]["name"]] for obj in nodes])
        return Decider(placer, Holds(placer)).consider(pod, rows, explain_all=True)

    def _graded(self, call: NodesCall, scores: _Scores | None) -> list[Json]:
        """Only the winner gets the top score. The rest matter if a preference outvotes it."""
        if scores is None:
            return []
        with reading("Pod"):
            if len(call.names) > SMALL_CALL and not _has_pod_preferences(call.pod["spec"]):
                return [{"Host": scores.winner, "Score": _TOP_SCORE}]
        by_row = np.zeros(len(self._ledger.nodes) + 1, np.intp)  # The last is for unknown nodes.
        if scores.costs is not None:
            levels, ranks = np.unique(scores.costs.round(6), return_inverse=True)
            by_row[scores.rows] = _TOP_SCORE - 1 - ranks * (_TOP_SCORE - 1) // max(len(levels) - 1, 1)
        return [
            {"Host": name, "Score": _TOP_SCORE if name == scores.winner else score}
            for name, score in zip(call.names, by_row[self._rows(call.names)].tolist(), strict=True)
        ]


def _scores_of(decision: Decision, rows: Rows) -> _Scores | None:
    if decision.placement is None:
        return None
    return _Scores(decision.placement.booking.node, rows[decision.fitting], decision.costs)


def _has_pod_preferences(spec: Json) -> bool:
    affinity = spec.get("affinity") or {}
    return bool(
        spec.get("topologySpreadConstraints")
        or affinity.get("podAffinity")
        or affinity.get("podAntiAffinity")
    )
