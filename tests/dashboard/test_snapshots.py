"""What the page is sent, and when that is rebuilt."""

import asyncio

import orjson
import pytest

from extender.answers.filters import Filters
from extender.dashboard import snapshots as module
from extender.dashboard.overview import overview_of
from extender.dashboard.snapshots import snapshots_of
from extender.kube.errors import UncertainError
from extender.values.steps import run_to_end


def status(**parts):
    lists = "models problems cohorts clusterQueues nodes workloadsWithoutQueue unschedulablePods"
    return {"namespace": None} | {key: [] for key in lists.split()} | parts


def node(cards=(), name="a", **fields):
    return {"name": name, "ready": True, "cordoned": False, "problems": [], "cards": list(cards)} | fields


def card(slices=(), memory=16000, cores=100, unusable=""):
    totals = {"memoryMiB": {"total": memory}, "cores": {"total": cores}}
    return {"model": "T4", "unusable": unusable, "slices": list(slices)} | totals


def piece(memory, cores, state="bound", namespace="red"):
    owner = {"namespace": namespace, "clusterQueue": "team", "localQueue": "gpus"}
    return {"memoryMiB": memory, "cores": cores, "state": state} | owner


def overview(**parts):
    return orjson.loads(orjson.dumps(run_to_end(overview_of(status(**parts)))))


def test_a_slice_is_its_larger_share_and_names_are_sent_once():
    cards = [
        card([piece(4000, 10), piece(1600, 50, "held", "blue"), piece(1, 0, "kept")]),
        card([piece(0, 0)], memory=0, cores=0, unusable="unhealthy"),  # of unknown size, so used whole
    ]
    sent = overview(nodes=[node(cards)])
    assert sent["nodes"] == [
        ["a", "", [[0, 0, [[25, "bound", 0], [50, "held", 1], [1, "kept", 0]]], [0, 1, [[100, "bound", 0]]]]]
    ]
    assert (sent["cardModels"], sent["owners"]) == (
        ["T4"],
        [["red", "team", "gpus"], ["blue", "team", "gpus"]],
    )


@pytest.mark.parametrize(
    ("fields", "condition"),
    [
        ({"cordoned": True}, "cordoned"),
        ({"cordoned": True, "ready": False}, "not ready"),
        ({"problems": ["its cards cannot be read"]}, "problem"),
    ],
)
def test_a_node_is_marked_with_its_worst_condition(fields, condition):
    assert overview(nodes=[node(**fields)])["nodes"] == [["a", condition, []]]


def test_work_without_a_queue_or_a_node_waits_too():
    lost = {"workload": "red/w", "localQueue": "typo", "priority": 5, "cards": 0.5, "queuedAt": "then"}
    assert overview(workloadsWithoutQueue=[lost], unschedulablePods=["red/p"])["waiting"] == [
        ["workload", "red/w", None, "typo", 5, 0.5, "then"],
        ["pod", "red/p", None, None, None, None, None],
    ]


class CountingSource:
    """Has one node, which is named for the revision."""

    def __init__(self):
        self.revision, self.calls, self.error = 0, 0, None
        self.may_answer = asyncio.Event()
        self.may_answer.set()

    async def status(self, _filters):
        self.calls += 1
        await self.may_answer.wait()
        if self.error:
            raise self.error
        return status(nodes=[node(name=f"n{self.revision}")])


@pytest.fixture
def without_rests(monkeypatch):
    monkeypatch.setattr(module, "_LEAST_REST_SECONDS", 0)
    monkeypatch.setattr(module, "_REST_PER_CPU_SECOND", 0)


async def test_pages_share_a_rebuild_and_the_next_must_wait(monkeypatch):
    monkeypatch.setattr(module, "_LEAST_REST_SECONDS", 3600)
    source = CountingSource()
    async with snapshots_of(source, Filters()) as snapshots:
        source.revision = 1
        await asyncio.gather(*(snapshots.refresh() for _ in range(5)))
        source.revision = 2
        await snapshots.refresh()
        assert (source.calls, list(snapshots.latest.nodes)) == (2, ["n1"])


@pytest.mark.usefixtures("without_rests")
async def test_only_a_change_is_rebuilt_and_a_failure_keeps_the_last_snapshot():
    source = CountingSource()
    async with snapshots_of(source, Filters()) as snapshots:
        await snapshots.refresh()
        assert source.calls == 1
        source.revision, source.error = 1, UncertainError(0, "no answer")
        await snapshots.refresh()
        assert ("no answer" in snapshots.why_stale, list(snapshots.latest.nodes)) == (True, ["n0"])
        source.error = None
        await snapshots.refresh()
        assert (snapshots.why_stale, list(snapshots.latest.nodes)) == ("", ["n1"])


@pytest.mark.usefixtures("without_rests")
async def test_a_source_that_hangs_makes_the_snapshot_stale_and_holds_up_no_page(monkeypatch):
    monkeypatch.setattr(module, "_WAIT_SECONDS", 0.02)
    monkeypatch.setattr(module, "_STALE_SECONDS", 0.01)
    source = CountingSource()
    async with snapshots_of(source, Filters()) as snapshots:
        source.revision = 1
        source.may_answer.clear()
        await snapshots.refresh()
        await snapshots.refresh()
        assert (source.calls, "still to come" in snapshots.why_stale) == (2, True)
