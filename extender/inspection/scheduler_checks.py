"""The check of `doctor` on kube-scheduler's configuration."""

from collections.abc import Iterator
from pathlib import Path

import yaml

from extender.answers.wording import some
from extender.config.files import read_mapping
from extender.config.settings import Settings
from extender.inspection.findings import Finding, blocker, warning
from extender.inspection.survey import Survey
from extender.manifests.scheduler import scheduler_configuration
from extender.values.objects import Json, key_of


def configuration(survey: Survey, file: Path | None) -> Iterator[Finding]:
    """Check the file, or else the chart's configuration, unless a planned step is going to replace that."""
    installed = survey.configuration.installed
    if file is not None:
        yield from scheduler_config(read_mapping(file), str(file), survey.settings)
    elif installed is not None and not survey.plan:
        try:
            config = yaml.safe_load((installed.get("data") or {}).get("scheduler.yaml", ""))
        except yaml.YAMLError:
            config = None
        yield from scheduler_config(config, f"ConfigMap {key_of(installed)}, scheduler.yaml", survey.settings)


def scheduler_config(config: object, source: str, settings: Settings) -> Iterator[Finding]:
    wanted = scheduler_configuration(settings, "")
    try:
        if not isinstance(config, dict) or config.get("kind") != wanted["kind"]:
            raise TypeError
        problems = list(_scheduler_problems(config, wanted))
    except (TypeError, KeyError, AttributeError):
        problems = [(f"it is not a valid {wanted['kind']}", True)]
    for problem, blocks in problems:
        advice = "Use the output of `vgpu-extender manifests scheduler`."
        yield (blocker if blocks else warning)("scheduler", f"{source}: {problem}", advice)


def _scheduler_problems(config: Json, wanted: Json) -> Iterator[tuple[str, bool]]:
    name = wanted["profiles"][0]["schedulerName"]
    profile = next((p for p in config.get("profiles") or () if p.get("schedulerName") == name), None)
    if profile is None:
        yield f"it has no profile {name}", True
    else:
        if profile.get("percentageOfNodesToScore", config.get("percentageOfNodesToScore")) != 100:
            yield "percentageOfNodesToScore is not 100, so a large cluster's free cards can be missed", False
        if "*" not in _disabled(profile) and (on := _disabled(wanted["profiles"][0]) - _disabled(profile)):
            yield f"these scorers are on, and outvote packing: {some(sorted(on))}", False
    ours = wanted["extenders"][0]
    extender = next((each for each in config.get("extenders") or () if each.get("filterVerb")), None)
    if extender is None:
        yield "it has no extender with a filterVerb", True
        return
    for verb in (key for key in ours if key.endswith("Verb") and extender.get(key) != ours[key]):
        yield f"the extender's {verb} is not {ours[verb]}", verb in ("filterVerb", "bindVerb")
    if extender.get("ignorable") and not ours["ignorable"]:
        yield "the extender is ignorable, so pods can be bound without cards", True
    if missing := sorted(_ignored(ours) - _ignored(extender)):
        yield f"managedResources with ignoredByScheduler lack {some(missing)}", True


def _disabled(profile: Json) -> set[str]:
    return {
        each["name"] for each in ((profile.get("plugins") or {}).get("score") or {}).get("disabled") or ()
    }


def _ignored(extender: Json) -> set[str]:
    return {each["name"] for each in extender.get("managedResources") or () if each.get("ignoredByScheduler")}
