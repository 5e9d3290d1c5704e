"""Our config file and HAMi's."""

import re
from pathlib import Path

import pytest
import yaml

from extender.config.files import ConfigError
from extender.config.settings import ConfigFile, ConfigPaths, QueueingSection, load_settings
from extender.config.vendors import VendorSection


@pytest.fixture
def load(tmp_path):
    def load_texts(**texts):
        for name, text in texts.items():
            (tmp_path / f"{name}.yaml").write_text(text)
        return load_settings(ConfigPaths(**{name: tmp_path / f"{name}.yaml" for name in texts}))

    return load_texts


@pytest.mark.parametrize("text", ["", "placement:\nvendors:"])
def test_an_empty_file_gives_the_defaults(load, text):
    assert load(config=text) == load()
    assert not load().pod_preemption


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("config", "mode: plugin", "mode: .*'device-plugin' or 'dra'.*got 'plugin'"),
        ("config", "podPremption: true", "podPremption: unknown key; allowed here: mode, podPreemption"),
        ("config", "pool: {namespaces: [a]}", "pool.nodeSelector: .*required"),
        ("config", "pool: {nodeSelector: {a: b}, namespaces: []}", "pool.namespaces: .*at least 1"),
        ("config", "{mode: dra, pool: {nodeSelector: {a: b}, namespaces: [a]}}", "pool: .*mode dra"),
        ("config", "podPremption:", "podPremption: unknown key"),
        ("config", "podPreemption: maybe", "podPreemption: .*boolean"),
        ("config", "placement: {nodePolicy: pack}", "placement.nodePolicy: .*'binpack' or 'spread'"),
        (
            "config",
            "placement: {weights: {x: 1}}",
            "placement.weights.x: unknown key; allowed here: stranding",
        ),
        ("config", "vendors: {nvidia: {defaultCores: 101}}", "vendors.nvidia.defaultCores: .*100"),
        ("config", "vendors: {nvidia: {cores: 1}}", "vendors.nvidia.cores: unknown key.*resourceCoreName"),
        ("config", "vendors: {nvida: {}}", "vendors.nvida: not one of nvidia, hygon.*resourceCountName"),
        (
            "config",
            "vendors: {hygon: {resourceCountName: nvidia.com/gpu}}",
            "hygon: nvidia.com/gpu is used twice",
        ),
        ("config", "mode: dra\nmode: dra", "not valid YAML: the key mode is repeated"),
        ("config", "mode: [", "not valid YAML"),
        ("config", "mode: 2026-13-45", "not valid YAML: month"),
        pytest.param("config", "mode: " + "[" * 600, "not valid YAML", id="deep"),
        ("config", "- mode", "expected one YAML mapping"),
        ("hami", "nvidia: {gpuCorePolicy: on-demand}", "nvidia.gpuCorePolicy: .*'force', 'disable'"),
        ("hami", "kind: ConfigMap", "data.device-config.yaml: expected"),
        (
            "hami",
            "{kind: ConfigMap, data: {device-config.yaml: 'a: 2026-13-45'}}",
            "data.device-config.yaml: not valid",
        ),
    ],
)
def test_a_mistake_names_the_file_the_key_and_what_is_allowed(load, file, text, message):
    with pytest.raises(ConfigError, match=f"{file}.yaml: {message}"):
        load(**{file: text})


def test_hamis_file_is_read_from_its_config_map_and_ours_wins(load):
    inner = {"nvidia": {"defaultMemory": 1000, "defaultCores": 10, "deviceSplitCount": 5}, "cambricon": {}}
    hami = yaml.safe_dump({"kind": "ConfigMap", "data": {"device-config.yaml": yaml.safe_dump(inner)}})
    settings = load(hami=hami, config="vendors: {nvidia: {defaultCores: 20}}")
    nvidia = settings.devices.vendors[0]
    assert (nvidia.default_memory_mib, nvidia.default_cores) == (1000, 20)
    [warning] = settings.warnings
    assert warning.endswith("not used: cambricon")


def test_every_key_is_documented():
    page = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
    keys = {
        f.alias for model in (ConfigFile, QueueingSection, VendorSection) for f in model.model_fields.values()
    }
    assert keys <= set(re.findall(r"[`.](\w+)`", page))
