"""`vgpu-extender doctor`."""

from pathlib import Path
from typing import Annotated

import typer

from extender.cli.inspecting import print_rows, with_client
from extender.cli.options import Config, HamiConfig, Kubeconfig, KueueConfig, OwnNamespace
from extender.config.settings import ConfigPaths
from extender.inspection.wording import counted


def doctor(
    scheduler_config: Annotated[
        Path | None, typer.Option(help="A KubeSchedulerConfiguration to check. Default: the chart's.")
    ] = None,
    kubeconfig: Kubeconfig = None,
    namespace: OwnNamespace = "kube-system",
    config: Config = None,
    hami_config: HamiConfig = None,
    kueue_config: KueueConfig = None,
) -> None:
    """Check a cluster, before or after installing. It only reads, and exits with 1 if anything blocks."""
    from extender.inspection.doctor import diagnose

    paths = ConfigPaths(config, hami_config, kueue_config)
    source, findings = with_client(kubeconfig, lambda c: diagnose(c, paths, namespace, scheduler_config))
    rows = [("Using", source)]
    for each in findings:
        rows += [("BLOCKS" if each.blocks else "Warning", f"{each.check}: {each.problem}")]
        rows += [("", f"-> {each.advice}")]
    blocking = sum(each.blocks for each in findings)
    print_rows([*rows, ("Result", f"{blocking} blocking, {counted(len(findings) - blocking, 'warning')}")])
    raise typer.Exit(1 if blocking else 0)
