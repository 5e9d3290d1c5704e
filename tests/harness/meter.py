"""Measuring work by counting function calls, which unlike time is the same on every machine."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class Meter:
    """Counts the calls of Python and built-in functions in each step."""

    def __init__(self) -> None:
        self.steps: list[int] = []

    @contextmanager
    def step(self) -> Iterator[None]:
        calls = 0

        def count_call(frame, event, argument):
            nonlocal calls
            if event == "call" or event == "c_call":
                calls += 1

        gc.disable()  # A collection would add the calls of other tests' finalizers and callbacks.
        sys.setprofile(count_call)
        try:
            yield
        finally:
            sys.setprofile(None)
            gc.enable()
            self.steps.append(calls)
