"""The timed mode with consolidation."""

import pytest
import yaml

from extender.consolidation.pods import MOVABLE
from extender.devices.vendors.nvidia import NVIDIA
from extender.replay.objects import node_object
from tests.harness import pod
from tests.replay.commands import output, results, warnings
from tests.replay.test_queued import kueue, team

NODES = "sn,cpu_milli,memory_mib,gpu,model\nlarge,64000,262144,2,T4\nsmall,64000,262144,1,T4\n"
# The small node is full until second 50, so `half` starts on the large one.
PODS = """\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,qos,creation_time,deletion_time,gpu_spec
first,1000,1024,1,1000,single,0,50,
half,1000,1024,1,500,single,1,1001,
pair,1000,1024,2,1000,multi,100,200,
last,1000,1024,0,0,single,2000,2001,
"""


def consolidating(folder):
    return "--config", folder.write("on.yaml", "consolidation: {enabled: true}")


@pytest.mark.parametrize("queued", [False, True])
def test_a_moved_pod_starts_again_and_its_lost_work_is_reported(folder, queued):
    objects = [kueue("ResourceFlavor", "any"), *team("single", 9), *team("multi", 9)]
    for queue in (each for each in objects if each["kind"] == "ClusterQueue"):
        (group,) = queue["spec"]["resourceGroups"]
        for name in ("cpu", "memory", "nvidia.com/total-gpucores", "nvidia.com/gpumem-percentage"):
            group["coveredResources"].append(name)
            group["flavors"][0]["resources"].append({"name": name, "nominalQuota": "1T"})
    mode = ("--queues", folder.write("queues.yaml", yaml.dump_all(objects))) if queued else ("--timed",)
    arguments = *folder.csv(NODES, PODS), *mode, *consolidating(folder), "--policy", "value"
    moving, staying = results(*arguments)
    assert staying["queues"]["multi"]["waitSeconds"]["max"] == 901
    assert (staying["moves"], staying["lostCardSeconds"]) == (0, 0)
    assert moving["queues"]["multi"]["waitSeconds"]["max"] == 10
    assert (moving["moves"], moving["lostCardSeconds"]) == (1, 0.5 * 109)
    assert moving["allocatedPercent"] - moving["lostPercent"] == pytest.approx(
        staying["allocatedPercent"], abs=0.002
    )
    assert "pods moved" in output(*arguments)


@pytest.mark.parametrize(
    ("owner", "annotations", "moves"),
    [
        ("ReplicaSet", {}, 1),
        ("ReplicaSet", {MOVABLE: "false"}, 0),
        ("Job", {}, 0),
        ("Job", {MOVABLE: "true"}, 1),
    ],
)
def test_in_a_recording_the_owner_and_the_annotation_say_what_moves(folder, owner, annotations, moves):
    lines = [{"node": node_object(NVIDIA, name, 8000, 8192, [("T4", 16000)] * 2)} for name in "ab"]
    for name in "xy":
        spread = {"hami.io/node-scheduler-policy": "spread"}
        small = pod(name, gpu=1, gpumem=2000, annotations=spread | annotations)
        small["metadata"]["ownerReferences"] = [{"kind": owner, "name": name}]
        lines.append({"pod": small, "arrival": 0})
    lines.append({"pod": pod("large", gpu=2), "arrival": 5})
    (result,) = results(*folder.trace(*lines), "--timed", *consolidating(folder))
    assert (result["moves"], result["placed"]) == (moves, 2 + moves)


def test_without_time_a_warning_says_that_nothing_moves(folder):
    assert "only with --timed" in warnings(*folder.csv(), "--fill", *consolidating(folder))
