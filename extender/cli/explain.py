"""`vgpu-extender explain`."""

from typing import Annotated

import typer

from extender.cli.inspecting import print_rows, settings_of, with_client
from extender.cli.options import Config, HamiConfig, Kubeconfig, KueueConfig
from extender.config.settings import ConfigPaths
from extender.kube.client import Client
from extender.values.objects import Key


def explain(
    name: Annotated[str, typer.Argument(metavar="NAMESPACE/NAME", help="A job, a pod or a Workload.")],
    kubeconfig: Kubeconfig = None,
    config: Config = None,
    hami_config: HamiConfig = None,
    kueue_config: KueueConfig = None,
) -> None:
    """Say why a pod or a job waits, and what would have to finish."""
    from extender.inspection import explain as explaining

    parts = name.split("/")
    if len(parts) != 2 or not all(parts):
        raise typer.BadParameter(f"expected NAMESPACE/NAME, not {name!r}")

    async def look(client: Client) -> list[tuple[str, str]]:
        settings = await settings_of(client, ConfigPaths(config, hami_config, kueue_config))
        return [*await explaining.explain(client, settings, Key(*parts))]

    print_rows(with_client(kubeconfig, look))
