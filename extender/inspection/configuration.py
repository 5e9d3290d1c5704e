"""The settings by which a cluster is judged: the installed ones, if they can be read."""

import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from extender.config.files import ConfigError
from extender.config.settings import ConfigPaths, Settings, load_settings
from extender.kube.client import Client
from extender.kube.errors import ForbiddenError, NotFoundError
from extender.kube.resources import CONFIG_MAPS, MUTATING_WEBHOOKS
from extender.values.objects import Json, Key, key_of
from extender.webhooks.ca_bundle import REGISTRATION

# The chart's ConfigMap has all three keys. The last two are also HAMi's and Kueue's own.
FILE_KEYS = {"config": "config.yaml", "hami": "device-config.yaml", "kueue": "controller_manager_config.yaml"}


class Configuration(NamedTuple):
    settings: Settings
    source: str
    installed: Json | None = None  # the chart's ConfigMap


async def find_config_map(client: Client, name: str, namespaces: Iterable[str]) -> Json | None:
    """Look for a ConfigMap in these namespaces only. Elsewhere a tenant could have made one of that name."""
    for namespace in dict.fromkeys(namespaces):
        with suppress(ForbiddenError):
            if found := await client.find(CONFIG_MAPS, Key(namespace, name)):
                return found
    return None


async def find_configuration(
    client: Client, paths: ConfigPaths, namespace: str = "kube-system"
) -> Configuration:
    """Read the installed settings, from the namespace that our webhooks name or else from `namespace`."""
    with suppress(ForbiddenError, NotFoundError, KeyError):
        registration = await client.get(MUTATING_WEBHOOKS, Key("", REGISTRATION))
        namespace = registration["webhooks"][0]["clientConfig"]["service"]["namespace"]
    installed = await find_config_map(client, REGISTRATION, [namespace])
    if installed is None:
        return Configuration(load_settings(paths), "the defaults" if paths == ConfigPaths() else "the flags")
    unused = "" if paths == ConfigPaths() else ", in place of the flags"
    settings = settings_in(dict.fromkeys(FILE_KEYS, installed), ConfigPaths())
    return Configuration(settings, f"ConfigMap {key_of(installed)}{unused}", installed)


def settings_in(config_maps: Mapping[str, Json], paths: ConfigPaths) -> Settings:
    """Load settings from ConfigMaps, each in place of the field of `paths` that it is keyed by."""
    origins = {}
    with tempfile.TemporaryDirectory() as folder:
        for field, obj in config_maps.items():
            if text := (obj.get("data") or {}).get(name := FILE_KEYS[field]):
                (path := Path(folder, name)).write_text(text)
                paths = replace(paths, **{field: path})
                origins[str(path)] = f"ConfigMap {key_of(obj)}, {name}"

        def with_origins(message: str) -> str:
            for path, origin in origins.items():
                message = message.replace(path, origin)
            return message

        try:
            settings = load_settings(paths)
        except ConfigError as error:
            raise ConfigError(with_origins(str(error))) from error
    return replace(settings, warnings=tuple(map(with_origins, settings.warnings)))
