"""The vendors that differ from `Standard` only in names and units. HAMi's file can rename the resources."""

from extender.devices.registration import Counted
from extender.devices.vendors.nvidia import NVIDIA
from extender.devices.vendors.protocol import Sharing, Vendor
from extender.devices.vendors.sizing import SeveralCards, Sizing
from extender.devices.vendors.standard import Standard

HYGON = Vendor(
    type_name="DCU",
    noun="DCU",
    behaviour=Standard(sizing=Sizing(SeveralCards.REFUSED, slices_init_containers=False)),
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
    variables=NVIDIA.variables,
)

# What a vendor that our own file declares starts from.
DECLARED = Vendor(
    type_name="", noun="card", behaviour=Standard(), count_resource="", variables=NVIDIA.variables
)

AMD = Vendor(
    type_name="AMD",
    noun="GPU",
    behaviour=Standard(sizing=Sizing(strict_cores=True, init_containers_last=True), in_compute_units=True),
    count_resource="amd.com/gpu",
    memory_resource="amd.com/gpumem",
    cores_resource="amd.com/gpucores",
    plain_resource="amd.com/gpu",
    register_annotation="hami.io/node-amd-register",
    to_allocate_annotation="hami.io/amd-devices-to-allocate",
    allocated_annotation="hami.io/amd-devices-allocated",
    handover_annotations=("hami.io/amd-cu-allocated",),
    use_type_annotation="amd.com/use-gputype",
    nouse_type_annotation="amd.com/nouse-gputype",
    use_uuid_annotation="amd.com/use-gpu-uuid",
    nouse_uuid_annotation="amd.com/nouse-gpu-uuid",
    default_cores=100,
    unlocks_early=True,
    routes_whole_cards=False,
)

BIREN = Vendor(
    type_name="Biren",
    noun="GPU",
    behaviour=Standard(),
    count_resource="birentech.com/gpu",
    plain_resource="birentech.com/gpu",
    register_annotation="hami.io/node-biren-register",
    to_allocate_annotation="hami.io/Biren-devices-to-allocate",
    allocated_annotation="hami.io/Biren-devices-allocated",
    use_uuid_annotation="birentech.com/use-gpuuuid",
    nouse_uuid_annotation="birentech.com/nouse-gpuuuid",
    consumes_allocated=True,
    routes_whole_cards=False,
)

VASTAI = Vendor(
    type_name="Vastai",
    noun="card",
    behaviour=Standard(group_field="AIC"),
    count_resource="vastaitech.com/va",
    plain_resource="vastaitech.com/va",
    register_annotation="hami.io/node-va-register",
    to_allocate_annotation="hami.io/Vastai-devices-to-allocate",
    allocated_annotation="hami.io/Vastai-devices-allocated",
    use_uuid_annotation="vastaitech.com/use-gpuuuid",
    nouse_uuid_annotation="vastaitech.com/nouse-gpuuuid",
    routes_whole_cards=False,
)

_MOORE_THREADS_HANDOVER = {
    "mthreads.com/gpu-index": "{indexes}",
    "mthreads.com/predicate-node": "{node}",
    "mthreads.com/predicate-time": "{nanoseconds}",
}
MOORE_THREADS = Vendor(
    type_name="Mthreads",
    noun="GPU",
    behaviour=Standard(
        lock=None,
        sizing=Sizing(SeveralCards.WHOLE, memory_steps=(2, 4, 8, 16, 32, 64, 96)),
        counted=Counted("mthreads", slots=100),
        count_annotation="mthreads.com/request-gpu-num",
        extra_annotations=tuple(_MOORE_THREADS_HANDOVER.items()),
    ),
    count_resource="mthreads.com/vgpu",
    memory_resource="mthreads.com/sgpu-memory",
    cores_resource="mthreads.com/sgpu-core",
    allocated_annotation="hami.io/mthreads-vgpu-devices-allocated",
    handover_annotations=tuple(_MOORE_THREADS_HANDOVER),
    use_uuid_annotation="mthreads.ai/use-gpuuuid",
    nouse_uuid_annotation="mthreads.ai/nouse-gpuuuid",
    memory_factor=512,
    cores_per_card=16,
    sharing=Sharing.ONE_CARD,
    advertises_count=False,
)

METAX = Vendor(
    type_name="Metax-GPU",
    noun="GPU",
    behaviour=Standard(lock=None, counted=Counted("metax", slots=1, memory_mib=65536)),
    count_resource="metax-tech.com/gpu",
    to_allocate_annotation="hami.io/metax-gpu-devices-to-allocate",
    allocated_annotation="hami.io/metax-gpu-devices-allocated",
    default_cores=100,
    plugin_chooses_cards=True,
    routes_whole_cards=False,
)

ENFLAME = Vendor(
    type_name="GCU",
    noun="GCU",
    behaviour=Standard(lock=None, counted=Counted("GCU", slots=1, memory_mib=100)),
    count_resource="enflame.com/gcu",
    to_allocate_annotation="hami.io/enflame-gcu-devices-to-allocate",
    allocated_annotation="hami.io/enflame-gcu-devices-allocated",
    default_cores=100,
    plugin_chooses_cards=True,
    routes_whole_cards=False,
)


def iluvatar(word: str) -> Vendor:
    """Describe one of Iluvatar's chips, each of which is a vendor to HAMi."""
    return Vendor(
        type_name=word,
        noun="GPU",
        behaviour=Standard(
            sizing=Sizing(SeveralCards.ALL_CORES), container_name_variable="SOL_CONTINER_NAME"
        ),
        count_resource=f"iluvatar.ai/{word}-vgpu",
        memory_resource=f"iluvatar.ai/{word}.vMem",
        cores_resource=f"iluvatar.ai/{word}.vCore",
        register_annotation=f"hami.io/node-{word}-register",
        to_allocate_annotation=f"hami.io/{word}-devices-to-allocate",
        allocated_annotation=f"hami.io/{word}-devices-allocated",
        use_uuid_annotation=f"hami.io/use-{word}-uuid",
        nouse_uuid_annotation=f"hami.io/no-use-{word}-uuid",
        memory_factor=256,
        advertises_count=False,
    )
