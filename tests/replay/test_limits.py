"""Loads that would take too many pods are refused before any is placed."""

import pytest

from extender.devices.vendors.nvidia import NVIDIA
from extender.replay.objects import node_object
from tests.harness import pod
from tests.replay.commands import failure, results


def trace(folder, *pods, cards=1):
    node = node_object(NVIDIA, "a", 64_000, 262_144, [("T4", 15360)] * cards)
    return folder.trace({"node": node}, *({"pod": each} for each in pods))


def test_a_tiny_pod_is_not_copied_up_to_a_load(folder):
    files = trace(folder, pod("tiny", gpumem=1))
    assert "15,360 of these pods to fill a card" in failure(*files, "--load", 130)
    assert results(*files, "--fill")[0]["placed"] == 1


def test_the_pods_of_all_seeds_count_together(folder):
    files = trace(folder, pod("small", gpumem=100), cards=100)
    assert "the limit is 2,000,000" in failure(*files, "--seed", "1-1000")


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_largest_figures_overflow_nothing(folder):
    largest = [pod("cards", gpu=10_000, gpumem=2**24), pod("host", gpumem=1, memory=2**53, cpu=2**53 // 1000)]
    others = [pod(f"p{n}", gpumem=100 + n) for n in range(40)]
    assert results(*trace(folder, *largest, *others, cards=4), "--fill")[0]["refused"] == 2
