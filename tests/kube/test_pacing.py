"""How a pause shares the event loop between long work and other tasks, on a clock that the test moves."""

import asyncio
from types import SimpleNamespace

import pytest

from extender.kube import pacing


@pytest.mark.parametrize(
    ("seconds_per_turn", "expected_turns"),
    [
        pytest.param(0.0001, 4, id="a call that takes several short turns is answered within one pause"),
        pytest.param(0.003, 1, id="other long work gets one turn for each of ours"),
    ],
)
async def test_the_turns_that_another_task_gets_in_a_pause(monkeypatch, seconds_per_turn, expected_turns):
    turns = 0
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: turns * seconds_per_turn))

    async def take_turns():
        nonlocal turns
        while True:
            turns += 1
            await asyncio.sleep(0)

    pacer = pacing.Pacer()
    other = asyncio.create_task(take_turns())
    await pacer.pause()
    other.cancel()

    assert turns == expected_turns
    assert not pacer.is_due()
