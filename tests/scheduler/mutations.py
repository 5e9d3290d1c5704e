"""Ways to break a valid JSON call."""

import orjson

from tests.harness import container, pod

NOT_CALLS = [b"", b"{", b"\xff", b"[]", b"null", b"{}", b"[" * 100_000, b'{"a":' * 5000 + b"1" + b"}" * 5000]
_DEEP = orjson.Fragment(b"[" * 900 + b"]" * 900)
_WRONG = (None, True, -1, 2**64 - 1, 1e300, "", "x", "9e99", ["x"], {"x": [1]}, _DEEP)


def mutations(value):
    """A description and a body, for each wrong value at each position and for each missing key."""
    for change, changed in _changes(value):
        yield change, orjson.dumps(changed)


def _changes(value):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        if isinstance(value, dict):
            yield f"/{key} missing", {k: v for k, v in value.items() if k != key}
        for change, wrong in (*((f" = {wrong!r:.20}", wrong) for wrong in _WRONG), *_changes(child)):
            copy = value.copy()
            copy[key] = wrong
            yield f"/{key}{change}", copy


def rich_pod():
    """It has every field that the extender reads."""
    term = {"matchExpressions": [{"key": "rack", "operator": "Gt", "values": ["1"]}]}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]}
    spec = {
        "priority": 5,
        "overhead": {"cpu": "1"},
        "affinity": {"nodeAffinity": preferred},
        "tolerations": [{"key": "k", "operator": "Equal", "value": "v", "effect": "NoSchedule"}],
    }
    obj = pod(
        "p",
        annotations={
            "nvidia.com/use-gputype": "T4",
            "hami.io/device-scoring-weights": "slot=1,core=1,memory=3",
        },
        init=[container("side", sidecar=True, gpu=1, gpumem_percentage=10)],
        containers=[container(gpu=1, gpumem=100, gpucores=1, cpu=1) | {"env": [{"name": "A"}]}],
        scheduler="hami-scheduler",
        spec=spec,
    )
    obj["metadata"] |= {"uid": "u", "namespace": "default"}
    return obj
