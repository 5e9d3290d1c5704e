"""Counters that grow with time, at a rate that changes, in a form that Prometheus' `increase` gets right."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from extender.kube.lease import CONFIRMED_SECONDS

Labels = TypeVar("Labels", bound=Hashable)

# `increase` takes a series' first sample as its base, so Prometheus is first shown 0. This is long enough
# for each of several servers that scrape once a minute.
ZERO_SECONDS = 90
# `increase` extrapolates by up to one scrape, which is a large error in a series of only a few samples.
IDLE_SECONDS = 6 * 3600
MAX_IDLE = 5000


class LeadingClock:
    """Tells for how many seconds this replica has led. Read it at least once a second."""

    def __init__(self, leading: Callable[[], bool], clock: Callable[[], float]) -> None:
        self._leading = leading
        self._clock = clock
        self._read_at = clock()
        self._was_leading = False
        self._seconds = 0.0

    def read(self) -> float:
        now, is_leading = self._clock(), self._leading()
        if is_leading and self._was_leading:
            # A process that was frozen for longer may have been replaced, and has yet to find that out.
            self._seconds += min(now - self._read_at, CONFIRMED_SECONDS)
        self._read_at, self._was_leading = now, is_leading
        return self._seconds


@dataclass(slots=True)
class _Meter:
    updated_at: float  # by the leading clock
    rate: int = 0
    total: float = 0
    zero_until: float | None = None  # set when Prometheus first sees it

    def advance(self, now: float) -> None:
        self.total += self.rate * (now - self.updated_at)
        self.updated_at = now


class Meters(Generic[Labels]):
    """Adds up rate times seconds for each set of labels, while this replica leads.

    A standby follows the rates too, so it counts from the moment at which it takes over.
    """

    def __init__(self, leading: Callable[[], bool], clock: Callable[[], float]) -> None:
        self._clock = clock
        self._led = LeadingClock(leading, clock)
        self._meters: dict[Labels, _Meter] = {}
        self._idle_since: OrderedDict[Labels, float] = OrderedDict()  # of those whose rate is 0, oldest first

    def change_rate(self, labels: Labels, change: int) -> None:
        now = self._led.read()
        meter = self._meters.setdefault(labels, _Meter(now))
        meter.advance(now)
        meter.rate += change
        if meter.rate:
            self._idle_since.pop(labels, None)
        elif meter.total:
            self._idle_since[labels] = self._clock()
            if len(self._idle_since) > MAX_IDLE:
                self._drop_longest_idle()
        else:
            del self._meters[labels]

    def tick(self) -> None:
        """Keep the clock going, and drop the meters that have long stood still."""
        self._led.read()
        too_old = self._clock() - IDLE_SECONDS
        while self._idle_since and next(iter(self._idle_since.values())) < too_old:
            self._drop_longest_idle()

    def totals(self, *, for_prometheus: bool) -> Iterator[tuple[Labels, float]]:
        """Yield the totals that are above 0. The rates may change between any two."""
        for labels in list(self._meters):
            if (meter := self._meters.get(labels)) is None:
                continue
            meter.advance(self._led.read())
            if meter.total:
                yield labels, 0 if for_prometheus and self._is_new_to_prometheus(meter) else meter.total

    def _is_new_to_prometheus(self, meter: _Meter) -> bool:
        if meter.zero_until is None:
            meter.zero_until = self._clock() + ZERO_SECONDS
        return self._clock() < meter.zero_until

    def _drop_longest_idle(self) -> None:
        labels, _ = self._idle_since.popitem(last=False)
        del self._meters[labels]
