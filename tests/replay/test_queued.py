"""The timed mode with Kueue objects."""

import pytest
import yaml

from extender.devices.vendors.nvidia import NVIDIA
from extender.replay.objects import node_object
from tests.harness import pod
from tests.replay.commands import failure, kueue, results, team, warnings


def runs(queue, arrival, seconds, *, job="", gpu=1, **options):
    obj = pod("p", queue=queue, gpu=gpu, **options)
    obj["metadata"]["ownerReferences"] = [{"kind": "Job", "name": job}] if job else []
    return {"pod": obj, "arrival": arrival, "departure": arrival + seconds}


def arguments(folder, objects, *pods):
    """On one node with two cards."""
    node = {"node": node_object(NVIDIA, "a", 8000, 8192, [("T4", 16000)] * 2)}
    path = folder.write("queues.yaml", yaml.dump_all([kueue("ResourceFlavor", "any"), *objects]))
    return *folder.trace(node, *pods), "--queues", path


def outcome(folder, objects, *pods):
    """By queue: the longest wait, and the evictions."""
    (result,) = results(*arguments(folder, objects, *pods))
    return {
        name: (queue["waitSeconds"]["max"], queue["evictions"]) for name, queue in result["queues"].items()
    }


def test_quota_makes_a_pod_wait_beside_a_free_card_that_an_unqueued_pod_may_take(folder):
    pods = runs("red", 0, 100), runs("red", 10, 5), runs("", 20, 5)
    assert outcome(folder, team("red", 1), *pods) == {"red": (90, 0), "(none)": (0, 0)}


def test_a_quota_of_card_memory_in_bytes_is_read_as_the_server_does(folder):
    objects = team("red", 2)
    (group,) = objects[0]["spec"]["resourceGroups"]
    group["coveredResources"].append(memory := "nvidia.com/total-gpumem")
    group["flavors"][0]["resources"].append({"name": memory, "nominalQuota": "15Gi"})
    pods = runs("red", 0, 100, gpumem=15360), runs("red", 10, 5, gpumem=1)
    assert outcome(folder, objects, *pods) == {"red": (90, 0)}
    assert "15Gi in flavor any is taken as 15360" in warnings(*arguments(folder, objects, *pods))


@pytest.mark.parametrize(
    ("reclaim", "expected"),
    [("Never", {"red": (0, 0), "blue": (90, 0)}), ("Any", {"red": (0, 1), "blue": (0, 0)})],
)
def test_a_cohort_lends_and_takes_back(folder, reclaim, expected):
    options = {"cohortName": "all", "preemption": {"reclaimWithinCohort": reclaim}}
    objects = team("red", 1, **options) + team("blue", 1, **options)
    assert outcome(folder, objects, runs("red", 0, 100), runs("red", 1, 100), runs("blue", 10, 5)) == expected


def test_an_evicted_job_starts_its_unfinished_pods_again(folder):
    urgent = kueue("WorkloadPriorityClass", "urgent", value=9)
    objects = [urgent, *team("red", 2, preemption={"withinClusterQueue": "LowerPriority"})]
    pods = (
        runs("red", 0, 5, job="j"),
        runs("red", 0, 100, job="j"),
        runs("red", 10, 20, gpu=2, labels={"kueue.x-k8s.io/priority-class": "urgent"}),
        runs("red", 40, 1, gpu=2),
    )
    assert outcome(folder, objects, *pods) == {"red": (90, 1)}


@pytest.mark.parametrize(("job", "mean"), [("j", 60), ("", 30)])
def test_a_jobs_pods_start_together(folder, job, mean):
    pods = runs("red", 0, 100), runs("red", 10, 95, job=job), runs("red", 10, 95, job=job)
    (result,) = results(*arguments(folder, team("red", 2), *pods))
    assert result["queues"]["red"]["waitSeconds"]["mean"] == mean


@pytest.mark.parametrize("check_fit", ["true", "false"])
def test_quota_beyond_the_cards_starts_nothing_early(folder, check_fit):
    objects = team("red", 9, {"vgpu-extender/check-fit": check_fit})
    assert outcome(folder, objects, runs("red", 0, 50, gpu=2), runs("red", 10, 5)) == {"red": (40, 0)}


def test_a_pod_that_never_starts_gets_its_reason(folder):
    (result,) = results(*arguments(folder, team("red", 1), runs("red", 0, 5, gpu=2), runs("green", 0, 5)))
    assert "insufficient quota for nvidia.com/gpu" in result["queues"]["red"]["reason"]
    assert result["queues"]["green"]["reason"] == "p: LocalQueue green doesn't exist"


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        (team("red", 1, cohort="all"), "ClusterQueue red: spec.cohort: unknown key"),
        (team("red", "lots"), "ClusterQueue red: "),
        ([kueue("Job", "j")], "not 'Job'"),
    ],
)
def test_a_mistake_in_the_objects_is_named(folder, objects, message):
    assert message in failure(*arguments(folder, objects, runs("red", 0, 5)))


def test_a_gang_waits_for_a_whole_rack_and_admission_checks_are_skipped(folder):
    nodes = [node_object(NVIDIA, name, 8000, 8192, [("T4", 16000)] * 2) for name in "ab"]
    for node in nodes:
        node["metadata"]["labels"] |= {"pool": "gpu", "rack": node["metadata"]["name"]}
    objects = [
        kueue("Topology", "racks", spec={"levels": [{"nodeLabel": "rack"}]}),
        kueue("ResourceFlavor", "any", spec={"nodeLabels": {"pool": "gpu"}, "topologyName": "racks"}),
        kueue("AdmissionCheck", "budget", spec={"controllerName": "example.com/budget"}),
        *team("red", 4, admissionChecksStrategy={"admissionChecks": [{"name": "budget"}]}),
    ]
    in_the_way = [runs("", 0, 100, spec={"nodeSelector": {"rack": rack}}) for rack in "ab"]
    one_rack = {"kueue.x-k8s.io/podset-required-topology": "rack"}
    gang = [runs("red", 10, 5, job="j", annotations=one_rack) for _ in range(2)]
    trace = folder.trace(*({"node": node} for node in nodes), *in_the_way, *gang)
    given = *trace, "--queues", folder.write("queues.yaml", yaml.dump_all(objects))
    (result,) = results(*given)
    assert result["queues"]["red"]["waitSeconds"]["max"] == 90
    assert "ClusterQueue red: no controller answers in a replay" in warnings(*given)
