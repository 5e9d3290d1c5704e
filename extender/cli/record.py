"""`vgpu-extender record`."""

import asyncio
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from extender.cli.options import Config, HamiConfig, Kubeconfig, exiting_on, settings_from
from extender.config.settings import ConfigPaths
from extender.devices.settings import DeviceSettings
from extender.kube.client import connect
from extender.kube.credentials import CredentialsError
from extender.kube.errors import ApiError
from extender.kube.informers import Informers
from extender.kube.resources import NODES, PODS
from extender.replay.recording import TraceWriter
from extender.values.objects import Json, Key, key_of


def record(
    output: Annotated[Path, typer.Argument(help="The trace file to create.")],
    seconds: Annotated[
        float | None, typer.Option(min=0, help="Stop after this long, not at Ctrl-C. 0 takes a snapshot.")
    ] = None,
    kubeconfig: Kubeconfig = None,
    config: Config = None,
    hami_config: HamiConfig = None,
) -> None:
    """Write a cluster's nodes and pods to a trace for `replay`. It only reads from the cluster."""
    if output.exists():
        raise typer.BadParameter(f"{output} exists already")
    devices = settings_from(ConfigPaths(config, hami_config)).devices
    with exiting_on(CredentialsError, ApiError, OSError):
        asyncio.run(_record(output, seconds, kubeconfig, devices))


async def _record(
    output: Path, seconds: float | None, kubeconfig: Path | None, devices: DeviceSettings
) -> None:
    async with connect(kubeconfig) as client:
        began = time.time()
        informers = Informers(client)
        lines: list[bytes] = []
        writer = TraceWriter(lines.append, devices, began)
        await _take_stock(informers, writer, began)
        with output.open("xb") as stream:

            def save() -> None:
                stream.writelines(lines)
                lines.clear()
                stream.flush()

            save()
            if seconds != 0:
                await _follow(informers, seconds, save)
    typer.echo(f"Wrote {writer.node_count} nodes and {writer.pod_count} pods to {output}.", err=True)


async def _take_stock(informers: Informers, writer: TraceWriter, began: float) -> None:
    """Write what is there already, running pods first and oldest first, as the cluster met them."""
    found: list[Json] | None = []

    def on_pod(key: Key, obj: Json | None) -> None:
        if found is None:
            writer.pod(str(key), obj, time.time())
        elif obj is not None:
            found.append(obj)

    informers.of(NODES).subscribe(lambda key, obj: writer.node(key.name, obj))
    informers.of(PODS).subscribe(on_pod)
    await informers.relist()
    pods, found = found or [], None
    for obj in sorted(
        pods, key=lambda obj: (not obj["spec"].get("nodeName"), obj["metadata"]["creationTimestamp"])
    ):
        writer.pod(str(key_of(obj)), obj, began)


async def _follow(informers: Informers, seconds: float | None, save: Callable[[], None]) -> None:
    """Watch until the time is up, saving as it goes.

    The file is written here and not by subscribers, so that a full disk ends the command.
    """
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, stop.set)
    if seconds is not None:
        loop.call_later(seconds, stop.set)
    typer.echo("Recording. Ctrl-C stops.", err=True)
    watching = asyncio.create_task(informers.run(), name="watch")
    try:
        while not stop.is_set() and not watching.done():
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), 0.5)
            save()
    finally:
        watching.cancel()
        with suppress(asyncio.CancelledError):
            await watching
