"""`vgpu-extender explain`."""

from typing import Annotated

import typer

from extender.cli.inspecting import print_explanation, print_json, settings_of, with_client
from extender.cli.options import AnswerAsJson, Config, HamiConfig, Kubeconfig, KueueConfig, Namespace
from extender.config.settings import ConfigPaths
from extender.kube.client import Client
from extender.kube.credentials import current_namespace
from extender.kube.errors import ForbiddenError, NotFoundError
from extender.values.objects import Json

_FORMS = "NAME, KIND NAME, KIND/NAME or NAMESPACE/NAME"


def explain(
    words: Annotated[
        list[str], typer.Argument(metavar="[KIND] NAME", help=f"A job, a pod or a Workload: {_FORMS}.")
    ],
    namespace: Namespace = "",
    as_json: AnswerAsJson = False,
    kubeconfig: Kubeconfig = None,
    config: Config = None,
    hami_config: HamiConfig = None,
    kueue_config: KueueConfig = None,
) -> None:
    """Say why a pod or a job waits, and what would help."""
    from extender.inspection import explain as explaining
    from extender.inspection.subjects import Target, resources_named
    from extender.jobs.framework.scope import Scope

    parts = "/".join(words).split("/")
    if len(parts) > 2 or not all(parts):
        raise typer.BadParameter(f"expected {_FORMS}, not {' '.join(words)!r}")
    prefix, name = parts[0] if len(parts) == 2 else "", parts[-1]

    async def look(client: Client) -> Json:
        settings = await settings_of(client, ConfigPaths(config, hami_config, kueue_config))
        target = Target(namespace or current_namespace(kubeconfig), name, prefix)
        if prefix and len(words) == 1 and namespace in ("", prefix):  # A namespace goes before a kind.
            try:
                return (await explaining.explain(client, settings, Target(prefix, name))).as_json()
            except (ForbiddenError, NotFoundError):
                if not resources_named(prefix, Scope(settings.queueing, "")):
                    raise
        return (await explaining.explain(client, settings, target)).as_json()

    answer = with_client(kubeconfig, look)
    if as_json:
        print_json(answer)
    else:
        print_explanation(answer)
