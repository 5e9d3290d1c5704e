"""`vgpu-extender record`."""

import asyncio
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from extender.cli.options import Config, HamiConfig, Kubeconfig, exiting_on, settings_from
from extender.config.settings import ConfigPaths
from extender.devices.settings import DeviceSettings
from extender.jobs.framework.templates import is_gated
from extender.kube.client import Client, connect
from extender.kube.credentials import CredentialsError
from extender.kube.errors import ApiError, NotFoundError
from extender.kube.informers import Informers
from extender.kube.resources import NODES, PODS, WORKLOADS, Resource
from extender.replay.histories import created_at
from extender.replay.recording import TraceWriter
from extender.values.conditions import is_true
from extender.values.objects import Json, Key


def record(
    output: Annotated[Path, typer.Argument(help="The trace file to create.")],
    seconds: Annotated[
        float | None, typer.Option(min=0, help="Stop after this long, not at Ctrl-C. 0 takes a snapshot.")
    ] = None,
    kubeconfig: Kubeconfig = None,
    config: Config = None,
    hami_config: HamiConfig = None,
) -> None:
    """Write a cluster's nodes, pods and Workloads to a trace for `replay`. It only reads from the cluster."""
    if output.exists():
        raise typer.BadParameter(f"{output} exists already")
    devices = settings_from(ConfigPaths(config, hami_config)).devices
    with exiting_on(CredentialsError, ApiError, OSError):
        asyncio.run(_record(output, seconds, kubeconfig, devices))


async def _record(
    output: Path, seconds: float | None, kubeconfig: Path | None, devices: DeviceSettings
) -> None:
    async with connect(kubeconfig) as client:
        obstacle = await _why_no_workloads(client)
        began = time.time()
        informers = Informers(client)
        lines: list[bytes] = []
        writer = TraceWriter(lines.append, devices, began)
        await _take_stock(informers, writer, began, with_workloads=not obstacle)
        if obstacle:
            typer.echo(
                f"warning: {obstacle}. Only pods are recorded, and not what waits in a queue.", err=True
            )
        with output.open("xb") as stream:

            def save() -> None:
                stream.writelines(lines)
                lines.clear()
                stream.flush()

            save()
            if seconds != 0:
                await _follow(informers, seconds, save)
            writer.end(time.time())
            save()
    if writer.malformed:
        example = min(writer.malformed)
        typer.echo(
            f"warning: left out {len(writer.malformed)} malformed Workloads, such as {example}", err=True
        )
    counts = f"{writer.node_count} nodes, {writer.pod_count} pods and {writer.workload_count} Workloads"
    typer.echo(f"Wrote {counts} to {output}.", err=True)


async def _why_no_workloads(client: Client) -> str:
    """Say why Workloads cannot be listed, or return "" if they can."""
    try:
        await client.call("GET", WORKLOADS.path(Key("", "")), query={"limit": "1"})
    except NotFoundError:
        return f"the cluster serves no Workloads of {WORKLOADS.api_version}"
    except ApiError as error:
        return f"cannot list Workloads: {error}"
    return ""


async def _take_stock(
    informers: Informers, writer: TraceWriter, began: float, *, with_workloads: bool
) -> None:
    """Write what is there already, what runs first and then oldest first, as the cluster met them."""
    found: list[tuple[Resource, Key, Json]] | None = []

    def write(resource: Resource, key: Key, obj: Json | None, now: float) -> None:
        if resource is WORKLOADS:
            writer.workload(str(key), obj, now)
        elif not (with_workloads and obj and is_gated(obj)):  # While it is gated, its Workload stands for it.
            writer.pod(str(key), obj, now)

    def on_change(resource: Resource, key: Key, obj: Json | None) -> None:
        if found is None:
            write(resource, key, obj, time.time())
        elif obj is not None:
            found.append((resource, key, obj))

    informers.of(NODES).subscribe(lambda key, obj: writer.node(key.name, obj))
    for resource in (WORKLOADS, PODS) if with_workloads else (PODS,):
        informers.of(resource).subscribe(partial(on_change, resource))
    await informers.relist()
    objects, found = found or [], None
    for resource, key, obj in sorted(objects, key=lambda each: (not _runs(each[2]), created_at(each[2]))):
        write(resource, key, obj, began)


def _runs(pod_or_workload: Json) -> bool:
    return bool((pod_or_workload.get("spec") or {}).get("nodeName")) or is_true(pod_or_workload, "Admitted")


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
