"""Which dry runs are made, and how long Workloads and their queues wait for them."""

import random

import pytest

from extender.queueing.dry_runs import DryRuns, Urgency
from extender.queueing.model.real_pods import DryRunState, pod_for_dry_run
from extender.queueing.model.workloads import read_templates, read_workload
from extender.queueing.notices import DryRunNeeded
from extender.values.objects import Key, labels_of
from extender.values.steps import run_to_end
from tests.harness import container
from tests.queueing.objects import GPU
from tests.queueing.world import World, key

TAINT = {"key": GPU, "effect": "NoSchedule"}


class WorldWithDryRuns(World):
    """The test plays the API server: `take` gives the next call, and `answer` ends it."""

    def restart(self):
        self.runs = DryRuns(lambda: self.now)
        run_to_end(self.runs.begin_calling())
        super().restart()
        self.engine.bus.subscribe(DryRunNeeded, lambda notice: self.runs.hurry(notice.key))

    def advance(self):
        while self.runs.changed and not self.round:
            self.publish(self.runs.changed.pop().name)
        return super().advance()

    def publish(self, name):
        obj = self.objects[name]
        templates = read_templates(obj, self.templates, self.runs.real_pods(obj))
        workload = read_workload(obj, templates, self.settings)
        self.runs.schedule(workload)
        self.queues.set_workload(workload.key, workload)

    def take(self):
        return self.runs.take_urgent()

    def answer(self, run, **spec):
        pod = self.runs.request_for(run, self.objects[min(run.users).name])
        self.runs.answer(run, pod | {"spec": pod["spec"] | spec})
        self.catch_up()

    def catch_up(self, seconds=0):
        self.now += seconds
        self.runs.note_overdue()
        run_to_end(self.runs.renew(expired_too=True))
        self.decide()

    def submit_equal(self, name, like):
        self.submit(name)
        self.objects[name]["spec"] = self.objects[like]["spec"]
        self.publish(name)


@pytest.fixture
def world():
    world = WorldWithDryRuns()
    world.node("a", taints=[TAINT])
    world.queue("q", {"t4": {GPU: 9, "cpu": 9}})
    return world


def tolerate(world, run, **spec):
    world.answer(run, tolerations=[TAINT | {"operator": "Exists"}], **spec)


def test_the_pod_that_is_shown_decides_the_fit_and_the_charge(world):
    world.submit("w", gpu=1)
    tolerate(world, world.take(), initContainers=[container("proxy", cpu=1, sidecar=True)])
    assert world.assignment("w")["resourceUsage"] == {GPU: "1", "cpu": "1"}


@pytest.mark.parametrize(("seconds", "winner"), [(0.9, "first"), (1, "second")])
def test_a_queue_waits_a_moment_for_the_answer_about_its_head(world, seconds, winner):
    for name in ("first", "second"):
        world.submit(name, gpu=1, labels={"app": name})
    slow, quick = world.take(), world.take()
    tolerate(world, quick)
    world.catch_up(seconds)
    tolerate(world, slow)
    assert world.admitted() == [winner]


def behind_a_backlog(world):
    """Only the last two templates fit the one card. No call is made for a while."""
    world.node("a")
    world.queue("q", {"t4": {GPU: 9, "nvidia.com/total-gpumem": 99_999}})
    for number in range(3):
        world.submit(f"large-{number}", gpu=1, gpumem=20_000 + number)
    for name in ("first", "second"):
        world.submit(name, gpu=1, labels={"app": name})
    world.catch_up(0.5)


def test_behind_a_backlog_of_calls_the_first_template_that_fits_is_asked_about_next(world):
    behind_a_backlog(world)
    run = world.take()
    assert (run.users, world.admitted()) == ({key("first")}, [])
    world.answer(run)
    assert (world.admitted(), world.take().users) == (["first"], {key("large-0")})


def test_a_workload_that_was_passed_over_is_judged_again_by_its_pod(world):
    behind_a_backlog(world)
    for _ in ("first", "second"):
        world.answer(world.take(), nodeSelector={"pool": "elsewhere"})
    world.answer(world.take(), containers=[container(gpu=1, gpumem=1000)])
    assert world.admitted() == ["large-0"]


def test_a_queue_does_not_wait_for_ever_for_a_call_that_cannot_be_made(world):
    behind_a_backlog(world)
    world.catch_up(9.5)
    states = [world.record(name).dry_run for name in ("large-0", "first", "second")]
    assert states == [DryRunState.DEFERRED, DryRunState.OVERDUE, DryRunState.AWAITED]


@pytest.mark.parametrize("seed", range(30))
def test_whatever_the_timing_exactly_the_workloads_whose_pods_fit_are_admitted(world, seed):
    """Each template, and each pod, either tolerates the one node or does not. There is room for all."""
    rng, under_way, pod_fits, answered = random.Random(seed), [], {}, set()
    world.node("a", 9, taints=[TAINT])
    tolerations = {True: [TAINT | {"operator": "Exists"}], False: []}
    while len(answered) < 8:
        action = rng.choice(["submit", "submit", "call", "answer", "wait"])
        if action == "submit" and len(pod_fits) < 8:
            name = f"w{len(pod_fits)}"
            pod_fits[name] = rng.random() < 0.5
            spec = {"tolerations": tolerations[rng.random() < 0.5]}
            world.submit(name, gpu=1, priority=rng.randrange(3), labels={"app": name}, spec=spec)
        elif action == "call" and (run := world.take()):
            under_way.append(run)
        elif action == "answer" and under_way:
            run = under_way.pop(rng.randrange(len(under_way)))
            name = min(run.users).name
            answered.add(name)
            world.answer(run, tolerations=tolerations[pod_fits[name]])
        else:
            world.catch_up(rng.choice([0, 0.5, 1, 10]))
        assert set(world.admitted()) <= answered
    assert set(world.admitted()) == {name for name, fits in pod_fits.items() if fits}


def test_an_answer_serves_equal_templates_until_it_expires_or_is_outdated(world):
    world.submit("first", gpu=1)
    tolerate(world, world.take())
    for number, (seconds, outdated, is_asked) in enumerate(
        [(299, "other", False), (1, "other", True), (0, "ns", True), (0, None, True)]
    ):
        world.now += seconds
        world.runs.outdate(outdated)
        world.submit_equal(f"w{number}", "first")
        run = world.take()
        assert (run is not None) == is_asked
        if run is not None:
            tolerate(world, run)


def test_a_waiting_workload_follows_a_change_that_comes_even_during_its_call(world):
    world.submit("w", gpu=1)
    run = world.take()
    world.runs.outdate("ns")
    world.answer(run)
    assert world.admitted() == []
    tolerate(world, world.take())
    assert world.admitted() == ["w"]


def test_a_failed_call_leaves_the_template_and_is_made_again_in_the_background(world):
    world.submit("w", gpu=1)
    world.runs.answer(world.take(), None)
    world.catch_up(29)
    assert (world.runs.take_background(), world.message("w")[:8]) == (None, "no nodes")
    world.catch_up(1)
    tolerate(world, world.runs.take_background())
    assert world.admitted() == ["w"]


def test_a_refusal_by_our_webhook_keeps_the_workload_out(world):
    world.node("a")
    world.submit("w", gpu=1)
    world.runs.answer(world.take(), None, "privileged")
    world.catch_up()
    world.write("w")
    assert world.message("w") == "privileged"


def test_holds_stay_where_they_are_until_a_new_leader_has_seen_the_pod(world):
    world.submit("w", gpu=1)
    tolerate(world, world.take())
    world.restart()
    world.decide()
    assert (world.runs.awaits_any(Urgency.HOLDS), len(world.ledger.entries)) == (True, 1)
    tolerate(world, world.take(), containers=[container(gpu=1, gpumem=1000)])
    (hold,) = world.ledger.entries.values()
    assert hold.booking.usage[0].memory_mib == 1000


def test_namespaces_take_turns_and_each_goes_in_its_queues_order(world):
    for name, priority in (("low", 0), ("high", 9), ("guest", 0)):
        world.submit(name, gpu=1, priority=priority, labels={"app": name})
    world.runs.release(key("guest"))
    world.objects["guest"]["metadata"]["namespace"] = "other"
    world.publish("guest")
    assert [min(run.users) for run in iter(world.take, None)] == [
        key("high"),
        Key("other", "guest"),
        key("low"),
    ]


def test_a_call_that_the_end_of_a_term_cancels_is_made_in_the_next(world):
    world.submit("w", gpu=1)
    run = world.take()
    world.runs.end_calling([run])
    world.now += 600
    run_to_end(world.runs.begin_calling())
    world.catch_up()
    assert (world.take(), world.record("w").dry_run) == (run, DryRunState.AWAITED)


@pytest.mark.parametrize(
    ("owners", "template"),
    [([], {}), ([{"apiVersion": "v1", "kind": "Pod"}], {}), ([{"name": "j"}], {"spec": {"containers": [1]}})],
    ids=["no pods", "real pods", "malformed"],
)
def test_some_workloads_need_no_dry_run(world, owners, template):
    obj = {
        "metadata": {"name": "w", "ownerReferences": owners},
        "spec": {"podSets": [{"template": template}]},
    }
    assert world.runs.real_pods(obj) is None


def test_the_pod_lacks_its_jobs_name_and_has_a_volume_for_each_mount():
    mounting = container() | {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    labels = {"app": "a", "batch.kubernetes.io/job-name": "j"}
    pod = pod_for_dry_run({"metadata": {"labels": labels}, "spec": {"containers": [mounting]}})
    assert (labels_of(pod), pod["spec"]["volumes"]) == ({"app": "a"}, [{"name": "data", "emptyDir": {}}])
