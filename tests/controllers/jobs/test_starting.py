"""Work that cannot start yet holds nothing, and work that is refused for a while starts afterwards."""

from extender.kube.resources import PODS, POLICIES, POLICY_BINDINGS
from extender.values.conditions import is_true
from tests.controllers.jobs import queues as q
from tests.harness import job, stays, until


def test_an_evicted_group_holds_nothing_until_its_pods_are_back_and_keeps_its_place(cluster):
    q.add_queue(cluster, gpus=2)
    for name in "ab":
        cluster.create(q.member(name, 2))
    cluster.finish(cluster.running("a"))
    cluster.running("b")
    q.wait_for_usage(cluster, 1)
    q.set_active(cluster, "g", False)
    cluster.gone(PODS, "b")
    held = q.condition(cluster, "g", "QuotaReserved", "False")
    assert (held["reason"], held["message"]) == ("OnHold", "The pod group g has fewer than its 2 pods")
    q.set_active(cluster, "g", True)
    q.condition(cluster, "g", "Requeued")

    for name in ("between", "later"):
        cluster.create(job(name, queue="q", gpu=2))
    (between,) = q.running_pods(cluster, "between", 1)
    cluster.create(q.member("b", 2))
    until(lambda: q.condition(cluster, "g", "QuotaReserved", "False")["reason"] == "Pending")
    cluster.finish(between)
    cluster.running("b")
    assert q.is_suspended(cluster, "later")


def test_a_start_that_is_refused_with_422_is_retried_until_it_passes(cluster):
    rule = {"apiGroups": ["batch"], "apiVersions": ["v1"], "resources": ["jobs"], "operations": ["UPDATE"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule], "objectSelector": {"matchLabels": {"frozen": "yes"}}},
        "validations": [{"expression": "object.spec == oldObject.spec", "message": "this Job is frozen"}],
    }
    binding = {"policyName": "frozen", "validationActions": ["Deny"]}
    cluster.create(POLICIES, {"metadata": {"name": "frozen"}, "spec": policy})
    cluster.create(POLICY_BINDINGS, {"metadata": {"name": "frozen"}, "spec": binding})
    try:
        cluster.create(job("j", queue="q", gpu=1, labels={"frozen": "yes"}))
        edit = ("patch", "job/j", "-p", '{"spec": {"backoffLimit": 1}}', "--dry-run=server")
        until(lambda: "is invalid" in cluster.kubectl(*edit, check=False))
        q.add_queue(cluster, gpus=1)
        refusal = q.event(cluster, "j", "FailedToStart")
        assert refusal["type"] == "Warning"
        assert "this Job is frozen" in refusal["message"]
        stays(lambda: not is_true(q.workload_of(cluster, "j"), "Finished"), 4)
    finally:
        cluster.delete(POLICY_BINDINGS, "frozen")
        cluster.delete(POLICIES, "frozen")
    q.running_pods(cluster, "j", 1)
