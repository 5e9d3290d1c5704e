"""The commands of docs/migration.md, there and back, with stand-ins for Kueue and HAMi's scheduler."""

import pytest

from extender.kube.resources import (
    CLUSTER_QUEUES,
    JOBS,
    LOCAL_QUEUES,
    MUTATING_WEBHOOKS,
    PODS,
    WORKLOADS,
)
from extender.queueing import keys
from extender.values.conditions import is_true
from extender.values.objects import Key, key_of
from tests.controllers.jobs.queues import running_pods
from tests.deploy import stand_ins
from tests.deploy.migration import Operator, job_stream
from tests.deploy.release import kueue_crds
from tests.harness import deployment, job, pod, until
from tests.harness.webhook import foreign_webhook
from tests.inspection.commands import add_queue, run

SLICE = {"gpu": 1, "gpumem": 3000}


@pytest.fixture
def operator(api, release, tmp_path):
    api.add_node("a", cards=1, memory=16000)
    return Operator(release, tmp_path)


@pytest.fixture
def hami(api, operator):
    stand_ins.write_hami_chart(operator.folder / "hami")
    operator.run("helm install $HAMI")
    until(lambda: any(is_true(each, "Ready") for each in hami_pods(api)))
    yield
    operator.run("helm uninstall hami -n kube-system")


def hami_pods(api):
    return api.items(PODS, "kube-system", labelSelector="app=hami-scheduler")


@pytest.mark.usefixtures("hami")
def test_a_pool_is_served_while_hamis_scheduler_runs(api, release, operator):
    api.add_node("ours", cards=1, memory=3000)
    operator.variables["POOL_NODES"] = "ours"
    operator.follow("Divide the nodes")
    operator.follow("Install for the pool")
    release.start(operator.folder)
    assert api.running(api.create(pod("first", **SLICE)))["spec"]["nodeName"] == "ours"
    api.unschedulable(api.create(pod("second", **SLICE)), "NodeOutsidePool")
    release.stop()
    operator.follow("Going back from the pool")
    assert not api.find(MUTATING_WEBHOOKS, "vgpu-extender")


@pytest.mark.usefixtures("hami")
def test_beside_kueue_we_bind_what_it_starts_and_hamis_scheduler_stays_off(api, release, operator):
    operator.follow("Install for the whole cluster")
    release.start(operator.folder)
    api.create(pod("new", **SLICE))
    api.unschedulable("new", "HAMi's scheduler is active")
    operator.follow("Stop HAMi's scheduler")
    api.running("new")

    operator.run("helm upgrade $HAMI --reset-values -f hami-off.yaml")  # as any later sync does
    (parked,) = until(lambda: hami_pods(api))
    api.unschedulable(parked, "node affinity/selector")

    # Kueue's account is no administrator's, so our admission policies apply to it.
    api.kubectl("create", "role", "kueue", "--verb=*", "--resource=pods,jobs")
    api.kubectl("create", "rolebinding", "kueue", "--role=kueue", f"--serviceaccount={api.namespace}:kueue")
    kueue = api.acting_as(api.kubeconfig_for("kueue"))
    gated = {"queue": "q", "spec": {"schedulingGates": [{"name": keys.ADMISSION_GATE}]}} | SLICE
    admission = {"metadata": {"annotations": {keys.WORKLOAD: "w"}, "labels": {keys.POD_SET: "main"}}}
    api.create(job("train", queue="q", job_spec={"suspend": True}, **SLICE))
    api.create(pod("plain", **gated))
    api.create(deployment("serve", **gated))
    kueue.patch(JOBS, "train", {"spec": {"suspend": False, "template": admission}})
    for each in (api.get(PODS, "plain"), *until(lambda: api.items(PODS, labelSelector="app=serve"))):
        kueue.patch(each, admission | {"spec": {"schedulingGates": None}})
    started = [api.running("plain"), *running_pods(api, "train", 1), *running_pods(api, "serve", 1)]
    assert [api.slices(each) for each in started] == [[[("GPU-a-0", 3000, 0)]]] * 3
    assert not kueue_crds(api)

    # What Kueue's preemption frees goes to the pod that waits.
    api.create(pod("urgent", gpu=1, gpumem=7000))
    api.unschedulable("urgent", "CardInsufficientMemory")
    kueue.patch(JOBS, "train", {"spec": {"suspend": True}})
    api.running("urgent")

    release.stop()
    operator.follow("Going back to HAMi's scheduler")
    assert any(is_true(each, "Ready") for each in hami_pods(api))
    assert not api.find(MUTATING_WEBHOOKS, "vgpu-extender")


@pytest.fixture
def kueue(api, operator):
    """Installed and holding new Jobs, with a queue in which one Job runs and one waits."""
    with foreign_webhook(api, stand_ins.suspend_job):
        (webhook,) = api.get(MUTATING_WEBHOOKS, api.namespace)["webhooks"]
        stand_ins.write_kueue_chart(operator.folder / "kueue", webhook)
        api.control_plane.add_namespace("kueue-system")
        operator.run("helm install $KUEUE && kubectl rollout status deployment -n kueue-system")
        add_queue(api, "q", 10000)
        stand_ins.job_of_kueue(api, "running", admitted=True)
        stand_ins.job_of_kueue(api, "waiting", admitted=False)
        yield


@pytest.mark.usefixtures("kueue")
def test_no_job_is_lost_stopped_or_let_past_its_queue_on_the_way_there_and_back(api, release, operator):
    def stock():
        kinds = (CLUSTER_QUEUES, LOCAL_QUEUES, WORKLOADS, JOBS)
        objects = [each for kind in kinds for each in api.items(kind) if "stream" not in key_of(each).name]
        admission = api.get(WORKLOADS, "job-running-abcde")["status"]["admission"]
        untouched = [running_pods(api, "running", 1), api.get(JOBS, "running")["spec"]]
        return [each["metadata"]["uid"] for each in objects], admission, untouched

    def follow(heading, **options):
        operator.follow(heading, **options)
        assert stock() == before, heading

    def crd_specs():
        return [crd["spec"] for crd in kueue_crds(api)]

    before, kueues_crds = stock(), crd_specs()
    assert "`helm uninstall kueue` can delete" in run(api.kubeconfig, "doctor", "--plan")
    with job_stream(api, queue="q", **SLICE) as stream:  # The quota has room for one of them.
        follow("Stop Kueue", fails=True)  # It comes too early.
        follow("Turn our queueing on")
        release.start(operator.folder)
        submitted = len(stream.accepted)
        until(lambda: len(stream.accepted) > submitted + 2)
        assert (stream.most_running, len(api.items(WORKLOADS)), crd_specs()) == (0, 2, kueues_crds)

        for heading in ("Stop Kueue", "Take the CRDs over", "Stop Kueue"):
            follow(heading)
        operator.run("helm uninstall kueue -n kueue-system", fails=True)
        until(lambda: stream.running and is_true(api.get(WORKLOADS, "job-running-abcde"), "PodsReady"))
        until(lambda: "more needed" in str(api.get(WORKLOADS, "job-waiting-abcde")["status"]))
        assert len(stream.accepted) > submitted + 3
        assert "0 blocking" in run(api.kubeconfig, "doctor", "--namespace", release.namespace)

        # With Kueue's CRDs back, an upgrade that no longer has ours must not delete them.
        assert "is forbidden" not in release.extender.take_log()
        follow("Going back to Kueue")
        release.extender.kill()  # The rollout would replace it. It has lost its rights to the queues.
        release.extender.take_log()
        assert stream.most_running == 1
        assert stream.accepted <= {key_of(each).name for each in api.items(JOBS)}
    assert crd_specs() == kueues_crds
    assert api.find(MUTATING_WEBHOOKS, Key("", "kueue-mutating-webhook-configuration"))
