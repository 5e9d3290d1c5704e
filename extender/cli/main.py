"""The `vgpu-extender` command, which is also installed as `kubectl vgpu`."""

import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from extender.cli.dashboard import dashboard
from extender.cli.demo import demo
from extender.cli.doctor import doctor
from extender.cli.explain import explain
from extender.cli.fits import fits
from extender.cli.manifests import manifests
from extender.cli.moves import moves
from extender.cli.record import record
from extender.cli.replay import replay
from extender.cli.sandbox import sandbox
from extender.cli.serve import serve
from extender.cli.status import status

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.command()(serve)
app.add_typer(manifests, name="manifests")
app.command()(status)
app.command()(explain)
app.command()(fits)
app.command()(dashboard)
app.command()(moves)
app.command()(doctor)
app.command()(demo)
app.command()(sandbox)
app.command()(replay)
app.command()(record)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"vgpu-extender {version('vgpu-extender')}")
        raise typer.Exit


@app.callback()
def describe(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Queue jobs and pack HAMi vGPU slices onto real cards."""


def main() -> None:
    is_plugin = Path(sys.argv[0]).name == "kubectl-vgpu"  # which is what `kubectl vgpu` runs
    app(prog_name="kubectl vgpu" if is_plugin else "vgpu-extender")
