"""The checks of `doctor` on a pool: that HAMi's scheduler keeps out of it, and that it has what it names."""

from collections.abc import Iterator

from extender.answers.wording import some
from extender.config.pool import HAMI_PROFILE
from extender.inspection.findings import MIGRATION_GUIDE, Finding, blocker, warning
from extender.inspection.survey import Survey
from extender.kube.resources import NAMESPACES, NODES
from extender.sync.peers import HAMI
from extender.sync.pool import MANAGED_BY_HAMI
from extender.values.objects import Json, Key, labels_of
from extender.values.requests import containers_of
from extender.values.selectors import equal_to, matches
from extender.webhooks.routing import Routing


def boundary(survey: Survey) -> Iterator[Finding]:
    if survey.settings.pool is None:
        return
    advice = f"Give HAMi a scheduler.nodeLabelSelector that leaves the pool out. {MIGRATION_GUIDE}"
    withheld = survey.listed.cluster.nodes.withheld
    if survey.hami_excludes_us:
        text = f"{survey.peer_signs[HAMI][0].text}, and we see no --node-label-selector on it"
        yield blocker("pool", text, advice)
    elif shared := sorted(name for name, node in withheld.items() if node.reason == MANAGED_BY_HAMI):
        yield blocker("pool", f"HAMi's scheduler also manages the pool's nodes {some(shared)}", advice)


def members(survey: Survey) -> Iterator[Finding]:
    pool = survey.settings.pool
    if pool is None:
        return
    if not survey.pool_nodes():
        labels = ",".join(f"{name}={value}" for name, value in pool.node_labels.items())
        yield warning("pool", f"no node has the labels {labels}", "Label the pool's nodes.")
    if missing := [name for name in pool.namespaces if Key("", name) not in survey.informers.of(NAMESPACES)]:
        yield warning("pool", f"there is no namespace {some(missing)}", "Create it, or correct its name.")


def work_for_other_nodes(survey: Survey) -> Iterator[Finding]:
    """Find work with cards in the pool's namespaces whose nodeSelector matches only nodes outside it."""
    inside = [labels_of(node) for node in survey.pool_nodes()] if survey.settings.pool else []
    if not inside:
        return
    everywhere = [labels_of(node) for node in survey.objects(NODES)]
    stranded = []
    for work in survey.work():
        spec = work.next_pod["spec"]
        if not _needs_our_cards(survey, spec):
            continue
        selector = equal_to(spec.get("nodeSelector") or {})
        if any(matches(selector, labels) for labels in inside):
            continue
        if survey.is_served(work.namespace) and any(matches(selector, labels) for labels in everywhere):
            stranded.append(work.name)
    if stranded:
        text = f"the next pod of {some(stranded)} could not be placed: it selects no node of the pool"
        yield blocker("pool", text, "Add its nodes to the pool, or take its namespace out.")


def _needs_our_cards(survey: Survey, spec: Json) -> bool:
    """Whether the pod asks for cards, and is left neither to another scheduler nor to a vendor's plugin."""
    devices = survey.settings.devices
    if not devices.vendors_named_by(container for _, container in containers_of(spec)):
        return False
    scheduler = spec.get("schedulerName") or "default-scheduler"
    if scheduler != "default-scheduler":
        return scheduler in (*survey.settings.profiles, HAMI_PROFILE)
    return not Routing(devices, survey.listed.engine.placer).is_left_to_own_plugin(spec)
