"""Reading constraints from templates, which nobody has validated, and from pods, which nothing may refuse."""

import pytest

from extender.placement.resource_quotas import read_enforced_limits
from extender.values.constraints import (
    REPLICA_CLAIMS,
    ConstraintsError,
    constraint_fields,
    read_constraints,
    read_stored_constraints,
)
from extender.values.pod_rules import NO_RULES
from extender.values.selectors import Requirement
from tests.harness import container, pod
from tests.placement.constraints.objects import away_from, mounting, spread, term, with_port
from tests.placement.constraints.oracle import REQUIRED


def with_terms(*terms):
    return {"spec": {"affinity": {"podAntiAffinity": {REQUIRED: list(terms)}}}}


def selecting(*expressions):
    return with_terms(term("a", labelSelector={"matchExpressions": list(expressions)}))


TOO_LARGE = {
    "at most 16 terms, not 17": with_terms(*[term("a")] * 17),
    "at most 128 requirements, not 129": selecting(*[{"key": "a", "operator": "Exists"}] * 129),
    "at most 2000 values, not 2001": selecting({"key": "a", "operator": "In", "values": ["v"] * 2001}),
    "at most 1024 host ports": {"containers": [with_port(container(), n) for n in range(1, 1026)]},
    "at most 64 PersistentVolumeClaims, not 65": {"spec": mounting(*map(str, range(65)))},
    "at most 256 labels, not 257": {"labels": dict.fromkeys(map(str, range(257)), "")},
}
MALFORMED = {
    "needs a topologyKey": with_terms(term("a", "")),
    "the operators of": selecting({"key": "a", "operator": "Gt", "values": ["1"]}),
    "must be text": selecting({"key": "a", "operator": "In", "values": [{}]}),
    "a label must be text of at most 317": {"labels": {"a": "b" * 318}},
    "the maxSkew of": {"spec": spread("a", maxSkew=0)},
    "must be JSON with prefixes": {"annotations": {REPLICA_CLAIMS: "[]"}},
}


@pytest.mark.parametrize("message", [*TOO_LARGE, *MALFORMED])
def test_a_template_is_refused_with_its_fault(message):
    with pytest.raises(ConstraintsError, match=message):
        read_constraints(pod("p", **(TOO_LARGE | MALFORMED)[message]), "ns")


@pytest.mark.parametrize("message", TOO_LARGE)
def test_of_a_stored_pod_only_the_part_past_a_limit_is_left_out(message):
    stored = pod("p", **TOO_LARGE[message])
    stored["spec"] = away_from("a") | mounting("data") | stored["spec"]
    read = read_stored_constraints(stored, "ns")
    assert len(read.labels) <= 256
    assert not read.rules.ports
    assert len(read.rules.anti_affinity) == ("affinity" not in TOO_LARGE[message].get("spec", {}))
    assert len(read.rules.volume_claims) == ("Claims" not in message)


def test_what_kube_scheduler_only_prefers_is_no_constraint():
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"podAffinityTerm": term("a")}]}
    spec = {"affinity": {"podAffinity": preferred}, "volumes": [{"name": "scratch", "emptyDir": {}}]}
    serving = container() | {"ports": [{"containerPort": 80}]}
    template = pod("p", containers=[serving], spec=spec | spread("a", whenUnsatisfiable="ScheduleAnyway"))
    assert constraint_fields(template["spec"]) == {}
    assert read_constraints(template, "ns").rules is NO_RULES


def test_replicas_share_their_labels_and_rules():
    first, second = (
        read_stored_constraints(pod(n, labels={"a": "b"}, spec=away_from("b")), "ns") for n in "xy"
    )
    assert first.labels is second.labels
    assert first.rules is second.rules


def test_the_final_labels_replace_those_that_a_dry_run_put_into_a_selector():
    merged = {"matchExpressions": [{"key": "job", "operator": "In", "values": ["earlier"]}]}
    template = pod(
        "p", labels={"job": "final"}, **with_terms(term("a", labelSelector=merged, matchLabelKeys=["job"]))
    )
    (read,) = read_constraints(template, "ns").rules.anti_affinity
    assert read.selector == (Requirement("job", "In", ("final",)),)


def test_a_resource_quota_limits_pods_and_their_requests_and_limits():
    hard = {"cpu": "3", "requests.cpu": "2", "count/pods": "5", "requests.nvidia.com/gpu": "4"}
    hard |= {"limits.cpu": "1", "limits.nvidia.com/gpumem": "1", "requests.storage": "1Gi", "secrets": "1"}
    read = {each.resource: limit for each, limit in read_enforced_limits({"spec": {"hard": hard}}).items()}
    assert read == {"cpu": 2000, "pods": 5, "nvidia.com/gpu": 4, "limits.cpu": 1000}
    assert read_enforced_limits({"spec": {"hard": hard, "scopes": ["VolumeAttributesClass"]}}) == {}
