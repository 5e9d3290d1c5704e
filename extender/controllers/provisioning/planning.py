"""Running the planner over all the Workloads that wait for nodes, whenever its answer may have changed."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from extender.controllers.provisioning.requests import Requests
from extender.engine import Engine
from extender.kube.pacing import run_paced
from extender.placement.ledger.ledger import RoomChanged
from extender.placement.ledger.pods import PodBound
from extender.provisioning.demands import Demand, HasRoom, Order, Standing, Verdict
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
    """Keeps each Workload's demands, and the latest verdicts on them.

    The orders of one pass agree with each other, but not with those of the next. So none is given out during
    a pass, and one that is being placed counts in the next pass as if its request existed.
    """

    def __init__(
        self, engine: Engine, requests: Requests, on_verdict: Callable[[Key], None], *, advertises_cards: bool
    ) -> None:
        self._engine = engine
        self._requests = requests
        self._on_verdict = on_verdict
        self._advertises_cards = advertises_cards
        self._demands: dict[Key, Sequence[Demand]] = {}  # in the order of their coming
        self._outcomes: dict[Key, Mapping[str, tuple[Demand, Outcome]]] = {}  # by check
        self._being_placed: dict[Key, Order] = {}
        self._is_planning = False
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
        judged, outcome = self._last_judged(demand)
        is_held_back = self._is_planning and _is_to_be_placed(demand, outcome)
        return outcome if judged == demand and not is_held_back else None

    @contextmanager
    def placing(self, key: Key, order: Order) -> Iterator[None]:
        """Count on an order's nodes while its request is being made."""
        self._being_placed[key] = order
        try:
            yield
        finally:
            del self._being_placed[key]
            self.wake()

    def forget(self) -> None:
        self._is_planning = False
        self._demands.clear()
        self._outcomes.clear()

    async def run(self) -> None:
        while True:
            await self._news.wait()
            self._news.clear()
            began = time.monotonic()
            if self._demands:
                self._is_planning = True
                await run_paced(self._plan())
                self._is_planning = False
                await run_paced(self._give_out_orders())
            await asyncio.sleep(max(_LEAST_REST_SECONDS, _RESTS_PER_PASS * (time.monotonic() - began)))

    def _plan(self) -> Steps[None]:
        engine = self._engine
        planner = Planner(engine.placer.simulate(), advertises_cards=self._advertises_cards)
        # One that has been given places since its last reconciliation would be counted twice.
        waiting = [(key, each) for key, each in self._demands.items() if not has_places(engine, key)]
        waiting.sort(key=lambda item: self._standing_of(item[1][0]))
        kept = [owner for key, _ in waiting for owner in engine.nominations.of(top_up_key(key))]
        being_placed = [growth for order in self._being_placed.values() for growth in order.growth]
        under_way = yield from sort_in_steps(list(self._requests.under_way.values()), _age)
        yield from planner.expect(growth for request in under_way for growth in request.growth)
        yield from planner.expect(being_placed)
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

    def _last_judged(self, demand: Demand) -> tuple[Demand | None, Outcome | None]:
        """Return the demand that was last judged for this one's Workload and check, and its outcome."""
        return self._outcomes.get(demand.workload, {}).get(demand.check, (None, None))

    def _standing_of(self, demand: Demand) -> Standing:
        """Rank a demand for a pass. One that was last found to have room keeps its claim to that room.

        Its request has yet to be withdrawn, or its check to become Ready. If the room were offered to the
        next demand meanwhile, that one would withdraw its request too, and so on through all of them.
        """
        _, outcome = self._last_judged(demand)
        return Standing.FOUND_ROOM if isinstance(outcome, HasRoom) else demand.standing

    def _give_out_orders(self) -> Steps[None]:
        for key, outcomes in list(self._outcomes.items()):
            # One that could not be placed is tried again after its backoff, and not after every pass.
            if any(_is_to_be_placed(*each) for each in outcomes.values()):
                self._on_verdict(key)
            yield 0


def _is_to_be_placed(demand: Demand, outcome: Outcome | None) -> bool:
    return isinstance(outcome, Order) and demand.standing in (Standing.NEW, Standing.FOUND_ROOM)


def has_places(engine: Engine, key: Key) -> bool:
    """Whether places are held for a Workload."""
    entry = engine.queues.entries.get(key)
    return entry is not None and engine.holds.any_open(entry.workload.pod_set_keys())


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
