"""`vgpu-extender moves`."""

from typing import Annotated

import typer

from extender.cli.inspecting import print_json, settings_of, with_client
from extender.cli.options import Config, HamiConfig, Kubeconfig, KueueConfig
from extender.config.settings import ConfigPaths
from extender.kube.client import Client
from extender.values.objects import Json


def moves(
    as_json: Annotated[bool, typer.Option("--json", help="Print the moves as JSON.")] = False,
    kubeconfig: Kubeconfig = None,
    config: Config = None,
    hami_config: HamiConfig = None,
    kueue_config: KueueConfig = None,
) -> None:
    """List the moves of running pods that would let waiting work start. It is a dry run: nothing moves."""
    from extender.inspection.moves import moves_that_would_help

    async def look(client: Client) -> list[Json]:
        settings = await settings_of(client, ConfigPaths(config, hami_config, kueue_config))
        return await moves_that_would_help(client, settings)

    plans = with_client(kubeconfig, look)
    if as_json:
        print_json(plans)
        return
    if not plans:
        typer.echo("No move would let waiting work start.")
    for plan in plans:
        typer.echo(f"{plan['kind']} {plan['name']} would start after these moves:")
        for move in plan["moves"]:
            typer.echo(f"  pod {move['pod']} from node {move['from']} to node {move['to']}")
