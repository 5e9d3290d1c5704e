"""HAMi's formats for a node's cards and for a pod's allocation."""

import pytest

from extender.devices.allocations import AllocationError, decode_allocation, encode_allocation, usage_of
from extender.devices.inventory import read_node
from extender.devices.settings import DeviceSettings
from extender.devices.vendors.nvidia import NVIDIA
from extender.values.requests import ContainerPhase

INIT, SIDECAR, APP = ContainerPhase
CARD = '"id":"GPU-a","count":10,"devmem":15360,"devcore":100,"type":"NVIDIA-Tesla T4"'
COMMAS = "GPU-a,10,15360,100,NVIDIA-Tesla T4,0,true"


def node(text, units="10"):
    metadata = {"name": "a", "annotations": {NVIDIA.register_annotation: text}}
    return read_node(
        {"metadata": metadata, "status": {"allocatable": {"nvidia.com/gpu": units}}}, DeviceSettings()
    )


@pytest.mark.parametrize("text", [f'[{{{CARD},"health":true}}]', f"{COMMAS},0,hami-core:", f"{COMMAS}:"])
def test_the_three_encodings_give_the_same_card(text):
    [card] = node(text).cards
    kind = card.kind
    assert (card.uuid, kind.slots, kind.memory_mib, kind.cores, kind.unusable) == (
        "GPU-a",
        10,
        15360,
        100,
        "",
    )


@pytest.mark.parametrize(
    ("text", "units", "reason"),
    [
        (f"[{{{CARD}}}]", "10", "unhealthy"),
        (f"{COMMAS},0,mig:", "10", "MIG mode"),
        (f"{COMMAS}:", "0", "advertises no"),
    ],
)
def test_an_unusable_card_says_why(text, units, reason):
    assert reason in node(text, units).cards[0].kind.unusable


@pytest.mark.parametrize(
    "text",
    [
        "[{",
        "[1]",
        "[{}]",
        "[" * 5000,
        '[{"id":"a","devmem":"1"}]',
        '[{"id":"a","devmem":99999999999}]',
        COMMAS,
        f"{COMMAS},0:",
        f"{COMMAS}:{COMMAS}:",
        "GPU-a,x,1,1,T4,0,true:",
        "GPU-a,1,1,1,T4,0,yes:",
    ],
    ids=lambda text: text[:40],
)
def test_a_broken_registration_gives_no_cards_and_a_reason(text):
    broken = node(text)
    assert not broken.cards
    assert NVIDIA.register_annotation in dict(broken.problems)[NVIDIA]


def cards(*sizes):
    return "".join(f"GPU-a,NVIDIA,{size},0:;" if size else ";" for size in sizes)


@pytest.mark.parametrize(
    ("text", "asking", "at_first", "later"),
    [
        (cards(0, 10000), [(1, APP)], 10000, 10000),
        (cards(10000), [(1, APP)], 10000, 10000),  # HAMi 2.10.0 loses the empty slot.
        (cards(6000, 6000), [(0, SIDECAR), (1, APP)], 12000, 12000),
        (cards(12000, 8000), [(0, INIT), (1, APP)], 12000, 8000),
        (cards(1000, 12000, 8000), [(0, SIDECAR), (1, INIT), (2, APP)], 13000, 9000),
        (cards(8000), [(0, INIT), (1, APP)], 8000, 8000),  # Up to 2.8 init containers have no slot.
        (cards(3000) + ",,0,0:;", [(0, APP)], 3000, 3000),  # 2.5's filler
    ],
)
def test_an_allocation_is_charged_its_peak_until_init_ends(text, asking, at_first, later):
    allocation = decode_allocation(NVIDIA, text, asking)
    assert [usage_of(allocation, initialized=done)[0].memory_mib for done in (False, True)] == [
        at_first,
        later,
    ]


def test_an_allocation_is_written_with_one_slot_for_each_container():
    text = ";GPU-a,NVIDIA,3000,30:GPU-b,NVIDIA,3000,30:;;GPU-b,NVIDIA,1000,10:;;"
    assert encode_allocation(decode_allocation(NVIDIA, text, [(1, APP), (3, APP)]), 5) == {NVIDIA: text}


@pytest.mark.parametrize("text", ["", ";;", "GPU-a", "GPU-a,NVIDIA,lots,0:;", "GPU-a,NVIDIA,-1,0:;"])
def test_an_unreadable_allocation_is_an_error_not_zero(text):
    with pytest.raises(AllocationError):
        decode_allocation(NVIDIA, text, [(0, APP)])


@pytest.mark.parametrize(
    ("units", "labels", "cards"),
    [
        (8, {}, 8),
        (8, {"gpu": "on"}, 0),
        (80, {}, 0),
        (80, {"nvidia.com/gpu.count": "8"}, 0),
        (10, {"nvidia.com/gpu.count": "10"}, 10),
        (80, {"nvidia.com/gpu.count": "8", "nvidia.com/gpu.replicas": "10"}, 80),  # NVIDIA's time-slicing
    ],
)
def test_the_slots_of_an_unregistered_hami_node_are_not_taken_for_whole_cards(units, labels, cards):
    obj = {"metadata": {"name": "a", "labels": labels}, "status": {"allocatable": {"nvidia.com/gpu": units}}}
    read = read_node(obj, DeviceSettings())
    assert len(read.cards) == cards
    assert ["node unregistered" in problem for _, problem in read.problems] == ([] if cards else [True])
