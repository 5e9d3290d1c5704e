"""The faults. Each blocks until it is over and what it stopped has been started again."""

import random
import signal
import time
from collections.abc import Callable
from functools import partial

from bench.faults.proxy import CALM, FAILED, LOST, THROTTLED, FaultyProxy
from extender.sandbox.control_plane import ControlPlane
from tests.harness import until
from tests.harness.replicas import Replica, Replicas, schedules

Deck = dict[str, Callable[[], None]]
_STORM_RATE = 0.3


class Mishaps:
    def __init__(
        self, plane: ControlPlane, replicas: Replicas, proxy: FaultyProxy, rng: random.Random
    ) -> None:
        self._plane = plane
        self._replicas = replicas
        self._proxy = proxy
        self._rng = rng

    def brief(self) -> Deck:
        """Those that need not wait for a Lease to run out or an API server to start."""
        return {
            "kill the leading extender": partial(self._to_extender, signal.SIGKILL, 0),
            "terminate the leading pod": partial(self._to_pod, signal.SIGTERM),
            "cut the watches": partial(self._cut, expire=False),
            "expire the watches": partial(self._cut, expire=True),
            **{f"a storm of {fault}": partial(self._storm, fault) for fault in (THROTTLED, FAILED, LOST)},
        }

    def all(self) -> Deck:
        return self.brief() | {
            "kill the leading pod": partial(self._to_pod, signal.SIGKILL),
            "pause the leading pod past its Lease": partial(self._to_pod, signal.SIGSTOP),
            "pause the leading extender briefly": partial(self._to_extender, signal.SIGSTOP, 1.8),
            "pause the leading extender until replaced": partial(self._to_extender, signal.SIGSTOP, None),
            "kill the standby": self._kill_standby,
            "restart the API server": self._plane.api_server.restart,
        }

    def _to_pod(self, number: signal.Signals) -> None:
        leader = self._replicas.leader()
        leader.signal(number)
        self._await_successor(leader)
        if number != signal.SIGSTOP:
            leader.extender.stop()
        leader.revive()

    def _to_extender(self, number: signal.Signals, seconds: float | None) -> None:
        leader = self._replicas.leader()
        (leader.extender.kill if number == signal.SIGKILL else leader.extender.pause)()
        if seconds is None:
            self._await_successor(leader)
        else:
            time.sleep(seconds)
        leader.revive()

    def _await_successor(self, leader: Replica) -> None:
        until(lambda: schedules(self._replicas.other(leader).extender), 90)
        time.sleep(self._rng.uniform(0, 1))  # It gives away room that the old leader thinks is free.

    def _kill_standby(self) -> None:
        standby = self._replicas.other(self._replicas.leader())
        standby.signal(signal.SIGKILL)
        standby.extender.kill()
        standby.revive()

    def _cut(self, *, expire: bool) -> None:
        self._plane.api.run(self._cutting(expire))

    async def _cutting(self, expire: bool) -> None:
        self._proxy.cut_watches(expire=expire)

    def _storm(self, fault: str) -> None:
        self._proxy.rates = CALM | {fault: _STORM_RATE}
        time.sleep(self._rng.uniform(1, 2.5))
        self._proxy.rates = CALM
