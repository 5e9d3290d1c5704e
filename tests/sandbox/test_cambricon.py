"""Cambricon's plugin needs one unassigned pod with one container, and room for its profile."""

import pytest

from extender.sandbox.plugins.scene import Scene
from extender.sandbox.plugins.smlu import create_instance, find_candidate
from tests.harness import container
from tests.sandbox.scenes import RUNNING, booked, node

FLAG = "CAMBRICON_DSMLU_ASSIGHED"
ASKING = container(limits={"cambricon.com/mlu.smlu.vmemory": 20})


def mlu(name, profile="1_30_20", flags=None, containers=(ASKING,), **options):
    annotations = {"CAMBRICON_DSMLU_PROFILE": profile} | (flags or {FLAG: "false"})
    return booked(name, "a-cambricon-mlu-1,MLU,5120,30:;", annotations, containers=containers, **options)


def holder(profile, **options):
    flags = {FLAG: "true", "CAMBRICON_DSMLU_PROFILE_INSTANCE": "1_257_1_1"}
    return mlu("q", profile, flags, **(RUNNING | options))


@pytest.mark.parametrize(
    "other", [mlu("q", flags={FLAG: "true"}), mlu("q", **RUNNING), mlu("q", containers=())]
)
def test_the_one_unassigned_pending_pod_is_found(other):
    assert find_candidate([other, mlu("p")]) == mlu("p")


@pytest.mark.parametrize(
    ("pods", "message"),
    [
        ([mlu("p"), mlu("q", terminating=True)], r"not \['p', 'q'\]"),
        ([mlu("p", flags={"CAMBRICON_DSMLU_ASSIGNED": "false"})], r"not \[\]"),
        ([mlu("p", containers=(), init=[ASKING])], r"not \[\]"),
        ([mlu("p", containers=[ASKING, ASKING])], "more than one container"),
    ],
)
def test_any_other_set_of_pods_is_refused(pods, message):
    with pytest.raises(ValueError, match=message):
        find_candidate(pods)


@pytest.mark.parametrize(
    ("others", "instance"),
    [
        ([], "1_257_1_1"),
        ([holder("1_70_76")], "2_513_1_2"),
        ([holder("0_100_96")], "1_257_1_1"),
        ([holder("1_100_96", phase="Succeeded")], "1_257_1_1"),
    ],
)
def test_an_instance_is_named_by_profile_handle_slot_and_number(others, instance):
    assert create_instance(Scene.of(node("cambricon"), mlu("p"), others)) == instance


@pytest.mark.parametrize(
    ("profile", "others", "message"),
    [
        ("1_30", [], "must be slot_vcore_vmemory"),
        ("1_0_20", [], "sizes above 0"),
        ("2_30_20", [], "slot 2 is out of range"),
        ("1_30_20", [holder("1_71_1")], "no room on a-cambricon-mlu-1, which has 29 cores"),
        ("1_30_20", [holder("1_1_77", terminating=True)], "4864 MiB left"),
        ("0_30_20", [], "would get a-cambricon-mlu-0,MLU,5120,30"),
    ],
)
def test_a_bad_profile_is_refused(profile, others, message):
    with pytest.raises(ValueError, match=message):
        create_instance(Scene.of(node("cambricon"), mlu("p", profile), others))
