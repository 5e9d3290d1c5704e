"""Writes the chart's generated files from the code behind `vgpu-extender manifests`. Run `make chart`.

Settings that change the manifests' structure give one variant for each combination. Those that only change
names become placeholders, which templates/_generated.tpl fills in. Equal parts are written once, as aliases.
"""

import json
import re
from dataclasses import replace
from itertools import compress, product
from pathlib import Path
from typing import Any

import yaml

from extender.config.settings import ConfigFile, ConfigPaths, Settings, load_settings
from extender.config.vendors import VendorSection, default_vendors
from extender.manifests.cluster import cluster_manifests
from extender.manifests.registration import WebhookTarget
from extender.manifests.scheduler import scheduler_configuration
from extender.queueing.settings import FRAMEWORKS

CHART = Path(__file__).parent
SWITCHES = ("queueing", "dra", "everyPod", "requireQueueName")
NAMESPACE = "@namespace@"
URL = "@url@"


def files() -> dict[Path, str]:
    defaults = replace(load_settings(ConfigPaths()), scheduler_name="@schedulerName@")
    variants, crds = {}, []
    for switches in product((True, False), repeat=len(SWITCHES)):
        queueing, dra, every_pod, required = switches
        rules = replace(defaults.queueing, enabled=queueing, require_queue_name=required)
        settings = replace(defaults, queueing=rules, dra=dra, route_cpu_pods=every_pod)
        objects = _with_placeholders(cluster_manifests(settings, WebhookTarget(NAMESPACE, URL)), settings)
        crds = crds or [each for each in objects if each["kind"] == "CustomResourceDefinition"]
        scheduler = scheduler_configuration(settings, "http://127.0.0.1:8080")
        ours = scheduler["extenders"][0]
        ours["managedResources"] = [
            each for each in ours["managedResources"] if each["name"] not in settings.devices.resources
        ]
        name = " ".join(["with", *compress(SWITCHES, switches)])
        variants[name] = {"cluster": [each for each in objects if each not in crds], "scheduler": scheduler}
    return {
        CHART / "generated/crds.yaml": _dump({"cluster": crds}),
        CHART / "generated/variants.yaml": _dump(variants),
        CHART / "generated/defaults.yaml": _dump(_defaults(defaults)),
        CHART / "values.schema.json": _schema(),
    }


def _with_placeholders(value: Any, settings: Settings) -> Any:
    if value == sorted([NAMESPACE, "kube-system"]):
        return "@systemNamespaces@"
    if isinstance(value, list):
        return [_with_placeholders(each, settings) for each in value]
    if isinstance(value, dict):
        if str(value.get("url")).startswith(URL):
            return f"@clientConfig {value['url'].removeprefix(URL)}@"
        return {key: _with_placeholders(each, settings) for key, each in value.items()}
    if isinstance(value, str):
        value = value.replace(json.dumps(sorted(settings.devices.resources)), "@resources@")
        return value.replace(json.dumps([f"system:serviceaccount:{NAMESPACE}:vgpu-extender"]), "@trusted@")
    return value


def _defaults(settings: Settings) -> dict[str, Any]:
    aliases = {name: field.alias for name, field in VendorSection.model_fields.items()}
    names = [name for name, alias in aliases.items() if re.fullmatch("resource.*Name", alias or "")]
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    return {
        **{name: values[name] for name in ("podSecurityContext", "containerSecurityContext")},
        "schedulerName": ConfigFile().scheduler_name,
        "frameworks": sorted(FRAMEWORKS),
        "unsupportedResources": sorted(settings.devices.unsupported_resources),
        "vendors": {
            key: {aliases[name]: getattr(vendor, name) for name in names}
            for key, vendor in default_vendors().items()
        },
    }


def _schema() -> str:
    """The rest of the file is written by hand."""
    schema = json.loads((CHART / "values.schema.json").read_text())
    config = ConfigFile.model_json_schema()
    definitions = config.pop("$defs")

    def bare(value: Any) -> Any:
        if isinstance(value, list):
            return [bare(each) for each in value]
        if not isinstance(value, dict):
            return value
        if "$ref" in value:
            return bare(definitions[value["$ref"].rpartition("/")[2]])
        return {
            key: bare(each) for key, each in value.items() if key not in ("title", "description", "default")
        }

    schema["properties"]["config"] = bare(config)

    def member(key: str, value: Any) -> str:
        if key not in ("definitions", "properties"):
            return f'  "{key}": {json.dumps(value)}'
        lines = ",\n".join(f'    "{name}": {json.dumps(each)}' for name, each in value.items())
        return f'  "{key}": {{\n{lines}\n  }}'

    return "{\n" + ",\n".join(member(*each) for each in schema.items()) + "\n}\n"


def _dump(content: dict[str, Any]) -> str:
    seen: dict[str, Any] = {}

    def shared(value: Any) -> Any:
        if isinstance(value, dict):
            value = {key: shared(each) for key, each in value.items()}
        elif isinstance(value, list):
            value = [shared(each) for each in value]
        return seen.setdefault(json.dumps(value), value)

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return len(json.dumps(data)) < 40

    text = yaml.dump(shared(content), Dumper=Dumper, default_flow_style=True, sort_keys=False, width=1000)
    return "# Written by generate.py. Do not edit: run `make chart`.\n" + re.sub(r"\n +", "\n ", text)


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
