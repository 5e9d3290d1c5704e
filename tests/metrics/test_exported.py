"""What a running extender exports and logs, and whether the dashboard and the alerts ask for just that."""

import re
import time
from pathlib import Path

import orjson
import yaml
from prometheus_client.parser import text_string_to_metric_families

from extender.kube.resources import NODES, RESOURCE_QUOTAS, WORKLOAD_PRIORITY_CLASSES
from extender.metrics.exposition import gauge, labels
from extender.queueing.keys import PRIORITY_CLASS
from extender.values.objects import key_of
from extender.values.quantities import MIB
from tests.controllers.jobs.queues import condition, event, running_pods, workload_of
from tests.harness import job, pod, until
from tests.inspection.commands import MEMORY, add_queue

MONITORING = Path(__file__).parents[2] / "deploy/monitoring"


class Scrape:
    def __init__(self, extender):
        families = list(text_string_to_metric_families(extender.get("/metrics").text))
        assert len({family.name for family in families}) == len(families)
        self.samples = [sample for family in families for sample in family.samples]

    def total(self, metric, **labels):
        found = [s.value for s in self.samples if s.name == metric and labels.items() <= s.labels.items()]
        assert found, f"no {metric} with {labels}"
        return sum(found)

    def labels_of(self, metric):
        return {label for sample in self.samples if sample.name == metric for label in sample.labels}


def queries():
    """Each query, with the text that shows its labels."""
    dashboard = orjson.loads((MONITORING / "dashboard.json").read_bytes())
    for panel in dashboard["panels"]:
        yield from ((target["expr"], target["legendFormat"]) for target in panel["targets"])
    for variable in dashboard["templating"]["list"][1:]:
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        yield metric, f"{{{{{label}}}}}"
    for rule in yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"][0]["rules"]:
        yield rule["expr"], rule["annotations"]["summary"]


def check_queries(scrape):
    names = {sample.name for sample in scrape.samples}
    for query, legend in queries():
        metrics = set(re.findall(r"\b(?:hami|kueue|vgpu)_\w+", query))
        assert metrics
        assert metrics <= names, query
        grouped = re.findall(r"\w+", " ".join(re.findall(r"(?:by|on) \((.*?)\)", query)))
        shown = re.findall(r"\{\{ ?(?:\$labels\.)?(\w+)", legend)
        assert {*grouped, *shown} <= set().union(*map(scrape.labels_of, metrics)), query
        for metric, label, value in re.findall(r'(\w+)\{(\w+)=(~?".*?")', query):
            assert label in scrape.labels_of(metric), query
            if not value.startswith("~"):
                scrape.total(metric, **{label: value.strip('"')})


def check_logged_decisions(cluster):
    low, high = (str(key_of(workload_of(cluster, name))) for name in ("low", "high"))
    admitted = cluster.extender.logged("admitted")
    assert [entry["workload"] for entry in admitted] == [low, high]
    (evicted,) = cluster.extender.logged("evicted")
    assert (evicted["workload"], evicted["reason"], evicted["preemptor"]) == (low, "Preempted", high)
    common = {"level": "info", "localQueue": "q", "clusterQueue": "q", "pods": 1, "nodes": ["a"]}
    for entry in (*admitted, evicted):
        assert common.items() <= entry.items()


def check_card_seconds(cluster):
    """The pod `plain` has 5000 of 16000 MiB, and that of the Job `high` has 9000."""
    own = {"namespace": cluster.namespace, "model": "NVIDIA-T4"}

    def totals():
        scrape = Scrape(cluster.extender)
        name = "vgpu_extender_card_seconds_total"
        return [scrape.total(name, **own, local_queue=queue, cluster_queue=queue) for queue in ("", "q")]

    began, first, read = time.monotonic(), totals(), time.monotonic()
    until(lambda: totals()[0] > first[0] + 0.1)
    asked, second, ended = time.monotonic(), totals(), time.monotonic()
    for share, before, after in zip((0.312, 0.562), first, second, strict=True):
        assert share * (asked - read) <= after - before <= share * (ended - began)


def check_a_failing_node(cluster):
    register = "hami.io/node-nvidia-register"
    (card,) = orjson.loads(cluster.get(NODES, "a")["metadata"]["annotations"][register])
    cluster.annotate(NODES, "a", {register: orjson.dumps([card | {"health": False}]).decode()})
    cluster.patch(NODES, "a", {"spec": {"unschedulable": True}})
    cluster.patch(NODES, "a", {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}, "status")
    assert event(cluster, "plain", "CardUnhealthy")["type"] == "Warning"
    until(lambda: {"CardUnhealthy", "CardsCordoned"} <= set(cluster.kubectl("describe", "node", "a").split()))
    until(lambda: Scrape(cluster.extender).total("vgpu_extender_node_unavailable_cards") == 2)
    scrape = Scrape(cluster.extender)
    assert scrape.total("vgpu_extender_card_healthy", device_uuid="GPU-a-0", device_type="NVIDIA-T4") == 0
    assert scrape.total("vgpu_extender_failed_card_pods", node="a", reason="unhealthy") == 2


def test_any_text_can_be_a_label():
    odd = 'a "b" \\n\n'
    [family] = text_string_to_metric_families("".join(gauge("g", "help", [(labels(name=odd), 1)])))
    assert family.samples[0].labels == {"name": odd}


def test_the_leader_exports_cards_queues_and_counts_and_a_standby_none_of_them(cluster):
    cluster.add_node("a", cards=1, memory=16000, model="T4")
    add_queue(cluster, "q", 10000, preemption={"withinClusterQueue": "LowerPriority"})
    hard = {"limits.nvidia.com/gpumem": "50000"}
    cluster.create(RESOURCE_QUOTAS, {"metadata": {"name": "cards"}, "spec": {"hard": hard}})
    cluster.create(WORKLOAD_PRIORITY_CLASSES, {"metadata": {"name": "urgent"}, "value": 100})
    before = Scrape(cluster.extender)
    cluster.running(cluster.create(pod("plain", gpu=1, gpumem=5000, gpucores=30)))
    cluster.create(job("low", queue="q", gpu=1, gpumem=8000))
    running_pods(cluster, "low", 1)
    cluster.create(job("high", queue="q", labels={PRIORITY_CLASS: "urgent"}, gpu=1, gpumem=9000))
    running_pods(cluster, "high", 1)
    condition(cluster, "low", "QuotaReserved", "False")
    until(lambda: Scrape(cluster.extender).total("kueue_pending_workloads", status="inadmissible") == 1)

    scrape = Scrape(cluster.extender)

    card = {"node": "a", "device_uuid": "GPU-a-0", "device_index": "0", "zone": "vGPU"}
    assert scrape.total("hami_gpu_memory_limit_bytes", **card, device_type="NVIDIA-T4") == 16000 * MIB
    assert scrape.total("hami_gpu_memory_allocated_bytes", **card, device_cores="100") == 14000 * MIB
    assert scrape.total("hami_gpu_core_allocated_ratio", **card) == 30
    assert scrape.total("hami_gpu_shared_count", **card) == 2
    assert scrape.total("hami_node_gpu_memory_allocated_ratio", **card) == 14 / 16
    assert scrape.total("hami_vgpu_memory_allocated_bytes", pod="plain", container_index="0") == 5000 * MIB
    assert scrape.total("hami_resource_quota_used", quota_name="nvidia.com/gpumem", limit="50000") == 14000
    assert scrape.total("vgpu_extender_stranded_memory_bytes", cause="card") == 2000 * MIB
    assert scrape.total("kueue_admitted_active_workloads", cluster_queue="q", replica_role="leader") == 1
    assert scrape.total("kueue_cluster_queue_resource_usage", flavor="any", resource=MEMORY) == 9000
    assert scrape.total("kueue_cluster_queue_status", status="active") == 1
    assert scrape.total("kueue_admitted_workloads_total", cluster_queue="q", priority_class="urgent") == 1
    assert scrape.total("kueue_evicted_workloads_total", cluster_queue="q", reason="Preempted") >= 1
    assert scrape.total("kueue_preempted_workloads_total", preempting_cluster_queue="q") >= 1
    assert scrape.total("kueue_admission_attempts_total", result="success") >= 2
    for metric, which in (
        ("vgpu_extender_verb_duration_seconds_count", {"verb": "bind"}),
        ("vgpu_extender_node_lock_wait_seconds_count", {}),
    ):
        assert scrape.total(metric, **which) - before.total(metric, **which) >= 3
    assert scrape.total("vgpu_extender_leader") == 1
    check_logged_decisions(cluster)
    check_card_seconds(cluster)
    check_a_failing_node(cluster)
    check_queries(Scrape(cluster.extender))

    standby = cluster.add_extender()
    standby.start("--lease", "vgpu-extender", "--log-level", "debug")
    quiet = Scrape(standby)
    assert quiet.total("vgpu_extender_leader") == 0
    leaders_own = ("hami_", "kueue_", "vgpu_extender_card_")
    assert not [sample for sample in quiet.samples if sample.name.startswith(leaders_own)]
    entries = [orjson.loads(line) for line in standby.log().splitlines()]
    assert any(each["level"] == "info" and "does not lead" in each["message"] for each in entries)
