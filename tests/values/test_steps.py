"""Work that can be paused."""

import random

import pytest

from extender.values.steps import WorkLimitError, run_to_end, sort_in_steps, within_budget


def reporting(*units):
    yield from units
    return "done"


def test_sorting_in_steps_is_stable():
    rng = random.Random(0)
    pairs = [(rng.randrange(50), position) for position in range(1000)]
    assert run_to_end(sort_in_steps(pairs, key=lambda pair: pair[0])) == sorted(pairs)


def test_work_within_its_budget_returns_its_result():
    assert run_to_end(within_budget(reporting(1, 9), 10)) == "done"


def test_work_past_its_budget_is_stopped():
    with pytest.raises(WorkLimitError):
        run_to_end(within_budget(reporting(1, 10), 10))
