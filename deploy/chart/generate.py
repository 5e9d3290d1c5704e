"""Writes the chart's generated files from the code behind `vgpu-extender manifests`. Run `make chart`.

Each piece of the manifests is written once for every way through its branches, with a placeholder for each
list of names. templates/_generated.tpl picks the variants that apply, and fills their placeholders in.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel
from pydantic.alias_generators import to_camel

from extender.config import hami_file
from extender.config.pool import HAMI_PROFILE, POOL_PROFILE
from extender.config.settings import ConfigFile
from extender.config.vendors import REQUIRED_FIELDS, HamiKeys, VendorSection, default_vendors
from extender.devices.keys import BIND_PHASE
from extender.devices.settings import DeviceSettings
from extender.devices.vendors.ascend import Ascend, ascend
from extender.devices.vendors.protocol import Vendor
from extender.devices.vendors.table import iluvatar
from extender.jobs.framework.custom_kind import CustomKind
from extender.jobs.framework.kind import Kind
from extender.jobs.framework.registry import KINDS, all_used_by
from extender.jobs.framework.scope import POD
from extender.manifests import kind_terms
from extender.manifests.cluster import PIECES, Piece, Section
from extender.manifests.inputs import Inputs
from extender.manifests.registration import WebhookTarget
from extender.manifests.roles import tenant_role
from extender.manifests.scheduler import scheduler_configuration_from
from extender.queueing.kind_rows import KindRow, PodSetSource
from extender.sync.pods import allocation_keys
from extender.values.objects import Json

CHART = Path(__file__).parent
# What our configuration file calls the fields of a `Vendor`.
VENDOR_KEYS = {name: field.alias or name for name, field in VendorSection.model_fields.items()}


class PlaceholderTarget(WebhookTarget):
    def client_config(self, path: str) -> Json:
        return {"@clientConfig@": path}


class UndecidedError(Exception):
    """A piece has asked for the position of this switch, and none has been chosen yet."""


class Positions(dict[str, bool]):
    """The positions that have been chosen for some switches. It stands for the set of those that are on."""

    def __contains__(self, switch: object) -> bool:
        if (position := self.get(str(switch))) is None:
            raise UndecidedError(switch)
        return position


def files() -> dict[Path, str]:
    sections: dict[str, list[Json]] = {section.value: [] for section in Section}
    for piece in PIECES:
        sections[piece.section] += _variants(piece, {})
    crds = {Section.CRDS.value: sections.pop(Section.CRDS)}
    scheduler = scheduler_configuration_from(_placeholders({}), "http://127.0.0.1:8080")
    return {
        CHART / "generated/crds.yaml": _dump(crds),
        CHART / "generated/admission.yaml": _dump(sections),
        CHART / "generated/scheduler.yaml": _dump(scheduler),
        CHART / "generated/defaults.yaml": _dump(_defaults()),
        CHART / "generated/kinds.yaml": _dump(_kinds()),
        CHART / "generated/further-vendors.yaml": _dump(_further_sections()),
        CHART / "generated/tenant-role.yaml": _dump(tenant_role()),
        CHART / "values.schema.json": _schema(),
    }


def _variants(piece: Piece, positions: dict[str, bool]) -> Iterator[Json]:
    """Build the piece with these positions. If it asks for another switch, try that one both ways."""
    try:
        items = piece.build(_placeholders(positions))
    except UndecidedError as switch:
        for position in (True, False):
            yield from _variants(piece, positions | {str(switch): position})
    else:
        if items:
            yield {"when": positions, "items": items}


def _placeholders(positions: dict[str, bool]) -> Inputs:
    lists: dict[str, Any] = {
        field.name: [f"@{to_camel(field.name)}@"]
        for field in fields(Inputs)
        if field.name not in ("target", "switches")
    }
    return Inputs(PlaceholderTarget("@namespace@"), Positions(positions), **lists)


def _defaults() -> Json:
    """Collect what the templates need to know in order to read the values."""
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    no_vendors = DeviceSettings(vendors=())
    return {
        **{name: values[name] for name in ("podSecurityContext", "containerSecurityContext")},
        "hamiProfile": HAMI_PROFILE,
        "poolProfile": POOL_PROFILE,
        "otherVendorsResources": sorted(no_vendors.unsupported_resources),
        "fixedAnnotations": [key for key in allocation_keys(no_vendors) if key != BIND_PHASE],
        "reportedAnnotations": [BIND_PHASE],
        "requiredVendorKeys": [VENDOR_KEYS[field] for field in REQUIRED_FIELDS],
        "hamiVendorKeys": [VENDOR_KEYS[field] for field in HamiKeys.model_fields],
        "vendors": {name: _describe_vendor(vendor) for name, vendor in default_vendors().items()},
    }


def _further_sections() -> Json:
    """Describe the further sections of HAMi's file: the vendor of each entry, and what a valid entry is."""

    def section(vendor: Vendor, count_key: str, model: type[BaseModel]) -> Json:
        description = {key: value for key, value in _describe_vendor(vendor).items() if value}
        return {"vendor": description, "countKey": count_key, "schema": _bare_schema(model)}

    # The schemas are those of the very models that read the file, so that both leave out the same sections.
    sections = {
        "iluvatars": section(iluvatar("@word@"), "resourceCountName", hami_file.Iluvatars),
        "vnpus": section(ascend("@word@", Ascend()), "resourceName", hami_file.Vnpus),
    }
    for name, (vendor, count_key) in hami_file.NAMED_SECTIONS.items():
        sections[name] = section(vendor, count_key, hami_file.ResourceNames)
        properties = sections[name]["schema"]["properties"]
        properties[count_key] = properties.pop("resourceCountName")
    return sections


def _describe_vendor(vendor: Vendor) -> Json:
    return {key: getattr(vendor, field) for field, key in VENDOR_KEYS.items()} | {
        "handoverAnnotations": [*vendor.handover_annotations],
        "consumesAllocated": vendor.consumes_allocated,
        "isUnrouted": not vendor.routes_whole_cards,
        "pluginChoosesCards": vendor.plugin_chooses_cards,
    }


def _kinds() -> Json:
    """Describe every built-in kind, and a declared one with a placeholder for each thing that it declares."""
    every = dict.fromkeys(each for kind in KINDS for each in (kind, *all_used_by(kind)))
    row = KindRow(
        "@group@./@version@", "@kind@", "@plural@", ("@suspend@",), (PodSetSource(("@template@",)),)
    )
    declared = json.dumps(_describe(CustomKind(row).kind)).replace("@group@.", "@group@")
    return {"builtIn": {_identity(kind): _describe(kind) for kind in every}, "declared": json.loads(declared)}


def _identity(kind: Kind) -> str:
    return f"{kind.api_version} {kind.kind}"


def _describe(kind: Kind) -> Json:
    description = {
        "framework": kind.framework,
        "kind": kind.kind,
        "isPod": kind.kind == POD,
        "isCustom": kind.is_custom,
        "gatesItsPods": kind.gates_pods,
        "coversChildren": kind.covers_children,
        "uses": [_identity(each) for each in all_used_by(kind)],
        "rbac": kind_terms.rbac_rules(kind),
        "retentionRbac": kind_terms.retention_rules(kind),
    }
    if kind.is_custom:
        description["identity"] = kind_terms.identity(kind) if kind.load else None
        description["rules"] = [kind_terms.rule_for(kind, each) for each in ("CREATE", "UPDATE")]
    if kind.is_custom and kind_terms.has_templates(kind):
        description["waits"] = kind_terms.waits_term(kind)
        description["templates"] = kind_terms.templates_term(kind)
    return description


def _bare_schema(model: type[BaseModel]) -> Json:
    """Write a model's JSON schema without references, and without what only documents it."""
    schema = model.model_json_schema()
    definitions = schema.pop("$defs", {})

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

    return dict(bare(schema))


def _schema() -> str:
    """Put our configuration's schema into that of the values. The rest of the file is written by hand."""
    schema = json.loads((CHART / "values.schema.json").read_text())
    schema["properties"]["config"] = _bare_schema(ConfigFile)

    def member(key: str, value: Any) -> str:
        if key not in ("definitions", "properties"):
            return f'  "{key}": {json.dumps(value)}'
        lines = ",\n".join(f'    "{name}": {json.dumps(each)}' for name, each in value.items())
        return f'  "{key}": {{\n{lines}\n  }}'

    return "{\n" + ",\n".join(member(*each) for each in schema.items()) + "\n}\n"


def _dump(content: Json) -> str:
    """Write compact YAML, in which equal parts appear once and are then referred to by aliases."""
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
