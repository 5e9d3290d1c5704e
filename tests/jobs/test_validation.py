import pytest

from extender.jobs.framework import validation
from extender.jobs.framework.group_keys import RETRIABLE, TOTAL_COUNT
from extender.jobs.framework.registry import KINDS
from extender.jobs.kinds.batch import COMPLETIONS_FOLLOW, MIN_PARALLELISM
from extender.queueing import keys
from tests.harness import deployment, job, pod, stateful_set

GROUP = {keys.POD_GROUP_NAME: "g"}
HIGH, LOW = ({keys.PRIORITY_CLASS: name} for name in ("high", "low"))


def batch(annotations=None, *, suspend=True, queue="q", parallelism=3, **options):
    made = job("j", queue=queue, parallelism=parallelism, job_spec={"suspend": suspend}, **options)
    made["metadata"]["annotations"] = annotations or {}
    return made


def ready(obj):
    return obj | {"status": {"readyReplicas": 1}}


def stateful(replicas, gpu=1):
    return stateful_set("s", queue="q", replicas=replicas, gpu=gpu)


def faults(old, new):
    return validation.validate(next(kind for kind in KINDS if kind.kind == new["kind"]), new, old)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (None, batch(labels={keys.MAX_EXEC_TIME: "0"}), "max-exec-time-seconds"),
        (None, batch(labels={f"{keys.GROUP}/prebuilt-workload-name": "W_"}), "the name of a Workload"),
        (None, batch({MIN_PARALLELISM: "3"}), "below the Job's 3"),
        (None, batch({MIN_PARALLELISM: "two"}), "whole number"),
        (None, batch({COMPLETIONS_FOLLOW: "true"}), "must be Indexed"),
        (None, batch({COMPLETIONS_FOLLOW: "yes"}), "true or false"),
        (None, pod("p", spec={"nodeName": "a"}), "spec.nodeName"),
        (None, pod("p", labels=GROUP, annotations={TOTAL_COUNT: "-1"}), "above 0"),
        (None, pod("p", annotations={TOTAL_COUNT: "1"}), "set together"),
        (batch(suspend=False), batch(suspend=False, queue="other"), "cannot change"),
        (batch(labels=HIGH), batch(), "cannot be removed"),
        (batch(suspend=False), batch(suspend=False, labels=HIGH), "cannot be added"),
        (
            batch({MIN_PARALLELISM: "1"}, suspend=False),
            batch({MIN_PARALLELISM: "1"}, suspend=False, parallelism=4),
            "spec.parallelism",
        ),
        (pod("p", annotations={RETRIABLE: "false"}), pod("p"), "once it is false"),
        (deployment("d", queue="q"), ready(deployment("d", queue="other")), "cannot change"),
        (stateful(1), stateful(1, gpu=2), "only at 0 replicas"),
    ],
)
def test_a_fault_is_named(old, new, fault):
    (found,) = faults(old, new)
    assert fault in found


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (batch(), batch(queue="other")),
        (batch(suspend=False, labels=LOW), batch(suspend=False, labels=HIGH)),
        (batch({MIN_PARALLELISM: "2"}), batch({MIN_PARALLELISM: "2"}, suspend=False, parallelism=2)),
        (stateful(2), stateful(0)),
        (stateful(0), stateful(3, gpu=2)),
    ],
)
def test_what_kueue_allows_is_allowed(old, new):
    assert faults(old, new) == []
