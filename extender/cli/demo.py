"""`vgpu-extender demo`."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from extender.kube.errors import ApiError
from extender.sandbox.errors import SandboxError


def demo(
    bin_dir: Annotated[
        Path | None, typer.Option(help="A folder with etcd, kubectl and the Kubernetes servers.")
    ] = None,
) -> None:
    """Show packing and queueing on a real control plane with simulated GPU nodes."""
    from extender.cli.tour import run_tour  # Imported late, so that other commands start quickly.

    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        run_tour(bin_dir)
    except (ApiError, SandboxError) as error:
        typer.echo(str(error), err=True)
        raise typer.Exit(1) from error
