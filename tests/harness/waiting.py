"""Waiting on conditions."""

import asyncio
import inspect
import time
from collections.abc import Callable
from typing import Any

from extender.kube.errors import NotFoundError

TIMEOUT = 20.0
_NOT_YET = (AssertionError, LookupError, NotFoundError)


def until(condition: Callable[[], Any], timeout: float = TIMEOUT) -> Any:
    __tracebackhide__ = True
    started = time.monotonic()
    while True:
        try:
            if last := condition():
                return last
        except _NOT_YET as error:
            last = error
        time.sleep(_pause(condition, last, started, timeout))


async def eventually(condition: Callable[[], Any], timeout: float = TIMEOUT) -> Any:
    __tracebackhide__ = True
    started = time.monotonic()
    while True:
        try:
            last = condition()
            if last := await last if inspect.isawaitable(last) else last:
                return last
        except _NOT_YET as error:
            last = error
        await asyncio.sleep(_pause(condition, last, started, timeout))


def stays(condition: Callable[[], Any], seconds: float = 1) -> None:
    __tracebackhide__ = True
    started = time.monotonic()
    while True:
        value, waited = condition(), time.monotonic() - started
        if not value:
            raise AssertionError(f"became {value!r} after {waited:.2f} s: {_source(condition)}")
        if waited > seconds:
            return
        time.sleep(0.05)


def _pause(condition: Callable[[], Any], last: object, started: float, timeout: float) -> float:
    __tracebackhide__ = True
    waited = time.monotonic() - started
    if waited > timeout:
        seen = f"{type(last).__name__}: {last}" if isinstance(last, Exception) else repr(last)
        raise AssertionError(f"not true within {timeout:g} s: {_source(condition)}\nlast result: {seen}")
    return min(0.01 + waited / 10, 0.2)


def _source(condition: Callable[[], Any]) -> str:
    try:
        return inspect.getsource(condition).strip()
    except (OSError, TypeError):
        return repr(condition)
