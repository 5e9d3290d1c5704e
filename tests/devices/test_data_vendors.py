"""The vendors that are data, and Cambricon. Every annotation here is what HAMi 2.10 writes."""

import pytest

from extender.webhooks.review import DeniedError
from tests.devices.rig import NOW, SETTINGS, RefusedError, Rig, limits_of, pair, raw_node, simulated_node
from tests.harness import container

MLU, VMEMORY, VCORE = (f"cambricon.com/{name}" for name in ("vmlu", "mlu.smlu.vmemory", "mlu.smlu.vcore"))
MT, MT_MEMORY, MT_CORE = (f"mthreads.com/{name}" for name in ("vgpu", "sgpu-memory", "sgpu-core"))
IX, IX_MEMORY, IX_CORE = (f"iluvatar.ai/MR-V100{name}" for name in ("-vgpu", ".vMem", ".vCore"))
AMD, AMD_MEMORY, AMD_CORES = (f"amd.com/{name}" for name in ("gpu", "gpumem", "gpucores"))
MI300X = "AMD Instinct MI300X VF"


def registered(prefix, count, **fields):
    return [{"id": f"{prefix}{n}", "index": n, "count": 1, "health": True} | fields for n in range(count)]


def amd_node(units=304, name="n1"):
    cards = registered("A", 1, devmem=196608, devcore=units, type=MI300X)
    return raw_node(name, {AMD: 10}, {"hami.io/node-amd-register": [card | {"count": 10} for card in cards]})


def vastai_node():
    boards = [{"custominfo": {"DeviceStrategy": "die", "AIC": board}} for board in "1212"]
    cards = [card | board for card, board in zip(registered("V", 4, type="Vastai"), boards, strict=True)]
    return raw_node("n1", {"vastaitech.com/va": 4}, {"hami.io/node-va-register": cards})


_IX_CARDS = "GPU-a,10,32768,100,MR-V100,0,true:GPU-b,10,32768,100,MR-V100,0,true:"
NODES = {
    "amd": amd_node(),
    "small amd": amd_node(units=60),
    "biren": raw_node(
        "n1", {"birentech.com/gpu": 2}, {"hami.io/node-biren-register": registered("B", 2, devmem=65536)}
    ),
    "cambricon": raw_node("n1", {VCORE: 300, VMEMORY: 288}),
    "enflame": raw_node("n1", {"enflame.com/gcu": 2}),
    "iluvatar": raw_node("n1", {IX_CORE: 200, IX_MEMORY: 256}, {"hami.io/node-MR-V100-register": _IX_CARDS}),
    "metax": raw_node("n1", {"metax-tech.com/gpu": 3}),
    "mthreads": raw_node("n1", {MT_CORE: 32, MT_MEMORY: 192}),
    "vastai": vastai_node(),
}


def moore_threads(text, indexes):
    return {
        "hami.io/mthreads-vgpu-devices-allocated": text,
        "mthreads.com/gpu-index": indexes,
        "mthreads.com/predicate-node": "n1",
        "mthreads.com/predicate-time": f"{NOW}000000000",
    }


def cambricon(text, profile):
    flags = {"CAMBRICON_DSMLU_ASSIGHED": "false", "CAMBRICON_DSMLU_ASSIGNED": "false"}
    return pair("cambricon-mlu", text) | flags | {"CAMBRICON_DSMLU_PROFILE": profile}


@pytest.mark.parametrize(
    ("node", "limits", "annotations", "written"),
    [
        ("amd", {AMD: 1, AMD_MEMORY: 16384, AMD_CORES: 25}, {}, pair("amd", f"A0,{MI300X},16384,76:;")),
        ("amd", {AMD: 1, AMD_MEMORY: 16384}, {}, pair("amd", f"A0,{MI300X},16384,304:;")),
        ("amd", {AMD: 1}, {"amd.com/use-gputype": "mi300x"}, pair("amd", f"A0,{MI300X},196608,304:;")),
        ("small amd", {AMD: 1, AMD_MEMORY: 1, AMD_CORES: 1}, {}, pair("amd", f"A0,{MI300X},1,1:;")),
        ("biren", {"birentech.com/gpu": 1}, {}, pair("Biren", "B0,Biren,0,0:;")),
        (
            "biren",
            {"birentech.com/gpu": 1},
            {"birentech.com/nouse-gpuuuid": "B0"},
            pair("Biren", "B1,Biren,0,0:;"),
        ),
        ("vastai", {"vastaitech.com/va": 2}, {}, pair("Vastai", "V0,Vastai,0,0:V2,Vastai,0,0:;")),
        ("metax", {"metax-tech.com/gpu": 1}, {}, pair("metax-gpu", "n1-metax-0,Metax-GPU,65536,100:;")),
        (
            "enflame",
            {"enflame.com/gcu": 2},
            {},
            pair("enflame-gcu", "n1-GCU-0,GCU,100,100:n1-GCU-1,GCU,100,100:;"),
        ),
        ("iluvatar", {IX: 1, IX_MEMORY: 64, IX_CORE: 50}, {}, pair("MR-V100", "GPU-a,MR-V100,16384,50:;")),
        (
            "iluvatar",
            {IX: 1},
            {"hami.io/use-MR-V100-uuid": "GPU-b"},
            pair("MR-V100", "GPU-b,MR-V100,32768,0:;"),
        ),
        (
            "iluvatar",
            {IX: 2, IX_MEMORY: 64, IX_CORE: 50},
            {},
            pair("MR-V100", "GPU-a,MR-V100,16384,100:GPU-b,MR-V100,16384,100:;"),
        ),
        (
            "mthreads",
            {MT: 1, MT_MEMORY: 32, MT_CORE: 8},
            {"mthreads.ai/use-gpuuuid": "n1-mthreads-1"},
            moore_threads("n1-mthreads-1,Mthreads,16384,8:;", "1"),
        ),
        ("mthreads", {MT: 1, MT_CORE: 8}, {}, moore_threads("n1-mthreads-0,Mthreads,49152,16:;", "0")),
        (
            "mthreads",
            {MT: 2, MT_MEMORY: 32},
            {},
            moore_threads("n1-mthreads-0,Mthreads,49152,16:n1-mthreads-1,Mthreads,49152,16:;", "0,1"),
        ),
        (
            "cambricon",
            {MLU: 1, VMEMORY: 20, VCORE: 30},
            {"cambricon.com/use-gpuuuid": "n1-cambricon-mlu-2"},
            cambricon("n1-cambricon-mlu-2,MLU,5120,30:;", "2_30_20"),
        ),
        ("cambricon", {MLU: 1, VMEMORY: 96}, {}, cambricon("n1-cambricon-mlu-0,MLU,24576,100:;", "0_100_96")),
    ],
)
def test_the_exact_annotations(node, limits, annotations, written):
    assert (
        Rig(NODES[node]).bind(limits=limits, annotations=annotations, scheduler="hami-scheduler") == written
    )


@pytest.mark.parametrize(
    ("limits", "added"),
    [
        ({IX: 2, IX_CORE: 50}, {IX_CORE: 200}),
        ({MT: 1}, {MT_MEMORY: 96, MT_CORE: 16}),
        ({MT: 3, MT_MEMORY: 2}, {MT_MEMORY: 288, MT_CORE: 48}),
        ({MT: 1, MT_MEMORY: 32}, {}),
        ({MLU: 1, VMEMORY: 20}, {VCORE: 100}),  # The plugin finishes only if it is called for both.
        ({MLU: 1, VMEMORY: "1000Mi", VCORE: 10}, {VMEMORY: 4}),
        ({AMD: 1, AMD_MEMORY: "4Gi"}, {AMD_MEMORY: 4096}),
    ],
)
def test_the_webhook_writes_what_the_kubelet_must_ask_the_plugin_for(limits, added):
    admitted = Rig().admit(limits=limits)
    assert limits_of(admitted) == {name: str(amount) for name, amount in (limits | added).items()}
    assert admitted["spec"]["schedulerName"] == "hami-scheduler"


def test_the_webhook_tells_iluvatar_the_container_and_moore_threads_the_count():
    [main] = Rig().admit(limits={IX: 1})["spec"]["containers"]
    assert main["env"] == [{"name": "SOL_CONTINER_NAME", "value": "main"}]
    assert Rig().admit(limits={MT: 2})["metadata"]["annotations"] == {"mthreads.com/request-gpu-num": "2"}


_ONE_MLU = {MLU: 1, VMEMORY: 4}


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ({"limits": {AMD: 1, AMD_CORES: 101}}, "amd.com/gpucores must be from 1 to 100"),
        ({"limits": {AMD: 1, AMD_MEMORY: 1, AMD_CORES: 0}}, "amd.com/gpucores must be from 1 to 100"),
        ({"limits": {AMD_MEMORY: 1000}}, "amd.com/gpumem needs amd.com/gpu"),
        ({"limits": {MT: 1, MT_MEMORY: 3}}, "must be one of 2, 4, 8, 16, 32, 64, 96"),
        ({"containers": [container(limits={MT: 2}), container("b", limits={MT: 1})]}, "all be on one GPU"),
        ({"limits": {MLU: 1}}, f"needs {VMEMORY}"),
        ({"limits": {MLU: 1, VCORE: 30}}, f"needs {VMEMORY}"),
        ({"limits": _ONE_MLU | {MLU: 2}}, f"{MLU} must be 1"),
        ({"limits": _ONE_MLU | {VCORE: 0}}, "must be from 1 to 100"),
        ({"containers": [container(limits=_ONE_MLU), container("b", limits=_ONE_MLU)]}, "b: .*one container"),
        ({"init": [container("i", limits=_ONE_MLU)]}, "i: .*no init container"),
    ],
)
def test_what_a_plugin_cannot_serve_is_refused_with_the_cause(template, message):
    with pytest.raises(DeniedError, match=message):
        Rig().admit(**template)


@pytest.mark.parametrize(
    ("resource", "vendor"),
    [
        ("kunlunxin.com/xpu", "Kunlunxin"),
        ("kunlunxin.com/vxpu-memory", "Kunlunxin"),
        ("aws.amazon.com/neuroncore", "AWS Neuron"),
        ("metax-tech.com/sgpu", "MetaX"),
        ("enflame.com/drs-gcu", "Enflame"),
        ("enflame.com/gcu-memory", "Enflame"),
        ("iluvatar.ai/vgpu", "Iluvatar"),
        ("huawei.com/Ascend910A", "Ascend"),  # This chip is not in the file.
    ],
)
def test_the_rest_are_refused_by_name(resource, vendor):
    with pytest.raises(DeniedError, match=f"{resource} asks for {vendor} cards"):
        Rig().admit(limits={resource: 1}, scheduler="hami-scheduler")


def test_the_containers_of_a_moore_threads_pod_all_get_the_card_that_its_one_index_names():
    rig, both = Rig(NODES["mthreads"]), [container(name, limits={MT: 1, MT_MEMORY: 32}) for name in "ab"]
    text = "n1-mthreads-0,Mthreads,16384,0:;"
    assert rig.bind(containers=both) == moore_threads(text * 2, "0")
    rig.bind(limits={MT: 1, MT_MEMORY: 64})
    with pytest.raises(RefusedError, match="one by one, but not together"):
        rig.bind(containers=both)


def test_sixteen_cores_have_a_moore_threads_card_to_themselves():
    rig = Rig(raw_node("n1", {MT_CORE: 16, MT_MEMORY: 96}))
    rig.bind(limits={MT: 1, MT_MEMORY: 2, MT_CORE: 16})
    with pytest.raises(RefusedError, match="CardComputeUnitsExhausted"):
        rig.bind(limits={MT: 1, MT_MEMORY: 2})


def test_each_container_of_a_metax_pod_gets_a_card_also_beside_a_pod_of_the_default_scheduler():
    rig = Rig(NODES["metax"])
    one = {"metax-tech.com/gpu": 1}
    rig.adopt(rig.admit(limits=one), "n1", {})
    written = rig.bind(containers=[container(name, limits=one) for name in "ab"], scheduler="hami-scheduler")
    assert written == pair("metax-gpu", "n1-metax-1,Metax-GPU,65536,100:;n1-metax-2,Metax-GPU,65536,100:;")
    with pytest.raises(RefusedError):
        rig.bind(limits=one, scheduler="hami-scheduler")


@pytest.mark.parametrize("emptied", ["allocated", "to-allocate"])
def test_a_biren_pod_keeps_its_card_whichever_annotation_the_plugin_empties(emptied):
    rig, one = Rig(NODES["biren"]), {"birentech.com/gpu": 1}
    written = pair("Biren", "B0,Biren,0,0:;") | {f"hami.io/Biren-devices-{emptied}": ";"}
    assert rig.adopt(rig.admit(limits=one), "n1", written).served
    assert rig.bind(limits=one) == pair("Biren", "B1,Biren,0,0:;")


def test_amds_compute_units_are_never_given_twice_though_small_slices_are_rounded_up():
    """Of 60 units, each 1% takes one, and 97% takes 58."""
    rig = Rig(NODES["small amd"])
    for _ in range(3):
        rig.bind(limits={AMD: 1, AMD_MEMORY: 1, AMD_CORES: 1})
    with pytest.raises(RefusedError, match="CardInsufficientCore"):
        rig.bind(limits={AMD: 1, AMD_MEMORY: 1, AMD_CORES: 97})


def test_an_init_container_keeps_its_compute_units_as_amds_plugin_counts_them():
    slice_of = {AMD: 1, AMD_MEMORY: 1, AMD_CORES: 60}
    with pytest.raises(RefusedError, match="do not fit the node's cards together"):
        Rig(NODES["amd"]).bind(init=[container("init", limits=slice_of)], limits=slice_of)


def test_an_init_container_alone_still_has_its_vendors_lock_and_slot():
    written = Rig(NODES["biren"]).bind(init=[container("i", limits={"birentech.com/gpu": 1})])
    assert written == pair("Biren", "B0,Biren,0,0:;;")


def test_a_counted_node_that_has_lost_units_takes_no_pod_since_any_card_may_be_the_failed_one():
    rig = Rig(raw_node("n1", {VCORE: 300, VMEMORY: 288}, allocatable={VCORE: "200"}))
    with pytest.raises(RefusedError, match=f"CardNotHealth: some {VCORE} is unhealthy"):
        rig.bind(limits=_ONE_MLU)


@pytest.mark.parametrize(
    ("flags", "phase", "served"),
    [
        (("false", "false"), "Pending", False),
        (("true", "false"), "Pending", True),
        (("false", "true"), "Pending", True),
        (("false", "false"), "Failed", True),
    ],
)
def test_either_spelling_of_cambricons_flag_ends_the_wait_for_its_plugin(flags, phase, served):
    rig = Rig(simulated_node("n1", kind="cambricon"))
    obj = rig.admit(limits=_ONE_MLU) | {"status": {"phase": phase, "startTime": "2026-01-01T00:00:00Z"}}
    obj["metadata"]["annotations"] = dict(
        zip(("CAMBRICON_DSMLU_ASSIGHED", "CAMBRICON_DSMLU_ASSIGNED"), flags, strict=True)
    )
    [vendor] = SETTINGS.devices.vendors_named_by(obj["spec"]["containers"])
    assert vendor.behaviour.awaits_plugin(vendor, obj) is not served
