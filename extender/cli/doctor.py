"""`vgpu-extender doctor`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from extender.answers.wording import counted
from extender.cli.inspecting import print_rows, with_client
from extender.cli.options import Config, HamiConfig, Kubeconfig, KueueConfig, OwnNamespace
from extender.config.settings import ConfigPaths
from extender.inspection.findings import Level

_LABELS = {Level.BLOCKS: "BLOCKS", Level.WARNING: "Warning", Level.NOTE: "Note"}
_PLAN_HELP = "Check the next step: the files win over the installed ones, and HAMi and Kueue may be active."


def doctor(
    *,
    plan: Annotated[bool, typer.Option("--plan", help=_PLAN_HELP)] = False,
    scheduler_config: Annotated[
        Path | None, typer.Option(help="A KubeSchedulerConfiguration to check. Default: the chart's.")
    ] = None,
    kubeconfig: Kubeconfig = None,
    namespace: OwnNamespace = "kube-system",
    config: Config = None,
    hami_config: HamiConfig = None,
    kueue_config: KueueConfig = None,
) -> None:
    """Check a cluster, before or after installing. It stores nothing, and exits with 1 if anything blocks."""
    from extender.inspection.doctor import diagnose

    paths = ConfigPaths(config, hami_config, kueue_config)
    source, findings = with_client(
        kubeconfig, lambda client: diagnose(client, paths, namespace, scheduler_config, plan=plan)
    )
    rows = [("Using", source)]
    for each in findings:
        rows.append((_LABELS[each.level], f"{each.check}: {each.text}"))
        if each.advice:
            rows.append(("", f"-> {each.advice}"))
    counts = Counter(each.level for each in findings)
    result = f"{counts[Level.BLOCKS]} blocking, {counted(counts[Level.WARNING], 'warning')}"
    print_rows([*rows, ("Result", result)])
    raise typer.Exit(1 if counts[Level.BLOCKS] else 0)
