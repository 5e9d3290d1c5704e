"""The queue stage with no cluster: this plays the API server, the job controllers and the kubelets."""

from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from extender.config.settings import ConfigPaths, load_settings
from extender.devices.inventory import read_node
from extender.placement.bookings import Booking
from extender.placement.decisions import Decider, PendingPod
from extender.placement.holds import Holds, PodSetKey
from extender.placement.ledger import Ledger
from extender.placement.placer import Placer
from extender.queueing.cycle import Cycle
from extender.queueing.held_cards import decode_held_cards
from extender.queueing.lifecycle import review
from extender.queueing.model.queues import read_cluster_queue, read_cohort, read_flavor, read_local_queue
from extender.queueing.model.templates import TemplateReader
from extender.queueing.model.workloads import read_workload
from extender.queueing.release import release_reservation
from extender.queueing.state import Queues
from extender.sandbox.description import NodeGroup
from extender.sandbox.nodes import node_object
from extender.values.conditions import find_condition, set_condition
from extender.values.objects import Key
from extender.values.timestamps import format_time
from tests.harness import pod
from tests.queueing.objects import resource_groups

DEFAULTS = load_settings(ConfigPaths(None, None, None))
MAX_STEPS = 2000


def key(name):
    return Key("ns", name)


@dataclass
class Pod:
    pod_set: PodSetKey
    booking: Booking
    terminating: bool = False


class World:
    """Each ClusterQueue has a LocalQueue of its name. A flavor selects the nodes that name it."""

    def __init__(self, **settings):
        self.settings = replace(DEFAULTS.queueing, **settings)
        self.now = 1_800_000_000.0
        self.nodes, self.flavors, self.cohorts, self.specs, self.objects, self.pods = {}, {}, {}, {}, {}, {}
        self.evictions = []
        self._numbers = count(1)
        self.restart()

    def restart(self):
        """Nothing survives but the objects."""
        self.ledger = Ledger()
        self.placer = Placer(self.ledger, DEFAULTS.placement)
        self.holds = Holds(self.placer)
        self.queues = Queues(self.holds)
        self.cycle = Cycle(self.queues, self.placer, self.settings, self.terminating)
        self.templates = TemplateReader(DEFAULTS.devices)
        self.queues.set_namespace("ns", {"team": "ours"})
        for node in self.nodes.values():
            self.ledger.set_node(node)
        for name, spec in self.flavors.items():
            self.flavor(name, **spec)
        for name, spec in self.cohorts.items():
            self.cohort(name, **spec)
        for name, spec in self.specs.items():
            self.queue(name, **spec)
        for uid, each in self.pods.items():
            self.holds.bound(uid, each.booking, each.pod_set)
        for name in self.objects:
            self.publish(name)
        self.holds.disown(self.terminating())
        for name, obj in self.objects.items():
            workload = self.record(name)
            if (held := obj["status"].get("heldCards")) and workload.admission and not workload.evicted:
                self.queues.hold(key(name), decode_held_cards(held, workload, self.ledger))

    def node(self, name, cards=1, flavor="t4", mib=15360, **fields):
        cards = [{"count": cards, "memory": mib}]
        group = NodeGroup(name=name, cards=cards, labels={"flavor": flavor}, **fields)
        self.nodes[name] = read_node(node_object(group), DEFAULTS.devices)
        self.ledger.set_node(self.nodes[name])

    def flavor(self, name, **spec):
        self.flavors[name] = {"nodeLabels": {"flavor": name}} | spec
        self.queues.set_flavor(name, read_flavor({"metadata": {"name": name}, "spec": self.flavors[name]}))

    def cohort(self, name, quotas=None, **spec):
        self.cohorts[name] = ({"resourceGroups": resource_groups(quotas)} if quotas else {}) | spec
        self.queues.set_cohort(name, read_cohort({"metadata": {"name": name}, "spec": self.cohorts[name]}))

    def queue(self, name="q", quotas=None, **spec):
        """Adds the queue, or changes the fields given."""
        for flavor in (quotas or {}).keys() - self.flavors.keys():
            self.flavor(flavor)
        groups = {"resourceGroups": resource_groups(quotas)} if quotas else {}
        self.specs[name] = self.specs.get(name, {"namespaceSelector": {}}) | groups | spec
        obj = {"metadata": {"name": name}, "spec": self.specs[name]}
        self.queues.set_cluster_queue(name, read_cluster_queue(obj))
        self.queues.set_local_queue(key(name), read_local_queue({"spec": {"clusterQueue": name}}))

    def submit(self, name, queue="q", pods=1, priority=0, min_pods=None, also=(), **template):
        """`also` are further pod sets."""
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
        self.queues.set_workload(key(name), read_workload(self.objects[name], self.templates, self.settings))

    def write(self, name):
        """Review the Workload until nothing more is due."""
        obj = self.objects[name]
        for _ in range(10):
            before = repr(obj)
            if review(obj, self.queues, self.settings.wait_for_pods_ready, self.now).deactivate:
                obj["spec"]["active"] = False
            self.publish(name)
            if repr(obj) == before:
                break
        else:
            raise AssertionError(f"the review of {name} never ends")
        if self.record(name).evicted:
            for uid in self.pods_of(name):
                self.pods[uid].terminating = True

    def step(self):
        step = self.cycle.step(self.now)
        if step is not None:
            self.evictions += [each.name for each in step.evicted]
            for each in filter(None, (step.admitted, *step.evicted, *step.waiting)):
                self.write(each.name)
        return step

    def decide(self):
        assert any(self.step() is None for _ in range(MAX_STEPS)), "the cycle spins"

    def bind(self, name):
        """Create and bind the pods that an admitted Workload lacks, as filter and bind would."""
        workload, decider = self.record(name), Decider(self.placer, self.holds)
        for spec, assignment in zip(workload.pod_sets, workload.admission.assignments, strict=True):
            pod_set = workload.pod_set_key(spec.name)
            rules = self.queues.catalog.rules_on(spec.template.rules, assignment.flavors.values())
            alive = sum(self.pods[uid].pod_set == pod_set for uid in self.pods_of(name))
            for _ in range(min(spec.pods, assignment.pods) - alive):
                pending = PendingPod(f"{name}-{next(self._numbers)}", "ns", spec.template.request, pod_set)
                rows = np.flatnonzero(self.placer.eligibility.nodes(rules))
                decision = decider.filter(pending, rows, self.now)
                assert decision.placement, f"a pod of {name} cannot bind: {decision.refusals}"
                booking = decider.commit(pending, decision.placement.booking.node).booking
                self.holds.bound(pending.uid, booking, pod_set)
                self.pods[pending.uid] = Pod(pod_set, booking)
        set_condition(self.objects[name], "PodsReady", True, "Started", "", self.now)
        self.publish(name)

    def release(self, name):
        release_reservation(self.objects[name], self.now)
        self.publish(name)

    def end_pod(self, uid):
        del self.pods[uid]
        self.holds.release(uid)

    def finish(self, name):
        for uid in self.pods_of(name):
            self.end_pod(uid)
        set_condition(self.objects[name], "Finished", True, "Succeeded", "", self.now)
        self.publish(name)

    def run(self, *, linger=False):
        """Until nothing more happens. With `linger`, terminating pods stay."""
        for _ in range(100):
            self.decide()
            for name in self.admitted():
                self.bind(name)
            stopping = [name for name in self.objects if self.record(name).evicted]
            ending = [] if linger else self.terminating()
            for name in stopping:
                self.release(name)
            self.decide()
            for uid in ending:
                self.end_pod(uid)
            unbound = any(not self.record(name).pods_ready for name in self.admitted())
            if not (stopping or ending or unbound or any(w.evicted for w in self.queues.workloads.values())):
                return
        raise AssertionError(f"it never settles: {self.evictions[-12:]}")

    def wait(self, seconds):
        self.now += seconds
        self.cycle.tick(self.now)
        for name in self.objects:
            self.write(name)

    def record(self, name):
        return self.queues.workloads[key(name)]

    def admitted(self):
        return [name for name in self.objects if (w := self.record(name)).admission and not w.evicted]

    def terminating(self):
        return [uid for uid, each in self.pods.items() if each.terminating]

    def pods_of(self, name):
        return [uid for uid, p in self.pods.items() if p.pod_set.workload == name and not p.terminating]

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
