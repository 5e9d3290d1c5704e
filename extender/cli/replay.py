"""`vgpu-extender replay`."""

import os
import re
from dataclasses import astuple, replace
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Annotated

import orjson
import typer
from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from extender.cli.options import HamiConfig, KueueConfig, exiting_on
from extender.cli.queue_files import queue_sets, read_queue_objects, warnings_for
from extender.config.files import ConfigError
from extender.config.settings import ConfigPaths, Settings, load_settings
from extender.replay.comparison import Comparison, ReplayPlan
from extender.replay.contenders import POLICIES, Contender, named
from extender.replay.queued import Queued
from extender.replay.scenario import Scenario
from extender.replay.sources import Sources
from extender.replay.tables import headline, tables
from extender.replay.trace import TraceError
from extender.replay.variants import Variant, compare
from extender.values.objects import Json

_WARNINGS_SHOWN = 10
_MAX_SEEDS = 1000


def replay(
    nodes: Annotated[
        list[Path] | None,
        typer.Option(help="A sandbox's node description, Alibaba's node list, or a trace. Repeatable."),
    ] = None,
    add_nodes: Annotated[
        list[Path] | None, typer.Option(help="The same, for a further column with these added. Repeatable.")
    ] = None,
    pods: Annotated[list[Path] | None, typer.Option(help="Alibaba's pod list, or a recorded trace.")] = None,
    trace: Annotated[
        list[Path] | None, typer.Option(help="A recorded trace, for both nodes and pods.")
    ] = None,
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
        list[Path] | None, typer.Option(help="Kueue objects as YAML; implies --timed. Repeat to compare.")
    ] = None,
    placements: Annotated[Path | None, typer.Option(help="Write each pod's node and cards as CSV.")] = None,
    report: Annotated[Path | None, typer.Option(help="Write an HTML report with plots.")] = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")] = False,
) -> None:
    """Compare policies, queues and nodes on a trace, with no cluster. With no files, on a generated one."""
    node_files, pod_file = _files(nodes or [], pods or [], trace or [])
    plan = _plan(fill=fill, timed=timed or bool(queues), load=load, seeds=seed or [])
    repeatable = [path for paths in (nodes, add_nodes, pods, trace, config, queues) for path in paths or ()]
    inputs = [*repeatable, hami_config, kueue_config]
    _check_outputs([path for path in (placements, report) if path], [path for path in inputs if path])
    if report and find_spec("matplotlib") is None:
        raise typer.BadParameter("--report needs matplotlib: pip install '.[report]'")
    with exiting_on(ConfigError, TraceError, OSError):
        paths: list[Path | None] = [*config] if config else [None]
        configs = {path: load_settings(ConfigPaths(path, hami_config, kueue_config)) for path in paths}
        contenders = _contenders(policy or [], configs)
        if plan.mode != "timed" and any(each.consolidation.enabled for each in contenders):
            _warn(["consolidation moves pods only with --timed, since otherwise no pod waits"])
        settings = next(iter(configs.values()))
        plans = _plans_by_queues(plan, queues or [], settings)
        sources = Sources(pod_file, settings.devices, timed=plan.mode == "timed")
        scenarios = _scenarios(sources, node_files, add_nodes or [])
        if placements and len(scenarios) * len(plans) * len(contenders) * len(plan.seeds) > 1:
            raise typer.BadParameter(
                "--placements holds one run: give one policy, one seed, one node list and one set of queues"
            )
        variants = _variants(scenarios, plans, contenders)
        _warn([*settings.warnings, *(text for each in scenarios.values() for text in each.warnings)])
        summary = _run(variants)
        _warn([*_unused_nodes(variants), *_reasons(summary)])
        if json:
            typer.echo(orjson.dumps(summary))
        else:
            _print(summary)
        _write(variants[0].comparison, summary, placements, report)


def _files(nodes: list[Path], pods: list[Path], trace: list[Path]) -> tuple[list[Path], Path | None]:
    """Return the files that have the node lists, and the one that has the pods."""
    for flag, paths in (("--pods", pods), ("--trace", trace)):
        if len(set(paths)) > 1:
            raise typer.BadParameter(f"{flag} takes one file, since every column replays the same pods")
    if bool(nodes or trace) != bool(pods or trace):
        raise typer.BadParameter("give both --nodes and --pods, or --trace")
    if nodes and pods and trace:
        _warn(["--trace is not read, since --nodes and --pods replace both of its parts"])
    return nodes or trace, next(iter(pods or trace), None)


def _labels(paths: list[Path]) -> dict[Path, str]:
    """Name files for the columns: by their names, or by their paths if two have the same name."""
    are_distinct = len({path.name for path in paths}) == len(set(paths))
    return {path: path.name if are_distinct else str(path) for path in paths}


def _plans_by_queues(plan: ReplayPlan, paths: list[Path], settings: Settings) -> dict[str, ReplayPlan]:
    """Make a plan for each set of queues that is to be compared, and say how the files were taken."""
    if not paths:
        return {"": plan}
    files = {label: list(read_queue_objects(path)) for path, label in _labels(paths).items()}
    sets = queue_sets(files)
    if len(files) > len(sets):
        shared = ", ".join(label for label in files if label not in sets)
        _warn([f"--queues: every column has the objects of {shared}, which no other file redefines"])
    _warn([text for objects in sets.values() for text in warnings_for(objects, settings.queueing)])
    return {
        label: replace(plan, queueing=settings.queueing, starter=partial(Queued, objects, settings.devices))
        for label, objects in sets.items()
    }


def _scenarios(sources: Sources, nodes: list[Path], added: list[Path]) -> dict[str, Scenario]:
    """Put the pods on each node list, and then on that list with each file of further nodes."""
    labels = _labels(nodes + added)
    scenarios = {}
    lists: list[Path | None] = [*nodes] or [None]
    for path in lists:
        label = labels[path] if path else "generated"
        scenarios[label] = sources.scenario(path)
        for more in added:
            scenarios[f"{label} + {labels[more]}"] = sources.scenario(path, more)
    return scenarios


def _variants(
    scenarios: dict[str, Scenario], plans: dict[str, ReplayPlan], contenders: list[Contender]
) -> list[Variant]:
    variants = []
    for (node_list, scenario), (queue_files, plan) in product(scenarios.items(), plans.items()):
        if plan.mode == "load":
            scenario.check_load(plan.load, len(plan.seeds))
        variants.append(Variant(node_list, queue_files, Comparison(scenario, contenders, plan)))
    return variants


def _unused_nodes(variants: list[Variant]) -> list[str]:
    """Warn if none of the nodes by which a column exceeds the first gets a pod. Often they lack a label."""
    warnings = []
    for node_list, queue_files, comparison in variants:
        new = comparison.scenario.trace.nodes.keys() - variants[0].comparison.scenario.trace.nodes.keys()
        if new and new.isdisjoint(comparison.nodes_used()):
            column = " / ".join(filter(None, (node_list, queue_files)))
            warnings.append(
                f"{column}: no pod runs on the new nodes; if pods wait, check their labels and the quotas"
            )
    return warnings


def _reasons(summary: Json) -> list[str]:
    return [
        f"{result['name']}: never started: {queue['reason']}"
        for result in summary["results"]
        for queue in result["queues"].values()
        if queue["reason"]
    ]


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
    warnings = list(dict.fromkeys(warnings))  # Several columns can give the same one.
    for warning in warnings[:_WARNINGS_SHOWN]:
        typer.echo(f"warning: {warning}", err=True)
    if len(warnings) > _WARNINGS_SHOWN:
        typer.echo(f"warning: and {len(warnings) - _WARNINGS_SHOWN} more", err=True)


def _run(variants: list[Variant]) -> Json:
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Placing pods", total=sum(each.comparison.pod_count for each in variants))
        return compare(variants, lambda: progress.advance(task))


def _print(summary: Json) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 1000  # A file has no edge to wrap at.
    console.print("\n".join(summary["conclusion"]), style="bold")
    console.print(f"\n{headline(summary)}")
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
