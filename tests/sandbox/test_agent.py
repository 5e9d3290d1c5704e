"""The simulated kubelet and device plugin accept a correct bind, and nothing else."""

import pytest

from extender.kube.resources import JOBS, LEASES, NODES, PODS, RESOURCE_CLAIMS
from extender.sandbox import hami, keys
from extender.sandbox.audit import audit
from extender.sandbox.nodes import DRA_DRIVER
from extender.values.conditions import is_true
from extender.values.objects import Key, annotations_of
from tests.harness import container, job, pod, stays, until
from tests.harness.cleanup import half_delete

SLICE = "GPU-a-0,NVIDIA,3000,30:;"


def lock_of(api, node="a"):
    return annotations_of(api.get(NODES, node)).get(hami.LOCK)


def refusal(api, name):
    status = api.phase(name, "Failed")["status"]
    assert status["reason"] == "UnexpectedAdmissionError"
    return status["message"]


@pytest.mark.parametrize(("encoding", "left"), [("json", ";;;;;"), ("comma9", ";"), ("comma7", ";")])
def test_a_correct_bind_is_served_container_by_container(api, encoding, left):
    api.add_node("a", cards=2, encoding=encoding)
    containers = [container("one", gpu=1), container("two", gpu=2)]
    api.create(pod("p", init=[container("plain")], containers=containers, scheduler="none"))
    devices = f";{SLICE}GPU-a-0,NVIDIA,1000,0:GPU-a-1,NVIDIA,1000,0:;"
    api.bind("p", "a", devices)

    served = api.running("p")

    assert annotations_of(served)[hami.NVIDIA.to_allocate] == left
    assert annotations_of(served)[hami.NVIDIA.allocated] == devices
    assert annotations_of(served)[hami.BIND_PHASE] == "success"
    assert is_true(served, "Ready")
    assert lock_of(api) is None
    assert audit(api.control_plane.api) == []


@pytest.mark.parametrize(
    ("node", "limits", "devices"),
    [
        ({"kind": "dcu"}, {"hygon.com/dcunum": 1}, "DCU-a-0,DCU,2000,60:;"),
        ({"count_resource": "nvidia.com/gpualloc"}, {"nvidia.com/gpualloc": 1}, SLICE),
    ],
)
def test_other_count_resources_reach_their_plugin(api, node, limits, devices):
    api.add_node("a", **node)
    api.bind(api.create(pod("p", limits=limits, scheduler="none")), "a", devices)
    assert annotations_of(api.running("p"))[hami.BIND_PHASE] == "success"


def test_a_wrong_device_list_fails_the_pod_and_frees_the_lock(api):
    api.add_node("a", cards=2)
    cases = {
        "GPU-a-0,NVIDIA,1,0:GPU-a-1,NVIDIA,1,0:;": "device number not matched",
        "GPU-b-0,NVIDIA,1,0:;": "GPU-b-0,NVIDIA is not a card of this node",
        "GPU-a-0,NVIDIA,much,0:;": "cannot read the device list",
    }
    for number, (devices, message) in enumerate(cases.items()):
        api.bind(api.create(pod(f"p{number}", gpu=1, scheduler="none")), "a", devices)
        assert message in refusal(api, f"p{number}")
        assert annotations_of(api.get(PODS, f"p{number}"))[hami.BIND_PHASE] == "failed"
        assert lock_of(api) is None
    assert len(audit(api.control_plane.api)) == 3


def test_a_lock_that_names_another_pod_or_is_malformed_fails_the_pod(api):
    api.add_node("a")
    api.lock("a", "other")
    api.bind(api.create(pod("p", gpu=1, scheduler="none")), "a", SLICE, lock=False)
    assert f"names {api.key('other')}" in refusal(api, "p")
    assert lock_of(api).endswith(",other")

    api.annotate(NODES, "a", {hami.LOCK: f"yesterday,{api.namespace},q"})
    api.bind(api.create(pod("q", gpu=1, scheduler="none")), "a", SLICE, lock=False)
    assert "malformed" in refusal(api, "q")


def test_a_lock_taken_over_during_allocate_fails_the_pod(api):
    api.add_node("a", allocate_seconds=1)
    api.bind(api.create(pod("p", gpu=1, scheduler="none")), "a", SLICE)
    api.lock("a", "thief")
    assert "thief" in refusal(api, "p")


def test_without_a_lock_only_an_annotated_pod_is_found(api):
    api.add_node("a")
    api.create(pod("bare", gpu=1))
    assert "no binding pod found on node a" in refusal(api, "bare")
    api.bind(api.create(pod("annotated", gpu=1, scheduler="none")), "a", SLICE, lock=False)
    api.running("annotated")


def test_kubelet_refuses_more_than_is_allocatable(api):
    api.add_node("a", kind="nvidia", cpu=2)
    on_node = {"nodeName": "a"}
    api.running(api.create(pod("first", gpu=1, cpu=1, spec=on_node)))
    api.create(pod("card", gpu=1, spec=on_node))
    api.create(pod("cpu", cpu="1001m", spec=on_node))
    assert "not enough nvidia.com/gpu" in refusal(api, "card")
    assert api.phase("cpu", "Failed")["status"]["reason"] == "OutOfcpu"

    api.finish("first")
    api.running(api.create(pod("next", gpu=1, cpu=2, spec=on_node)))
    assert api.get(PODS, "first")["status"]["phase"] == "Succeeded"


def test_annotations_hold_a_pod_at_each_stage_until_they_are_removed(api):
    api.add_node("a", cards=0, annotations={keys.PAUSED: ""})
    holds = dict.fromkeys((keys.STAY_IN_INIT, keys.NEVER_READY, keys.LINGER), "")
    init = [container("side", sidecar=True), container("setup")]
    api.create(pod("p", init=init, annotations=holds, spec={"nodeName": "a"}))

    def init_states():
        return [next(iter(each["state"])) for each in api.get(PODS, "p")["status"]["initContainerStatuses"]]

    stays(lambda: "startTime" not in api.get(PODS, "p")["status"], 0.2)
    api.annotate(NODES, "a", {keys.PAUSED: None})
    until(lambda: init_states() == ["running", "running"])
    api.annotate(PODS, "p", {keys.STAY_IN_INIT: None})
    assert not is_true(api.running("p"), "Ready")
    assert init_states() == ["running", "terminated"]
    api.annotate(PODS, "p", {keys.NEVER_READY: None})
    until(lambda: is_true(api.get(PODS, "p"), "Ready"))
    api.delete(PODS, "p")
    stays(lambda: api.find(PODS, "p"), 0.2)
    api.annotate(PODS, "p", {keys.LINGER: None})
    api.gone(PODS, "p")


def test_a_lingering_pod_goes_when_its_grace_period_ends(api):
    api.add_node("a", cards=0)
    api.running(api.create(pod("p", annotations={keys.LINGER: ""})))
    api.delete(PODS, "p", gracePeriodSeconds=1)
    api.gone(PODS, "p")


def test_a_pod_whose_deletion_was_cut_short_is_deleted_again(api):
    api.add_node("a", cards=0)
    api.running(api.create(pod("p")))
    half_delete(api.control_plane, api.get(PODS, "p"))
    api.gone(PODS, "p")


def test_a_job_runs_to_completion_and_its_pods_are_collected(api):
    api.add_node("a", cards=0)
    api.create(job("j", parallelism=2, annotations={keys.RUN_SECONDS: "0.1"}))
    until(lambda: is_true(api.get(JOBS, "j"), "Complete"))
    api.delete(JOBS, "j")
    until(lambda: not api.items(PODS))


def test_dra_pods_share_a_card_until_it_is_full(api):
    api.add_node("a", kind="dra", memory=10000)
    for name in ("p", "q", "r"):
        exactly = {
            "deviceClassName": DRA_DRIVER,
            "capacity": {"requests": {"cores": "10", "memory": "4000Mi"}},
        }
        spec = {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}
        api.create(RESOURCE_CLAIMS, {"metadata": {"name": name}, "spec": spec})

    def claiming(name, **spec):
        return api.create(
            pod(name, spec={"resourceClaims": [{"name": "gpu", "resourceClaimName": name}], **spec})
        )

    claiming("r", nodeName="a")  # Past the scheduler, so nothing allocates its claim.
    api.running(claiming("p"))
    api.running(claiming("q"))
    assert api.get(PODS, "r")["status"]["phase"] == "Pending"
    api.delete(PODS, "r")
    api.gone(PODS, "r")
    api.unschedulable(claiming("r"), "cannot allocate all claims")


def test_the_plugin_is_still_called_for_a_pod_that_was_deleted_after_its_binding(api):
    for node in ("a", "b"):
        api.add_node(node, annotations={keys.PAUSED: ""})
        api.bind(api.create(pod(f"lost-{node}", gpu=1, scheduler="none")), node, f"GPU-{node}-0,NVIDIA,1,0:;")
        api.delete(PODS, f"lost-{node}", gracePeriodSeconds=0)
    api.bind(api.create(pod("too-early", gpu=1, scheduler="none")), "a", SLICE)
    for node in ("a", "b"):
        api.annotate(NODES, node, {keys.PAUSED: None})

    refusal(api, "too-early")
    assert "NVIDIA" not in annotations_of(api.get(PODS, "too-early"))[hami.NVIDIA.to_allocate]
    (event,) = until(lambda: api.events("lost-b"))
    assert (event["reason"], event["source"]["component"]) == ("UnexpectedAdmissionError", "kubelet")
    assert lock_of(api, "b").endswith(",lost-b")
    assert until(lambda: api.get(LEASES, Key("kube-node-lease", "b")))["spec"]["renewTime"]


def test_a_plugin_that_follows_the_kubelet_cannot_part_an_app_from_its_init_containers_card(api):
    api.add_node("a", cards=2, annotations={keys.PREFERRED_ALLOCATION: ""})
    api.create(pod("p", init=[container("init", gpu=1)], gpu=1, scheduler="none"))
    api.bind("p", "a", f"GPU-a-1,NVIDIA,8000,0:;{SLICE}")
    assert "would get ['GPU-a-1'], not ['GPU-a-0']" in refusal(api, "p")
