"""Vendors as data. The names are HAMi's, and configuration can change every one."""

from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True, eq=False, repr=False)
class Vendor:
    """One maker's cards as HAMi presents them: resource names, annotation keys and defaults.

    Vendors are compared by identity, since the configuration makes each only once.
    """

    type_name: str  # what HAMi calls the vendor in allocation annotations
    noun: str  # what messages call a card
    count_resource: str
    memory_resource: str
    cores_resource: str
    register_annotation: str
    to_allocate_annotation: str
    allocated_annotation: str
    use_type_annotation: str = ""
    nouse_type_annotation: str = ""
    use_uuid_annotation: str = ""
    nouse_uuid_annotation: str = ""
    percentage_resource: str = ""
    priority_resource: str = ""
    score_annotation: str = ""
    numa_bind_annotation: str = ""
    mode_annotation: str = ""
    default_count: int = 0
    default_memory_mib: int = 0
    default_cores: int = 0
    memory_factor: int = 1
    exclusive_default: bool = False  # a container that asks for all the memory gets all the cores too
    simple_slices: bool = False  # the plugin slices only one card, and only for app containers
    plain_resource: str = ""  # what the vendor's own plugin, which cannot slice, advertises
    overwrite_env: bool = False
    core_policy: str = "default"
    runtime_class_name: str = ""

    def __repr__(self) -> str:
        return self.type_name

    @cached_property
    def sizing_resources(self) -> tuple[str, ...]:
        """The resources that give the size of a slice."""
        return tuple(filter(None, (self.memory_resource, self.percentage_resource, self.cores_resource)))

    @cached_property
    def resources(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.count_resource, *self.sizing_resources, self.priority_resource)))


NVIDIA = Vendor(
    type_name="NVIDIA",
    noun="GPU",
    count_resource="nvidia.com/gpu",
    memory_resource="nvidia.com/gpumem",
    cores_resource="nvidia.com/gpucores",
    percentage_resource="nvidia.com/gpumem-percentage",
    priority_resource="nvidia.com/priority",
    register_annotation="hami.io/node-nvidia-register",
    score_annotation="hami.io/node-nvidia-score",
    to_allocate_annotation="hami.io/vgpu-devices-to-allocate",
    allocated_annotation="hami.io/vgpu-devices-allocated",
    use_type_annotation="nvidia.com/use-gputype",
    nouse_type_annotation="nvidia.com/nouse-gputype",
    use_uuid_annotation="nvidia.com/use-gpuuuid",
    nouse_uuid_annotation="nvidia.com/nouse-gpuuuid",
    numa_bind_annotation="nvidia.com/numa-bind",
    mode_annotation="nvidia.com/vgpu-mode",
    default_count=1,
    exclusive_default=True,
    plain_resource="nvidia.com/gpu",
)

HYGON = Vendor(
    type_name="DCU",
    noun="DCU",
    count_resource="hygon.com/dcunum",
    memory_resource="hygon.com/dcumem",
    cores_resource="hygon.com/dcucores",
    register_annotation="hami.io/node-dcu-register",
    to_allocate_annotation="hami.io/dcu-devices-to-allocate",
    allocated_annotation="hami.io/dcu-devices-allocated",
    use_type_annotation="hygon.com/use-dcutype",
    nouse_type_annotation="hygon.com/nouse-dcutype",
    use_uuid_annotation="hygon.com/use-gpuuuid",
    nouse_uuid_annotation="hygon.com/nouse-gpuuuid",
    default_cores=100,
    simple_slices=True,
)

# Resources of the vendors that HAMi schedules and we do not. Their plugins expect an allocation from the
# scheduler, so a pod that asks for one must not be bound by us.
_ASCEND = ("310P", "910", "910A", "910B", "910B2", "910B3", "910B4", "910B4-1", "910C")
UNSUPPORTED_RESOURCES = {
    "Ascend": tuple(f"huawei.com/Ascend{chip}" for chip in _ASCEND),
    "AMD": ("amd.com/gpu",),
    "AWS Neuron": ("aws.amazon.com/neuron", "aws.amazon.com/neuroncore"),
    "Biren": ("birentech.com/gpu",),
    "Cambricon": ("cambricon.com/vmlu", "cambricon.com/mlu"),
    "Enflame": ("enflame.com/gcu", "enflame.com/vgcu", "enflame.com/drs-gcu"),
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


@dataclass(frozen=True)
class DeviceSettings:
    """The configured vendors, and how card types are matched."""

    vendors: tuple[Vendor, ...] = (NVIDIA, HYGON)
    plain_substrings: bool = False  # let the type A10 match an A100, as HAMi does

    @cached_property
    def resources(self) -> frozenset[str]:
        return frozenset(name for vendor in self.vendors for name in vendor.resources)

    @cached_property
    def filter_annotations(self) -> frozenset[str]:
        """The annotations with which a pod chooses among the vendors' cards."""
        names = set()
        for vendor in self.vendors:
            names |= {vendor.use_type_annotation, vendor.nouse_type_annotation}
            names |= {vendor.use_uuid_annotation, vendor.nouse_uuid_annotation}
            names |= {vendor.mode_annotation, vendor.numa_bind_annotation}
        return frozenset(names - {""})

    @cached_property
    def unsupported_resources(self) -> dict[str, str]:
        """Maps the resources of vendors that are not configured to those vendors' names.

        A longer resource name that starts with one of these counts too.
        """
        return {
            resource: vendor
            for vendor, resources in UNSUPPORTED_RESOURCES.items()
            for resource in resources
            if resource not in self.resources
        }

    def unsupported_vendor(self, resource: str) -> str | None:
        """Name the vendor that a resource belongs to, if HAMi schedules its cards and we do not."""
        if resource in self.resources or not resource.startswith(self._unsupported_prefixes):
            return None
        return next(name for start, name in self.unsupported_resources.items() if resource.startswith(start))

    @cached_property
    def _unsupported_prefixes(self) -> tuple[str, ...]:
        return tuple(self.unsupported_resources)
