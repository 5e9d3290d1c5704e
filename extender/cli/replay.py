"""`vgpu-extender replay`."""

import os
import re
from dataclasses import astuple, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import orjson
import typer
from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from extender.cli.options import HamiConfig, KueueConfig, exiting_on
from extender.cli.queue_files import read_queue_objects, warnings_for
from extender.config.files import ConfigError
from extender.config.settings import ConfigPaths, Settings, load_settings
from extender.replay.comparison import Comparison, ReplayPlan
from extender.replay.contenders import POLICIES, Contender, named
from extender.replay.queued import Queued
from extender.replay.sources import load as load_scenario
from extender.replay.tables import headline, tables
from extender.replay.trace import TraceError
from extender.values.objects import Json

_WARNINGS_SHOWN = 10
_MAX_SEEDS = 1000


def replay(
    nodes: Annotated[Path | None, typer.Option(help="Alibaba's node list, or a recorded trace.")] = None,
    pods: Annotated[Path | None, typer.Option(help="Alibaba's pod list, or a recorded trace.")] = None,
    trace: Annotated[Path | None, typer.Option(help="A recorded trace, for both nodes and pods.")] = None,
    policy: Annotated[list[str] | None, typer.Option(help=f"{', '.join(POLICIES)}. Repeatable.")] = None,
    config: Annotated[list[Path] | None, typer.Option(help="Our YAML configuration. Repeatable.")] = None,
    hami_config: HamiConfig = None,
    kueue_config: KueueConfig = None,
    fill: Annotated[bool, typer.Option("--fill", help="Offer the pods in file order; none leaves.")] = False,
    load: Annotated[
        float | None, typer.Option(help="Shuffle the pods, up to this % of the cards.  [default: 130]")
    ] = None,
    seed: Annotated[
        list[str] | None, typer.Option(help="For the shuffle: 7, or 42-51. Repeatable.  [default: 42]")
    ] = None,
    timed: Annotated[bool, typer.Option("--timed", help="Let pods arrive, wait and leave.")] = False,
    queues: Annotated[
        list[Path] | None, typer.Option(help="Kueue objects as YAML; implies --timed. Repeatable.")
    ] = None,
    placements: Annotated[Path | None, typer.Option(help="Write each pod's node and cards as CSV.")] = None,
    report: Annotated[Path | None, typer.Option(help="Write an HTML report with plots.")] = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")] = False,
) -> None:
    """Compare placement policies on a trace, with no cluster. With no files, on a generated one."""
    files = _files(nodes or trace, pods or trace)
    plan = _plan(fill=fill, timed=timed or bool(queues), load=load, seeds=seed or [])
    inputs = [*(files or ()), *(config or ()), *(queues or ()), hami_config, kueue_config]
    _check_outputs([path for path in (placements, report) if path], [path for path in inputs if path])
    if report and find_spec("matplotlib") is None:
        raise typer.BadParameter("--report needs matplotlib: pip install '.[report]'")
    with exiting_on(ConfigError, TraceError, OSError):
        paths: list[Path | None] = [*config] if config else [None]
        configs = {path: load_settings(ConfigPaths(path, hami_config, kueue_config)) for path in paths}
        contenders = _contenders(policy or [], configs)
        if plan.mode != "timed" and any(each.consolidation.enabled for each in contenders):
            _warn(["consolidation moves pods only with --timed, since otherwise no pod waits"])
        if placements and len(contenders) * len(plan.seeds) > 1:
            raise typer.BadParameter("--placements holds one run: give one policy or config, and one seed")
        settings = next(iter(configs.values()))
        if queues:
            objects = [obj for path in queues for obj in read_queue_objects(path)]
            _warn(warnings_for(objects, settings.queueing))
            plan = replace(
                plan, queueing=settings.queueing, starter=partial(Queued, objects, settings.devices)
            )
        scenario = load_scenario(files, settings.devices, timed=plan.mode == "timed")
        if plan.mode == "load":
            scenario.check_load(plan.load, len(plan.seeds))
        comparison = Comparison(scenario, contenders, plan)
        _warn([*settings.warnings, *scenario.warnings])
        summary = _run(comparison)
        _warn(
            [
                f"{result['policy']}: never started: {queue['reason']}"
                for result in summary["results"]
                for queue in result["queues"].values()
                if queue["reason"]
            ]
        )
        if json:
            typer.echo(orjson.dumps(summary))
        else:
            _print(summary)
        _write(comparison, summary, placements, report)


def _files(nodes: Path | None, pods: Path | None) -> tuple[Path, Path] | None:
    if bool(nodes) != bool(pods):
        raise typer.BadParameter("give both --nodes and --pods, or --trace")
    return (nodes, pods) if nodes and pods else None


def _plan(*, fill: bool, timed: bool, load: float | None, seeds: list[str]) -> ReplayPlan:
    """Check the flags that choose the mode, and expand the ranges of seeds."""
    if fill + timed + (load is not None or bool(seeds)) > 1:
        raise typer.BadParameter("choose one mode: --fill, or --load and --seed, or --timed and --queues")
    if fill or timed:
        return ReplayPlan("fill" if fill else "timed")
    if load is not None and not 10 <= load <= 1000:
        raise typer.BadParameter(f"--load is a percentage from 10 to 1000, such as 130, not {load:g}")
    numbers: list[int] = []
    for text in ",".join(seeds).split(",") if seeds else ():
        match = re.fullmatch(r"\s*(\d{1,18})(?:-(\d{1,18}))?\s*", text)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else ()
        if not span:
            raise typer.BadParameter(f"--seed takes a number or a range such as 42-51, not {text!r}")
        if len(numbers) + len(span) > _MAX_SEEDS:
            raise typer.BadParameter(f"--seed takes at most {_MAX_SEEDS} seeds in all")
        numbers += span
    return ReplayPlan("load", load or ReplayPlan.load, tuple(dict.fromkeys(numbers)) or ReplayPlan.seeds)


def _check_outputs(outputs: list[Path], inputs: list[Path]) -> None:
    """Refuse an output file that cannot be written or is also an input. This comes before the long run."""
    for position, path in enumerate(outputs):
        if path.resolve() in (other.resolve() for other in inputs + outputs[:position]):
            raise typer.BadParameter(f"{path} is named twice, and would be overwritten")
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise typer.BadParameter(f"cannot write {path}")


def _contenders(policies: list[str], configs: dict[Path | None, Settings]) -> list[Contender]:
    """List what is to be compared: each config file, then each named policy, or else the default one."""
    if unknown := [name for name in policies if name not in POLICIES]:
        raise typer.BadParameter(f"--policy must be one of {', '.join(POLICIES)}, not {unknown[0]!r}")
    files = {path: settings for path, settings in configs.items() if path}
    if len({_all_but_placement(settings) for settings in files.values()}) > 1:
        raise ConfigError("config files that are compared must have the same vendors and queueing")
    short = len({path.name for path in files} - set(POLICIES)) == len(files)
    own = [
        Contender(path.name if short else str(path.absolute()), settings.placement, settings.consolidation)
        for path, settings in files.items()
    ]
    return own + [named(name) for name in dict.fromkeys(policies)] or [named("value")]


def _all_but_placement(settings: Settings) -> str:
    """Describe the settings that config files must share if they are to be compared."""
    devices = settings.devices
    return repr(
        ([astuple(vendor) for vendor in devices.vendors], devices.plain_substrings, settings.queueing)
    )


def _warn(warnings: list[str]) -> None:
    for warning in warnings[:_WARNINGS_SHOWN]:
        typer.echo(f"warning: {warning}", err=True)
    if len(warnings) > _WARNINGS_SHOWN:
        typer.echo(f"warning: and {len(warnings) - _WARNINGS_SHOWN} more", err=True)


def _run(comparison: Comparison) -> Json:
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Placing pods", total=comparison.pod_count)
        return comparison.run(lambda: progress.advance(task))


def _print(summary: Json) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 1000  # A file has no edge to wrap at.
    console.print(headline(summary))
    for title, header, rows in tables(summary):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False)
        for position, name in enumerate(header):
            table.add_column(name, justify="right" if position else "left", overflow="fold")
        for row in rows:
            table.add_row(*row)
        console.print(f"\n{title}", style="bold")
        console.print(table)


def _write(comparison: Comparison, summary: Json, placements: Path | None, report: Path | None) -> None:
    if placements:
        comparison.write_placements(placements)
    if report:
        from extender.replay.report import render  # matplotlib is an extra.

        report.write_text(render(summary), encoding="utf-8")
