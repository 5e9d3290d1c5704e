"""Each worst case has the right result, short steps, and work that grows no faster than its size.

Work is counted in function calls. `make bench` times the same cases.
"""

import pytest

from extender.placement.search.victims.search import VictimSearch
from tests.harness.meter import Meter
from tests.worst_cases import catalog, filter_calls, searches

# A call costs about a microsecond with the work around it, so this is about the 50 ms that a step may take.
MOST_CALLS_IN_A_STEP = 60_000
MOST_GROWTH = 15  # for ten times the size

# The Job of the most pods is the Job of 24,000 at twice the size, and is left to the benchmark.
CASES = [case for case in catalog.CASES.values() if case is not searches.job_of_the_most_pods]


def steps_of(case, scale):
    meter = Meter()
    case(scale, meter.step)
    return meter.steps


@pytest.mark.usefixtures("untraced")  # Tracing on top of counting would take minutes.
@pytest.mark.parametrize("case", CASES)
def test_a_worst_case_takes_short_steps_and_linear_work(case):
    tenth, full = steps_of(case, 0.1), steps_of(case, 1)
    assert max(*tenth, *full) < MOST_CALLS_IN_A_STEP
    assert sum(full) < MOST_GROWTH * sum(tenth)


def test_filter_searches_for_no_victims(monkeypatch):
    monkeypatch.setattr(VictimSearch, "__init__", lambda *_: pytest.fail("filter searched for victims"))
    assert sum(steps_of(filter_calls.refused_pod_of_high_priority, 0.1)) < 1000
