"""The checks of `doctor` on nodes and their cards. With a pool, only its nodes are looked at."""

from collections import defaultdict
from collections.abc import Iterator

from extender.inspection.findings import Finding, warning
from extender.inspection.survey import Survey
from extender.inspection.wording import some
from extender.sync.pool import MANAGED_BY_HAMI
from extender.values.objects import key_of

VENDOR_ADVICE = "Describe the vendor under `vendors`, or keep HAMi's scheduler."


def foreign_vendors(survey: Survey) -> Iterator[Finding]:
    """Find the nodes of vendors that we do not allocate. The ledger leaves those out."""
    nodes: dict[str, set[str]] = defaultdict(set)
    for node in survey.pool_nodes():
        for resource, value in (node["status"].get("allocatable") or {}).items():
            if value != "0" and (vendor := survey.settings.devices.unsupported_vendor(resource)):
                nodes[vendor].add(key_of(node).name)
    for vendor, names in nodes.items():
        text = f"we do not allocate the {vendor} cards of nodes {some(sorted(names))}"
        yield warning("vendors", text, f"This matters if HAMi schedules them. {VENDOR_ADVICE}")


def cards(survey: Survey) -> Iterator[Finding]:
    ledger = survey.listed.engine.ledger
    nodes = [node for obj in survey.pool_nodes() if (node := ledger.node(key_of(obj).name))]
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
