"""The checks of `doctor` on what is installed: Kubernetes, the peers, the webhooks and the CRDs."""

from collections.abc import AsyncIterator, Iterator

from extender.answers.wording import some
from extender.dra.slices import DRIVER
from extender.inspection.findings import MIGRATION_GUIDE, Finding, blocker, note, warning
from extender.inspection.survey import Survey
from extender.inspection.versions import minor_of, server_version
from extender.kube.resources import DEVICE_CLASSES
from extender.manifests.cluster import cluster_manifests
from extender.manifests.registration import WebhookTarget
from extender.sync.peers import HAMI, KUEUE, Peer
from extender.values.objects import Json, Key, annotations_of, key_of, labels_of
from extender.webhooks.ca_bundle import REGISTRATION

_OLDEST_MINOR = 30  # ValidatingAdmissionPolicy reached v1.


async def version(survey: Survey) -> AsyncIterator[Finding]:
    found = await server_version(survey.client)
    if (minor := minor_of(found)) is not None and minor < _OLDEST_MINOR:
        yield blocker("version", f"Kubernetes {found} is too old", f"Upgrade to 1.{_OLDEST_MINOR}.")


async def dra(survey: Survey) -> AsyncIterator[Finding]:
    if survey.settings.dra and await survey.client.find(DEVICE_CLASSES, Key("", DRIVER)) is None:
        advice = "Install HAMi's DRA driver. See docs/dra.md."
        yield blocker("dra", f"there is no DeviceClass {DRIVER}, so no pod would get a card", advice)


def peers(survey: Survey) -> Iterator[Finding]:
    for peer in _replaced_peers(survey):
        if not (signs := survey.peer_signs[peer]):
            continue
        if survey.plan:
            yield note("peers", f"{signs[0].text}. We take over once it stops.")
        else:
            advice = (
                "Scale its Deployment to 0, and leave the device plugin running. To check a step that you "
                f"have yet to take, add --plan. {MIGRATION_GUIDE}"
            )
            yield blocker("peers", signs[0].text, advice)


def peer_webhooks(survey: Survey) -> Iterator[Finding]:
    """Find the webhooks that a stopped peer has left behind."""
    for peer in _replaced_peers(survey):
        if survey.peer_signs[peer] or not (left := survey.registrations_of(peer)):
            continue
        text = f"{peer.name} is not active, but these still call it: {some(key_of(obj) for obj in left)}"
        advice = f"Save and delete the configurations. {MIGRATION_GUIDE}"
        if any(hook["failurePolicy"] == "Fail" for obj in left for hook in obj.get("webhooks") or ()):
            yield blocker("webhooks", f"{text}. Whatever they match is refused.", advice)
        else:
            yield warning("webhooks", text, advice)


def _replaced_peers(survey: Survey) -> list[Peer]:
    replaced = [HAMI] if survey.settings.pool is None else []
    return [*replaced, KUEUE] if survey.settings.queueing.enabled else replaced


def own_webhooks(survey: Survey) -> Iterator[Finding]:
    is_registered = any(name == REGISTRATION for _, name in survey.registrations)
    if survey.plan or not (is_registered or survey.configuration.installed):
        return
    for wanted in cluster_manifests(survey.settings, WebhookTarget(survey.namespace)):
        found = survey.registrations.get((wanted["kind"], REGISTRATION), {})
        if "webhooks" in wanted and _hooks(wanted) != _hooks(found):
            problem = "does not match the configuration" if found else "is missing"
            advice = "Upgrade the chart, or apply the output of `vgpu-extender manifests cluster`."
            yield blocker("webhooks", f"{wanted['kind']} {REGISTRATION} {problem}", advice)


def _hooks(registration: Json) -> dict[str, object]:
    """List what each webhook is called for."""
    return {hook["name"]: hook.get("matchConditions") for hook in registration.get("webhooks") or ()}


def crds(survey: Survey) -> Iterator[Finding]:
    """Check that Kueue's CRDs are in versions that we read, and whose Helm release they belong to."""
    if not survey.settings.queueing.enabled:
        return
    for crd in survey.kueue_crds("Cohort"):
        if "v1alpha1" in crd["status"]["storedVersions"]:
            advice = "Upgrade Kueue, and let it migrate the stored objects first."
            yield blocker("crds", f"{key_of(crd)} has objects stored in v1alpha1, which we lack", advice)
    if unread := survey.unreadable_crds():
        text = f"queues and Workloads were not checked, since v1beta2 is not served by {some(unread)}"
        yield warning("crds", text, "Upgrade Kueue to 0.15 or later, and run `doctor` again.")
    yield from _crds_left_by_kueue(survey)
    releases = {
        annotations_of(crd).get("meta.helm.sh/release-name")
        for crd in survey.kueue_crds("ClusterQueue", "Workload")
        if not _is_of_our_chart(crd)
    }
    for release in sorted(filter(None, releases)):
        text = f"`helm uninstall {release}` can delete Kueue's CRDs, and with them every queue and Workload"
        if survey.plan:
            yield note("crds", f"{text}. {MIGRATION_GUIDE}")
        else:
            yield warning("crds", text, f"Take the CRDs out of that release first. {MIGRATION_GUIDE}")


def _crds_left_by_kueue(survey: Survey) -> Iterator[Finding]:
    """Find the CRDs that stayed Kueue's in a takeover by a release which did not have their kinds."""
    if not any(_is_of_our_chart(crd) for crd in survey.kueue_crds("Workload")):
        return
    newer = survey.kueue_crds("AdmissionCheck", "ProvisioningRequestConfig", "Topology")
    if left := [key_of(crd) for crd in newer if not _is_of_our_chart(crd)]:
        text = f"Helm will refuse to upgrade our release, since it does not own {some(left)}"
        yield warning("crds", text, "Upgrade once with --take-ownership. See docs/install.md.")


def _is_of_our_chart(crd: Json) -> bool:
    return labels_of(crd).get("app.kubernetes.io/name") == REGISTRATION
