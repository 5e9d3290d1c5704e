"""The steps of docs/migration.md, there and back, with stand-ins for Kueue's chart and HAMi's scheduler."""

import yaml

from extender.jobs.framework.metadata import reference_to
from extender.kube.resources import CLUSTER_QUEUES, DEPLOYMENTS, JOBS, LOCAL_QUEUES, PODS, WORKLOADS, Resource
from extender.manifests.crds import custom_resource_definitions
from extender.manifests.registration import WebhookTarget
from extender.queueing import keys
from extender.sync.peers import HAMI
from extender.values.conditions import is_true, set_condition
from extender.values.objects import Key, key_of
from tests.controllers.jobs.queues import running_pods
from tests.deploy.release import kueue_crds
from tests.harness import deployment, job, pod, until
from tests.harness.chart import CHART, NAME
from tests.inspection.commands import MEMORY, add_queue, run

SERVICES = Resource("v1", "Service", "services")


def write_chart(folder, objects=()):
    (folder / "templates/crd").mkdir(parents=True)
    (folder / "Chart.yaml").write_text("apiVersion: v2\nname: empty\nversion: 0.0.0\n")
    for obj in objects:
        (folder / "templates/crd" / f"{obj['metadata']['name']}.yaml").write_text(yaml.dump(obj))
    return folder


def look_alike_crds():
    """Kueue's names and versions with open schemas, and a conversion webhook whose Service does not exist."""
    for crd in custom_resource_definitions(WebhookTarget("none")):
        for version in crd["spec"]["versions"]:
            version["schema"] = {
                "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
            }
            version.pop("selectableFields", None)
        crd["spec"]["conversion"] = {"strategy": "None"}
        if crd["spec"]["names"]["kind"] in ("Workload", "ClusterQueue", "LocalQueue"):
            config = {"service": {"namespace": "kueue-system", "name": "kueue-webhook-service"}}
            webhook = {"conversionReviewVersions": ["v1"], "clientConfig": config}
            crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
        yield crd


def as_kueue_would(api, name, *, admitted):
    owner = api.create(
        job(
            name,
            queue="q",
            scheduler="hami-scheduler",
            job_spec={"suspend": not admitted},
            gpu=1,
            gpumem=6000,
        )
    )
    metadata = {
        "name": f"job-{name}-abcde",
        "labels": {keys.JOB_UID: owner["metadata"]["uid"]},
        "finalizers": [keys.RESOURCE_IN_USE],
        "ownerReferences": [reference_to("batch/v1", "Job", owner)],
    }
    pod_set = {"name": "main", "count": 1, "template": {"spec": owner["spec"]["template"]["spec"]}}
    spec = {"queueName": "q", "active": True, "priority": 0, "podSets": [pod_set]}
    workload = api.create(WORKLOADS, {"metadata": metadata, "spec": spec})
    if admitted:
        usage = {"nvidia.com/gpu": "1", MEMORY: "6k"}
        assignment = {
            "name": "main",
            "count": 1,
            "flavors": dict.fromkeys(usage, "any"),
            "resourceUsage": usage,
        }
        workload["status"] = {"admission": {"clusterQueue": "q", "podSetAssignments": [assignment]}}
        for kind in ("QuotaReserved", "Admitted", "PodsReady"):
            set_condition(workload, kind, True, kind, "", 2e9)
        api.replace(workload, "status")
        api.bind(until(lambda: api.items(PODS))[0], "a", "GPU-a-0,NVIDIA,6000,0:;")


def test_nothing_is_lost_or_restarted_on_the_way_there_and_back(api, release, tmp_path):
    def stock():
        objects = [each for kind in (CLUSTER_QUEUES, LOCAL_QUEUES, WORKLOADS) for each in api.items(kind)]
        admission = api.get(WORKLOADS, "job-running-abcde")["status"]["admission"]
        untouched = [running_pods(api, "running", 1), api.get(JOBS, "running")["spec"]]
        return {key_of(each): each["metadata"]["uid"] for each in objects}, admission, untouched

    kueue = write_chart(tmp_path / "kueue", look_alike_crds())
    release.install("kueue", kueue)
    api.add_node("a", cards=1, memory=16000)
    hami = deployment("hami-scheduler")
    hami["metadata"]["namespace"] = "kube-system"
    hami["spec"]["template"]["metadata"]["labels"] |= dict(HAMI.labels)
    api.create(hami)
    add_queue(api, "q", 10000)
    as_kueue_would(api, "running", admitted=True)
    as_kueue_would(api, "waiting", admitted=False)
    before = stock()
    text = run(api.kubeconfig, "doctor", code=1)
    assert "HAMi's scheduler is active" in text
    assert "`helm uninstall kueue` can delete" in text

    names = [key_of(crd).name for crd in kueue_crds(api)]
    api.kubectl("annotate", "crd", *names, "helm.sh/resource-policy=keep")
    release.helm("upgrade", "kueue", write_chart(tmp_path / "empty"))
    release.helm("uninstall", "kueue")
    values = {"webhookUrl": release.webhook_url, "replicas": 0}
    crds = release.helm("template", NAME, CHART, "--show-only=templates/crds.yaml", values=values)
    api.kubectl("replace", "-f-", stdin=crds)
    release.install(NAME, CHART, values=values)
    release.start(tmp_path)
    api.create(pod("new", gpu=1, gpumem=10000))
    api.unschedulable("new", "HAMi's scheduler is active")
    api.patch(DEPLOYMENTS, Key("kube-system", "hami-scheduler"), {"spec": {"replicas": 0}})

    api.running("new")
    api.create(pod("too-much", gpu=1, gpumem=1))
    api.unschedulable("too-much", "CardInsufficientMemory")
    until(lambda: "2k more needed" in str(api.get(WORKLOADS, "job-waiting-abcde")["status"]))
    assert stock() == before
    assert "0 blocking, 0 warnings" in run(api.kubeconfig, "doctor", "--namespace", release.namespace)
    assert not api.get(SERVICES, release.key)["spec"].get("publishNotReadyAddresses")

    release.stop()
    release.helm("uninstall", NAME)
    api.kubectl(
        "replace", "-f-", stdin=release.helm("template", "kueue", kueue, "--show-only=templates/crd/*")
    )
    release.install("kueue", kueue, "--take-ownership")
    assert stock() == before
    assert is_true(api.get(WORKLOADS, "job-running-abcde"), "Admitted")
    assert {crd["metadata"]["annotations"]["meta.helm.sh/release-name"] for crd in kueue_crds(api)} == {
        "kueue"
    }
