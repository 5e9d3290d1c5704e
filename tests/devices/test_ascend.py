"""Ascend's templates, soft splits, network groups and modules. The figures and formats are HAMi 2.10's."""

import orjson
import pytest

from extender.webhooks.review import DeniedError
from tests.devices.rig import NOW, RefusedError, Rig, limits_of, pair, simulated_node
from tests.harness import container
from tests.harness.device_config import ALL_VENDORS, CHIPS, chip, settings_with

B3, C = "Ascend910B3", "Ascend910C"
SOFT = {"huawei.com/vnpu-mode": "hami-core"}


def npus(count=1, memory=None, core=None, word=B3):
    return {f"huawei.com/{word}": count, f"huawei.com/{word}-memory": memory, f"huawei.com/{word}-core": core}


def node(name="a", cards=1, word=B3, **fields):
    return simulated_node(name, [{"count": cards, "model": word}], kind="ascend", **fields)


def sizes(written, word=B3):
    return orjson.loads(written[f"huawei.com/{word}"])


def cards_of(written, word=B3):
    return [entry["UUID"].removeprefix("NPU-") for entry in sizes(written, word)]


@pytest.mark.parametrize("vnpus", [{"configs": CHIPS}, CHIPS], ids=["from 2.9", "up to 2.8"])
def test_the_exact_annotations_of_a_template_under_both_layouts_of_the_configuration(vnpus):
    rig = Rig(node(), settings=settings_with({"vnpus": vnpus}))
    assert rig.bind(limits=npus(memory=10000)) == pair(B3, "NPU-a-0,Ascend910B3,16384,0:;") | {
        "huawei.com/Ascend910B3": '[{"UUID":"NPU-a-0","temp":"vir05_1c_16g","memory":16384}]',
        "predicate-time": str(NOW),
    }


@pytest.mark.parametrize(
    ("word", "memory", "annotations", "entry"),
    [
        (B3, 16384, {}, {"temp": "vir05_1c_16g", "memory": 16384}),
        (B3, 16385, {}, {"temp": "vir10_3c_32g", "memory": 32768}),
        (B3, "20Gi", {}, {"temp": "vir10_3c_32g", "memory": 32768}),
        (B3, 32769, {}, {"memory": 65536}),
        (B3, None, {}, {"memory": 65536}),
        ("Ascend310P", 24576, {}, {"memory": 21527}),
        (B3, 10000, SOFT, {"memory": 10000}),
        (B3, None, SOFT, {"memory": 65536}),
        (B3, 10000, {"huawei.com/vnpu-mode": " hami-core"}, {"temp": "vir05_1c_16g", "memory": 16384}),
    ],
)
def test_memory_is_rounded_on_the_pod_and_in_the_allocation(word, memory, annotations, entry):
    rig, limits = Rig(node(word=word, soft_split=True)), npus(memory=memory, word=word)
    admitted = rig.admit(limits=limits, annotations=annotations)
    assert limits_of(admitted)[f"huawei.com/{word}-memory"] == str(entry["memory"])
    assert sizes(rig.bind(limits=limits, annotations=annotations), word) == [{"UUID": "NPU-a-0"} | entry]


def test_a_memory_factor_applies_before_the_rounding():
    chips = [chip(B3, 65536, {"vir05_1c_16g": 16384}, memoryFactor=1000, runtimeClassName="ascend")]
    rig = Rig(node(), settings=settings_with({"vnpus": chips}))
    assert sizes(rig.bind(limits=npus(memory=10)))[0]["temp"] == "vir05_1c_16g"
    assert rig.admit(limits=npus(memory=17))["spec"]["runtimeClassName"] == "ascend"


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        (npus(memory=65537), "may be at most 65536"),
        (npus(2, memory=10000), "vNPU not supported for multiple devices"),
        (npus(memory=10000, core=30), "needs the pod annotation huawei.com/vnpu-mode: hami-core"),
        (npus(3, word=C), "must be 1 or even"),
    ],
)
def test_what_hami_refuses(limits, message):
    with pytest.raises(DeniedError, match=message):
        Rig(node("c", word=C)).admit(limits=limits)


def test_soft_splits_count_cores_out_of_100_and_need_a_node_that_offers_them():
    soft = {"limits": npus(memory=10000, core=40), "annotations": SOFT}
    rig = Rig(node("hard"), node("soft", soft_split=True))
    assert sizes(rig.bind(**soft)) == [{"UUID": "NPU-soft-0", "memory": 10000, "core": 40}]
    rig.bind(**soft)
    with pytest.raises(RefusedError, match=r"exclude this type or mode.*no NPU has 40 cores free"):
        rig.bind(**soft)


@pytest.mark.parametrize(("says", "offers"), [(None, True), ("false", False)])
def test_a_node_overrides_the_configured_default_for_soft_splits(says, offers):
    obj = node()
    obj["metadata"]["annotations"].pop("hami-vnpu-core")
    obj["metadata"]["annotations"] |= {"hami-vnpu-core": says} if says else {}
    rig = Rig(obj, settings=settings_with(ALL_VENDORS | {"vnpus": {"hamiVnpuCore": True, "configs": CHIPS}}))
    [card] = rig.engine.ledger.node("a").cards
    assert (card.kind.mode == "hami-core", card.kind.cores) == (offers, 100 if offers else 20)


@pytest.mark.parametrize(("first", "second", "in_use"), [({}, SOFT, "templates"), (SOFT, {}, "soft splits")])
def test_templates_and_soft_splits_never_share_a_card(first, second, in_use):
    rig = Rig(node(soft_split=True))
    rig.bind(limits=npus(memory=100), annotations=first)
    with pytest.raises(RefusedError, match=f"ModeNotFit: .* in use for {in_use}"):
        rig.bind(limits=npus(memory=100), annotations=second)
    rig.end(1)
    rig.bind(limits=npus(memory=100), annotations=second)


@pytest.mark.parametrize(("second_mib", "cards"), [(10000, ["a-0", "a-0"]), (20000, ["a-0", "a-1"])])
def test_containers_share_a_card_only_in_one_size_since_the_plugin_looks_sizes_up_by_card(second_mib, cards):
    containers = [container("a", limits=npus(memory=16384)), container("b", limits=npus(memory=second_mib))]
    assert sorted(cards_of(Rig(node(cards=2)).bind(containers=containers))) == cards


def test_a_chip_does_not_get_the_cards_of_one_whose_name_begins_alike():
    with pytest.raises(RefusedError, match="it has no Ascend910B4 cards"):
        Rig(node(word="Ascend910B4-1")).bind(limits=npus(memory=100, word="Ascend910B4"))


def test_a_template_that_hami_booked_unrounded_is_adopted_at_its_real_size():
    rig = Rig(node())
    annotations = pair(B3, "NPU-a-0,Ascend910B3,10000,0:;")
    annotations["huawei.com/Ascend910B3"] = '[{"UUID":"NPU-a-0","temp":"vir05_1c_16g","memory":10000}]'
    [use] = rig.adopt(rig.admit(limits=npus(memory=10000)), "a", annotations).booking.usage
    assert use.memory_mib == 16384


def take(rig, *cards, word=B3):
    for card in cards:
        rig.adopt(rig.admit(limits=npus(word=word)), card[0], pair(word, f"NPU-{card},{word},65536,0:;"))


@pytest.mark.parametrize(
    ("taken", "count", "cards"),
    [
        (["a-0", "a-1"], 3, ["a-4", "a-5", "a-6"]),
        (["a-4", "a-5"], 2, ["a-6", "a-7"]),  # The other network stays whole.
        (["a-0", "a-1", "a-4"], 4, ["a-2", "a-5", "a-6", "a-7"]),
    ],
)
def test_several_cards_come_from_as_few_networks_as_possible(taken, count, cards):
    rig = Rig(node(cards=8))
    take(rig, *taken)
    assert cards_of(rig.bind(limits=npus(count))) == cards


@pytest.mark.parametrize("policy", ["", "binpack", "spread"])
def test_a_node_with_room_in_one_network_wins_under_every_policy(policy):
    rig = Rig(node("a", 8), node("b", 8), node("c", 8))
    take(rig, "a-0", "a-4", "b-0", "b-1", "b-2", "c-0", "c-1", "c-4", "c-5")
    annotations = {"hami.io/node-scheduler-policy": policy}
    assert cards_of(rig.bind(limits=npus(4), annotations=annotations)) == ["b-4", "b-5", "b-6", "b-7"]


def test_the_910c_gives_only_whole_modules_and_one_card_becomes_two():
    rig = Rig(node(cards=6, word=C))
    take(rig, "a-0", "a-3", word=C)
    assert limits_of(rig.admit(limits=npus(word=C)))[f"huawei.com/{C}"] == "2"
    assert cards_of(rig.bind(limits=npus(word=C)), C) == ["a-4", "a-5"]
    with pytest.raises(RefusedError, match="too few free NPUs are in whole modules"):
        rig.bind(limits=npus(2, word=C))
