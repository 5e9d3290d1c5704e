"""Kubernetes Events as values, for the core to return and the edges to record."""

from typing import NamedTuple


class Event(NamedTuple):
    reason: str
    message: str
    warning: bool = False
