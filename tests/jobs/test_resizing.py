"""An elastic job's Workload follows its size, and never covers fewer pods than are started."""

import random
from copy import deepcopy

import pytest

from extender.jobs.framework import elastic, resizing
from extender.jobs.framework.flavors import injections_for
from extender.jobs.framework.job import PodCounts
from extender.jobs.framework.metadata import reference_to
from extender.jobs.framework.scope import JobKey, Scope
from extender.jobs.framework.workloads import read_job_workload
from extender.jobs.kinds import batch, statefulset
from extender.jobs.kinds.batch import MIN_PARALLELISM, BatchJob
from extender.jobs.kinds.statefulset import StatefulSet
from extender.queueing import keys
from extender.queueing.settings import QueueingSettings
from extender.values.conditions import is_true
from extender.values.objects import Key, annotations_of
from extender.values.timestamps import format_time
from tests.harness import deployment, job, pod, stateful_set
from tests.jobs.objects import NOW, admit, gated, indexed, patched, plan, stored, workload_for
from tests.jobs.test_gated import single
from tests.jobs.test_readiness import STATUSES
from tests.jobs.test_validation import batch as batch_job
from tests.jobs.test_validation import faults

ELASTIC = {keys.ELASTIC_JOB: "true"}
SETTINGS = {"wait_for_pods_ready": None}


def replicas(count, pods=(), **spec):
    owner = stored(stateful_set("s", replicas=count, queue="q", gpu=1))
    owner["spec"] |= spec
    statefulset.KIND.suspend(owner)
    return StatefulSet(owner, indexed(list(pods), "uid-s"))


def replica(ordinal, grace_left=None):
    """Build a started pod, which is being deleted if it has some grace period left."""
    made = stored(pod(f"s-{ordinal}")) | {"status": STATUSES["ready"]}
    return made if grace_left is None else stored(made, deletionTimestamp=format_time(NOW + grace_left))


def count_of(workload):
    return workload["spec"]["podSets"][0]["count"]


@pytest.mark.parametrize(
    ("count", "admitted", "wanted", "pods", "next_count"),
    [
        (2, 2, 3, [replica(0), replica(1)], 3),
        (2, 3, 3, [replica(0), replica(1)], 2),  # The admission has yet to follow a shrinking.
        (3, 3, 1, [replica(0), replica(1), replica(2)], 3),
        (3, 3, 1, [replica(0), replica(1, grace_left=9)], 2),
        (3, 3, 1, [replica(0), replica(1, grace_left=-1)], 1),
        (3, 3, 2, [replica(1), replica(2)], 3),  # The surplus pod goes only once the first is back.
        (5, 2, 3, [replica(0), replica(1)], 3),
        (5, None, 3, [], 3),
    ],
)
def test_the_next_count_of_a_stateful_set(count, admitted, wanted, pods, next_count):
    workload = workload_for(replicas(count))
    if admitted:
        admit(workload, count=admitted)
    step = plan(replicas(wanted, pods), workload, **SETTINGS)
    after = step.writes[0].body if step and step.writes else workload
    assert count_of(after) == next_count
    assert annotations_of(after)[keys.ELASTIC_JOB] == "true"


@pytest.mark.parametrize(
    ("start", "started", "waiting", "ungated"),
    [
        (0, [0, 1], [10, 11, 2], ["s-2"]),
        (0, [0, 1], [3], []),  # The place is that of s-2, which is about to be made again.
        (8, [8], [11, 10, 9], ["s-9", "s-10"]),
    ],
)
def test_the_three_admitted_replicas_are_the_first_three(start, started, waiting, ungated):
    pods = [*map(replica, started), *(gated(f"s-{ordinal}") for ordinal in waiting)]
    owner = replicas(12, pods, ordinals={"start": start})
    step = plan(owner, admit(workload_for(replicas(12)), count=3), **SETTINGS)
    assert [write.key.name for write in (step.writes if step else ())] == ungated


def test_only_admitted_replicas_need_to_be_ready():
    workload = admit(workload_for(replicas(3)), count=2)
    (write,) = plan(replicas(3, [replica(0), replica(1), gated("s-2")]), workload).writes
    assert is_true(write.body, "PodsReady")


def test_each_pod_set_is_resized_and_started_by_its_own_counts():
    class TwoPodSets(StatefulSet):
        def pod_counts(self, workload, now):
            return {"main": PodCounts(needed=1, started=1, leaving=1), "workers": PodCounts(5, 1, 0)}

    owner, stored_workload = TwoPodSets(replicas(3).object, indexed([])), workload_for(replicas(3))
    pod_sets = stored_workload["spec"]["podSets"]
    pod_sets.append(pod_sets[0] | {"name": "workers"})
    (write,) = resizing.resize(owner, read_job_workload(admit(stored_workload)), NOW).writes
    workload = read_job_workload(write.body)
    assert workload.counts() == {"main": 2, "workers": 5}
    injections = injections_for(workload, workload.status.admission, {})
    free = resizing.limit_to_free_places(injections, owner, workload, NOW)
    assert {name: each.size for name, each in free.items()} == {"main": 0, "workers": 2}


class ElasticWorld:
    """An elastic Job, with plain stand-ins for the Job controller, the kubelet and admission."""

    def __init__(self, parallelism, completions):
        self.job = stored(job("j", queue="q", parallelism=parallelism, job_spec={"completions": completions}))
        self.job["metadata"]["annotations"] = dict(ELASTIC)
        batch.KIND.suspend(self.job)
        self.workload = admit(workload_for(BatchJob(self.job)))
        self.pods, self.succeeded, self.made = {}, 0, 0
        self.reconcile()

    @property
    def assignment(self):
        return self.workload["status"]["admission"]["podSetAssignments"][0]

    def asked_for(self):
        reclaimable = self.workload["status"].get("reclaimablePods", ())
        return count_of(self.workload) - sum(each["count"] for each in reclaimable)

    def needed(self):
        return min(self.job["spec"]["parallelism"], self.job["spec"]["completions"] - self.succeeded)

    def ungated(self):
        return [name for name, each in self.pods.items() if not elastic.has_gate(each)]

    def living(self):
        return [name for name, each in self.pods.items() if "deletionTimestamp" not in each["metadata"]]

    def sync_job(self):
        while len(self.living()) < self.needed():
            self.made += 1
            template, name = self.job["spec"]["template"], f"j-{self.made}"
            self.pods[name] = stored(template | {"metadata": template["metadata"] | {"name": name}})
        for name in sorted(self.living(), key=self.ungated().__contains__, reverse=True)[self.needed() :]:
            self.pods[name]["metadata"]["deletionTimestamp"] = format_time(NOW + 30)
        self.job["status"] = {"active": len(self.living()), "succeeded": self.succeeded}

    def end_deletions(self):
        self.pods = {name: self.pods[name] for name in self.living()}

    def finish_a_pod(self):
        running = [name for name in self.ungated() if name in self.living()]
        if running and self.succeeded + 1 < self.job["spec"]["completions"]:
            del self.pods[running[0]]
            self.succeeded += 1

    def follow(self):
        self.assignment["count"] = self.asked_for()

    def follow_down(self):
        self.assignment["count"] = min(self.assignment["count"], self.asked_for())

    def reconcile(self):
        step = plan(BatchJob(self.job, indexed(list(self.pods.values()), "uid-j")), self.workload, **SETTINGS)
        for write in step.writes if step else ():
            if write.kind == "Pod":
                self.pods[write.key.name] = patched(self.pods[write.key.name], write)
            elif write.kind == "Job":
                assert self.job["spec"]["suspend"], "a running Job was written to"
                self.job = patched(self.job, write)
            else:
                if count_of(write.body) > count_of(self.workload):  # the API server's rule
                    assert self.assignment["count"] <= self.asked_for()
                self.workload = write.body


@pytest.mark.parametrize("seed", range(12))
def test_started_pods_never_exceed_the_charge_and_the_charge_ends_at_what_is_needed(seed):
    rng = random.Random(seed)
    world = ElasticWorld(rng.randint(1, 5), completions=7)
    others = [world.sync_job, world.end_deletions, world.finish_a_pod, world.follow, world.follow_down]
    for _ in range(150):
        if rng.random() < 0.1:
            world.job["spec"]["parallelism"] = rng.randint(0, 6)
        rng.choice([*others, world.reconcile, world.reconcile])()
        assert len(world.ungated()) <= min(world.assignment["count"], world.asked_for())
    for _ in range(6):
        for step in (world.sync_job, world.end_deletions, world.reconcile, world.follow):
            step()
    assert len(world.ungated()) == world.assignment["count"] == world.needed()


def test_of_two_slices_with_quota_the_one_that_replaces_the_other_is_kept():
    world = ElasticWorld(2, 9)
    newer = stored(deepcopy(world.workload), name="z")
    newer["metadata"]["annotations"][keys.REPLACES_SLICE] = f"ns/{world.workload['metadata']['name']}"
    deletion = plan(BatchJob(world.job), world.workload, newer).writes[-1]
    assert (deletion.verb, deletion.key.name) == ("delete", world.workload["metadata"]["name"])


def test_a_pod_that_runs_on_an_earlier_slice_is_moved_to_the_workload():
    world = ElasticWorld(1, 9)
    world.pods["p"] = stored(pod("p", annotations={keys.WORKLOAD: "first", elastic.SLICE_NAME: "first"}))
    world.reconcile()
    assert annotations_of(world.pods["p"])[keys.WORKLOAD] == world.workload["metadata"]["name"]


def test_a_pod_that_names_no_workload_is_not_given_one():
    world = ElasticWorld(1, 9)
    world.pods["own"] = stored(pod("own", spec={"schedulingGates": [{"name": elastic.GATE}]}))
    world.reconcile()
    assert world.ungated() == ["own"]
    assert keys.WORKLOAD not in annotations_of(world.pods["own"])


@pytest.mark.parametrize(
    ("annotations", "gates", "is_its_own"),
    [
        ({}, [], False),
        ({}, [elastic.GATE], True),
        ({elastic.SLICE_NAME: "w"}, [], True),
        ({}, [elastic.GATE, keys.ADMISSION_GATE], False),
    ],
)
def test_which_of_a_jobs_pods_are_followed(annotations, gates, is_its_own):
    owner = reference_to("batch/v1", "Job", stored(job("j"))) | {"controller": True}
    made = pod("p", annotations=annotations, spec={"schedulingGates": [{"name": name} for name in gates]})
    found = Scope(QueueingSettings(), "ours").job_of_pod(stored(made, ownerReferences=[owner]))
    assert found == (JobKey("Job", Key("ns", "j")) if is_its_own else None)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (None, batch_job(ELASTIC | {MIN_PARALLELISM: "1"}), "cannot use partial admission"),
        (batch_job(), batch_job(ELASTIC), "cannot change"),
        (batch_job(ELASTIC, suspend=False), batch_job(suspend=False), "cannot change"),
        (None, pod("p", annotations=ELASTIC), "cannot be elastic"),
        (None, stored(deployment("d"), annotations=ELASTIC), "scaled without it"),
    ],
)
def test_the_annotation_is_refused_where_kueue_refuses_it(old, new, fault):
    (found,) = faults(old, new)
    assert fault in found


@pytest.mark.parametrize(("cpu", "is_stopped"), [("1", False), ("3", True)])
def test_a_pod_that_is_resized_in_place_is_stopped_only_beyond_its_charge(cpu, is_stopped):
    obj = gated("p", cpu=2)
    workload = admit(workload_for(single(obj)))
    obj = patched(obj, *plan(single(obj), workload).writes)
    obj["spec"]["containers"][0]["resources"]["limits"]["cpu"] = cpu
    assert (plan(single(obj), workload) is not None) == is_stopped
