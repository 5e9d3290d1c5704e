"""One queue on random MIG or Ascend nodes, whose pods and holds are judged by the placement oracle."""

import random
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from extender.placement.ledger.entries import BookingState
from extender.values.quantities import parse_amount
from tests.placement import oracle
from tests.queueing.world import World

PLENTY = 10**7


class Job(NamedTuple):
    pod: oracle.Pod
    pods: int
    priority: int


class VendorWorld(World):
    """`kind` is a class of `tests.placement.vendor_cases`. Its nodes stay, so no hold is ever lost."""

    def __init__(self, seed, kind):
        self.rng = rng = random.Random(seed)
        self.cases = cases = kind(rng)
        self.devices, transformations = cases.DEVICES, cases.settings.queueing.transformations
        self.jobs, self.given, self.seen = {}, {}, Counter()  # `given` has what the oracle knows of each pod.
        self.described = {
            name: cases.random_node(rng, name, most_cards=2) for name in "ab"[: rng.randint(1, 2)]
        }
        super().__init__(transformations=transformations)
        for name, node in self.described.items():
            self.nodes[name] = replace(cases.node_record(node), labels={"flavor": "only"})
            self.ledger.set_node(self.nodes[name])
        totals = {each.input: next(iter(each.outputs)) for each in transformations}
        vendor = cases.VENDOR
        self.resources = {"memory": totals[vendor.memory_resource], "cores": totals[vendor.cores_resource]}
        self.memory_quota = rng.choice([PLENTY, PLENTY, 50000])
        quota = {vendor.count_resource: PLENTY, self.resources["cores"]: PLENTY}
        quota[self.resources["memory"]] = self.memory_quota
        self.queue("q", {"only": quota}, preemption={"withinClusterQueue": "LowerPriority"})

    def submit_random_job(self):
        name = f"w{len(self.jobs)}"
        pod = replace(self.cases.small_pod(self.rng, name), queued=True)
        job = self.jobs[name] = Job(pod, self.rng.choice([1, 1, 2]), self.rng.choice([0, 0, 1, 2]))
        obj = self.cases.pod_object(pod)
        containers = {"containers": obj["spec"]["containers"], "init": obj["spec"].get("initContainers", ())}
        self.submit(
            name, "q", job.pods, job.priority, annotations=obj["metadata"]["annotations"], **containers
        )

    def schedule_unqueued_pod(self):
        pod = replace(self.cases.small_pod(self.rng, f"unqueued-{len(self.given)}"), queued=False)
        self.seen["unqueued pods"] += bool(self.schedule(self.cases.pending(pod), self.rows(), pod).placement)

    def schedule(self, pending, rows, pod=None):
        decision = super().schedule(pending, rows)
        if decision.placement:
            pod = pod or self.jobs[pending.pod_set.workload.name].pod
            self.given[pending.uid] = self._judge(pod, decision.placement)
            assert self.pods[pending.uid].booking == decision.placement.booking
        return decision

    def holds(self):
        return [entry for entry in self.ledger.entries.values() if entry.state is BookingState.HELD]

    def used_by(self, uids, **when):
        return sum((oracle.charge(*self.given[uid], **when) for uid in uids), Counter())

    def charged(self, name, field):
        resource = self.resources[field]
        return parse_amount(resource, self.assignment(name)["resourceUsage"].get(resource, 0))

    def check_room(self):
        """Pods, terminating ones too, and holds all have room of their own. No admitted pod lacks both."""
        used, places = self.used_by(self.pods), Counter()
        for hold in self.holds():
            name = hold.pod_set.workload.name
            used += oracle.charge(*self._judge(self.jobs[name].pod, hold.placement))
            places[name] += 1
        assert not any(node.is_overcommitted(used) for node in self.described.values())
        assert all(places[name] + len(self.pods_of(name)) == self.jobs[name].pods for name in self.admitted())

    def check_charges(self):
        """A charge covers what the pods keep once they run. It is no more if all cards give the same."""
        for name in self.admitted():
            job, uids = self.jobs[name], self.pods_of(name)
            used = self.used_by(uids, initialized=True)
            is_exact = len(uids) == job.pods and self.cases.has_one_size(self.described.values(), job.pod)
            self.seen["exact charges"] += is_exact
            for field in self.resources:
                assert self.charged(name, field) >= oracle.total(used, field), name
                assert not is_exact or self.charged(name, field) == oracle.total(used, field), name
        assert sum(self.charged(name, "memory") for name in self.admitted()) <= self.memory_quota

    def check_nobody_waits_for_nothing(self):
        """Where quota is no limit, no waiting job would fit if all those of lower priority were gone."""
        for name, job in self.jobs.items():
            if self.record(name).waiting and self.memory_quota == PLENTY:
                lower = [other for other in self.admitted() if self.jobs[other].priority < job.priority]
                used = self.used_by(
                    self.pods.keys() - {uid for other in lower for uid in self.pods_of(other)}
                )
                assert not oracle.all_fit(self.described.values(), [job.pod] * job.pods, used, Counter()), (
                    name
                )
                self.seen["waits"] += 1

    def _judge(self, pod, placement):
        """Check that the pod could have these cards if it were alone, and put them in the oracle's terms."""
        node = self.described[placement.booking.node]
        assignment = self.cases.assignment_of(node, pod, placement)
        assert oracle.is_legal(node, pod, assignment, Counter())
        return node, pod, assignment
