"""Ascend's plugin serves a container only if it would get the size that is booked for it."""

import orjson
import pytest

from extender.sandbox import hami
from tests.sandbox.scenes import booked, node, served

NODE = node("ascend", soft_split=True)
SOFT = {"huawei.com/vnpu-mode": "hami-core"}
QUARTER, HALF = "NPU-a-0,Ascend910B3,16384,0:", "NPU-a-0,Ascend910B3,32768,0:"
SPLIT = "NPU-a-0,Ascend910B3,10000,30:"
VIR05 = {"UUID": "NPU-a-0", "temp": "vir05_1c_16g", "memory": 16384}
VIR10 = {"UUID": "NPU-a-0", "temp": "vir10_3c_32g", "memory": 32768}
SPLIT_SIZE = {"UUID": "NPU-a-0", "memory": 10000, "core": 30}


def serve_first(devices, sizes, mode, where=NODE):
    annotations = {} if sizes is None else {"huawei.com/Ascend910B3": orjson.dumps(sizes).decode()}
    count = devices.partition(";")[0].count(":")
    return served(where, booked("p", devices, annotations | mode), count=count)


@pytest.mark.parametrize(
    ("devices", "sizes", "mode"),
    [
        (f"{QUARTER};", [VIR05], {}),
        (f"{QUARTER};{QUARTER};", [VIR05, VIR05], {}),
        ("NPU-a-0,Ascend910B3,65536,0:NPU-a-1,Ascend910B3,65536,0:;", [{"UUID": "NPU-a-0"}], {}),
        (f"{SPLIT};", [SPLIT_SIZE], SOFT),
    ],
)
def test_the_first_container_already_completes_the_bind(devices, sizes, mode):
    assert serve_first(devices, sizes, mode)[hami.BIND_PHASE] == "success"


@pytest.mark.parametrize(
    ("devices", "sizes", "mode", "message"),
    [
        (f"{QUARTER};", None, {}, "annotation huawei.com/Ascend910B3 not set"),
        (f"{QUARTER};", [[VIR05]], {}, "cannot read huawei.com/Ascend910B3"),
        ("NPU-a-2,Ascend910B3,16384,0:;", [VIR05], {}, "not a card of this node"),
        (f"{QUARTER};", [VIR05 | {"temp": "vir02"}], {}, "has no template vir02"),
        (f"{QUARTER};", [VIR05 | {"UUID": "NPU-a-1"}], {}, "would get 65536 MiB"),
        ("NPU-a-0,Ascend910B3,10000,0:;", [VIR05], {}, "would get 16384 MiB of NPU-a-0, but 10000"),
        (f"{QUARTER};{HALF};", [VIR05, VIR10], {}, "would get 32768 MiB of NPU-a-0, but 16384"),
        (f"{QUARTER}NPU-a-1,Ascend910B3,16384,0:;", [VIR05], {}, "cannot span 2 cards"),
        (f"{SPLIT};", [SPLIT_SIZE], {}, "would get 65536 MiB"),
        (f"{SPLIT};", [SPLIT_SIZE | {"core": 50}], SOFT, "would get 50 cores"),
    ],
)
def test_a_wrong_size_is_refused(devices, sizes, mode, message):
    with pytest.raises(ValueError, match=message):
        serve_first(devices, sizes, mode)


def test_a_soft_split_needs_a_node_that_offers_it():
    with pytest.raises(ValueError, match="does not offer"):
        serve_first(f"{SPLIT};", [SPLIT_SIZE], SOFT, node("ascend"))
