"""A request past a limit is refused by name, and a bound pod is charged all the same."""

from dataclasses import replace

import pytest

from extender.devices import allocations, filters, requests
from extender.devices.cards import MAX_FIGURE
from extender.devices.requests import read_request
from extender.devices.settings import DeviceSettings
from extender.devices.slices import RequestError
from extender.devices.vendors.nvidia import NVIDIA
from extender.sync.pods import read_pod
from extender.values.objects import Key
from tests.harness import container, pod


def read(warnings=None, settings=None, **options):
    obj = pod("p", **options)
    return read_request(obj["spec"], obj["metadata"]["annotations"], settings or DeviceSettings(), warnings)


def listing(count):
    return ",".join(f"e{n}" for n in range(count))


def resources(count, amount=1):
    return {f"example.com/r{n}": amount for n in range(count)}


def booking(allocation="GPU-a,NVIDIA,1000,10:;", annotations=None, **options):
    annotations = {NVIDIA.allocated_annotation: allocation} | (annotations or {})
    obj = pod("p", annotations=annotations, spec={"nodeName": "a"}, **options)
    obj["metadata"] |= {"namespace": "n", "uid": "u", "resourceVersion": "1"}
    obj["metadata"]["creationTimestamp"] = "2025-01-01T00:00:00Z"
    return read_pod(Key("n", "p"), obj, DeviceSettings(), ("ours",)).booking


PAST_A_LIMIT = [
    ({"gpu": "1e40"}, "nvidia.com/gpu may be at most 10000"),
    ({"gpu": "10e399"}, "nvidia.com/gpu: .* limit of 1e100"),
    ({"gpu": "1e2147483647"}, "limit of 1e100"),
    ({"gpu": "9" * 100_000}, "limit of 1e100"),
    ({"gpu": "1e-400"}, "must be a whole number"),
    ({"gpu": 1, "gpumem": "1e40"}, "nvidia.com/gpumem may come to at most 16777216 MiB"),
    ({"gpu": 1, "gpumem": 99_999_999}, "at most 16777216 MiB"),
    ({"gpu": 1, "cpu": "1e13"}, "at most 9007199254740992m of cpu"),
    ({"gpu": 1, "memory": "1e400"}, "at most 9007199254740992 of memory"),
    ({"gpu": 1, "limits": resources(65)}, "at most 64 resources"),
    ({"gpu": 1, "limits": resources(5000, 0)}, "at most 4096 requests and limits"),
    ({"containers": [container(gpu=1), *[container()] * 1024]}, "at most 1024 containers"),
    *(
        ({"gpu": 1, "annotations": {key: listing(most + 1)}}, f"{key} may list at most {most} entries")
        for key, most in [
            ("nvidia.com/use-gputype", 128),
            ("nvidia.com/nouse-gputype", 128),
            ("nvidia.com/use-gpuuuid", 5000),
            ("nvidia.com/nouse-gpuuuid", 5000),
            ("nvidia.com/vgpu-mode", 16),
            ("hami.io/gpu-scheduler-policy", 16),
            ("hami.io/device-scoring-weights", 16),
        ]
    ),
    ({"gpu": 1, "annotations": {"nvidia.com/use-gputype": "x" * 129}}, "at most 128 characters"),
]
IDS = [message for _, message in PAST_A_LIMIT]


@pytest.mark.parametrize(("asked", "message"), PAST_A_LIMIT, ids=IDS)
def test_a_request_past_a_limit_is_refused_by_name(asked, message):
    with pytest.raises(RequestError, match=message) as refusal:
        read(**asked)
    assert len(str(refusal.value)) < 300


@pytest.mark.parametrize("asked", [asked for asked, _ in PAST_A_LIMIT], ids=IDS)
def test_a_bound_pod_past_a_limit_is_charged_its_slices(asked):
    charged = booking(**asked)
    assert charged.usage == ((NVIDIA, "GPU-a", 1, 1000, 10, ()),)
    assert max(amount for _, amount in charged.host) <= requests.MAX_HOST_AMOUNT


def test_a_bound_pod_of_too_many_containers_is_charged_all_their_cpu():
    assert dict(booking(containers=[container(cpu="2m")] * 3000).host) == {"cpu": 6000, "pods": 1}


def test_a_bound_pod_cannot_hide_a_resource_among_thousands():
    hidden = booking(limits=resources(5000, 0) | {"example.com/nic": 2})
    assert dict(hidden.host) == {"example.com/nic": 2, "pods": 1}
    assert dict(booking(limits=resources(5000) | {"cpu": 1}).host) == {"cpu": 1000, "pods": 1}


def test_the_memory_factor_counts_towards_the_limit():
    with pytest.raises(RequestError, match="at most 16777216 MiB"):
        read(None, DeviceSettings((replace(NVIDIA, memory_factor=1024),)), gpumem=20_000)


def test_a_request_that_is_merely_too_large_is_left_to_placement():
    [wanted] = read(gpu=200, gpumem=500_000, cpu=100_000, memory="1Pi").slices
    assert (wanted.count, wanted.memory_mib) == (200, 500_000)


def test_a_tiny_amount_is_rounded_up():
    assert read(cpu="1e-400", memory="1e-2147483648").host == (("cpu", 1), ("memory", 1), ("pods", 1))


def test_replicas_with_the_longest_list_share_one_filter():
    annotations = {"nvidia.com/use-gpuuuid": listing(filters.MAX_UUIDS)}
    first, second = (read(gpu=1, annotations=annotations).slices[0].filter for _ in range(2))
    assert first is second
    assert first.accepts_uuid("e4999")


def test_lists_are_not_read_for_a_pod_without_cards():
    assert not read(cpu=1, annotations={"nvidia.com/use-gputype": listing(30_000)}).slices


def test_warnings_are_bounded():
    warnings = []
    read(warnings, containers=[container(gpumem="1Gi", gpucores=200)] * 64)
    assert len(warnings) == 20


def test_forged_figures_fill_their_card_without_overflow():
    charged = booking("GPU-a,NVIDIA,9999999999,9999999999:" * 1000, gpu=1)
    assert charged.usage == ((NVIDIA, "GPU-a", 1000, MAX_FIGURE, MAX_FIGURE, ()),)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,NVIDIA,1,1:" * 300_000, "longer than 1048576"),
        ("a,,1,1:" * 10_000, "more than 8192 entries"),
        (" ;" * 10_000, "more than 8192 entries"),
        ("".join(f"{n},NVIDIA,1,1:" for n in range(129)), "more than 128 cards"),
    ],
    ids=["length", "slices", "slots", "cards"],
)
def test_an_oversized_allocation_blocks_the_nodes_cards(text, message):
    with pytest.raises(allocations.AllocationError, match=message):
        allocations.decode_allocation(NVIDIA, text, [])
    assert booking(text, gpu=1).unnamed == ((NVIDIA, 1),)
