"""`vgpu-extender sandbox`."""

import shlex
import signal
import time
from pathlib import Path
from typing import Annotated

import typer

from extender.cli.options import Config, HamiConfig, KueueConfig
from extender.config.files import ConfigError, read_mapping, validate
from extender.sandbox.errors import SandboxError


def sandbox(
    nodes: Annotated[Path | None, typer.Option(help="A YAML description of the nodes to simulate.")] = None,
    bin_dir: Annotated[
        Path | None, typer.Option(help="A folder with etcd, kubectl and the Kubernetes servers.")
    ] = None,
    no_extender: Annotated[
        bool, typer.Option("--no-extender", help="Run only Kubernetes and the nodes.")
    ] = False,
    config: Config = None,
    hami_config: HamiConfig = None,
    kueue_config: KueueConfig = None,
) -> None:
    """Run a real control plane with simulated GPU nodes, until Ctrl-C."""
    files = {"--config": config, "--hami-config": hami_config, "--kueue-config": kueue_config}
    flags = [word for flag, path in files.items() if path for word in (flag, str(path))]
    if no_extender and flags:
        raise typer.BadParameter(f"{flags[0]} has no effect with --no-extender")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        _run(nodes, bin_dir, None if no_extender else flags)
    except KeyboardInterrupt:
        typer.echo("Stopped.")
    except (ConfigError, SandboxError) as error:
        typer.echo(str(error), err=True)
        raise typer.Exit(1) from error


def _run(nodes: Path | None, bin_dir: Path | None, extender_flags: list[str] | None) -> None:
    # Imported late, so that other commands start quickly.
    from extender.manifests.roles import tenant_role
    from extender.sandbox.cluster import open_sandbox
    from extender.sandbox.description import DEFAULT_DESCRIPTION, MAX_FILE_BYTES, Description
    from extender.sandbox.extender import Extender

    description = DEFAULT_DESCRIPTION
    if nodes:
        description = validate(Description, read_mapping(nodes, MAX_FILE_BYTES), nodes)
    typer.echo("Starting the control plane...")
    with open_sandbox(bin_dir) as running:
        plane = running.control_plane
        running.add_nodes(description.nodes)
        watched = [plane.etcd, plane.api_server.process, plane.controller_manager.process]
        if extender_flags is None:
            plane.use_scheduler({})
        else:
            extender = Extender(plane, extender_flags)
            extender.deploy()
            plane.apply([tenant_role()], "kube-system")
            watched.append(extender.process)
            typer.echo(f"The extender's metrics are at http://127.0.0.1:{extender.metrics_port}/metrics")
        if plane.scheduler:
            watched.append(plane.scheduler.process)
        typer.echo(
            f"The sandbox is ready. Logs are in {plane.workspace.folder}. In another shell:\n\n"
            f"  export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}\n"
            f"  export PATH={shlex.quote(str(plane.bin_dir))}:$PATH\n"
            "  kubectl get nodes\n\n"
            "Ctrl-C stops it and removes everything."
        )
        while True:
            time.sleep(0.5)
            for process in watched:
                process.check_running()
