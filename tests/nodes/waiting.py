"""Waiting on conditions, for as long as real containers may take on a loaded machine."""

from collections.abc import Callable
from typing import Any

from tests.harness import waiting

PATIENCE = 240.0


def until(condition: Callable[[], Any], timeout: float = PATIENCE) -> Any:
    __tracebackhide__ = True
    return waiting.until(condition, timeout)
