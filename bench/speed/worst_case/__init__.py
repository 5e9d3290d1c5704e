"""The inputs that are hardest on the process, each at its size and at a tenth of it."""

import time
from collections.abc import Callable
from functools import partial
from statistics import median

from bench.speed.report import Report
from bench.speed.worst_case import backlog_churn, failing_cards, inputs, served
from bench.speed.worst_case.pod_group import pod_group
from bench.speed.worst_case.timing import Cost, StepTimer, collecting_as_the_server_does
from tests.worst_cases import catalog, searches, topology

STEP_SECONDS = 0.05
# The cases that also have a target for their CPU in all.
TOTAL_SECONDS = {searches.victims_for_64_by_8: 2.0, topology.gang_of_512_by_8_in_a_block: 1.0}
RELEASE_SECONDS = 2.0
# Each job is linear in its size, so ten times the size should cost ten times as much. Twice that allows for
# sorting and noise, and is far below the hundredfold of a quadratic cost.
MOST_GROWTH = 20
_SETTLED_SECONDS = 0.05  # Below this in all, growth is noise.

Measure = Callable[[float], Cost]  # takes the scale


def measure(report: Report) -> None:
    report.heading("Worst cases of the engine: CPU in all and of the longest step, at a tenth and in full")
    for name, case in catalog.CASES.items():
        full = _compare(report, name, partial(_time_engine, case))
        if (target := TOTAL_SECONDS.get(case)) is not None:
            report.figure("  in all", f"{full.total:.2f} s", f"{target:g} s", full.total <= target)
    report.heading("Worst cases at the edges")
    for name, (size, build) in inputs.CASES.items():
        _compare(report, name, partial(_time_input, size, build))
    _compare(report, "every card of 5,000 nodes fails", failing_cards.every_card_fails)
    report.heading("Worst cases against the control plane")
    _compare(report, "the life of a pod group of 512", lambda scale: Cost(*pod_group(round(512 * scale))))
    _compare(report, "`serve`: an urgent Job of 16 x 8 cards on 125 full nodes", served.urgent_job)
    for preemption in ("Never", "LowerPriority"):
        waits = backlog_churn.seconds_to_release(preemption)
        name = f"`serve`: a Job's release behind 2,000 that do not fit, preemption {preemption}"
        text = f"{median(waits):.2f} s, at most {max(waits):.2f} s"
        report.figure(name, text, f"{RELEASE_SECONDS:g} s", max(waits) <= RELEASE_SECONDS)


def _compare(report: Report, name: str, measure_at: Measure) -> Cost:
    tenth, full = measure_at(0.1), measure_at(1)
    growth = full.total / tenth.total
    is_short = max(tenth.longest_step, full.longest_step) <= STEP_SECONDS
    is_linear = growth <= MOST_GROWTH or full.total < _SETTLED_SECONDS
    figures = [
        f"{each.total * 1000:.0f} ms, step {each.longest_step * 1000:.0f} ms" for each in (tenth, full)
    ]
    target = f"step {STEP_SECONDS * 1000:.0f} ms, growth x{MOST_GROWTH}"
    report.figure(name, f"{'; '.join(figures)}; x{growth:.1f}", target, is_short and is_linear)
    return full


def _time_engine(case: Callable[..., None], scale: float) -> Cost:
    timer = StepTimer()
    with collecting_as_the_server_does():
        case(scale, timer.step)
    return timer.cost()


def _time_input(size: int, build: Callable[[int], inputs.Case], scale: float) -> Cost:
    case = build(round(size * scale))
    with collecting_as_the_server_does():
        began = time.thread_time()
        longest_step = case()
        total = time.thread_time() - began
    return Cost(total, longest_step if isinstance(longest_step, float) else total)
