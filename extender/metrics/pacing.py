"""Long work beside calls from kube-scheduler, which must not wait for it."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable

_SLICE_SECONDS = 0.001


async def in_slices(pieces: Iterable[str]) -> AsyncIterator[str]:
    """The text of each slice of time. An empty piece only offers a pause."""
    gathered = []
    pause_at = time.monotonic() + _SLICE_SECONDS
    for piece in pieces:
        gathered.append(piece)
        if time.monotonic() > pause_at:
            yield "".join(gathered)
            gathered.clear()
            await asyncio.sleep(0)
            pause_at = time.monotonic() + _SLICE_SECONDS
    yield "".join(gathered)
