"""How quotas of card memory are read."""

from dataclasses import replace
from fractions import Fraction

import pytest

from extender.config.settings import ConfigPaths, load_settings
from extender.devices.vendors.nvidia import NVIDIA
from extender.queueing.model.card_memory import units_per_mib
from extender.queueing.model.queue_warnings import queue_warnings
from extender.queueing.model.queues import Quota, read_cluster_queue, read_cohort
from extender.queueing.settings import QueueingSettings, Transformation
from tests.queueing.objects import MEMORY, resource_groups

DEFAULTS = load_settings(ConfigPaths()).queueing


def read(resource, written, settings=DEFAULTS):
    """The amount, which must be the same in all three fields and both kinds, and the warnings."""
    spec = {"resourceGroups": resource_groups({"f": {resource: (written,) * 3}})}
    obj = {"metadata": {"name": "it"}, "spec": spec}
    quota = read_cluster_queue(obj, settings).quotas["f", resource]
    assert quota == read_cohort(obj, settings).quotas["f", resource] == Quota(*[quota.nominal] * 3)
    return quota.nominal, [event.message for event in queue_warnings(obj, settings)]


@pytest.mark.parametrize(
    ("resource", "written", "amount", "warned"),
    [
        (MEMORY, "15Gi", 15360, True),
        (MEMORY, "15360Mi", 15360, True),
        (MEMORY, "1Ti", 2**20, True),
        (MEMORY, "15.3Gi", 15667, True),
        (MEMORY, "16428249907200m", 15667, True),  # as Go spells 15.3Gi
        ("nvidia.com/gpumem", "15Gi", 15360, True),
        ("hygon.com/total-dcumem", "15Gi", 15360, True),
        (MEMORY, 15360, 15360, False),
        (MEMORY, 10_000 * 81920, 819_200_000, False),
        (MEMORY, "819200k", 819_200_000, False),
        (MEMORY, "80Ki", 81920, False),
        (MEMORY, "5Mi", 5120 * 1024, True),  # as Go spells 5120Ki
        (MEMORY, "2G", 2 * 10**9, True),  # as Go spells 2000000000
        ("memory", "15Gi", 15 * 2**30, False),
        ("nvidia.com/total-gpucores", "1Gi", 2**30, False),
    ],
)
def test_only_a_quantity_of_bytes_is_converted(resource, written, amount, warned):
    found, warnings = read(resource, written)
    assert (found, len(warnings)) == (amount, 3 * warned)
    assert all(f"{written} in flavor f is taken as {amount}" in each for each in warnings)


def test_kueues_arithmetic_keeps_the_bytes_and_says_so():
    amount, warnings = read(MEMORY, "15Gi", replace(DEFAULTS, kueue_arithmetic=True))
    assert (amount, len(warnings)) == (15 * 2**30, 3)


@pytest.mark.parametrize(
    ("memory_factor", "factors", "amount", "unit"),
    [
        (1024, {"nvidia.com/gpumem": 1}, 15, "units of 1024 MiB"),
        (1024, {"nvidia.com/gpumem": 1024}, 15360, "MiB"),
        (1, {"nvidia.com/gpumem": Fraction(1, 1024)}, 15, "units of 1024 MiB"),
        (1, {"nvidia.com/gpumem": 2**20}, 15 * 2**30, None),  # The output is in bytes.
        (1, {"nvidia.com/gpumem": 1, "cpu": 1}, 15 * 2**30, None),  # It is not only memory.
    ],
)
def test_an_output_has_the_unit_that_the_factors_give_it(memory_factor, factors, amount, unit):
    transformations = [Transformation(name, {"x.io/out": Fraction(each)}) for name, each in factors.items()]
    units = units_per_mib([replace(NVIDIA, memory_factor=memory_factor)], transformations)
    found, warnings = read("x.io/out", "15Gi", QueueingSettings(card_memory_units=units))
    assert found == amount
    assert {each.partition(", so")[0] for each in warnings} == (
        {f"x.io/out counts {unit}"} if unit else set()
    )
