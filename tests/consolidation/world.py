"""Consolidation with no cluster: this plays the Eviction API, and the controllers that replace pods."""

from copy import deepcopy
from dataclasses import replace

import numpy as np

from extender.consolidation.consolidator import MovePlan
from extender.consolidation.limits import History
from extender.consolidation.moves import Move
from extender.consolidation.pods import CardPod
from extender.consolidation.settings import ConsolidationSettings
from extender.placement.pod_scheduler import PendingPod
from extender.queueing.keys import JOB_UID
from extender.values.selectors import NodeRules, equal_to
from tests.queueing.world import World, key


class Moving:
    """Adds consolidation to a `World`. Every pod of a Workload may be moved, and so may those of `serve`."""

    consolidation = ConsolidationSettings(enabled=True)

    def __init__(self, *arguments, **options):
        self.card_pods = {}  # by UID, those outside queues, with a node or without
        self.controllers = {}  # of the Workloads that are for one pod of a Deployment
        self.started_at = {}
        self.moved = []  # the UIDs of the pods that were evicted
        self.stored = [], History()
        self.search = None  # the steps of the round of searches that is under way
        super().__init__(*arguments, **options)

    @property
    def consolidator(self):
        return self.engine.consolidator

    def take_over(self):
        self.search = None
        for uid in self.card_pods:
            self._describe(uid)
        super().take_over()
        plans, history = self.stored
        plans = [MovePlan(work, [Move(*move) for move in moves], deadline) for work, moves, deadline in plans]
        self.drive(self.consolidator.take_over(plans, deepcopy(history), admitting=True))

    def store(self):
        """Keep what the server writes to its ConfigMap."""
        plans = []
        for plan in self.consolidator.plans:
            held = filter(self.consolidator.new_places.is_held, plan.moves)
            moves = [
                (m.pod, m.uid, m.controller, m.old_node, m.place, m.admission, m.pod_set, m.planned_at)
                for m in held
            ]
            plans.append((plan.work, moves, plan.deadline))
        self.stored = plans, deepcopy(self.consolidator.limits.history)

    def serve(self, name, node=None, movable=True, serving=True, selector=None, **template):
        """Create a pod outside queues, and put it on a node if one is named."""
        request, rules = self.unqueued(name, **template).request, NodeRules(equal_to(selector or {}))
        record = CardPod(
            key(name), name, name, request, rules, self.now, is_movable=movable, is_serving=serving
        )
        self.card_pods[name] = record
        self._describe(name)
        if node:
            assert self.schedule(PendingPod(name, "ns", request), self.rows(node)).placement

    def waiting(self):
        return [uid for uid in self.card_pods if uid not in self.pods]

    def schedule_waiting(self):
        for uid in self.waiting():
            record = self.card_pods[uid]
            rows = np.flatnonzero(self.placer.eligibility.nodes(record.rules))
            kept = [self.ledger.rows.get(name) for name in self.engine.pods.kept_for(uid, None)]
            rows = rows[self.ledger.hosts_with_room(record.request.host)[rows] | np.isin(rows, kept)]
            self.schedule(PendingPod(uid, "ns", record.request), rows)

    def schedule(self, pending, rows):
        if pending.pod_set is not None:
            self.consolidator.new_places.offer_to_pod(pending.uid, str(pending.pod_set), pending.request)
        decision = super().schedule(pending, rows)
        if decision.placement and pending.pod_set and pending.pod_set.workload.name in self.controllers:
            self._set_job_uid(pending.pod_set.workload.name, pending.uid)
        return decision

    def show_pod(self, uid):
        super().show_pod(uid)
        self._describe(uid)

    def end_pod(self, uid):
        super().end_pod(uid)
        self.card_pods.pop(uid, None)
        self.consolidator.set_pod(uid, None)

    def advance_search(self):
        """Take one step of a round of searches. False: the round is over."""
        self.search = self.search or self._round()
        with self.measuring():
            if next(self.search, None) is None:
                self.search = None
        if self.set_aside:
            raise self.set_aside[0].error
        return self.search is not None

    def plan_moves(self):
        while self.advance_search():
            pass

    def evict_for_moves(self):
        self.consolidator.end_finished_plans()
        self.store()
        for _, move in self.consolidator.due_evictions():
            self.evict(move)

    def evict(self, move):
        """Have the pod terminate. A Deployment replaces it at once, and a Job later."""
        self.moved.append(move.uid)
        self.pods[move.uid].terminating = True
        self.show_pod(move.uid)
        if record := self.card_pods.pop(move.uid, None):
            uid = f"{move.uid}'"
            self.card_pods[uid] = replace(record, key=key(uid), uid=uid, since=self.now)
            self._describe(uid)
        elif move.admission is not None:
            name = self.pods[move.uid].pod_set.workload.name
            self.finish(name)
            self.decide()  # Others have their chance at its quota before the replacement comes.
            self.deploy(self.submit_like(name), move.controller)

    def consolidate(self, seconds=10):
        """Let time pass, make the moves that are due, and return the pods that were evicted."""
        before = len(self.moved)
        self.wait(seconds)
        self.decide()
        self.consolidator.end_finished_plans()
        self.plan_moves()
        self.evict_for_moves()
        return self.moved[before:]

    def settle_moves(self):
        """Let the replacements start, the evicted pods end, and the waiting work start."""
        self.schedule_waiting()
        self.run()
        self.schedule_waiting()

    def node_of(self, uid):
        return self.pods[uid].booking.node

    def deploy(self, name, controller):
        """Make a new Workload that of one pod of a Deployment, which waits behind its gate."""
        self.controllers[name] = controller
        self._set_job_uid(name, f"gated-{name}")

    def publish(self, name):
        super().publish(name)
        if name in self.controllers and ((workload := self.record(name)).waiting or not self.pods_of(name)):
            template, uid = workload.pod_sets[0].template, f"gated-{name}"
            gated = CardPod(key(uid), uid, self.controllers[name], template.request, template.rules, self.now)
            self.consolidator.set_pod(uid, gated)
            self.consolidator.workload_seen(key(name))

    def submit_like(self, name):
        """Submit a copy of a Workload, and return its name."""
        copy, spec = f"{name}'", self.objects[name]["spec"]
        self.submit(copy, spec["queueName"])
        self.objects[copy]["spec"] = spec
        return copy

    def _set_job_uid(self, name, uid):
        self.objects[name]["metadata"]["labels"] = {JOB_UID: uid}
        self.publish(name)

    def _round(self):
        consolidator = self.consolidator
        for work in (yield from consolidator.begin_round()):
            if proposal := (yield from consolidator.propose(work)):
                if not consolidator.is_within_rate_limit(proposal):
                    return
                yield 1  # The server asks the disruption budgets here.
                yield from consolidator.commit(proposal)

    def _describe(self, uid):
        pod, record = self.pods.get(uid), self.card_pods.get(uid)
        if pod is not None and pod.terminating:
            record = None
        elif record is not None:
            since = record.since if pod is None else self.started_at.setdefault(uid, self.now)
            record = replace(record, is_waiting=pod is None, since=since)
        elif pod is not None and pod.pod_set is not None:
            record = self._queued_pod(uid, pod.pod_set)
        with self.measuring():
            self.consolidator.set_pod(uid, record)

    def _queued_pod(self, uid, pod_set):
        name = pod_set.workload.name
        obj, controller = self.objects[name], self.controllers.get(name, str(pod_set))
        (main,) = obj["spec"]["podSets"]
        (assignment,) = obj["status"]["admission"]["podSetAssignments"]
        template = self.templates.read(main["template"], "ns", None, {}, pods_exist=False)
        rules = self.queues.catalog.rules_on(template.rules, assignment["flavors"].values())
        since = self.started_at.setdefault(uid, self.now)
        return CardPod(key(uid), uid, controller, template.request, rules, since, 0, pod_set, is_movable=True)


class MovingWorld(Moving, World):
    def __init__(self, **consolidation):
        self.consolidation = replace(self.consolidation, **consolidation)
        super().__init__()
