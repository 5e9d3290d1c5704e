"""Options and error handling that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from extender.config.files import ConfigError
from extender.config.settings import ConfigPaths, Settings, load_settings

Config = Annotated[
    Path | None, typer.Option("--config", help="Our YAML configuration. It wins over the others.")
]
HamiConfig = Annotated[Path | None, typer.Option("--hami-config", help="HAMi's device-config.yaml.")]
KueueConfig = Annotated[Path | None, typer.Option("--kueue-config", help="Kueue's Configuration.")]
Kubeconfig = Annotated[
    Path | None,
    typer.Option("--kubeconfig", help="Default: $KUBECONFIG, ~/.kube/config or the pod's account."),
]
Namespace = Annotated[
    str,
    typer.Option("--namespace", "-n", help="Default: that of the kubeconfig's context.", show_default=False),
]
AnswerAsJson = Annotated[bool, typer.Option("--json", help="Print the answer as JSON.")]
OwnNamespace = Annotated[str, typer.Option("--namespace", help="The namespace that vgpu-extender runs in.")]


@contextmanager
def exiting_on(*errors: type[Exception]) -> Iterator[None]:
    """Turn these errors into a message and an exit code, since their text is meant for the user."""
    try:
        yield
    except errors as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from error


def settings_from(paths: ConfigPaths) -> Settings:
    with exiting_on(ConfigError):
        return load_settings(paths)
