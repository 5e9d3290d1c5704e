"""The further vendors of HAMi's file, which lists them all whether or not a cluster has them."""

import re

import pytest

from extender.config.files import ConfigError
from tests.harness.device_config import A100_LAYOUTS, ALL_VENDORS, chip, settings_with

# As a cluster could declare Iluvatar's chip before HAMi's file brought it in.
DECLARED = {
    "word": "MR-V100",
    "resourceCountName": "iluvatar.ai/MR-V100-vgpu",
    "resourceMemoryName": "iluvatar.ai/MR-V100.vMem",
    "resourceCoreName": "iluvatar.ai/MR-V100.vCore",
    "registerAnnotation": "hami.io/node-MR-V100-register",
    "toAllocateAnnotation": "hami.io/MR-V100-devices-to-allocate",
    "allocatedAnnotation": "hami.io/MR-V100-devices-allocated",
    "memoryFactor": 128,
}


def words(settings):
    return [vendor.type_name for vendor in settings.devices.vendors]


def test_one_warning_names_what_is_not_supported():
    [warning] = settings_with().warnings
    assert warning.endswith(": awsneuron, enflame.resourceNameDRSGCU, kunlun, metax.resourceVCountName")


def test_resources_are_renamed():
    hami = {
        "enflame": {"resourceNameGCU": "example.com/gcu"},
        "amd": {"resourceMemoryName": "example.com/mem"},
    }
    amd, enflame = settings_with(hami).devices.vendors[2:]
    assert amd.resources == ("amd.com/gpu", "example.com/mem", "amd.com/gpucores")
    assert enflame.resources == ("example.com/gcu",)


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        (
            {"vnpus": [{"commonWord": "Ascend310P"}]},
            "memoryAllocatable: Field required; so vnpus is not used",
        ),
        ({"vnpus": [chip("a b", 1, {})]}, "commonWord.*so vnpus is not used"),
        ({"vnpus": "yes"}, "so vnpus is not used"),
        ({"iluvatars": {"a": 1}}, "so iluvatars is not used"),
        ({"amd": ["amd.com/gpu"]}, "so amd is not used"),
        ({"biren": {"resourceCountName": "gpu"}}, "resourceCountName.*so biren is not used"),
        (
            {"biren": {"resourceCountName": "nvidia.com/gpu"}},
            "Biren is not used, as another has nvidia.com/gpu",
        ),
        (
            {"nvidia": {"knownMigGeometries": [{"models": ["A100"], "allowedGeometries": A100_LAYOUTS * 5}]}},
            "A100: a model may have at most 19 layouts; so nvidia.knownMigGeometries is not used",
        ),
    ],
)
def test_a_mistake_about_a_further_vendor_only_leaves_it_out(section, cause):
    settings = settings_with(section)
    assert words(settings) == ["NVIDIA", "DCU"]
    [warning] = settings.warnings
    assert re.search(cause, warning, re.DOTALL)


def test_a_vendor_that_our_file_declares_stays_as_it_is_declared():
    settings = settings_with(ALL_VENDORS, {"vendors": {"iluvatar": DECLARED}})
    [vendor] = [each for each in settings.devices.vendors if each.type_name == "MR-V100"]
    assert (vendor.memory_factor, vendor.routes_whole_cards) == (128, True)


def test_dra_mode_has_none_of_them():
    assert words(settings_with(config={"mode": "dra"})) == ["NVIDIA", "DCU"]


def test_only_a_count_resource_can_be_routed():
    with pytest.raises(ConfigError, match=r"routeWholeCards: amd.com/gpumem is not one of nvidia.com/gpu, "):
        settings_with(config={"routeWholeCards": ["amd.com/gpumem"]})
