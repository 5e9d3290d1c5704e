"""Reading a YAML file into a model, with errors that name the file, the key and what is allowed."""

from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from extender.values.objects import Json

M = TypeVar("M", bound=BaseModel)

_MAX_FILE_BYTES = 16 * 2**20
# PyYAML lets the last two through, for an impossible date and for deep nesting.
_YAML_ERRORS = (yaml.YAMLError, ValueError, RecursionError)


class ConfigError(Exception):
    """A mistake in a file that the user gave us. The message is ready to print."""


class _UniqueKeys(yaml.SafeLoader):
    """YAML lets a repeated key win silently, which would hide half of a section."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value} is repeated", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_documents(path: Path, most_bytes: int = _MAX_FILE_BYTES) -> list[Any]:
    """Read the documents of a YAML file. A large one is refused unread, since PyYAML is slow."""
    try:
        if path.stat().st_size > most_bytes:
            raise ConfigError(f"{path}: the file may have at most {most_bytes // 2**20} MiB")
        with path.open("rb") as stream:
            return [document for document in yaml.load_all(stream, _UniqueKeys) if document is not None]
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from error
    except _YAML_ERRORS as error:
        raise ConfigError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from error


def read_mapping(path: Path, most_bytes: int = _MAX_FILE_BYTES) -> Json:
    match read_documents(path, most_bytes):
        case []:
            return {}
        case [dict() as mapping]:
            return mapping
    raise ConfigError(f"{path}: expected one YAML mapping of keys to values")


def unwrap_config_map(content: Json, key: str, path: Path) -> Json:
    """HAMi's and Kueue's files live in ConfigMaps, so those are accepted in their place."""
    if content.get("kind") != "ConfigMap":
        return content
    data = content.get("data")
    text = data.get(key) if isinstance(data, dict) else None
    try:
        inner = yaml.load(text, _UniqueKeys) if isinstance(text, str) else None
    except _YAML_ERRORS as error:
        raise ConfigError(f"{path}: data.{key}: not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(inner, dict):
        raise ConfigError(f"{path}: data.{key}: expected the text of the configuration file")
    return inner


def validate(model: type[M], content: object, path: Path) -> M:
    try:
        return model.model_validate(content)
    except ValidationError as error:
        raise ConfigError(
            "\n".join(f"{path}: {_describe(model, item)}" for item in error.errors())
        ) from error


def _describe(model: type[BaseModel], error: ErrorDetails) -> str:
    key = ".".join(str(part) for part in error["loc"])
    if error["type"] == "extra_forbidden":
        return f"{key}: unknown key; allowed here: {', '.join(_keys_at(model, error['loc'][:-1]))}"
    message = error["msg"].removeprefix("Value error, ")
    got = "" if isinstance(error["input"], dict | list) else f" (got {error['input']!r:.60})"
    return f"{key}: {message}{got}" if key else message


def _keys_at(model: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    for part in location:
        for name, field in model.model_fields.items():
            if part == (field.alias or name):
                model = _model_in(field.annotation) or model
                break
    return [field.alias or name for name, field in model.model_fields.items()]


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
