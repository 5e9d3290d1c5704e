"""A world with blocks and racks, and with admission checks. It also plays their controllers."""

from collections import Counter

import numpy as np

from extender.placement.ledger.holds import DomainsChanged
from extender.placement.pod_scheduler import PendingPod
from extender.queueing.model.admission_checks import PROVISIONING_CONTROLLER, AdmissionCheck
from extender.queueing.model.status_json import read_status
from extender.values.conditions import is_true
from extender.values.timestamps import format_time
from extender.values.topology import HOSTNAME
from tests.harness import pod
from tests.queueing.objects import GPU, MEMORY
from tests.queueing.world import World, key

BLOCK, RACK = "cloud.provider.com/topology-block", "cloud.provider.com/topology-rack"
LEVELS = (BLOCK, RACK, HOSTNAME)
PREEMPTS = {"withinClusterQueue": "LowerPriority"}
CHECKS = {
    "approval": AdmissionCheck("example.com/approval", active=True, brings_nodes=False),
    "budget": AdmissionCheck("example.com/budget", active=True, brings_nodes=False),
    "nodes": AdmissionCheck(PROVISIONING_CONTROLLER, active=True, brings_nodes=True),
}


def checks(*names, **on_flavors):
    rules = [{"name": name} for name in names]
    rules += [{"name": name, "onFlavors": flavors} for name, flavors in on_flavors.items()]
    return {"admissionChecksStrategy": {"admissionChecks": rules}}


def slices(level, size):
    return {"podSetSliceRequiredTopology": level, "podSetSliceSize": size}


def layers(*pairs):
    rows = [{"topology": level, "size": size} for level, size in pairs]
    return {"podsetSliceRequiredTopologyConstraints": rows}


def pod_set(name, pods, request, **template):
    return {"name": name, "count": pods, "template": pod(name, **template), "topologyRequest": request}


class NetworkWorld(World):
    """Its flavor `t4` has a Topology, unless `levels` is None. A node is named `block/rack/host`."""

    def __init__(self, nodes=(), *, levels=LEVELS, queue=(), **settings):
        self.levels = levels
        super().__init__(**settings)
        for name, cards in dict(nodes).items():
            self.rack_node(name, cards)
        self.flavor("t4", **{"topologyName": "network"} if levels else {})
        self.queue("q", {"t4": {GPU: 10**6, MEMORY: 10**9}}, **dict(queue))

    def show_setup(self):
        self.engine.bus.subscribe(DomainsChanged, self._on_new_domains)
        self.queues.set_topology("network", self.levels)
        for name, check in CHECKS.items():
            self.queues.set_admission_check(name, check)
        super().show_setup()

    def rack_node(self, path, cards, **fields):
        block, rack, host = path.split("/")
        labels = {BLOCK: block, RACK: rack, HOSTNAME: host} | fields.pop("labels", {})
        self.node(host, cards, labels=labels, **fields)

    def gang(self, name, pods, request=None, *, also=(), priority=0, **template):
        """Create a Workload whose first pod set has this `topologyRequest`, and by default one card a pod."""
        self.submit(name, pods=pods, priority=priority, also=also, **{"gpu": 1} | template)
        self.objects[name]["spec"]["podSets"][0]["topologyRequest"] = request
        self.publish(name)

    def occupy(self, name, host, pods=1, **template):
        """Run a Workload on one node."""
        self.gang(name, pods, spec={"nodeSelector": {HOSTNAME: host}}, **template)
        self.run()
        assert name in self.admitted()

    def answer(self, name, check, state, **fields):
        """Write a check's state, as its controller does."""
        (entry,) = (each for each in self.objects[name]["status"]["admissionChecks"] if each["name"] == check)
        entry |= {"state": state, "lastTransitionTime": format_time(self.now), **fields}
        self.publish(name)
        self.write(name)

    def states(self, name):
        return {
            each["name"]: each["state"] for each in self.objects[name]["status"].get("admissionChecks", ())
        }

    def admitted(self):
        return [name for name in super().admitted() if is_true(self.objects[name], "Admitted")]

    def domains(self, name, position=0):
        """List a pod set's stored domains and their pods, in the order of the ranks."""
        assignment = self.objects[name]["status"]["admission"]["podSetAssignments"][position]
        return [
            ("/".join(each["values"]), each["count"]) for each in assignment["topologyAssignment"]["domains"]
        ]

    def hosts(self, name):
        return Counter(self.pods[uid].booking.node for uid in self.pods_of(name))

    def held_hosts(self, name):
        places = (entry for entry in self.ledger.entries.values() if entry.pod_set)
        return Counter(entry.booking.node for entry in places if entry.pod_set.workload == key(name))

    def lose_node(self, host):
        self.remove_node(host)
        for uid in [uid for uid, each in self.pods.items() if each.booking.node == host]:
            self.end_pod(uid)

    def create_pods(self, name):
        """Pin each missing pod to a domain that has a free place, and schedule it there."""
        admission, refusals = read_status(self.objects[name]).admission, []
        if not any(each.topology for each in admission.assignments):
            return super().create_pods(name)
        for spec, assigned in zip(self.record(name).pod_sets, admission.assignments, strict=True):
            own = key(name), spec.name
            nodes = [
                self.pods[uid].booking.node for uid in self.pods_of(name) if self.pods[uid].pod_set == own
            ]
            levels, own = assigned.topology.levels, self.record(name).pod_set_key(spec.name)
            running = Counter(tuple(self.nodes[node].labels[level] for level in levels) for node in nodes)
            free = (assigned.topology.pods_by_domain() & self.engine.holds.places_by_domain(own)) - running
            needed = min(spec.pods, assigned.pods) - len(nodes)
            refusals += ["no place"] * (needed - free.total())
            for domain in list(free.elements())[: max(needed, 0)]:
                rules = self.queues.catalog.rules_on(spec.rules, assigned.flavors.values())
                rules = rules.adding(dict(zip(levels, domain, strict=True)), ())
                pending = PendingPod(f"{name}-{next(self._numbers)}", "ns", spec.template.request, own)
                if not self.schedule(pending, np.flatnonzero(self.placer.eligibility.nodes(rules))).placement:
                    refusals.append(domain)
        return refusals

    def _on_new_domains(self, notice):
        if notice.key.workload.name in self.objects:
            self.unwritten.setdefault(notice.key.workload.name)

    def _on_change(self, notice):
        super()._on_change(notice)
        if (
            notice.key.name.endswith("/top-up")
            and key(name := notice.key.name.partition("/")[0]) in self.queues.entries
        ):
            self.unwritten.setdefault(name)
