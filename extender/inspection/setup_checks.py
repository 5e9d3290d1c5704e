"""The checks of `doctor` on what is installed: peers, CRDs, webhooks and the scheduler's configuration."""

import re
from collections.abc import AsyncIterator, Iterator

import yaml

from extender.config.settings import Settings
from extender.dra.slices import DRIVER
from extender.inspection.findings import Finding
from extender.inspection.wording import some
from extender.kube.client import Client
from extender.kube.resources import CRDS, DEVICE_CLASSES, MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS
from extender.manifests.cluster import cluster_manifests
from extender.manifests.registration import WebhookTarget
from extender.manifests.scheduler import scheduler_configuration
from extender.queueing.keys import GROUP
from extender.sync.peers import HAMI, KUEUE, OwnIdentity, find_signs
from extender.values.objects import Json, Key, annotations_of, key_of, labels_of
from extender.webhooks.ca_bundle import REGISTRATION

_OLDEST_MINOR = 30  # ValidatingAdmissionPolicy reached v1.
_GUIDE = "See docs/migration.md."


async def _version(client: Client, _settings: Settings, _namespace: str) -> AsyncIterator[Finding]:
    version = (await client.call("GET", "/version"))["gitVersion"]
    if (minor := re.match(r"v1\.(\d+)", version)) and int(minor[1]) < _OLDEST_MINOR:
        yield Finding("version", f"Kubernetes {version} is too old", f"Upgrade to 1.{_OLDEST_MINOR}.", True)


async def _dra(client: Client, settings: Settings, _namespace: str) -> AsyncIterator[Finding]:
    if settings.dra and await client.find(DEVICE_CLASSES, Key("", DRIVER)) is None:
        advice = "Install HAMi's DRA driver. See docs/dra.md."
        yield Finding("dra", f"there is no DeviceClass {DRIVER}, so no pod would get a card", advice, True)


async def _peers(client: Client, settings: Settings, namespace: str) -> AsyncIterator[Finding]:
    for peer in (HAMI, KUEUE) if settings.queueing.enabled else (HAMI,):
        if signs := await find_signs(client, peer, OwnIdentity(namespace, REGISTRATION)):
            advice = f"Scale its Deployment to 0, and leave the device plugin running. {_GUIDE}"
            yield Finding("peers", signs[0].text, advice, True)


async def _crds(client: Client, settings: Settings, _namespace: str) -> AsyncIterator[Finding]:
    """Check that Kueue's CRDs are in versions that we read, and whose Helm release they belong to."""
    crds = await client.items(CRDS) if settings.queueing.enabled else []
    crds = [crd for crd in crds if crd["spec"]["group"] == GROUP]
    if alpha := [
        key_of(crd)
        for crd in crds
        if crd["spec"]["names"]["kind"] == "Cohort" and "v1alpha1" in crd["status"]["storedVersions"]
    ]:
        advice = "Upgrade Kueue, and let it migrate the stored objects first."
        yield Finding("crds", f"{some(alpha)} has objects stored in v1alpha1, which we lack", advice, True)
    if unread := [
        key_of(crd)
        for crd in crds
        if crd["spec"]["names"]["kind"] in ("ClusterQueue", "Workload")
        and not any(each["name"] == "v1beta2" and each["served"] for each in crd["spec"]["versions"])
    ]:
        problem = f"queues and Workloads were not checked, since v1beta2 is not served by {some(unread)}"
        yield Finding("crds", problem, "Run `doctor` again after installing.")
    releases = {
        annotations_of(crd).get("meta.helm.sh/release-name")
        for crd in crds
        if crd["spec"]["names"]["kind"] in ("ClusterQueue", "Workload")
        and labels_of(crd).get("app.kubernetes.io/name") != REGISTRATION
    }
    for release in sorted(filter(None, releases)):
        problem = (
            f"`helm uninstall {release}` can delete Kueue's CRDs, and with them every queue and Workload"
        )
        yield Finding("crds", problem, f"Take the CRDs out of that release first. {_GUIDE}")


async def _webhooks(client: Client, settings: Settings, namespace: str) -> AsyncIterator[Finding]:
    kinds = (MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS)
    found = {(kind.kind, key_of(obj).name): obj for kind in kinds for obj in await client.items(kind)}
    peers = ("hami", "kueue") if settings.queueing.enabled else ("hami",)
    if theirs := sorted({name for _, name in found if re.search(f"({'|'.join(peers)})-.*webhook", name)}):
        problem = f"these would be called after their servers have stopped: {some(theirs)}"
        yield Finding("webhooks", problem, f"Save and delete the configurations. {_GUIDE}")
    if not any(name == REGISTRATION for _, name in found):
        return
    for wanted in cluster_manifests(settings, WebhookTarget(namespace)):
        if "webhooks" in wanted and _hooks(wanted) != _hooks(found.get((wanted["kind"], REGISTRATION), {})):
            problem = f"{wanted['kind']} {REGISTRATION} does not match the configuration"
            advice = "Upgrade the chart, or apply the output of `vgpu-extender manifests cluster`."
            yield Finding("webhooks", problem, advice, True)


def _hooks(registration: Json) -> dict[str, object]:
    """List what each webhook is called for."""
    return {hook["name"]: hook.get("matchConditions") for hook in registration.get("webhooks") or ()}


LOOKS = {"version": _version, "dra": _dra, "peers": _peers, "crds": _crds, "webhooks": _webhooks}


def installed_scheduler_config(config_map: Json, settings: Settings) -> Iterator[Finding]:
    try:
        config = yaml.safe_load((config_map.get("data") or {}).get("scheduler.yaml", ""))
    except yaml.YAMLError:
        config = None
    return scheduler_config(config, f"ConfigMap {key_of(config_map)}, scheduler.yaml", settings)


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
        yield Finding("scheduler", f"{source}: {problem}", advice, blocks)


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
