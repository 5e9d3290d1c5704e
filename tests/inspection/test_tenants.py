"""What someone with only the tenant's role is told, and what it is not."""

import orjson
import pytest
import yaml

from extender.kube.client import connect
from extender.kube.errors import ForbiddenError
from extender.kube.resources import (
    EVENTS,
    JOBS,
    LOCAL_QUEUES,
    NAMESPACES,
    PODS,
    QUESTIONS,
    WORKLOAD_PRIORITY_CLASSES,
    WORKLOADS,
)
from extender.queueing.keys import PRIORITY_CLASS
from extender.values.objects import key_of
from extender.values.quantities import CARDS
from tests.controllers.jobs.queues import condition, member, running_pods, workload_of
from tests.harness import deployment, job, pod, stateful_set, until
from tests.inspection.commands import add_queue, explain, run, tenant_of


def in_namespace(namespace, obj):
    obj["metadata"]["namespace"] = namespace
    return obj


@pytest.mark.extender(config={"queueing": {"starvationSeconds": 1}})
def test_a_tenant_gets_every_answer_and_no_name_of_another_namespace(cluster, tmp_path):
    tenant, theirs = tenant_of(cluster), cluster.add_namespace()
    cluster.add_node("a", cards=3)
    add_queue(cluster, "ours", 1, CARDS, cohortName="all")
    add_queue(cluster, "rival", 2, CARDS, cohortName="all", preemption={"reclaimWithinCohort": "Any"})
    cluster.create(
        LOCAL_QUEUES, {"metadata": {"name": "q", "namespace": theirs}, "spec": {"clusterQueue": "rival"}}
    )
    cluster.create(job("borrower", queue="ours", gpu=3))
    running_pods(cluster, "borrower", 1)
    deadline = {"activeDeadlineSeconds": 3600}
    cluster.create(in_namespace(theirs, job("secret-first", queue="q", gpu=2, job_spec=deadline)))
    condition(cluster, "borrower", "Preempted")
    until(lambda: workload_of(cluster, "borrower")["status"]["nomination"]["completeBy"])
    cluster.create(job("small", queue="ours", gpu=1))
    condition(cluster, "small", "QuotaReserved", "False")

    preempted = explain(cluster, "borrower", tenant)
    assert preempted["summary"].startswith("Was preempted by a job of ClusterQueue rival; needs 3 idle")
    assert preempted["freeBy"] == workload_of(cluster, "borrower")["status"]["nomination"]["completeBy"]
    assert f"Workload {theirs}/job-secret-first" in explain(cluster, "borrower")["summary"]
    for asker in (tenant, cluster.kubeconfig):  # The one asks the leader, and the other lists the cluster.
        assert explain(cluster, "small", asker)["cause"] == "KeptForOthers"
        status = orjson.loads(run(asker, "status", "--json"))
        assert [status["models"][0][each] for each in ("usedCards", "idleCards", "keptCards")] == [2, 0, 1]
        assert status["clusterQueues"][0]["cards"] == {"used": 0, "nominal": 1, "borrowed": 0, "waiting": 4}

    (manifest := tmp_path / "job.yaml").write_text(yaml.dump(job("more", queue="ours", gpu=3)))
    questions = (
        ["status", "--all"],
        ["status", "--json"],
        ["fits"],
        ["fits", "-f", manifest],
        ["explain", "borrower"],
    )
    told = [run(tenant, *each) for each in questions]
    told += [orjson.dumps(cluster.items(each)).decode() for each in (WORKLOADS, EVENTS)]
    assert not [text for text in told if theirs in text or "secret" in text]
    assert not [each for each in cluster.items(EVENTS, theirs) if "borrower" in each["message"]]
    assert "Name yours with -n" in run(tenant, "status", "-n", theirs, code=1)

    cluster.extender.kill()
    assert "insufficient" in explain(cluster, "small", tenant)["summary"]
    assert "cannot be asked" in run(tenant, "fits", code=1)


async def test_a_question_is_never_stored_and_needs_the_uid_of_its_namespace(cluster):
    uid = cluster.get(NAMESPACES, cluster.namespace)["metadata"]["uid"]

    async def ask(spec, **query):
        async with connect(cluster.kubeconfig) as client:
            question = {"metadata": {"name": "q", "namespace": cluster.namespace}, "spec": spec}
            return await client.create(QUESTIONS, question, **query)

    with pytest.raises(ForbiddenError, match="only as a dry run"):
        await ask({"namespaceUid": uid, "status": {}})
    with pytest.raises(ForbiddenError, match="namespaceUid"):
        await ask({"namespaceUid": "guessed", "status": {}}, dryRun="All")
    malformed = {"namespaceUid": uid, "fitsManifest": {"workload": {"spec": {"podSets": [{"count": "x"}]}}}}
    assert "malformed" in (await ask(malformed, dryRun="All"))["error"]
    assert cluster.items(QUESTIONS) == []


def test_fits_judges_every_job_of_a_manifest_as_it_would_be_created_and_creates_nothing(cluster, tmp_path):
    cluster.add_node("a", cards=4)
    add_queue(cluster, "q", 3, CARDS, preemption={"withinClusterQueue": "LowerPriority"})
    cluster.create(WORKLOAD_PRIORITY_CLASSES, {"metadata": {"name": "urgent"}, "value": 100})
    cluster.create(job("exists", queue="q", gpu=1))
    running_pods(cluster, "exists", 1)
    expected = [
        (job("exists", queue="q", gpu=1, gpumem=7680), "Would start at once, on node a."),
        (job("large", queue="q", gpu=3), "Would not start at once: needs 3 cards of quota"),
        (job("urgent", queue="q", labels={PRIORITY_CLASS: "urgent"}, gpu=3), "Would start after"),
        (job("invalid", queue="q", gpu=1, gpumem_percentage=101), "Would be refused"),
        (deployment("web", replicas=5, queue="q", gpu=1), "Would start at once with 2 of its 5 pods"),
        (stateful_set("db", replicas=3, queue="q", gpu=1), "Would not start at once"),
        (pod("unqueued", gpu=3), "Would start at once, on node a."),
        (member("first", 2), "Would start at once, on node a."),
    ]
    others = [member("second", 2), {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "other"}}]
    (manifest := tmp_path / "all.yaml").write_text(yaml.dump_all([*(obj for obj, _ in expected), *others]))
    before = [[key_of(obj) for obj in cluster.items(each)] for each in (JOBS, PODS, WORKLOADS)]

    # A tenant who may create nothing gets no dry runs, so the invalid Job is not refused but cannot start.
    for asker in (cluster.kubeconfig, tenant_of(cluster)):
        jobs = orjson.loads(run(asker, "fits", "-f", manifest, "-n", cluster.namespace, "--json"))["jobs"]
        for answer, (_, summary) in zip(jobs, expected, strict=True):
            assert answer["summary"].startswith(summary) or (answer["name"], answer["cause"]) == (
                "invalid",
                "Blocked",
            )
        assert [jobs[0]["cards"], jobs[-1]["cards"]] == [0.5, 2]
        assert ("as written" in str(jobs[0]["facts"])) is (asker != cluster.kubeconfig)
    assert before == [[key_of(obj) for obj in cluster.items(each)] for each in (JOBS, PODS, WORKLOADS)]

    assert run(cluster.kubeconfig, "fits", "-f", manifest, "-n", cluster.namespace).endswith("v1 ConfigMap\n")

    for text, error in (
        ("a: [", "not YAML"),
        ("- 1", "no Kubernetes object"),
        ("kind: Service", "has no pod"),
    ):
        manifest.write_text(text)
        assert error in run(cluster.kubeconfig, "fits", "-f", manifest, code=1)
    assert "it has q" in run(cluster.kubeconfig, "fits", f"{cluster.namespace}/typo", code=1)
