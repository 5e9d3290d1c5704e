"""What the commands that look at a cluster share."""

import asyncio
import logging
import shutil
import sys
import textwrap
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TypeVar

import orjson
import typer

from extender.answers.errors import QuestionError
from extender.answers.wording import printable
from extender.cli.options import exiting_on
from extender.config.files import ConfigError
from extender.config.settings import ConfigPaths, Settings
from extender.kube.client import Client, connect
from extender.kube.credentials import CredentialsError
from extender.kube.errors import ApiError
from extender.values.objects import Json

T = TypeVar("T")


def with_client(kubeconfig: Path | None, look: Callable[[Client], Awaitable[T]]) -> T:
    async def run() -> T:
        async with connect(kubeconfig) as client:
            return await look(client)

    logging.basicConfig(level=logging.ERROR)  # What the server warns of is part of the output.
    with exiting_on(CredentialsError, ApiError, ConfigError, QuestionError):
        return asyncio.run(run())


async def settings_of(client: Client, paths: ConfigPaths) -> Settings:
    from extender.inspection.configuration import find_configuration

    found = await find_configuration(client, paths)
    if found.installed and paths != ConfigPaths():
        typer.echo(f"note: using {found.source}", err=True)
    return found.settings


def print_json(content: object) -> None:
    typer.echo(orjson.dumps(content, option=orjson.OPT_INDENT_2))


def print_explanation(answer: Json, more: Sequence[tuple[str, str]] = ()) -> None:
    """Print the sentence, then what would help, then `more` rows and the facts."""
    typer.secho(printable(answer["summary"]), bold=True)
    for advice in answer["help"]:
        typer.echo(printable(advice))
    if answer["freeBy"]:
        typer.echo(f"By declared time limits, enough work will have ended by {answer['freeBy']}.")
    typer.echo()
    subject = answer["kind"], f"{answer['namespace']}/{answer['name']}"
    print_rows([subject, *more, *((fact["topic"], fact["text"]) for fact in answer["facts"])])


def print_rows(rows: Sequence[tuple[str, str]]) -> None:
    """Labels and their texts. Only a terminal gets wrapped lines, so that the output can be searched."""
    indent = max(len(label) for label, _ in rows) + 2
    width = max(30, shutil.get_terminal_size().columns - indent) if sys.stdout.isatty() else sys.maxsize
    for label, text in rows:
        lines = textwrap.wrap(printable(text), width, break_long_words=False, break_on_hyphens=False)
        typer.echo(typer.style(label.ljust(indent), bold=True) + f"\n{'':{indent}}".join(lines))
