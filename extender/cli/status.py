"""`vgpu-extender status`."""

from typing import Annotated, Any

import typer

from extender.answers.filters import Filters
from extender.answers.wording import printable
from extender.cli.inspecting import print_json, settings_of, with_client
from extender.cli.options import Config, HamiConfig, Kubeconfig, KueueConfig
from extender.config.settings import ConfigPaths
from extender.kube.client import Client
from extender.kube.credentials import current_namespace
from extender.values.objects import Json


def status(
    node: Annotated[str, typer.Option(help="Show this node's cards and slices.", show_default=False)] = "",
    queue: Annotated[
        str, typer.Option(help="Show this ClusterQueue, cohort or LocalQueue.", show_default=False)
    ] = "",
    model: Annotated[
        str, typer.Option(help="Show the cards with this in their name.", show_default=False)
    ] = "",
    namespace: Annotated[
        str,
        typer.Option("--namespace", "-n", help="Show this namespace's queues and work.", show_default=False),
    ] = "",
    everything: Annotated[bool, typer.Option("--all", help="Show every queue, card and slice.")] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print all that the filters leave, as JSON.")
    ] = False,
    kubeconfig: Kubeconfig = None,
    config: Config = None,
    hami_config: HamiConfig = None,
    kueue_config: KueueConfig = None,
) -> None:
    """Show the cards, the queues and whatever is wrong, on one screen. A filter opens the detail."""
    from rich.console import Console

    from extender.inspection.bars import detail_lines
    from extender.inspection.sources import open_source
    from extender.inspection.status_screen import glance

    filters = Filters(node, queue, model, namespace)

    async def look(client: Client) -> Json:
        settings = await settings_of(client, ConfigPaths(config, hami_config, kueue_config))
        source = await open_source(client, settings, current_namespace(kubeconfig))
        return await source.status(filters)

    found = with_client(kubeconfig, look)
    if as_json:
        print_json(found)
        return
    console, found = Console(), _printable(found)
    in_detail = everything or any(filters)
    for part in glance(found, console.width, None if in_detail else console.height):
        console.print(part)
    with_queues = everything or bool(queue or namespace)
    for line in detail_lines(found, console.width, with_queues=with_queues) if in_detail else ():
        console.print(line, soft_wrap=not console.is_terminal)


def _printable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _printable(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_printable(each) for each in value]
    return printable(value) if isinstance(value, str) else value
