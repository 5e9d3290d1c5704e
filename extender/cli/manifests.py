"""`vgpu-extender manifests`."""

from typing import Annotated
from urllib.parse import urlsplit

import orjson
import typer
import yaml

from extender.cli.options import Config, HamiConfig, KueueConfig, OwnNamespace, settings_from
from extender.config.settings import ConfigPaths
from extender.values.objects import Json

manifests = typer.Typer(no_args_is_help=True, help="Print what Kubernetes needs in order to use us.")


@manifests.command()
def cluster(
    webhook_url: Annotated[
        str,
        typer.Option(
            help="Where the API server reaches --webhook-listen. Default: the Service vgpu-extender."
        ),
    ] = "",
    namespace: OwnNamespace = "kube-system",
    config: Config = None,
    hami_config: HamiConfig = None,
    kueue_config: KueueConfig = None,
) -> None:
    """CRDs, webhooks and admission policies, as YAML."""
    from extender.manifests.cluster import cluster_manifests
    from extender.manifests.registration import WebhookTarget

    if webhook_url:
        _check_url(webhook_url, "--webhook-url", ("https",))
    settings = settings_from(ConfigPaths(config, hami_config, kueue_config))
    _print(cluster_manifests(settings, WebhookTarget(namespace, webhook_url)))


@manifests.command()
def scheduler(
    url: Annotated[
        str, typer.Option(help="Where kube-scheduler reaches --listen.")
    ] = "http://127.0.0.1:8080",
    config: Config = None,
    hami_config: HamiConfig = None,
    kueue_config: KueueConfig = None,
) -> None:
    """A KubeSchedulerConfiguration with our profiles."""
    from extender.manifests.scheduler import scheduler_configuration

    _check_url(url, "--url", ("http", "https"))
    _print([scheduler_configuration(settings_from(ConfigPaths(config, hami_config, kueue_config)), url)])


def _check_url(url: str, flag: str, schemes: tuple[str, ...]) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in schemes and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise typer.BadParameter(f"expected {schemes[0]}://HOST:PORT, not {url!r}", param_hint=flag)


def _print(objects: list[Json]) -> None:
    # The round trip unshares equal parts, which YAML would write as aliases.
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    typer.echo(yaml.dump_all(orjson.loads(orjson.dumps(objects)), Dumper=dumper, sort_keys=False), nl=False)
