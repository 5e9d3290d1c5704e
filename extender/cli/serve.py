"""`vgpu-extender serve`."""

import logging
from typing import Annotated

import typer

from extender.cli.options import (
    Config,
    HamiConfig,
    Kubeconfig,
    KueueConfig,
    OwnNamespace,
    exiting_on,
    settings_from,
)
from extender.config.settings import ConfigPaths


def serve(
    kubeconfig: Kubeconfig = None,
    namespace: OwnNamespace = "kube-system",
    config: Config = None,
    hami_config: HamiConfig = None,
    kueue_config: KueueConfig = None,
    listen: Annotated[str, typer.Option(help="HOST:PORT for kube-scheduler's calls.")] = "127.0.0.1:8080",
    webhook_listen: Annotated[
        str, typer.Option(help="HOST:PORT for the webhooks (HTTPS).")
    ] = "127.0.0.1:9443",
    metrics_listen: Annotated[str, typer.Option(help="HOST:PORT for probes and metrics.")] = "127.0.0.1:9395",
) -> None:
    """Run the extender, the queue stage and the webhooks."""
    # Imported late, so that other commands start quickly.
    import uvloop

    from extender.kube.credentials import CredentialsError
    from extender.server import process
    from extender.server.listeners import StartError, parse_address

    paths = ConfigPaths(config, hami_config, kueue_config)
    settings = settings_from(paths)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    for warning in settings.warnings:
        logging.getLogger(__name__).warning("%s", warning)
    with exiting_on(StartError, CredentialsError):
        options = process.Options(
            kubeconfig,
            namespace,
            paths,
            parse_address(listen, "--listen"),
            parse_address(webhook_listen, "--webhook-listen"),
            parse_address(metrics_listen, "--metrics-listen"),
        )
        uvloop.run(process.serve(settings, options))
