"""The MIG, Ascend and Cambricon plugins write to a real API server what the real ones write."""

import orjson

from extender.kube.resources import NODES, PODS
from extender.sandbox import hami, instances
from extender.sandbox.audit import audit
from extender.values.objects import annotations_of
from tests.harness import container, pod, until
from tests.sandbox.scenes import record


def node_annotations(api):
    return annotations_of(api.get(NODES, "a"))


def test_mig_instances_are_created_container_by_container_and_only_once(api):
    api.add_node("a", kind="mig")
    records = [record("2g.10gb", 0), record("2g.10gb", 2, container=1)]
    for name in ("p", "q"):
        api.create(pod(name, init=[container("init", gpu=1)], gpu=1, scheduler="none"))
    extra = {instances.RECORDS: orjson.dumps(records).decode()}
    api.bind("p", "a", "GPU-a-0,NVIDIA,9984,29:;" * 2, extra=extra)

    assert all(each.mig_uuid for each in instances.records_of(api.running("p")))
    assert api.instances("p") == [("GPU-a-0", "2g.10gb", 0), ("GPU-a-0", "2g.10gb", 2)]
    assert audit(api.control_plane.api) == []

    api.bind("q", "a", "GPU-a-0,NVIDIA,9984,29:;" * 2, extra=extra)
    assert "booked twice" in api.phase("q", "Failed")["status"]["message"]
    assert hami.LOCK not in node_annotations(api)


def test_ascend_finds_a_second_container_without_the_lock(api):
    api.add_node("a", kind="ascend", cards=2)
    containers = [container(name, limits={"huawei.com/Ascend910B3": 1}) for name in ("one", "two")]
    api.create(pod("p", containers=containers, scheduler="none"))
    sizes = {"huawei.com/Ascend910B3": '[{"UUID":"NPU-a-0","temp":"vir05_1c_16g"},{"UUID":"NPU-a-1"}]'}
    api.bind("p", "a", "NPU-a-0,Ascend910B3,16384,0:;NPU-a-1,Ascend910B3,65536,0:;", extra=sizes)

    assert "NPU" not in annotations_of(api.running("p"))["hami.io/Ascend910B3-devices-to-allocate"]
    assert api.slices("p") == [[("NPU-a-0", 16384, 0)], [("NPU-a-1", 65536, 0)]]
    assert hami.LOCK not in node_annotations(api)


def test_cambricon_marks_the_pod_and_unlocks_only_on_its_second_call(api):
    api.add_node("a", kind="cambricon")

    def bind(name, limits, profile="0_30_20"):
        api.create(pod(name, limits={"cambricon.com/vmlu": 1} | limits, scheduler="none"))
        extra = {hami.MLU_ASSIGNED: "false", hami.MLU_PROFILE: profile}
        api.bind(name, "a", "a-cambricon-mlu-0,MLU,5120,30:;", extra=extra)
        return name

    both = annotations_of(api.running(bind("both", {hami.MLU_CORES: 30, hami.MLU_MEMORY: 20})))
    assert (both[hami.MLU_ASSIGNED], both[hami.MLU_INSTANCE]) == ("true", "1_256_0_1")
    assert both[hami.BIND_PHASE] == "allocating"
    assert api.slices("both") == [[("a-cambricon-mlu-0", 5120, 30)]]
    assert hami.MLU_LOCK not in node_annotations(api)

    assert annotations_of(api.running(bind("one", {hami.MLU_MEMORY: 20})))[hami.MLU_ASSIGNED] == "false"
    assert hami.MLU_LOCK in node_annotations(api)

    assert (
        "no room" in api.phase(bind("large", {hami.MLU_CORES: 41}, "0_41_1"), "Failed")["status"]["message"]
    )
    assert hami.MLU_LOCK in node_annotations(api)
    api.delete(PODS, "large")
    until(lambda: hami.MLU_LOCK not in node_annotations(api))
