"""A pod set's template says only what holds for all its pods, since admission reads constraints from it."""

import random

import orjson
import pytest

from extender.jobs.framework.group_keys import FAST_ADMISSION
from extender.jobs.framework.pod_index import PodIndex
from extender.jobs.framework.pods import read_pod
from extender.jobs.kinds.batch import BatchJob
from extender.jobs.kinds.pod_group import PodGroup
from extender.values.constraints import REPLICA_CLAIMS
from extender.values.objects import annotations_of, labels_of
from tests.jobs.objects import admit, group, member, plan, workload_for
from tests.jobs.test_batch import suspended
from tests.jobs.test_resizing import replicas


def using(name, claims, total=2, annotations=None, **labels):
    made = member(name, total, annotations)
    labels_of(made).update(labels)
    made["spec"]["volumes"] = [
        {"name": each, "persistentVolumeClaim": {"claimName": each}} for each in claims
    ]
    made["spec"]["containers"][0]["volumeMounts"] = [
        {"name": each, "mountPath": f"/{each}"} for each in claims
    ]
    return made


def claims_of(template):
    claims = [each["persistentVolumeClaim"]["claimName"] for each in template["spec"].get("volumes", ())]
    assert [each["name"] for each in template["spec"]["containers"][0].get("volumeMounts", ())] == claims
    return set(claims)


def template_of(workload):
    return workload["spec"]["podSets"][0]["template"]


@pytest.mark.parametrize("seed", range(5))
def test_a_pod_set_has_what_its_members_share_however_they_came_and_went(seed):
    rng, index, pods = random.Random(seed), PodIndex(), {}
    for _ in range(60):
        name = rng.choice("abc")
        claims = [claim for claim in "xyz" if rng.random() < 0.7]
        pods[name] = using(name, claims, 3, tier=rng.choice("1112"), rank=name)
        index.put(read_pod(pods[name]))
        if len(pods) == 3:
            (pod_set,) = PodGroup(index).pod_sets()
            assert claims_of(pod_set.template) == set.intersection(*map(claims_of, pods.values()))
            shared = set.intersection(*(set(labels_of(each).items()) for each in pods.values()))
            assert set(labels_of(pod_set.template).items()) == shared


def test_fast_admission_takes_no_claim_of_the_first_pod_for_all():
    (pod_set,) = group([using("a", ["own"], 5, {FAST_ADMISSION: "true"}, tier="web")]).pod_sets()
    assert (claims_of(pod_set.template), labels_of(pod_set.template)["tier"]) == (set(), "web")


def test_a_waiting_groups_workload_follows_a_replacement_with_other_claims():
    first = using("a", ["x", "y"])
    workload, changed = (
        workload_for(group([first, using("b", ["x", "y"])])),
        group([first, using("b", ["x"])]),
    )
    updated = plan(changed, workload).writes[0].body
    assert claims_of(template_of(updated)) == {"x"}
    assert plan(changed, updated) is None
    assert {write.kind for write in plan(changed, admit(workload)).writes} == {"Pod"}


def test_new_labels_update_a_jobs_workload_only_while_it_waits():
    obj = suspended()
    workload = workload_for(BatchJob(obj))
    labels_of(obj["spec"]["template"])["batch.kubernetes.io/controller-uid"] = "uid-j"
    assert plan(BatchJob(obj), workload) is None
    labels_of(obj["spec"]["template"])["tier"] = "web"
    assert labels_of(template_of(plan(BatchJob(obj), workload).writes[0].body))["tier"] == "web"
    assert plan(BatchJob(obj), admit(workload)).event.reason == "Started"


def test_a_stateful_set_names_the_claims_of_its_replicas():
    claims = {"volumeClaimTemplates": [{"metadata": {"name": "data"}}, {"metadata": {"name": "logs"}}]}
    older = workload_for(replicas(2))
    assert REPLICA_CLAIMS not in annotations_of(template_of(older))
    assert plan(replicas(2, **claims), older) is None

    workload = workload_for(replicas(2, **claims))
    assert plan(replicas(2, **claims), workload) is None
    moved = plan(replicas(2, **claims, ordinals={"start": 5}), workload).writes[0].body
    recorded = [orjson.loads(annotations_of(template_of(each))[REPLICA_CLAIMS]) for each in (workload, moved)]
    assert recorded == [{"prefixes": ["data-s-", "logs-s-"], "start": start} for start in (0, 5)]
