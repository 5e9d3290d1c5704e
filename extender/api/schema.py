"""From a model to the structural schema that a CRD carries.

The API server does all the checking, so a constraint counts only if it reaches the schema.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, GetJsonSchemaHandler
from pydantic.alias_generators import to_camel
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import CoreSchema, core_schema

from extender.values.objects import Json

_RULES = "x-kubernetes-validations"


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", use_attribute_docstrings=True, defer_build=True
    )


class OpenModel(Model):
    """Keeps the fields that it does not name."""

    model_config = ConfigDict(extra="allow")


@dataclass(frozen=True, eq=False)
class Keywords:
    """Inside `Annotated`: schema keywords for which pydantic has no word."""

    keywords: Json

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> Json:
        return _merge(handler(schema), self.keywords)


ATOMIC = Keywords({"x-kubernetes-map-type": "atomic"})
SET = Keywords({"x-kubernetes-list-type": "set"})
IMMUTABLE = Keywords({_RULES: [{"rule": "self == oldSelf", "message": "field is immutable"}]})


def keyed_by(*keys: str) -> Keywords:
    """Mark a list whose items are unique in, and merged by, these fields."""
    return Keywords({"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [*keys]})


def check(rule: str, message: str, field: str = "") -> Keywords:
    """Make a CEL rule. A failure is reported on `field`, a path below the value that is checked."""
    return Keywords({_RULES: [{"rule": rule, "message": message} | ({"fieldPath": field} if field else {})]})


def later_check(rule_for: Callable[[str], str], message: str, field: str = "") -> Keywords:
    """Make a CEL rule that spares a value which was stored before the rule existed, and already breaks it.

    The API server's own ratcheting spares only values that are unchanged.
    `rule_for` writes the rule for the value that an expression names.
    """
    was_broken = f"oldSelf.hasValue() && !({rule_for('oldSelf.value()')})"
    (rule,) = check(f"({rule_for('self')}) || {was_broken}", message, field).keywords[_RULES]
    return Keywords({_RULES: [rule | {"optionalOldSelf": True}]})


def checks(*rules: Keywords) -> ConfigDict:
    """Make the `model_config` of a model whose rules span several fields."""
    return ConfigDict(json_schema_extra={_RULES: [rule for each in rules for rule in each.keywords[_RULES]]})


def structural_schema(model: type[Model]) -> Json:
    schema = model.model_json_schema(schema_generator=_NoNulls)
    return _structural(schema, schema.pop("$defs", {}))


class _NoNulls(GenerateJsonSchema):
    """To Kubernetes an optional field is absent, never null."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> Json:
        return self.generate_inner(schema["schema"])


def _merge(base: Json, more: Json) -> Json:
    rules = base.get(_RULES, []) + more.get(_RULES, [])
    return base | more | ({_RULES: rules} if rules else {})


def _structural(schema: Json, definitions: Json) -> Json:
    if reference := schema.get("$ref"):
        schema = _merge(definitions[reference.rpartition("/")[2]], schema)
    result: Json = {}
    for keyword, value in schema.items():
        result |= _translate(keyword, value, definitions)
    return result


def _translate(keyword: str, value: Any, definitions: Json) -> Json:
    match keyword, value:
        case ("$ref" | "title", _) | ("default", None) | ("additionalProperties", False):
            return {}
        case "properties", _ if not value:  # The API server would drop it, which Argo CD takes for a change.
            return {}
        case "additionalProperties", True:
            return {"x-kubernetes-preserve-unknown-fields": True}
        case "default", dict():
            return {"default": {}}  # The API server then fills in each field's own default.
        case "properties", _:
            return {keyword: {name: _structural(child, definitions) for name, child in value.items()}}
        case "items" | "additionalProperties", _:
            return {keyword: _structural(value, definitions)}
        case "description", _:
            return {keyword: " ".join(value.split())}
    return {keyword: value}
