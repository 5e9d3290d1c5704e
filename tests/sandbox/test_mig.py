"""Both MIG plugins hand out a free, legal instance and refuse anything else."""

import re

import orjson
import pytest

from extender.sandbox import hami, instances, keys
from tests.harness import container
from tests.sandbox.scenes import RUNNING, booked, laid_out, node, placed, record, served

MIG, LAYOUTS = node("mig"), node("mig-layouts")
SMALL = ("1g.5gb", 6)
P = placed("p", SMALL)
LINGERING = {"terminating": True, "annotations": {keys.LINGER: ""}, **RUNNING}


def with_record(**changes):
    return placed("p", SMALL, records=[record(*SMALL) | changes])


def test_each_instance_of_a_container_gets_its_identity():
    records = [record("2g.10gb", 0), record("2g.10gb", 2, device=1), record("1g.5gb", 6, container=1)]
    devices = "GPU-a-0,NVIDIA,9984,29:GPU-a-0,NVIDIA,9984,29:;GPU-a-0,NVIDIA,4864,15:;"
    subject = booked("p", devices, {instances.RECORDS: orjson.dumps(records).decode()})

    written = served(MIG, subject, count=2)

    first, second, later = orjson.loads(written[instances.RECORDS])
    assert first.keys() - records[0].keys() == {"migUUID", "gpuInstanceID", "computeInstanceID"}
    assert records[0].items() < first.items()
    assert first["migUUID"] != second["migUUID"]
    assert later == records[2]
    assert hami.BIND_PHASE not in written


@pytest.mark.parametrize(
    ("subject", "others"),
    [
        (P, [placed("q", ("2g.10gb", 4), **RUNNING)]),
        (P, [placed("q", SMALL, card="GPU-a-1", **RUNNING)]),
        (P, [placed("q", SMALL, phase="Succeeded")]),
        (P, [placed("q", SMALL)]),  # It is behind in the queue, and is the one that fails.
        (P, [placed("q", ("1g.5gb", 0), terminating=True, **RUNNING)]),
        (P, [placed("q", SMALL, records="{", terminating=True)]),
        (placed("p", SMALL, SMALL, init=[container("init")]), []),
    ],
)
def test_a_free_placement_is_served(subject, others):
    assert "migUUID" in served(MIG, subject, *others)[instances.RECORDS]


@pytest.mark.parametrize(
    ("subject", "others", "message"),
    [
        (placed("p", SMALL, records=""), [], "has 0 MIG records for 1 devices"),
        (with_record(containerIndex=1), [], "has 0 MIG records"),
        (booked("p", ";GPU-a-0,NVIDIA,4864,15:;", {instances.RECORDS: "[]"}), [], "container 1 has 0"),
        (with_record(gpuUUID="GPU-a-1"), [], "names GPU-a-1, but the slot names GPU-a-0"),
        (with_record(profile="5g.30gb"), [], "no MIG profile 5g.30gb"),
        (with_record(placement={"start": 6}), [], "cannot read"),
        (with_record(deviceIndex="0"), [], "cannot read"),
        (with_record(migUUID="MIG-x"), [], "only some of the plugin's three fields"),
        (placed("p", SMALL, records=[record(*SMALL)] * 2), [], "the same container and device"),
        (placed("p", ("2g.10gb", 1)), [], "start=1 size=2 is not a placement of 2g.10gb"),
        (placed("p", SMALL, records=[record("2g.10gb", 0)]), [], "would get 9984 MiB"),
        (laid_out("p", "[0-0]"), [], "not a card of this node"),
        (P, [placed("q", ("3g.20gb", 4), **RUNNING)], "overlaps 3g.20gb at 4"),
        (P, [placed("q", SMALL, **RUNNING)], "booked twice, for q and p"),
        (placed("p", SMALL, SMALL, init=[container("side", sidecar=True)]), [], "booked twice, for p and p"),
        (placed("p", ("3g.20gb", 4), SMALL, init=[container("init")]), [], "overlaps"),
        (P, [placed("q", SMALL, records="{")], "vgpu-mig-allocations of q"),
        (P, [placed("q", SMALL, card="GPU-b-0")], "unknown card GPU-b-0"),
        (P, [placed("q", SMALL, card="GPU-a-1", **LINGERING)], "cannot destroy the MIG instance of q"),
    ],
)
def test_a_bad_placement_is_refused(subject, others, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        served(MIG, subject, *others)


@pytest.mark.parametrize(
    ("where", "subject", "others"),
    [
        (LAYOUTS, laid_out("p", "[1-3]", 10240), [laid_out("q", "[1-0]", **RUNNING)]),
        (LAYOUTS, laid_out("p", "[3-0]", 40960), [laid_out("q", "[0-0]", phase="Failed")]),
        (LAYOUTS, laid_out("p", "[3-0]", 40960), [laid_out("q", "[0-0]", card="GPU-a-1", **RUNNING)]),
        (node("mig-layouts", encoding="comma9"), laid_out("p", "[0-6]"), []),
        (node("hami", model="NVIDIA A30", mode="mig"), laid_out("p", "[1-1]", 12288), []),
        (
            node("mig-layouts", migLayouts=[[{"name": "x", "memory": 9, "count": 2}]]),
            laid_out("p", "[0-1]", 9),
            [],
        ),
    ],
)
def test_a_free_position_is_served(where, subject, others):
    assert served(where, subject, *others)[hami.BIND_PHASE] == "success"


@pytest.mark.parametrize(
    ("subject", "others", "message"),
    [
        (laid_out("p", ""), [], "does not end in [layout-position]"),
        (laid_out("p", "[1]"), [], "does not end in [layout-position]"),
        (laid_out("p", "[4-0]"), [], "knows 4 layouts"),
        (laid_out("p", "[1-4]"), [], "layout 1 has 4 positions"),
        (laid_out("p", "[1-1]"), [], "would get 10240 MiB"),
        (laid_out("p", "[0-0]", annotations={hami.NVIDIA.allocated: ";"}), [], "is missing from"),
        (laid_out("p", "[0-0]"), [laid_out("q", "[0-0]", **RUNNING)], "booked twice"),
        (laid_out("p", "[0-1]"), [laid_out("q", "[1-0]", terminating=True, **RUNNING)], "mixed layouts"),
        (laid_out("p", "[0-1]"), [laid_out("q", "", **RUNNING)], "would be partitioned under q"),
    ],
)
def test_a_bad_position_is_refused(subject, others, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        served(LAYOUTS, subject, *others)
