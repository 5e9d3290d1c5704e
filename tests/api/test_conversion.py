import copy

import pytest

from extender.values.steps import run_to_end
from extender.webhooks.conversion import OLDER_SPELLING, align_workload, convert, mutate_workload
from extender.webhooks.review import Review
from tests.api.objects import make


def to(version, obj):
    before = copy.deepcopy(obj)
    request = {"uid": "u", "desiredAPIVersion": f"kueue.x-k8s.io/{version}", "objects": [obj]}
    response = run_to_end(convert({"request": request}))["response"]
    assert (response["uid"], response["result"], obj) == ("u", {"status": "Success"}, before)
    return response["convertedObjects"][0]


@pytest.mark.parametrize(
    ("kind", "section", "older", "newer"),
    [
        ("ClusterQueue", "spec", "{cohort: a, stopPolicy: Hold}", "{cohortName: a, stopPolicy: Hold}"),
        (
            "ClusterQueue",
            "spec",
            "flavorFungibility: {whenCanBorrow: Borrow, whenCanPreempt: Preempt}",
            "flavorFungibility: {whenCanBorrow: MayStopSearch, whenCanPreempt: MayStopSearch}",
        ),
        (
            "ClusterQueue",
            "spec",
            "admissionChecks: [a, b]",
            "admissionChecksStrategy: {admissionChecks: [{name: a}, {name: b}]}",
        ),
        ("ClusterQueue", "spec", "flavorFungibility: {whenCanBorrow: MayStopSearch}", None),
        ("ClusterQueue", "spec", "admissionChecksStrategy: {admissionChecks: [{name: a}]}", None),
        ("ClusterQueue", "spec", "concurrentAdmissionPolicy: {migration: {mode: TryPreferredFlavors}}", None),
        ("ClusterQueue", "status", "{flavorsUsage: [{name: f}], pendingWorkloadsStatus: {}}", None),
        ("LocalQueue", "status", "flavorUsage: [{name: f}]", "flavorsUsage: [{name: f}]"),
        ("LocalQueue", "status", "flavors: [{name: f}]", None),
    ],
)
def test_both_round_trips_lose_nothing(kind, section, older, newer):
    written, stored = (
        make(kind, version="v1beta1", **{section: older}),
        make(kind, **{section: newer or older}),
    )
    assert to("v1beta2", written)[section] == stored[section]
    assert to("v1beta1", to("v1beta2", written)) == written
    assert to("v1beta2", to("v1beta1", stored)) == stored


def test_an_edit_in_v1beta2_outweighs_the_remembered_spelling():
    spec = "{admissionChecks: [a], flavorFungibility: {whenCanBorrow: Borrow}}"
    stored = to("v1beta2", make("ClusterQueue", spec, version="v1beta1"))
    stored["metadata"]["annotations"]["theirs"] = "kept"
    stored["spec"]["flavorFungibility"]["whenCanBorrow"] = "TryNextFlavor"
    stored["spec"]["admissionChecksStrategy"]["admissionChecks"][0]["onFlavors"] = ["f"]
    read = to("v1beta1", stored)
    assert (read["spec"], read["metadata"]["annotations"]) == (stored["spec"], {"theirs": "kept"})


def test_checks_stored_in_both_forms_are_merged():
    spec = """
    admissionChecks: [a, b, b]
    admissionChecksStrategy: {admissionChecks: [{name: a, onFlavors: [f]}]}
    """
    assert to("v1beta2", make("ClusterQueue", spec, version="v1beta1"))["spec"] == {
        "admissionChecksStrategy": {"admissionChecks": [{"name": "a", "onFlavors": ["f"]}, {"name": "b"}]}
    }


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
@pytest.mark.parametrize(
    "odd",
    [
        {},
        {"kind": ["ClusterQueue"]},
        {"kind": "LocalQueue", "status": None},
        {"kind": "ClusterQueue", "metadata": 1, "spec": "cohort"},
        {"kind": "ClusterQueue", "spec": {"flavorFungibility": [], "admissionChecksStrategy": 1}},
    ],
)
def test_odd_objects_pass_through(version, odd):
    assert to(version, odd) == odd | {"apiVersion": f"kueue.x-k8s.io/{version}"}


@pytest.mark.parametrize("note", ["{", "7", None, '[{"a": 1}]'])
def test_a_damaged_note_is_dropped(note):
    stored = make("ClusterQueue", "flavorFungibility: {whenCanBorrow: MayStopSearch}")
    noted = stored | {"metadata": {"name": "it", "annotations": {OLDER_SPELLING: note}}}
    assert to("v1beta1", noted) == to("v1beta1", stored)


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (None, "cannot convert to None"),
        ({"desiredAPIVersion": "kueue.x-k8s.io/v1", "objects": []}, "cannot convert to 'kueue.x-k8s.io/v1'"),
        ({"desiredAPIVersion": "kueue.x-k8s.io/v1beta1", "objects": [1]}, "request.objects must be"),
    ],
)
def test_a_senseless_review_fails_with_its_cause(request_, cause):
    result = run_to_end(convert({"request": request_}))["response"]["result"]
    assert result["status"] == "Failure"
    assert result["message"].startswith(cause)


def ref(name, group="kueue.x-k8s.io", kind="WorkloadPriorityClass"):
    return {"priorityClassRef": {"group": group, "kind": kind, "name": name}}


def named(name, source="kueue.x-k8s.io/workloadpriorityclass"):
    return {"priorityClassName": name, "priorityClassSource": source}


def both(name):
    return ref(name) | named(name)


POD_REF, POD_NAMED = (
    ref("a", "scheduling.k8s.io", "PriorityClass"),
    named("a", "scheduling.k8s.io/priorityclass"),
)
SECONDS, MISSPELT = "accumulatedPastExecutionTimeSeconds", "accumulatedPastExexcutionTimeSeconds"


@pytest.mark.parametrize(
    ("section", "given", "expected"),
    [
        ("spec", {}, {}),
        ("spec", ref("a"), both("a")),
        ("spec", named("a"), both("a")),
        ("spec", POD_REF, POD_REF | POD_NAMED),
        ("spec", POD_NAMED, POD_REF | POD_NAMED),
        ("spec", ref("a") | named("b"), both("a")),
        ("spec", named("a", ""), named("a", "")),
        ("spec", {"priorityClassRef": "a"}, {"priorityClassRef": "a"}),
        ("status", {SECONDS: 0}, {SECONDS: 0, MISSPELT: 0}),
        ("status", {MISSPELT: 3}, {SECONDS: 3, MISSPELT: 3}),
        ("status", {SECONDS: 5, MISSPELT: 3}, {SECONDS: 5, MISSPELT: 5}),
    ],
)
def test_aligning_fills_each_spelling_from_the_other(section, given, expected):
    obj = {section: dict(given)}
    align_workload(obj)
    assert obj == {section: expected}


@pytest.mark.parametrize(
    ("version", "before", "written", "expected"),
    [
        pytest.param("v1beta1", None, named("a"), both("a"), id="created in v1beta1"),
        pytest.param("v1beta2", None, named("a"), both("a"), id="created in the other spelling"),
        pytest.param("v1beta1", both("a"), ref("a") | named("b"), both("b"), id="edited in v1beta1"),
        pytest.param("v1beta2", both("a"), ref("b") | named("a"), both("b"), id="edited in v1beta2"),
        pytest.param("v1beta2", both("a"), ref("a") | named("b"), both("b"), id="other spelling edited"),
        pytest.param("v1beta1", both("a"), ref("a"), {}, id="removed in v1beta1"),
        pytest.param("v1beta2", both("a"), named("a"), {}, id="removed in v1beta2"),
        pytest.param("v1beta1", both("a"), named("a"), both("a"), id="dropped by a typed v1beta1 client"),
        pytest.param("v1beta2", both("a"), ref("a"), both("a"), id="dropped by a typed v1beta2 client"),
        pytest.param("v1beta1", ref("a"), ref("a"), both("a"), id="stored by Kueue"),
    ],
)
async def test_the_hook_follows_the_spelling_that_was_edited(version, before, written, expected):
    obj = make("Workload", dict(written), version=version)
    old = before and make("Workload", before, version=version)
    await mutate_workload(Review("UPDATE" if old else "CREATE", "Workload", "default", {}, obj, old))
    assert obj["spec"] == expected
