"""What a pod's resources and annotations ask for."""

from dataclasses import replace

import pytest

from extender.devices.cards import CardKind
from extender.devices.requests import read_request
from extender.devices.settings import DeviceSettings
from extender.devices.slices import RequestError
from extender.devices.vendors.nvidia import NVIDIA
from tests.harness import container, pod


def read(warnings=None, settings=None, **options):
    obj = pod("p", **options)
    return read_request(obj["spec"], obj["metadata"]["annotations"], settings or DeviceSettings(), warnings)


def sizes(request):
    return [(s.count, s.memory_on(15360), s.cores) for s in request.slices]


@pytest.mark.parametrize(
    ("asked", "expected", "warning"),
    [
        ({"gpu": 1}, (1, 15360, 100), ""),
        ({"gpu": 2, "gpucores": 30}, (2, 15360, 30), ""),
        ({"gpumem": "3k"}, (1, 3000, 0), ""),
        ({"gpumem": "4Gi"}, (1, 4096, 0), "4Gi is taken as 4096"),
        ({"gpumem": "1536Mi"}, (1, 1536, 0), "1536Mi is taken as 1536"),
        ({"gpumem_percentage": 33}, (1, 5068, 0), ""),
        ({"gpumem_percentage": 100}, (1, 15360, 100), ""),
        ({"gpumem": 1000, "gpumem_percentage": 50}, (1, 1000, 0), ""),
        ({"gpu": 1, "gpumem": 0, "gpumem_percentage": 50}, (1, 7680, 0), ""),
        ({"gpumem": 1000, "gpucores": 150}, (1, 1000, 100), "150 is taken as 100"),
        (
            {"gpu": 1, "annotations": {"hami.io/gpu-scheduler-policy": "pack"}},
            (1, 15360, 100),
            "default policy",
        ),
        (
            {"gpu": 1, "annotations": {"hami.io/device-scoring-weights": "slot=1"}},
            (1, 15360, 100),
            "equal weights",
        ),
        ({"dcu": 1, "dcumem": 2000}, (1, 2000, 100), ""),
        ({"dcu": 2}, (2, 15360, 100), ""),
    ],
)
def test_hamis_defaults_apply(asked, expected, warning):
    warnings = []
    assert sizes(read(warnings, **asked)) == [expected]
    assert [warning in each for each in warnings] == ([True] if warning else [])


def test_a_count_of_zero_asks_for_nothing():
    assert not read(gpu=0, gpumem=1000).slices


def test_configured_defaults_and_the_memory_factor_apply():
    settings = DeviceSettings(
        (replace(NVIDIA, default_memory_mib=2000, default_cores=10, memory_factor=1024),)
    )
    assert sizes(read(None, settings, gpumem=2)) == [(1, 2048, 10)]
    assert sizes(read(None, settings, gpucores=5)) == [(1, 2000, 5)]


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"gpumem_percentage": 120}, "must be from 0 to 100, not 120"),
        ({"gpu": "500m"}, "must be a whole number"),
        ({"gpumem": -1}, "0 or more"),
        ({"gpumem": "lots"}, "is not a quantity"),
        ({"dcumem": 1000}, "hygon.com/dcumem needs hygon.com/dcunum"),
        ({"dcu": 2, "dcumem": 1000}, "only one DCU can be sliced.*hygon.com/dcumem"),
        ({"init": [container(dcu=1, dcumem=1000)]}, "an init container cannot share a DCU.*hygon.com/dcumem"),
        ({"containers": [container(gpu=1)] * 65}, "at most 64 containers"),
    ],
)
def test_what_can_never_be_valid_is_refused(asked, message):
    with pytest.raises(RequestError, match=message):
        read(**asked)


MODELS = ["NVIDIA A10", "NVIDIA A100-SXM4-40GB", "NVIDIA H20", "NVIDIA H200", "NVIDIA-Tesla T4"]


@pytest.mark.parametrize(
    ("key", "value", "substrings", "accepted"),
    [
        ("use-gputype", "A10", False, [0]),
        ("use-gputype", "A10", True, [0, 1]),
        ("use-gputype", "H20", False, [2]),
        ("use-gputype", " tesla-t4 , h200", False, [3, 4]),
        ("use-gputype", " , ", False, [0, 1, 2, 3, 4]),
        ("nouse-gputype", "A100,", False, [0, 2, 3, 4]),
        ("vgpu-mode", "mig", False, []),
        ("vgpu-mode", "hami-core,mig", False, [0, 1, 2, 3, 4]),
    ],
)
def test_type_lists_match_substrings_but_never_part_of_a_number(key, value, substrings, accepted):
    settings = DeviceSettings(plain_substrings=substrings)
    [wanted] = read(None, settings, gpu=1, annotations={f"nvidia.com/{key}": value}).slices
    assert [
        n for n, model in enumerate(MODELS) if wanted.filter.accepts_kind(CardKind(NVIDIA, model, 1))
    ] == accepted


def test_uuid_lists_are_exact_and_apply_together():
    annotations = {"nvidia.com/use-gpuuuid": "GPU-a, GPU-b", "nvidia.com/nouse-gpuuuid": "GPU-b"}
    [wanted] = read(gpu=1, annotations=annotations).slices
    assert list(filter(wanted.filter.accepts_uuid, ["GPU-a", "gpu-a", "GPU-b", "GPU-ab"])) == ["GPU-a"]
