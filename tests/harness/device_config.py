"""A `device-config.yaml` with every section that HAMi's has, for a few models. The figures are HAMi's."""

import tempfile
from pathlib import Path

import yaml

from extender.config.settings import ConfigPaths, load_settings


def _names(count, memory=None, cores=None):
    names = {"resourceCountName": count, "resourceMemoryName": memory, "resourceCoreName": cores}
    return {key: name for key, name in names.items() if name}


def _instances(name, memory, core, count):
    return {"name": name, "memory": memory, "core": core, "count": count}


def chip(word, allocatable, templates, **more):
    """Build an entry of `vnpus`. `templates` maps names to MiB."""
    return {
        "commonWord": word,
        "resourceName": f"huawei.com/{word}",
        "resourceMemoryName": f"huawei.com/{word}-memory",
        "resourceCoreName": f"huawei.com/{word}-core",
        "memoryAllocatable": allocatable,
        "memoryCapacity": allocatable,
        "templates": [{"name": name, "memory": memory} for name, memory in templates.items()],
    } | more


A100_LAYOUTS = [
    [_instances("1g.5gb", 5120, 14, 7)],
    [_instances("1g.5gb", 5120, 14, 1), _instances("2g.10gb", 10240, 28, 3)],
    [_instances("3g.20gb", 20480, 42, 2)],
    [_instances("7g.40gb", 40960, 100, 1)],
]
_HALVES = {"vir05_1c_16g": 16384, "vir10_3c_32g": 32768}
CHIPS = [
    chip("Ascend910B3", 65536, _HALVES),
    chip("Ascend910B4", 32768, {"vir05_1c_8g": 8192, "vir10_3c_16g": 16384}),
    chip("Ascend910B4-1", 65536, _HALVES),
    chip("Ascend310P", 21527, {"vir01": 3072, "vir02": 6144, "vir04": 12288}, memoryCapacity=24576),
    chip("Ascend910C", 65536, _HALVES, superPod=True),
]
ALL_VENDORS = {
    "nvidia": {"knownMigGeometries": [{"models": ["A100-SXM4-40GB"], "allowedGeometries": A100_LAYOUTS}]},
    "amd": _names("amd.com/gpu", "amd.com/gpumem", "amd.com/gpucores"),
    "awsneuron": _names("aws.amazon.com/neuron", cores="aws.amazon.com/neuroncore"),
    "biren": _names("birentech.com/gpu"),
    "cambricon": _names(
        "cambricon.com/vmlu", "cambricon.com/mlu.smlu.vmemory", "cambricon.com/mlu.smlu.vcore"
    ),
    "enflame": {"resourceNameGCU": "enflame.com/gcu", "resourceNameDRSGCU": "enflame.com/drs-gcu"},
    "iluvatars": [
        {"commonWord": "MR-V100"}
        | _names("iluvatar.ai/MR-V100-vgpu", "iluvatar.ai/MR-V100.vMem", "iluvatar.ai/MR-V100.vCore")
    ],
    "kunlun": _names("kunlunxin.com/xpu"),
    "metax": _names("metax-tech.com/gpu") | {"resourceVCountName": "metax-tech.com/sgpu"},
    "mthreads": _names("mthreads.com/vgpu", "mthreads.com/sgpu-memory", "mthreads.com/sgpu-core"),
    "vastai": _names("vastaitech.com/va"),
    "vnpus": {"hamiVnpuCore": False, "configs": CHIPS},
}


def settings_with(hami=ALL_VENDORS, config=None):
    """Load settings from these contents of HAMi's file and of ours."""
    with tempfile.TemporaryDirectory() as folder:
        paths = ConfigPaths(config=Path(folder, "config.yaml"), hami=Path(folder, "hami.yaml"))
        paths.config.write_text(yaml.safe_dump(config or {}))
        paths.hami.write_text(yaml.safe_dump(hami))
        return load_settings(paths)
