"""The queue stage with no cluster: this plays the API server, the job controllers and the kubelets."""

from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from extender.config.settings import ConfigPaths, load_settings
from extender.devices.inventory import read_node
from extender.engine import Engine
from extender.placement.ledger.bookings import Booking
from extender.placement.ledger.entries import PodSetKey
from extender.placement.pod_scheduler import PendingPod
from extender.queueing.keys import ELASTIC_JOB
from extender.queueing.lifecycle import next_status
from extender.queueing.model.consumed import read_consumed
from extender.queueing.model.phases import Phase
from extender.queueing.model.queues import read_cluster_queue, read_cohort, read_flavor, read_local_queue
from extender.queueing.model.status_changes import release_quota
from extender.queueing.model.status_json import read_status, write_status
from extender.queueing.model.templates import TemplateReader
from extender.queueing.model.workloads import object_key, read_templates, read_workload
from extender.queueing.notices import AttemptEnded, WaitChanged, WorkloadChanged
from extender.sandbox.description import NodeGroup
from extender.sandbox.nodes import node_object
from extender.sync.pods import read_pending_pod
from extender.values.bus import SetAside
from extender.values.conditions import find_condition, set_condition
from extender.values.objects import Key
from extender.values.timestamps import format_time
from tests.harness import pod
from tests.queueing.objects import resource_groups

DEFAULTS = load_settings(ConfigPaths(None, None, None))
MAX_ATTEMPTS = 20_000
NEVER_STUCK = 10**6  # the seconds for which a terminating pod is worth waiting for


def key(name):
    return Key("ns", name)


@dataclass
class Pod:
    pod_set: PodSetKey | None
    booking: Booking
    terminating: bool = False


@dataclass
class Attempt:
    """What the cycle decided while it dealt with one Workload."""

    admitted: list[str] = field(default_factory=list)
    evicted: list[str] = field(default_factory=list)


class World:
    """Each ClusterQueue has a LocalQueue of its name. A flavor selects the nodes that name it.

    Whatever the server would do in one step of its event loop is done inside `measuring()`.
    """

    consolidation = DEFAULTS.consolidation
    devices = DEFAULTS.devices

    def __init__(self, **settings):
        self.settings = replace(DEFAULTS.queueing, **settings)
        self.now = 1_800_000_000.0
        self.nodes, self.flavors, self.cohorts, self.specs, self.objects, self.pods = {}, {}, {}, {}, {}, {}
        self.local_queues = {}  # those beside the ones of the ClusterQueues' own names
        self.evictions = []
        self.preemptor_of = {}
        self.attempts = 0
        self.measuring = nullcontext
        self.expects_failures = False
        self.set_aside = []
        self._numbers = count(1)
        self.restart()

    def restart(self):
        """Build a new engine. Nothing survives but the objects."""
        self.engine = engine = Engine(
            DEFAULTS.placement, self.settings, lambda: self.now, consolidation=self.consolidation
        )
        self.ledger, self.placer, self.queues = engine.ledger, engine.placer, engine.queues
        self.round = None  # the steps of the round that is under way
        self.unwritten = {}
        self._attempt = Attempt()
        engine.bus.subscribe(WorkloadChanged, self._on_change)
        engine.bus.subscribe(WaitChanged, self._on_wait_change)
        engine.bus.subscribe(AttemptEnded, self._on_attempt)
        engine.bus.subscribe(SetAside, self.set_aside.append)
        self.templates = TemplateReader(self.devices, kueue_arithmetic=self.settings.kueue_arithmetic)
        for node in self.nodes.values():
            self.ledger.set_node(node)
        self.show_setup()
        for uid in self.pods:
            self.show_pod(uid)
        for name in self.objects:
            self.publish(name)
        self.take_over()

    def show_setup(self):
        self.queues.set_namespace("ns", {"team": "ours"})
        for name, spec in self.flavors.items():
            self.flavor(name, **spec)
        for name, spec in self.cohorts.items():
            self.cohort(name, **spec)
        for name, spec in self.specs.items():
            self.queue(name, **spec)
        for name, obj in self.local_queues.items():
            self.queues.set_local_queue(key(name), read_local_queue(obj), read_consumed(obj))

    def step_down(self):
        if self.round is not None:
            self.round.close()
        self.round = None
        self.drive(self.engine.step_down())

    def take_over(self):
        self.drive(self.engine.take_over(lambda each: read_status(self.objects[each.name]).held_cards))

    def node(self, name, cards=1, flavor="t4", mib=15360, labels=None, **fields):
        """Add a node or replace it. `cards` is a count, or a list as in a sandbox's description."""
        cards = [{"count": cards, "memory": mib}] if isinstance(cards, int) else cards
        group = NodeGroup(name=name, cards=cards, labels={"flavor": flavor} | (labels or {}), **fields)
        self.nodes[name] = read_node(node_object(group), self.devices)
        with self.measuring():
            self.ledger.set_node(self.nodes[name])

    def flavor(self, name, **spec):
        self.flavors[name] = {"nodeLabels": {"flavor": name}} | spec
        self.queues.set_flavor(name, read_flavor({"metadata": {"name": name}, "spec": self.flavors[name]}))

    def cohort(self, name, quotas=None, **spec):
        self.cohorts[name] = ({"resourceGroups": resource_groups(quotas)} if quotas else {}) | spec
        self.queues.set_cohort(name, read_cohort({"metadata": {"name": name}, "spec": self.cohorts[name]}))

    def queue(self, name="q", quotas=None, **spec):
        """Add the queue, or change the fields given."""
        for flavor in (quotas or {}).keys() - self.flavors.keys():
            self.flavor(flavor)
        groups = {"resourceGroups": resource_groups(quotas)} if quotas else {}
        self.specs[name] = self.specs.get(name, {"namespaceSelector": {}}) | groups | spec
        obj = {"metadata": {"name": name}, "spec": self.specs[name]}
        self.queues.set_cluster_queue(name, read_cluster_queue(obj))
        self.queues.set_local_queue(key(name), read_local_queue({"spec": {"clusterQueue": name}}))

    def local_queue(self, name, cluster_queue="q", **spec):
        obj = {"metadata": key(name)._asdict(), "spec": {"clusterQueue": cluster_queue} | spec}
        self.local_queues[name] = obj
        self.queues.set_local_queue(key(name), read_local_queue(obj))

    def submit(self, name, queue="q", pods=1, priority=0, min_pods=None, also=(), **template):
        """Create a Workload. `also` are further pod sets."""
        main = {"name": "main", "count": pods, "minCount": min_pods, "template": pod(name, **template)}
        self.objects[name] = {
            "metadata": key(name)._asdict()
            | {
                "uid": name,
                "resourceVersion": next(self._numbers),
                "creationTimestamp": format_time(self.now),
                "ownerReferences": [{"name": name}],
            },
            "spec": {"queueName": queue, "priority": priority, "podSets": [main, *also]},
            "status": {},
        }
        self.publish(name)

    def start(self, *names, **options):
        for name in names:
            self.submit(name, **options)
            self.run()

    def publish(self, name):
        """Show a Workload's object to the engine, as the watch would."""
        with self.measuring():
            self.queues.set_workload(
                key(name),
                read_workload(
                    self.objects[name], read_templates(self.objects[name], self.templates), self.settings
                ),
            )

    def write(self, name):
        """Update a Workload's status until nothing more is due."""
        obj = self.objects[name]
        for _ in range(10):
            with self.measuring():
                stored = read_status(obj)
                update = next_status(
                    self.queues, key(name), stored, self.settings.wait_for_pods_ready, self.now
                )
                write_status(obj, update.status)
            if update.deactivate:
                obj["spec"]["active"] = False
            elif update.status == stored:
                break
            self.publish(name)
        else:
            raise AssertionError(f"the status of {name} never settles")
        self.unwritten.pop(name, None)
        if self.record(name).evicted:
            for uid in self.pods_of(name):
                self.pods[uid].terminating = True
                self.show_pod(uid)

    def drive(self, steps):
        """Run steps to their end, and return their result."""
        while True:
            with self.measuring():
                try:
                    next(steps)
                except StopIteration as end:
                    return end.value

    def advance(self):
        """Take one step of the admission cycle. False: a whole round has found nothing to try."""
        self.round = self.round or self.engine.cycle.run_round()
        busy = True
        with self.measuring():
            try:
                next(self.round)
            except StopIteration as end:
                self.round, busy = None, end.value
        if self.set_aside and not self.expects_failures:
            raise self.set_aside[0].error
        return busy

    def attempt(self):
        """Run the cycle until it has dealt with one Workload, and store the results. None: it is idle."""
        self._attempt, before, busy = Attempt(), self.attempts, True
        for _ in range(MAX_ATTEMPTS):
            while (busy := self.advance()) and self.round and self.attempts == before:
                pass
            if not busy or self.attempts != before or self._attempt.evicted:
                break
        else:
            raise AssertionError("the cycle spins")
        for name in list(self.unwritten):
            self.write(name)
        return self._attempt if busy else None

    def decide(self):
        """Run the cycle until it has nothing to try."""
        while self.round:  # It may have looked for heads before the last change.
            self.attempt()
        assert any(self.attempt() is None for _ in range(MAX_ATTEMPTS)), "the cycle spins"

    def schedule(self, pending, rows):
        """Take a pod through filter and bind, and return filter's decision."""
        with self.measuring():
            decision = self.engine.scheduler.filter(pending, rows, self.now)
        if decision.placement:
            with self.measuring():
                booking = self.engine.scheduler.commit(pending, decision.placement.booking.node).booking
            self.pods[pending.uid] = Pod(pending.pod_set, booking)
            self.show_pod(pending.uid)
        return decision

    def unqueued(self, name, **template):
        """Build a pod that is in no queue, as filter would read it."""
        obj = pod(name, **template)
        obj["metadata"] |= {"namespace": "ns", "uid": name}
        return read_pending_pod(obj, self.devices)

    def rows(self, *names):
        return np.array([self.ledger.rows[name] for name in names or self.nodes], np.intp)

    def create_pods(self, name):
        """Create and schedule the pods that an admitted Workload lacks. Returns the refusals, if any."""
        workload = self.record(name)
        for spec, assignment in zip(workload.pod_sets, workload.admission.assignments, strict=True):
            pod_set = workload.pod_set_key(spec.name)
            rules = self.queues.catalog.rules_on(spec.template.rules, assignment.flavors.values())
            alive = sum(self.pods[uid].pod_set == pod_set for uid in self.pods_of(name))
            for _ in range(min(spec.pods, assignment.pods) - alive):
                pending = PendingPod(f"{name}-{next(self._numbers)}", "ns", spec.template.request, pod_set)
                decision = self.schedule(pending, np.flatnonzero(self.placer.eligibility.nodes(rules)))
                if decision.placement is None:
                    return decision.refusals or ["no node"]
        return []

    def bind(self, name):
        refusals = self.create_pods(name)
        assert not refusals, f"a pod of {name} cannot bind: {refusals}"
        set_condition(self.objects[name], "PodsReady", True, "Started", "", self.now)
        self.publish(name)

    def release(self, name):
        """End an eviction, as the job's controller does once the job has stopped."""
        write_status(self.objects[name], release_quota(read_status(self.objects[name]), self.now))
        self.publish(name)

    def resize(self, name, pods):
        """Make a Workload elastic, and change its size."""
        obj = self.objects[name]
        obj["metadata"] |= {"annotations": {ELASTIC_JOB: "true"}}
        obj["metadata"]["generation"] = obj["metadata"].get("generation", 1) + 1
        obj["spec"]["podSets"][0]["count"] = pods
        for uid in self.pods_of(name)[pods:]:
            self.end_pod(uid)
        self.publish(name)
        self.write(name)

    def remove_node(self, name):
        del self.nodes[name]
        with self.measuring():
            self.ledger.remove_node(name)

    def end_pod(self, uid):
        del self.pods[uid]
        with self.measuring():
            self.engine.pods.release(uid)

    def finish(self, name):
        for uid in self.pods_of(name):
            self.end_pod(uid)
        set_condition(self.objects[name], "Finished", True, "Succeeded", "", self.now)
        self.publish(name)

    def run(self, *, linger=False):
        """Let everyone act until nothing more happens. With `linger`, terminating pods stay."""
        for _ in range(100):
            self.decide()
            for name in self.admitted():
                self.bind(name)
            stopping = self.stopping()
            ending = [] if linger else self.terminating()
            for name in stopping:
                self.release(name)
            self.decide()
            for uid in ending:
                self.end_pod(uid)
            unbound = any(not self.record(name).pods_ready for name in self.admitted())
            if not (stopping or ending or unbound or self.stopping()):
                return
        raise AssertionError(f"it never settles: {self.evictions[-12:]}")

    def wait(self, seconds):
        while self.round:
            self.advance()
        self.now += seconds
        self.drive(self.engine.cycle.tick())
        for name in self.objects:
            self.write(name)

    def record(self, name):
        return self.queues.entries[key(name)].workload

    def admitted(self):
        return [name for name in self.objects if (w := self.record(name)).admission and not w.evicted]

    def stopping(self):
        return [name for name in self.objects if self.record(name).evicted]

    def terminating(self):
        return [uid for uid, each in self.pods.items() if each.terminating]

    def pods_of(self, name):
        own = key(name)
        return [
            uid
            for uid, p in self.pods.items()
            if p.pod_set and p.pod_set.workload == own and not p.terminating
        ]

    def cards_of(self, name):
        return sorted(use.uuid for uid in self.pods_of(name) for use in self.pods[uid].booking.usage)

    def assignment(self, name):
        return self.objects[name]["status"]["admission"]["podSetAssignments"][0]

    def flavor_of(self, name):
        (flavor,) = set(self.assignment(name)["flavors"].values())
        return flavor

    def condition(self, name, kind):
        found = find_condition(self.objects[name], kind)
        return found["status"], found["reason"]

    def message(self, name):
        message = find_condition(self.objects[name], "QuotaReserved")["message"]
        return message.removeprefix("couldn't assign flavors to pod set main: ")

    def show_pod(self, uid):
        """Show a bound pod to the engine, as the watch would."""
        each = self.pods[uid]
        with self.measuring():
            self.engine.pods.bound(
                uid, each.booking, each.pod_set, each.terminating * (self.now + NEVER_STUCK)
            )

    def _on_wait_change(self, notice):
        name = object_key(notice.key).name
        if name in self.objects:  # It may have been deleted while it was being judged.
            self.unwritten.setdefault(name)

    def _on_change(self, notice):
        name = object_key(notice.key).name
        if notice.after is not notice.before and notice.after is Phase.ASSUMED:
            self._attempt.admitted.append(name)
        if notice.after is not notice.before and notice.after is Phase.EVICTING:
            self._attempt.evicted.append(name)
            self.evictions.append(name)
            preemptor = self.queues.entries[notice.key].eviction.preemptor
            self.preemptor_of[name] = preemptor and object_key(preemptor.key).name
        has_grown = notice.after is Phase.ADMITTED and self.queues.entries[notice.key].growth
        if has_grown or notice.after in (Phase.ASSUMED, Phase.EVICTING, Phase.SET_ASIDE):
            self.unwritten[name] = None

    def _on_attempt(self, _notice):
        self.attempts += 1
