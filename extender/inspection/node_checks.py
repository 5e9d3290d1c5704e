"""The checks of `doctor` on nodes and their cards. With a pool, only its nodes are looked at."""

from collections import defaultdict
from collections.abc import Iterator

from extender.answers.wording import some
from extender.config.settings import Settings
from extender.devices.cards import Node
from extender.inspection.findings import Finding, warning
from extender.inspection.survey import Survey
from extender.sync.pool import MANAGED_BY_HAMI
from extender.values.objects import key_of

# What we cannot allocate even with HAMi's file, by how the names of its resources begin.
_NOT_SUPPORTED = {
    "Kunlunxin's cards": ("kunlunxin.com/",),
    "AWS Neuron's cards": ("aws.amazon.com/",),
    "MetaX's slices": ("metax-tech.com/sgpu",),
    "Enflame's slices (DRS and vGCU)": ("enflame.com/drs-gcu", "enflame.com/vgcu", "enflame.com/gcu-"),
    "The cards of HAMi's old `iluvatar` section": ("iluvatar.ai/vgpu",),
}


def vendor_advice(resource: str, settings: Settings) -> str:
    """Say what to do about a resource of a vendor that is not configured."""
    for cards_of_vendor, beginnings in _NOT_SUPPORTED.items():
        if resource.startswith(beginnings):
            return f"{cards_of_vendor} are not supported. Keep HAMi's scheduler for them."
    if settings.dra:
        return "Mode dra does not serve this vendor. Use mode device-plugin, or keep HAMi's scheduler."
    return (
        f"Pass HAMi's device-config.yaml as --hami-config, or as the chart's hamiConfig. It must name "
        f"{resource}, in a section that `serve` does not warn of. See docs/vendors.md."
    )


def foreign_vendors(survey: Survey) -> Iterator[Finding]:
    """Find the nodes of vendors that we do not allocate. The ledger leaves those out."""
    nodes: dict[str, set[str]] = defaultdict(set)
    resources: dict[str, str] = {}  # one for each vendor
    for node in survey.pool_nodes():
        for resource, value in (node["status"].get("allocatable") or {}).items():
            if value != "0" and (vendor := survey.settings.devices.unsupported_vendor(resource)):
                nodes[vendor].add(key_of(node).name)
                resources.setdefault(vendor, resource)
    for vendor, names in nodes.items():
        text = f"we do not allocate the {vendor} cards of nodes {some(sorted(names))}"
        advice = vendor_advice(resources[vendor], survey.settings)
        yield warning("vendors", text, f"This matters if HAMi schedules them. {advice}")


def mixed_plugins(survey: Survey) -> Iterator[Finding]:
    """Find the vendors whose whole-card pods the webhook cannot route, since their nodes' plugins differ."""
    under_hami: dict[str, set[str]] = defaultdict(set)
    under_own: dict[str, set[str]] = defaultdict(set)
    for node in _ledger_nodes(survey):
        for card in node.cards:
            nodes = under_own if card.kind.is_chosen_by_plugin else under_hami
            nodes[card.kind.vendor.count_resource].add(node.name)
    for resource in sorted(survey.settings.devices.unrouted_resources):
        if not under_hami[resource] or not under_own[resource]:
            continue
        text = (
            f"{resource} is served by HAMi's plugin on {some(sorted(under_hami[resource]))}, and by the "
            f"vendor's own on {some(sorted(under_own[resource]))}. So pods that ask only for whole cards are "
            "left to the default scheduler, and may fail under HAMi's plugin"
        )
        advice = (
            f"Add {resource} to routeWholeCards. See docs/vendors.md#whole-cards-under-a-vendors-own-plugin."
        )
        yield warning("vendors", text, advice)


def cards(survey: Survey) -> Iterator[Finding]:
    nodes = _ledger_nodes(survey)
    problems: dict[str, list[str]] = defaultdict(list)
    for node in nodes:
        own = {problem for _, problem in node.problems} | {card.kind.unusable for card in node.cards}
        if not own and node.labels.get("gpu") == "on":
            own = {"node unregistered: it is labelled gpu=on, but has reported no cards"}
        for problem in sorted(own - {"", MANAGED_BY_HAMI}):
            problems[problem].append(node.name)
    for problem, names in problems.items():
        advice = "No new pod gets these cards. Check the node's device plugin."
        yield warning("nodes", f"{some(names)}: {problem}", advice)
    is_explained = survey.settings.pool is not None and all(node.problems for node in nodes)
    if not any(node.cards for node in nodes) and not is_explained:
        yield warning(
            "nodes", "no node has cards", "Install HAMi's device plugin, and label the nodes gpu=on."
        )
    sliced = {node.name for node in nodes if any(not card.kind.is_chosen_by_plugin for card in node.cards)}
    if pods := [key for key, pod in survey.listed.cluster.pods.items() if pod.problem and pod.node in sliced]:
        advice = "All cards of their nodes count as taken until they end. Restart them."
        yield warning("nodes", f"the allocations of pods {some(pods)} cannot be read", advice)


def _ledger_nodes(survey: Survey) -> list[Node]:
    ledger = survey.listed.engine.ledger
    return [node for obj in survey.pool_nodes() if (node := ledger.node(key_of(obj).name))]
