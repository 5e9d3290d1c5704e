"""Several policies on the same pods."""

import csv
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from extender.devices.cards import Node
from extender.engine import Engine
from extender.queueing.settings import QueueingSettings
from extender.replay.contenders import Contender
from extender.replay.first_fit import FirstFit
from extender.replay.models import by_model
from extender.replay.runs import Run, Tick, fill
from extender.replay.scenario import Pod, Scenario
from extender.replay.summary import summarize, summarize_cluster
from extender.replay.timed import Clock, Starter, by_arrival, play
from extender.values.objects import Json

# Where a spreadsheet would begin a formula: at the start of a cell, also if it splits the file otherwise.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[ \"]*[=+\-@])")


@dataclass(frozen=True)
class ReplayPlan:
    """How the pods are offered."""

    mode: str = "load"  # or fill, or timed
    load: float = 130
    seeds: Sequence[int] = (42,)
    queueing: QueueingSettings = field(default_factory=QueueingSettings)
    starter: Callable[[Engine, Sequence[Pod]], Starter] = FirstFit


class Comparison:
    """Runs each contender on each order of the pods, and keeps the runs."""

    def __init__(self, scenario: Scenario, contenders: Sequence[Contender], plan: ReplayPlan) -> None:
        self.scenario = scenario
        self.runs: dict[str, list[Run]] = {}
        self._contenders = contenders
        self._plan = plan
        self._orders: list[tuple[list[Node], list[Pod]]]
        if plan.mode == "load":
            self._orders = [scenario.shuffled(plan.load, seed) for seed in plan.seeds]
        else:
            self._orders = [
                (scenario.nodes, by_arrival(scenario.pods) if plan.mode == "timed" else scenario.pods)
            ]
        self.pod_count = len(contenders) * sum(len(pods) for _, pods in self._orders)

    def run(self, tick: Tick = lambda: None) -> Json:
        scenario, plan = self.scenario, self._plan
        for contender in self._contenders:
            self.runs[contender.name] = [
                self._run_once(contender, nodes, pods, tick) for nodes, pods in self._orders
            ]
        # Beyond a load of 100% nearly every pod is refused, whatever the policy.
        capacity = scenario.capacity if plan.mode == "load" else None
        return {
            "mode": plan.mode,
            **({"load": plan.load, "seeds": list(plan.seeds)} if plan.mode == "load" else {}),
            **summarize_cluster(scenario),
            "results": [
                summarize(name, runs, capacity) | {"byModel": by_model(scenario, runs)}
                for name, runs in self.runs.items()
            ],
        }

    def nodes_used(self) -> set[str]:
        """Name the nodes that got a pod in any run."""
        return {stay.booking.node for runs in self.runs.values() for run in runs for stay in run.stays}

    def write_placements(self, path: Path) -> None:
        ((run,),) = self.runs.values()
        with path.open("w", newline="", encoding="utf-8") as stream:
            writer = csv.writer(stream, lineterminator="\n")
            writer.writerow(("pod", "node", "devices"))
            for pod, placement in run.placements:
                if placement is None:
                    writer.writerow((_as_text(pod.name), "", ""))
                    continue
                booking = placement.booking
                uuids = {use.uuid for use in booking.usage}
                indexes = [
                    card.index for card in self.scenario.node(booking.node).cards if card.uuid in uuids
                ]
                writer.writerow((_as_text(pod.name), _as_text(booking.node), "|".join(map(str, indexes))))

    def _run_once(self, contender: Contender, nodes: Sequence[Node], pods: Sequence[Pod], tick: Tick) -> Run:
        clock = Clock()
        engine = contender.engine(self.scenario, nodes, self._plan.queueing, clock)
        if self._plan.mode == "timed":
            return play(self.scenario, engine, clock, pods, self._plan.starter(engine, pods), tick)
        return fill(self.scenario, engine, pods, tick)


def _as_text(name: str) -> str:
    """Put an apostrophe before whatever a spreadsheet would take for a formula."""
    return _FORMULA.sub(r"\1'", name)
