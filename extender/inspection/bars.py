"""The status as lines for a terminal. The bars can be read without colour too."""

from collections.abc import Iterator, Sequence
from itertools import cycle

from rich.text import Text

from extender.inspection.wording import amount, counted, some
from extender.values.objects import Json
from extender.values.quantities import CARDS, parse_amount

_WIDTH = 24
_WAITING_SHOWN = 5
_LOOKS = (("█", "cyan"), ("▓", "green"), ("█", "blue"), ("▓", "magenta"))
_HELD = ("░", "yellow")

Part = tuple[int, tuple[str, str]]


def status_lines(status: Json) -> Iterator[Text]:
    cards = [card for node in status["nodes"] for card in node["cards"]]
    used, total = (sum(card["memoryMiB"][part] for card in cards) for part in ("used", "total"))
    where = f"{counted(len(cards), 'card')} on {counted(len(status['nodes']), 'node')}"
    yield Text(f"{where}, {used} of {total} MiB in use", "bold")
    for node in status["nodes"]:
        yield Text()
        yield from _node(node)
    for queue in status["clusterQueues"]:
        yield Text()
        yield from _queue(queue)
    if lost := status["workloadsWithoutQueue"]:
        yield Text()
        yield Text("Waiting without a ClusterQueue", "bold")
        yield from _waiting(lost)
    if pods := status["unschedulablePods"]:
        yield Text()
        yield Text.assemble(("Pods without a node: ", "bold"), some(pods))


def _bar(parts: Sequence[Part], total: int) -> Text:
    """However small, a part gets a cell while there are any left."""
    bar, reached = Text(), 0
    for size, (glyph, colour) in parts:
        reached += size
        end = min(_WIDTH, max(len(bar) + bool(size), round(_WIDTH * reached / max(total, 1))))
        bar.append(glyph * (end - len(bar)), colour)
    return bar.append("·" * (_WIDTH - len(bar)), "dim")


def _node(node: Json) -> Iterator[Text]:
    types = ", ".join(dict.fromkeys(card["type"] for card in node["cards"]))
    yield Text.assemble((f"Node {node['name']}", "bold"), f"  {types}")
    yield from (Text(f"  {problem}", "red") for problem in node["problems"])
    for card in node["cards"]:
        memory, cores, slots = card["memoryMiB"], card["cores"], card["slots"]
        slices = [
            (s, _HELD if s["workload"] and not s["pod"] else look)
            for s, look in zip(card["slices"], cycle(_LOOKS), strict=False)
        ]
        parts = [(each["memoryMiB"], look) for each, look in slices]
        # Under a vendor's own plugin nobody knows which pod has which card, and its size may be unknown too.
        bar = _bar([(1, _LOOKS[0])], 1) if slots["used"] and not parts else _bar(parts, memory["total"])
        yield Text.assemble(
            f"{card['index']:>3} ",
            bar,
            f" {memory['used']:>6}/{memory['total']} MiB {cores['used']:>4}/{cores['total']} cores"
            f" {slots['used']:>3}/{slots['total']} slots",
        )
        if card["unusable"]:
            yield Text(f"    {card['unusable']}", "red")
        if "openProfiles" in card:
            yield Text(f"    MIG, room for: {', '.join(card['openProfiles']) or 'nothing'}", "dim")
        for each, look in slices:
            owner = each["pod"] or (f"held for {each['workload']}" if each["workload"] else "a ResourceClaim")
            size = [f"{each['memoryMiB']} MiB", f"{each['cores']} cores", *each.get("instances", ())]
            yield Text.assemble("    ", look, f" {owner}  {', '.join(size)}")


def _queue(queue: Json) -> Iterator[Text]:
    cohort = f" in cohort {queue['cohort']}" if queue["cohort"] else ""
    between = f"{count} with quota but not admitted, " if (count := queue["awaitingAdmission"]) else ""
    figures = f"{cohort}: {queue['admitted']} admitted, {between}{len(queue['waiting'])} waiting"
    yield Text.assemble((f"ClusterQueue {queue['name']}", "bold"), figures)
    if queue["inactive"]:
        yield Text(f"    inactive: {queue['inactive']}", "red")
    for quota in queue["quotas"]:
        resource, used, nominal = quota["resource"], quota["used"], quota["nominal"]
        if resource == CARDS:
            used, nominal = parse_amount(CARDS, used), parse_amount(CARDS, nominal)
        over = max(0, used - nominal)
        beyond = f", {amount(resource, over)} {'borrowed' if queue['cohort'] else 'over'}" if over else ""
        yield Text.assemble(
            "    ",
            _bar([(used - over, _LOOKS[0]), (over, ("▓", "red"))], max(used, nominal)),
            f" {amount(resource, used)}/{amount(resource, nominal)} {resource} in {quota['flavor']}{beyond}",
        )
    yield from _waiting(queue["waiting"])


def _waiting(workloads: Sequence[Json]) -> Iterator[Text]:
    last = ""
    for place, each in enumerate(workloads[:_WAITING_SHOWN], 1):
        figures = f"{counted(each['pods'], 'pod')}, priority {each['priority']}, since {each['queuedAt']}"
        yield Text(f"{place:>3} {each['workload']}  {figures}")
        if each["reason"] and each["reason"] != last:
            yield Text(f"    {each['reason']}", "dim")
        last = each["reason"]
    if len(workloads) > _WAITING_SHOWN:
        yield Text(f"    and {len(workloads) - _WAITING_SHOWN} more")
