"""Running the planner over all the Workloads that wait for nodes, whenever its answer may have changed."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping, Sequence

from extender.controllers.provisioning.requests import Requests
from extender.engine import Engine
from extender.kube.pacing import run_paced
from extender.placement.ledger.ledger import RoomChanged
from extender.placement.ledger.pods import PodBound
from extender.provisioning.demands import Demand, Verdict
from extender.provisioning.planner import Planner
from extender.provisioning.requests import Request
from extender.queueing.model.workloads import top_up_key
from extender.queueing.notices import WorkloadChanged
from extender.values.objects import Key
from extender.values.steps import Steps, WorkLimitError, sort_in_steps

log = logging.getLogger(__name__)

_LEAST_REST_SECONDS = 0.05
_RESTS_PER_PASS = 4  # So planning takes at most a fifth of the time.

Outcome = Verdict | Exception


class Planning:
    """Keeps each Workload's demands, and the latest verdicts on them."""

    def __init__(
        self, engine: Engine, requests: Requests, on_verdict: Callable[[Key], None], *, advertises_cards: bool
    ) -> None:
        self._engine = engine
        self._requests = requests
        self._on_verdict = on_verdict
        self._advertises_cards = advertises_cards
        self._demands: dict[Key, Sequence[Demand]] = {}  # in the order of their coming
        self._outcomes: dict[Key, Mapping[str, tuple[Demand, Outcome]]] = {}  # by check
        self._news = asyncio.Event()
        for kind in (RoomChanged, PodBound, WorkloadChanged):
            engine.bus.subscribe(kind, lambda _: self.wake())

    def __contains__(self, key: Key) -> bool:
        return key in self._demands

    def wake(self) -> None:
        if self._demands:
            self._news.set()

    def set_demands(self, key: Key, demands: Sequence[Demand]) -> None:
        if list(demands) == list(self._demands.get(key, ())):
            return
        self._news.set()
        if demands:
            self._demands[key] = demands
        else:
            del self._demands[key]
            self._outcomes.pop(key, None)

    def outcome_for(self, demand: Demand) -> Outcome | None:
        """Return the verdict on this very demand, or what went wrong. None: it has yet to be judged."""
        judged, outcome = self._outcomes.get(demand.workload, {}).get(demand.check, (None, None))
        return outcome if judged == demand else None

    def forget(self) -> None:
        self._demands.clear()
        self._outcomes.clear()

    async def run(self) -> None:
        while True:
            await self._news.wait()
            self._news.clear()
            began = time.monotonic()
            if self._demands:
                await run_paced(self._plan())
            await asyncio.sleep(max(_LEAST_REST_SECONDS, _RESTS_PER_PASS * (time.monotonic() - began)))

    def _plan(self) -> Steps[None]:
        engine = self._engine
        planner = Planner(engine.placer.simulate(), advertises_cards=self._advertises_cards)
        # One that has been given places since its last reconciliation would be counted twice.
        waiting = [(key, each) for key, each in self._demands.items() if not has_places(engine, key)]
        waiting.sort(key=lambda item: item[1][0].standing)
        kept = [owner for key, _ in waiting for owner in engine.nominations.of(top_up_key(key))]
        under_way = yield from sort_in_steps(list(self._requests.under_way.values()), _age)
        yield from planner.expect(growth for request in under_way for growth in request.growth)
        yield from planner.leave_out((owner, owner.node) for owner in kept)
        for key, demands in waiting:
            outcomes = {}
            for demand in demands:  # They are the same pods, so only the last keeps its room.
                outcome = yield from _outcome(planner.judge(demand, keeps_room=demand is demands[-1]), key)
                outcomes[demand.check] = demand, outcome
            if key in self._demands and outcomes != self._outcomes.get(key):
                self._outcomes[key] = outcomes
                self._on_verdict(key)
            yield 1


def has_places(engine: Engine, key: Key) -> bool:
    """Whether places are held for a Workload."""
    entry = engine.queues.entries.get(key)
    return entry is not None and any(each in engine.holds.pod_sets for each in entry.workload.pod_set_keys())


def _age(request: Request) -> tuple[float, int]:
    return request.created_at, request.growth[0].cards_before


def _outcome(judging: Steps[Verdict], key: Key) -> Steps[Outcome]:
    try:
        return (yield from judging)
    except WorkLimitError:
        return WorkLimitError("the search reached its limit of work")
    except Exception as error:
        log.exception("cannot work out the nodes that %s needs", key)
        return error
