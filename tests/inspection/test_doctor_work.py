"""`doctor` on the work that a takeover would stop, refuse or leave unqueued."""

import pytest

from extender.config.settings import ConfigPaths, load_settings
from extender.kube.resources import CRDS, JOBS, PODS
from extender.queueing.keys import QUEUE_NAME
from extender.sync.peers import KUEUE
from tests.harness import container, deployment, job, pod
from tests.inspection.clusters import add_crds, add_kueue_config, as_kueue, doctor, kueue_config, start_peer
from tests.inspection.commands import add_queue

PRIVILEGED = container("fuse") | {"securityContext": {"privileged": True}}
ONLY_SPARK = {"integrations": {"frameworks": ["sparkoperator.k8s.io/sparkapplication"]}}


@pytest.fixture
def lab(api):
    add_crds(api)
    api.add_node("a", memory=16000)
    add_queue(api, "q", 10000, preemption={"withinClusterQueue": "LowerPriority"})
    return api


def cron_job(name, **options):
    made = job(name, **options)
    template = {"metadata": {"labels": made["metadata"]["labels"]}, "spec": made["spec"]}
    spec = {"schedule": "@yearly", "suspend": True, "jobTemplate": template}
    return {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": name}, "spec": spec}


def test_a_privileged_sidecar_blocks_until_it_is_allowed(lab, tmp_path):
    shape = {"containers": [container(gpu=1, gpumem=1000), PRIVILEGED], "scheduler": "hami-scheduler"}
    lab.create(pod("running", **shape))
    lab.create(pod("without-cards", containers=[PRIVILEGED]))
    lab.bind("running", "a", "GPU-a-0,NVIDIA,1000,0:;;")
    lab.running("running")
    lab.create(deployment("idle", replicas=0, **shape))
    lab.create(cron_job("nightly", **shape))
    lab.create(pod("opted-out", labels={"hami.io/webhook": "ignore"}, **shape))
    elsewhere = pod("in-opted-out-namespace", **shape)
    elsewhere["metadata"]["namespace"] = lab.add_namespace({"hami.io/webhook": "ignore"})
    lab.create(elsewhere)

    report = doctor(lab)

    names = f"Deployment {lab.key('idle')}, CronJob {lab.key('nightly')}, Pod {lab.key('running')}"
    report.has(blocks=[f"the next pod of {names} would be refused: container fuse is privileged"])
    assert "-> Set allowPrivileged: true" in report.text
    doctor(lab, config=(tmp_path, {"allowPrivileged": True})).has()


def test_work_whose_next_start_would_fail_blocks(lab, tmp_path):
    lab.create(deployment("pinned", replicas=0, gpu=1, spec={"nodeName": "a"}))
    lab.create(deployment("named", replicas=0, gpu=1, scheduler="hami-scheduler"))
    lab.create(cron_job("unqueued"))
    lab.create(cron_job("queued", queue="q"))
    config = {"schedulerName": "other", "queueing": {"requireQueueName": True}}
    doctor(lab, config=(tmp_path, config)).has(
        blocks=[
            f"of Deployment {lab.key('pinned')} would be refused: pod has node assigned",
            f"nobody would schedule Deployment {lab.key('named')},",
            f"refusals: CronJob {lab.key('unqueued')}: our webhook would refuse it",
        ]
    )


def test_a_running_job_that_we_would_suspend_blocks(lab):
    as_kueue(lab, job("admitted", queue="q", gpu=1, gpumem=1000), "PodsReady")
    lab.create(job("plain"))
    lab.create(deployment("web", replicas=0))
    doctor(lab).has()

    lab.create(job("slipped-by", queue="q"))
    edited = as_kueue(
        lab, job("edited", queue="q", job_spec={"completions": 2}, gpu=1, gpumem=1000), "PodsReady"
    )
    lab.patch(JOBS, "edited", {"spec": {"parallelism": 2}})
    add_kueue_config(lab, manageJobsWithoutQueueName=True)
    doctor(lab).has(
        blocks=[
            f"stop the running Job {lab.key('plain')}, Job {lab.key('slipped-by')}: Missing Workload",
            f"stop the running Job {lab.key('edited')}: No matching Workload",
            f"Deployment {lab.key('web')}: it names no queue",
        ]
    )
    assert lab.get(edited) == edited


def test_a_preemption_that_the_takeover_would_set_off_blocks(lab):
    running = as_kueue(lab, job("running", queue="q", gpu=1, gpumem=6000), "PodsReady")
    as_kueue(lab, job("urgent", queue="q", gpu=1, gpumem=6000), admitted=False, priority=1)
    doctor(lab).has(blocks=[f"evict Workloads {lab.key(running['metadata']['name'])}: Preempted"])


def test_a_new_pods_ready_timeout_is_a_warning(lab):
    kueue = pod("kueue", labels=dict(KUEUE.labels))
    kueue["spec"]["containers"][0]["image"] = "kueue:v0.18.6"
    lab.running(lab.create(kueue))
    doctor(lab, "--plan").has(warnings=["waitForPodsReady is new"])
    lab.patch(PODS, "kueue", [{"op": "add", "path": "/spec/containers/0/image", "value": "kueue:v0.19.2"}])
    doctor(lab, "--plan").has()

    as_kueue(lab, job("old", queue="q", gpu=1, gpumem=1000))
    doctor(lab, "--plan").has(warnings=[f"timed from the takeover: Job {lab.key('old')}"])
    add_kueue_config(lab, featureGates={"DisableWaitForPodsReady": True})
    doctor(lab, "--plan").has()


def test_work_that_names_a_queue_and_would_not_be_queued_blocks(lab, tmp_path):
    lab.create(job("waiting", queue="q", job_spec={"suspend": True}))
    lab.create(deployment("web", replicas=0, queue="q"))
    lab.create(pod("early", queue="q"))
    doctor(lab).has(warnings=[f"started without it and are not charged: Pod {lab.key('early')}"])
    lab.delete(PODS, "early", gracePeriodSeconds=0)

    add_kueue_config(lab, integrations={"frameworks": ["batch/job"]})
    doctor(lab).has(
        blocks=[f"not queue Deployment {lab.key('web')}: integrations.frameworks lacks deployment"]
    )
    add_kueue_config(lab, managedJobsNamespaceSelector={"matchLabels": {"queued": "yes"}})
    doctor(lab).has(blocks=[f"Job {lab.key('waiting')}: managedJobsNamespaceSelector does not select"])

    without_queueing = (tmp_path, {"queueing": {"enabled": False}})
    doctor(lab, config=without_queueing).has(blocks=["queueing is off and Kueue does not run"])
    start_peer(lab, KUEUE)
    doctor(lab, config=without_queueing).has()


def test_a_configuration_with_only_frameworks_that_we_lack_blocks_and_is_logged(lab, tmp_path):
    add_kueue_config(lab, **ONLY_SPARK)
    doctor(lab).has(blocks=["lists no kind that vgpu-extender supports, so it queues nothing"])
    (path := tmp_path / "kueue.yaml").write_text(kueue_config(**ONLY_SPARK))
    assert "so it queues nothing" in load_settings(ConfigPaths(kueue=path)).warnings[-1]


def test_a_kind_that_is_turned_off_is_reported_only_if_it_names_a_queue(lab):
    add_kueue_config(lab, integrations={"frameworks": ["batch/job", "pod", "deployment", "statefulset"]})
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "ray.io",
        "scope": "Namespaced",
        "names": {"kind": "RayJob", "plural": "rayjobs"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    crd = {"apiVersion": CRDS.api_version, "kind": CRDS.kind, "metadata": {"name": "rayjobs.ray.io"}}
    lab.apply(crd | {"spec": spec})
    try:
        ray_job = lab.create({"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": "r"}})
        doctor(lab).has()
        lab.patch(ray_job, {"metadata": {"labels": {QUEUE_NAME: "q"}}})
        doctor(lab).has(blocks=[f"we would not queue the RayJob {lab.key('r')}"])
        lab.patch(ray_job, {"status": {"jobDeploymentStatus": "Complete"}})
        doctor(lab).has(warnings=["we would not queue the next RayJob"])
    finally:
        lab.delete(CRDS, "rayjobs.ray.io")
        lab.gone(CRDS, "rayjobs.ray.io")
