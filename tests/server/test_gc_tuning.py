"""New records must not pile up where the next garbage collection has to walk them all."""

import asyncio
import gc

from extender.server.gc_tuning import RegularCollector
from tests.harness.waiting import eventually


class Record:
    pass


def young_records():
    return sum(isinstance(each, Record) for generation in (0, 1) for each in gc.get_objects(generation))


async def test_records_leave_the_young_generations_though_python_starts_no_collection():
    gc.disable()  # as when each new record replaces an old one
    collecting = asyncio.create_task(RegularCollector().run())
    try:
        records = [Record() for _ in range(1000)]
        assert young_records() == len(records)
        await eventually(lambda: young_records() == 0)
    finally:
        collecting.cancel()
        gc.enable()
