"""Containers that really run, and that report what the device plugin gave them."""

from typing import Any

from extender.values.objects import Json
from tests import harness
from tests.nodes import images

END_OF_REPORT = "reported"

_REPORT = f"env | grep -E '^(NVIDIA|CUDA)_'; echo {END_OF_REPORT}"
_STAY = "trap 'exit 0' TERM; sleep 86400 & wait"


def container(name: str = "main", *, seconds: int | None = None, **options: Any) -> Json:
    """Build a container that runs for some seconds or, by default, until it is stopped."""
    rest = _STAY if seconds is None else f"sleep {seconds}"
    command = ["sh", "-c", f"{_REPORT}; {rest}"]
    return harness.container(name, **options) | {"image": images.SHELL, "command": command}


def pod(name: str, *containers: Json, node: str = "", **options: Any) -> Json:
    """Build a pod for the node given, or for any node."""
    return harness.pod(name, containers=containers, spec=_spec(node), **options)


def job(name: str, *containers: Json, **options: Any) -> Json:
    return harness.job(name, containers=containers, spec=_spec(""), **options)


def _spec(node: str) -> Json:
    return {
        "nodeSelector": {"kubernetes.io/hostname": node} if node else {},
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 2,
    }
