"""`vgpu-extender dashboard`."""

import asyncio
import signal
from functools import partial
from typing import Annotated

import typer

from extender.answers.filters import Filters
from extender.cli.inspecting import settings_of, with_client
from extender.cli.options import Config, HamiConfig, Kubeconfig, KueueConfig, exiting_on
from extender.config.settings import ConfigPaths
from extender.kube.client import Client
from extender.kube.credentials import current_namespace


def dashboard(
    listen: Annotated[str, typer.Option(help="HOST:PORT for the page, on loopback.")] = "127.0.0.1:8090",
    namespace: Annotated[
        str,
        typer.Option("--namespace", "-n", help="Show only this namespace's work.", show_default=False),
    ] = "",
    kubeconfig: Kubeconfig = None,
    config: Config = None,
    hami_config: HamiConfig = None,
    kueue_config: KueueConfig = None,
) -> None:
    """Serve a live, read-only page of the cards, the queues and the waiting work, until Ctrl-C."""
    # Imported late, so that other commands start quickly.
    from extender.dashboard.app import dashboard_app
    from extender.dashboard.snapshots import snapshots_of
    from extender.inspection.explain import explain
    from extender.inspection.sources import watching
    from extender.server.gc_tuning import keep_pauses_short
    from extender.server.listeners import StartError, listening, parse_address

    async def serve(client: Client) -> None:
        keep_pauses_short()  # Otherwise each rebuild makes the collector walk the whole cluster.
        settings = await settings_of(client, ConfigPaths(config, hami_config, kueue_config))
        async with (
            watching(client, settings, namespace or current_namespace(kubeconfig)) as source,
            snapshots_of(source, Filters(namespace=namespace)) as snapshots,
            listening(dashboard_app(snapshots, partial(explain, client, settings, source=source)), address),
        ):
            stopped = asyncio.Event()
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, stopped.set)
            host = f"[{address.host}]" if ":" in address.host else address.host
            typer.echo(f"The dashboard is at http://{host}:{address.port}/ until you press Ctrl-C.")
            await stopped.wait()

    with exiting_on(StartError):
        address = parse_address(listen, "--listen")
        if not address.is_loopback:
            raise StartError(
                "--listen: the page has no login and shows what your kubeconfig may read, "
                f"so it must be a loopback address, not {address.host}"
            )
        with_client(kubeconfig, serve)
