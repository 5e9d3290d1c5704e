"""Typed notices from one part of the process to any number of others."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from extender.values.objects import Key

Notice = TypeVar("Notice")


class Bus:
    """Calls the subscribers of a notice's type, at once.

    A notice is published in the middle of a change, so a subscriber should only make a note of it. None
    may depend on being called before or after another.
    """

    def __init__(self) -> None:
        self._subscribers: dict[type, list[Callable[[Any], object]]] = {}

    def subscribe(self, kind: type[Notice], subscriber: Callable[[Notice], object]) -> None:
        self._subscribers.setdefault(kind, []).append(subscriber)

    def publish(self, notice: object) -> None:
        for subscriber in self._subscribers.get(type(notice), ()):
            subscriber(notice)


class SetAside(NamedTuple):
    """Our own code raised an exception over one object, which is left alone for now."""

    api_version: str
    kind: str
    key: Key
    uid: str
    error: Exception
