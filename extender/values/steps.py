"""Long work, written as generators that can be paused.

The core has no event loop. A function that could take long is a generator instead, and yields after each
small piece of work. The server pauses it there (`kube.pacing`), and other callers use `run_to_end`.

Each `yield` reports the work that was done since the last, in units of roughly a tenth of a millisecond.
"""

import heapq
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")

Steps = Generator[int, None, T]

_CHEAP_ITEMS_PER_STEP = 128


class WorkLimitError(Exception):
    """A search has used up its work budget."""


def run_to_end(steps: Steps[T]) -> T:
    """Run all the steps without a pause, and return their result."""
    while True:
        try:
            next(steps)
        except StopIteration as end:
            result: T = end.value
            return result


def within_budget(steps: Steps[T], units: int) -> Steps[T]:
    """Pass the steps on, and raise `WorkLimitError` once they have reported more than `units` of work."""
    while units >= 0:
        try:
            work = next(steps)
        except StopIteration as end:
            result: T = end.value
            return result
        units -= work
        yield work
    raise WorkLimitError


def metered(steps: Steps[T]) -> Steps[tuple[T, int]]:
    """Pass the steps on, and return their result with the work that they have reported."""
    total = 0
    while True:
        try:
            work = next(steps)
        except StopIteration as end:
            return end.value, total
        total += work
        yield work


def in_batches(items: Iterable[T], size: int = _CHEAP_ITEMS_PER_STEP) -> Iterator[list[T]]:
    """Split items into lists, for a loop that does too little with each item to yield after every one."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def sort_in_steps(items: Iterable[T], key: Callable[[T], Any]) -> Steps[list[T]]:
    """Sort as `sorted` does, with pauses."""
    runs = []
    for batch in in_batches(items):
        runs.append(sorted(batch, key=key))
        yield 1
    if len(runs) == 1:
        return runs[0]
    merged: list[T] = []
    for batch in in_batches(heapq.merge(*runs, key=key)):
        merged += batch
        yield 1
    return merged
