"""`vgpu-extender serve`."""

import logging
import socket
from pathlib import Path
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
from extender.server.logs import LogLevel, start_logging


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
    lease: Annotated[
        str, typer.Option(help="Lead only while our kube-scheduler holds this Lease in --namespace.")
    ] = "",
    lease_identity: Annotated[
        str, typer.Option(help="The host name of our kube-scheduler. Default: our own.")
    ] = "",
    tls_cert: Annotated[
        Path | None, typer.Option(help="Serve --listen over HTTPS with this certificate.")
    ] = None,
    tls_key: Annotated[Path | None, typer.Option(help="The key of --tls-cert.")] = None,
    client_ca: Annotated[
        Path | None, typer.Option(help="Callers of --listen need a certificate from this authority.")
    ] = None,
    log_level: Annotated[LogLevel, typer.Option(help="The least that is logged.")] = LogLevel.INFO,
) -> None:
    """Run the extender, the queue stage and the webhooks."""
    # Imported late, so that other commands start quickly.
    import uvloop

    from extender.kube.credentials import CredentialsError
    from extender.server import process
    from extender.server.listeners import StartError, parse_address, verbs_tls

    paths = ConfigPaths(config, hami_config, kueue_config)
    settings = settings_from(paths)
    start_logging(log_level)
    for warning in settings.warnings:
        logging.getLogger(__name__).warning("%s", warning)
    with exiting_on(StartError, CredentialsError):
        address = parse_address(listen, "--listen")
        options = process.Options(
            kubeconfig,
            namespace,
            paths,
            address,
            parse_address(webhook_listen, "--webhook-listen"),
            parse_address(metrics_listen, "--metrics-listen"),
            verbs_tls(address, tls_cert, tls_key, client_ca),
            lease,
            lease_identity or socket.gethostname(),
        )
        uvloop.run(process.serve(settings, options))
