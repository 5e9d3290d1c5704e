"""The settings by which a cluster is judged: the installed ones, if they can be read."""

import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from extender.config.files import ConfigError
from extender.config.kueue import Unused, unused_settings
from extender.config.settings import ConfigPaths, Settings, load_settings
from extender.kube.client import Client
from extender.kube.errors import ForbiddenError, NotFoundError
from extender.kube.resources import CONFIG_MAPS, MUTATING_WEBHOOKS
from extender.sync.peers import PEER_NAMESPACES
from extender.values.objects import Json, Key, key_of
from extender.webhooks.ca_bundle import REGISTRATION

# By the fields of `ConfigPaths`. The chart's ConfigMap has all three, and the last two are also the peers'.
_FILE_KEYS = {
    "config": "config.yaml",
    "hami": "device-config.yaml",
    "kueue": "controller_manager_config.yaml",
}
_PEER_CONFIG_MAPS = {"hami": "hami-scheduler-device", "kueue": "kueue-manager-config"}  # as their charts say


class Configuration(NamedTuple):
    settings: Settings
    source: str
    installed: Json | None  # the chart's ConfigMap
    unused: list[Unused]  # in Kueue's file


async def find_configuration(client: Client, paths: ConfigPaths) -> Configuration:
    """Read the installed settings, or else the files."""
    return _installed_or_given(await _find_installed(client, "kube-system"), paths)


async def find_doctors_configuration(
    client: Client, paths: ConfigPaths, namespace: str, *, plan: bool
) -> Configuration:
    """Read the installed settings, unless there are none or the files are a plan.

    A file that is left out is then the installed one, or else HAMi's or Kueue's own.
    """
    installed = await _find_installed(client, namespace)
    if installed is not None and not plan:
        return _installed_or_given(installed, paths)
    config_maps = {}
    for field, file_key in _FILE_KEYS.items():
        if getattr(paths, field):
            continue
        if installed is not None and (installed.get("data") or {}).get(file_key):
            config_maps[field] = installed
        elif (name := _PEER_CONFIG_MAPS.get(field)) and (
            found := await _find_config_map(client, name, (namespace, *PEER_NAMESPACES))
        ):
            config_maps[field] = found
    source = _describe(paths)
    if names := dict.fromkeys(f"ConfigMap {key_of(obj)}" for obj in config_maps.values()):
        source += f", with {' and '.join(names)}"
    return _load(config_maps, paths, source, installed)


async def _find_installed(client: Client, namespace: str) -> Json | None:
    """Find the chart's ConfigMap, in the namespace that our webhooks name or else in `namespace`."""
    with suppress(ForbiddenError, NotFoundError, KeyError):
        registration = await client.get(MUTATING_WEBHOOKS, Key("", REGISTRATION))
        namespace = registration["webhooks"][0]["clientConfig"]["service"]["namespace"]
    return await _find_config_map(client, REGISTRATION, [namespace])


async def _find_config_map(client: Client, name: str, namespaces: Iterable[str]) -> Json | None:
    """Look for a ConfigMap in these namespaces only. Elsewhere a tenant could have made one of that name."""
    for namespace in dict.fromkeys(namespaces):
        with suppress(ForbiddenError):
            if found := await client.find(CONFIG_MAPS, Key(namespace, name)):
                return found
    return None


def _describe(paths: ConfigPaths) -> str:
    return "the defaults" if paths == ConfigPaths() else "the flags"


def _installed_or_given(installed: Json | None, paths: ConfigPaths) -> Configuration:
    if installed is None:
        return _load({}, paths, _describe(paths), None)
    source = f"ConfigMap {key_of(installed)}{'' if paths == ConfigPaths() else ', in place of the flags'}"
    return _load(dict.fromkeys(_FILE_KEYS, installed), ConfigPaths(), source, installed)


def _load(
    config_maps: Mapping[str, Json], paths: ConfigPaths, source: str, installed: Json | None
) -> Configuration:
    """Load settings from ConfigMaps, each in place of the field of `paths` that it is keyed by."""
    origins = {}
    with tempfile.TemporaryDirectory() as folder:
        for field, obj in config_maps.items():
            if text := (obj.get("data") or {}).get(name := _FILE_KEYS[field]):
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
        unused = unused_settings(paths.kueue) if paths.kueue else []
    return Configuration(
        settings, source, installed, [Unused(key, with_origins(message)) for key, message in unused]
    )
