"""The stand-ins that an autoscaler is shown, and the objects that carry them."""

import pytest

from extender.provisioning import planner
from extender.provisioning.config import RequestConfig
from extender.provisioning.requests import new_objects, read_request, request_name
from extender.provisioning.templates import StandIn
from extender.values.requests import pod_requests
from tests.harness import container
from tests.provisioning.demands import TWO_T4, Pool

HALF = {"gpu": 1, "gpumem": 7000, "gpucores": 20}
GPU = "nvidia.com/gpu"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
IN_A, IN_B = ({"key": "zone", "operator": "In", "values": [zone]} for zone in "ab")


def asked(stand_in):
    spec = stand_in.template["spec"]
    takes_a_port = any(each.get("ports") for each in spec["containers"])
    return stand_in.name, stand_in.copies, pod_requests(spec), takes_a_port


@pytest.mark.parametrize(
    ("labels", "pods", "advertises", "expected"),
    [
        (TWO_T4, HALF, True, [("set0", 5, {"cpu": 1}, False), ("set0.cards", 2, {GPU: 2}, True)]),
        ({}, HALF, True, [("set0", 5, {"cpu": 1}, False), ("set0.cards", 5, {GPU: 1}, False)]),
        ({}, {"gpu": 2, "gpucores": 100}, True, [("set0", 5, {"cpu": 1, GPU: 2}, False)]),
        (TWO_T4, {"gpu": 1}, False, [("set0", 5, {"cpu": 1}, False), ("set0.cards", 3, {}, True)]),
    ],
)
def test_stand_ins_name_only_what_nodes_advertise(labels, pods, advertises, expected):
    pool = Pool(advertises_cards=advertises)
    stand_ins = pool.stand_ins(pool.demand("a", (5, pods | {"cpu": 1}), labels=labels))
    assert list(map(asked, stand_ins)) == expected
    assert all(each.template["spec"]["nodeSelector"] == {"flavor": "t4"} | labels for each in stand_ins)


def test_a_stand_in_keeps_all_else_that_the_autoscaler_judges():
    apart = {"podAntiAffinity": {REQUIRED: [{"topologyKey": "zone", "labelSelector": {}}]}}
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    spec = {"affinity": apart, "volumes": volumes, "schedulingGates": [{"name": "gate"}]}
    init = [container("side", memory="1Gi", sidecar=True)]
    pool = Pool()
    pods, _ = pool.stand_ins(pool.demand("a", (1, HALF | {"spec": spec, "init": init, "labels": {"a": "b"}})))
    written = pods.template["spec"]
    assert (written["affinity"], written["volumes"], "schedulingGates" in written) == (apart, volumes, False)
    assert pods.template["metadata"]["labels"] == {"a": "b"}
    (sidecar,) = written["initContainers"]
    assert (sidecar["restartPolicy"], sidecar["resources"]["requests"]) == ("Always", {"memory": "1Gi"})


@pytest.mark.parametrize(
    ("most", "is_new"),
    [
        (4, {"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ("a", "b")}),
        (3, {"key": "cluster-autoscaler.kubernetes.io/template-node", "operator": "Exists"}),
    ],
)
def test_each_term_of_an_affinity_keeps_off_the_nodes_that_exist(monkeypatch, most, is_new):
    monkeypatch.setattr(planner, "MAX_JUDGED_NODES", most)
    pool = Pool()
    for zone in "abc":
        pool.node(zone, 1, labels={"zone": zone})
    terms = [{"matchExpressions": [each]} for each in (IN_A, IN_B)]
    spec = {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}
    for stand_in in pool.stand_ins(pool.demand("a", (9, HALF | {"spec": spec}))):
        written = stand_in.template["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
        assert [each["matchExpressions"] for each in written] == [[IN_A, is_new], [IN_B, is_new]]


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (None, {"set0": 1, "set1": 2, "set2": 4, "set3": 8}),
        ("IdenticalPodTemplates", {"set0": 3, "set2": 4, "set3": 8}),
        ("IdenticalWorkloadSchedulingRequirements", {"set0": 7, "set3": 8}),
    ],
)
def test_pod_sets_are_merged_by_the_policy(policy, expected):
    pool, one = Pool(), {"gpu": 1, "cpu": 1}
    pod_sets = (1, one), (2, one), (4, one | {"labels": {"role": "worker"}}), (8, one | {"cpu": 2})
    stand_ins = pool.stand_ins(pool.demand("a", *pod_sets, podSetMergePolicy=policy))
    assert {each.name: each.copies for each in stand_ins} == expected


@pytest.mark.parametrize("workload", ["job-a-29a9e", "w" * 240 + "." + "w" * 12])
def test_a_requests_name_is_valid_and_tells_its_attempt(workload):
    name = request_name(workload, "prov", 12)
    owner = {"metadata": {"namespace": "ns", "name": workload, "uid": "u"}}
    request, (template,) = new_objects(owner, name, RequestConfig("class"), [StandIn("main", 4, {})], {})
    request["metadata"] |= {"uid": "r", "creationTimestamp": "2026-01-01T00:00:00Z"}
    read = read_request(request)
    assert (read.attempt_for(workload, "prov"), read.attempt_for(workload, "other")) == (12, 0)
    assert (read.workload_uid, read.templates) == ("u", (template["metadata"]["name"],))
    assert all(len(each) <= 253 and ".-" not in each for each in (name, *read.templates))
    if len(workload) < 20:  # as Kueue names them
        assert read.templates == ("ppt-job-a-29a9e-prov-12-main",)
