"""The `vgpu-extender` command."""

import typer

from extender.cli.manifests import manifests
from extender.cli.record import record
from extender.cli.replay import replay
from extender.cli.sandbox import sandbox
from extender.cli.serve import serve

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.command()(serve)
app.add_typer(manifests, name="manifests")
app.command()(sandbox)
app.command()(replay)
app.command()(record)


@app.callback()
def describe() -> None:
    """Queue jobs and pack HAMi vGPU slices onto real cards."""


def main() -> None:
    app(prog_name="vgpu-extender")
