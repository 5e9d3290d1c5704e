"""`vgpu-extender fits`."""

from typing import Annotated, BinaryIO

import typer
import yaml

from extender.answers.errors import QuestionError
from extender.answers.wording import counted, quota_amount, short_model, some
from extender.cli.inspecting import print_explanation, print_json, print_rows, settings_of, with_client
from extender.cli.options import (
    AnswerAsJson,
    Config,
    HamiConfig,
    Kubeconfig,
    KueueConfig,
    Namespace,
    exiting_on,
)
from extender.config.settings import ConfigPaths
from extender.kube.client import Client
from extender.kube.credentials import current_namespace
from extender.values.objects import Json
from extender.values.quantities import CARDS, parse_amount


def fits(
    local_queue: Annotated[
        str,
        typer.Argument(metavar="[LOCALQUEUE]", help="Default: all of the namespace's.", show_default=False),
    ] = "",
    queue: Annotated[str, typer.Option(help="The same as LOCALQUEUE.", show_default=False)] = "",
    manifest: Annotated[
        typer.FileBinaryRead | None,
        typer.Option("--filename", "-f", help="Judge the jobs of this manifest, or of - for standard input."),
    ] = None,
    namespace: Namespace = "",
    as_json: AnswerAsJson = False,
    kubeconfig: Kubeconfig = None,
    config: Config = None,
    hami_config: HamiConfig = None,
    kueue_config: KueueConfig = None,
) -> None:
    """Say what would start at once in a queue, or whether a manifest would. Nothing is created."""
    from extender.api.questions import QuestionSpec, QueueQuestion
    from extender.inspection.proposals import Proposals
    from extender.inspection.sources import open_source
    from extender.jobs.framework.scope import Scope

    if local_queue.endswith((".yaml", ".yml", ".json")):
        raise typer.BadParameter(f"give a manifest as -f {local_queue}")
    prefix, _, queue = (local_queue or queue).rpartition("/")
    with exiting_on(QuestionError):
        objects = None if manifest is None else _read_objects(manifest)

    async def look(client: Client) -> Json:
        settings = await settings_of(client, ConfigPaths(config, hami_config, kueue_config))
        own = prefix or namespace or current_namespace(kubeconfig)
        source = await open_source(client, settings, own)
        if objects is None:
            return await source.ask(own, QuestionSpec(fitsQueue=QueueQuestion(localQueue=queue)))
        return await Proposals(client, Scope(settings.queueing, ""), source).judge(objects, own, queue)

    answer = with_client(kubeconfig, look)
    if as_json:
        print_json(answer)
        return
    for position, each in enumerate(answer.get("jobs") or answer["localQueues"]):
        if position:
            typer.echo()
        if objects is None:
            _print_queue(each)
        else:
            print_explanation(each, _charge_rows(each))
    if passed_over := answer.get("passedOver"):
        typer.echo(f"\nNot judged, since they are of no kind that is queued: {some(passed_over)}")


def _read_objects(manifest: BinaryIO) -> list[Json]:
    """Read the objects of a file, and those of any List in it."""
    try:
        documents = [each for each in yaml.safe_load_all(manifest) if each is not None]
    except yaml.YAMLError as error:
        raise QuestionError(f"the manifest is not YAML: {error}") from error
    objects: list[Json] = []
    for document in documents:
        is_list = isinstance(document, dict) and document.get("kind") == "List"
        objects += (document.get("items") or []) if is_list else [document]
    if not all(isinstance(each, dict) for each in objects):
        raise QuestionError("the manifest has a document that is no Kubernetes object")
    return objects


def _print_queue(queue: Json) -> None:
    typer.secho(f"LocalQueue {queue['localQueue']}, of ClusterQueue {queue['clusterQueue']}", bold=True)
    if queue["note"] or not queue["flavors"]:
        typer.echo(queue["note"] or "No flavor for which it has quota has any cards.")
    for flavor in queue["flavors"]:
        typer.echo(
            f"In flavor {flavor['flavor']} ({some(map(short_model, flavor['models']))}), these start at once:"
        )
        size, cards = flavor["largestSliceMiB"], flavor["mostCardsOnNode"]
        gangs = [
            f"{counted(each['pods'], 'pod')} of {counted(each['cardsPerPod'], 'card')}"
            for each in flavor["largestGangs"]
        ]
        print_rows(
            [
                ("  Largest slice", f"{size} MiB" if size else "none"),
                (
                    "  Most whole cards on a node",
                    str(cards) if cards else f"none. {flavor['whyNoWholeCard'] or ''}",
                ),
                ("  Largest gang", ", or ".join(gangs) or "none"),
            ]
        )


def _charge_rows(job: Json) -> list[tuple[str, str]]:
    rows = [("Queue", f"LocalQueue {job['localQueue']}")] if job["localQueue"] else []
    if job["places"]:
        rows.append(
            ("Where", some(f"{counted(each['pods'], 'pod')} on {each['node']}" for each in job["places"]))
        )
    for each in job["charge"]:
        resource = each["resource"]
        amount = parse_amount(CARDS, each["amount"]) if resource == CARDS else each["amount"]
        rows.append(("Charge", f"{quota_amount(resource, amount)} in flavor {each['flavor']}"))
    return rows
