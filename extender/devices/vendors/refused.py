"""The resources of HAMi's other vendors, which we refuse by name unless their vendor is configured.

Their plugins expect an allocation from the scheduler, so a pod that asks for one must not be bound without.
"""

_ASCEND = ("310P", "910", "910A", "910B", "910B2", "910B3", "910B4", "910B4-1", "910C")

KNOWN_RESOURCES = {
    "Ascend": tuple(f"huawei.com/Ascend{chip}" for chip in _ASCEND),
    "AMD": ("amd.com/gpu",),
    "AWS Neuron": ("aws.amazon.com/neuron", "aws.amazon.com/neuroncore"),
    "Biren": ("birentech.com/gpu",),
    "Cambricon": ("cambricon.com/vmlu", "cambricon.com/mlu"),
    "Enflame": (
        "enflame.com/gcu",
        "enflame.com/gcu-memory",
        "enflame.com/gcu-core",
        "enflame.com/vgcu",
        "enflame.com/drs-gcu",
    ),
    "Hygon": ("hygon.com/dcunum", "hygon.com/hcunum"),
    "Iluvatar": (
        "iluvatar.ai/vgpu",
        *(f"iluvatar.ai/{chip}-vgpu" for chip in ("MR-V100", "MR-V50", "BI-V150", "BI-V100")),
    ),
    "Kunlunxin": ("kunlunxin.com/xpu", "kunlunxin.com/vxpu"),
    "MetaX": ("metax-tech.com/gpu", "metax-tech.com/sgpu"),
    "Moore Threads": ("mthreads.com/vgpu",),
    "Vastai": ("vastaitech.com/va",),
}
