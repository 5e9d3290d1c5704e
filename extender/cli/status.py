"""`vgpu-extender status`."""

from typing import Annotated

import orjson
import typer

from extender.cli.inspecting import settings_of, with_client
from extender.cli.options import Config, HamiConfig, Kubeconfig, KueueConfig
from extender.config.settings import ConfigPaths
from extender.kube.client import Client
from extender.values.objects import Json


def status(
    as_json: Annotated[bool, typer.Option("--json", help="Print everything, as JSON.")] = False,
    kubeconfig: Kubeconfig = None,
    config: Config = None,
    hami_config: HamiConfig = None,
    kueue_config: KueueConfig = None,
) -> None:
    """Show every card with its slices, and every queue with its usage and waiting work."""
    from rich.console import Console

    from extender.inspection.bars import status_lines
    from extender.inspection.listed_cluster import list_cluster
    from extender.inspection.status import status_of

    async def look(client: Client) -> Json:
        settings = await settings_of(client, ConfigPaths(config, hami_config, kueue_config))
        return status_of(await list_cluster(client, settings))

    found = with_client(kubeconfig, look)
    if as_json:
        typer.echo(orjson.dumps(found, option=orjson.OPT_INDENT_2))
        return
    console = Console(soft_wrap=True)
    for line in status_lines(found):
        console.print(line)
