"""The hardware that the sandbox knows: Ascend chips, and the ways to divide NVIDIA's MIG cards."""

from typing import NamedTuple

from extender.values.objects import Json


class Chip(NamedTuple):
    """An Ascend chip as HAMi's chart configures it."""

    memory_mib: int
    ai_cores: int
    templates: dict[str, int]  # MiB by name

    @property
    def slots(self) -> int:
        return self.memory_mib // min(self.templates.values())


_CHIP_910B3 = Chip(65536, 20, {"vir05_1c_16g": 16384, "vir10_3c_32g": 32768})
ASCEND_CHIPS = {
    "Ascend910A": Chip(32768, 30, {"vir02": 2184, "vir04": 4369, "vir08": 8738, "vir16": 17476}),
    "Ascend910B2": Chip(65536, 24, {"vir03_1c_8g": 8192, "vir06_1c_16g": 16384, "vir12_3c_32g": 32768}),
    "Ascend910B3": _CHIP_910B3,
    "Ascend910B4": Chip(32768, 20, {"vir05_1c_8g": 8192, "vir10_3c_16g": 16384}),
    "Ascend910B4-1": _CHIP_910B3,
    "Ascend910C": _CHIP_910B3,
    "Ascend310P": Chip(21527, 8, {"vir01": 3072, "vir02": 6144, "vir04": 12288}),
}
DEFAULT_CHIP = "Ascend910B3"


def _profile(name: str, memory_mib: int, cores: int, size: int, starts: list[int]) -> Json:
    return {
        "name": name,
        "memoryMB": memory_mib,
        "core": cores,
        "sliceCount": int(name.partition("g")[0]),
        "placements": [{"start": start, "size": size} for start in starts],
    }


# What HAMi 2.10's plugin registers for an A100 of 40 GB.
A100_PROFILES = [
    _profile("1g.5gb", 4864, 15, size=1, starts=[0, 1, 2, 3, 4, 5, 6]),
    _profile("2g.10gb", 9984, 29, size=2, starts=[0, 2, 4]),
    _profile("3g.20gb", 20096, 43, size=4, starts=[0, 4]),
    _profile("7g.40gb", 40320, 100, size=8, starts=[0]),
]

Layout = list[int]  # The MiB of each instance, by position.


def _seven_slices(one: int, two: int, three: int, seven: int) -> list[Layout]:
    """Build the layouts that every card of seven slices has, from the MiB of its 1g, 2g, 3g and 7g."""
    return [[one] * 7, [one, two, two, two], [three, three], [seven]]


# `knownMigGeometries` in HAMi 2.9's chart.
_CHART_LAYOUTS = {
    ("A30",): [[6144] * 4, [12288] * 2, [24576]],
    ("A100-SXM4-40GB", "A100-40GB-PCIe", "A100-PCIE-40GB"): _seven_slices(5120, 10240, 20480, 40960),
    ("A100-SXM4-80GB", "A100-80GB-PCIe", "A100-PCIE-80GB"): _seven_slices(9728, 19968, 40192, 80896),
    ("H100-PCIE-80GB", "H100-SXM5-80GB"): _seven_slices(10240, 20480, 40960, 81920),
    ("H100-PCIE-94GB", "H100-SXM5-94GB"): _seven_slices(12288, 24576, 48128, 96256),
    ("H20", "H100 on GH200"): _seven_slices(12288, 24576, 49152, 98304),
    ("H200 NVL", "H200-SXM5"): _seven_slices(18432, 35840, 72704, 144384),
    ("B200",): _seven_slices(23552, 46080, 92160, 184320),
}


def chart_layouts(model: str) -> list[Layout]:
    """Return the layouts of the first entry in the chart that names a part of the model's name."""
    for names, layouts in _CHART_LAYOUTS.items():
        if any(name in model for name in names):
            return layouts
    return []
