"""Each queue and each card in detail, as lines for a terminal. The bars can be read without colour too."""

from collections.abc import Iterator, Sequence
from itertools import cycle

from rich.text import Text

from extender.answers.wording import amount, counted
from extender.values.objects import Json
from extender.values.quantities import CARDS, parse_amount

_LEAST_CELLS, _MOST_CELLS = 8, 60  # of a bar
_BESIDE_A_BAR = 56
_WAITING_SHOWN = 10
_LOOKS = (("█", "cyan"), ("▓", "green"), ("█", "blue"), ("▓", "magenta"))
_NOT_BOUND = {"held": ("░", "yellow"), "kept": ("▒", "yellow")}

Part = tuple[int, tuple[str, str]]


def detail_lines(status: Json, width: int, *, with_queues: bool) -> Iterator[Text]:
    cells = max(_LEAST_CELLS, min(_MOST_CELLS, width - _BESIDE_A_BAR))
    for queue in status["clusterQueues"] if with_queues else ():
        yield Text()
        yield from _queue(queue, cells)
    if lost := status["workloadsWithoutQueue"]:
        yield Text()
        yield Text("Waiting without a ClusterQueue", "bold")
        yield from _waiting(lost)
    for node in status["nodes"]:
        yield Text()
        yield from _node(node, cells)


def _bar(parts: Sequence[Part], total: int, cells: int) -> Text:
    """However small, a part gets a cell while there are any left."""
    bar, reached = Text(), 0
    for size, (glyph, colour) in parts:
        reached += size
        end = min(cells, max(len(bar) + bool(size), round(cells * reached / max(total, 1))))
        bar.append(glyph * (end - len(bar)), colour)
    return bar.append("·" * (cells - len(bar)), "dim")


def _node(node: Json, cells: int) -> Iterator[Text]:
    types = ", ".join(dict.fromkeys(card["type"] for card in node["cards"]))
    yield Text.assemble((f"Node {node['name']}", "bold"), f"  {types}")
    yield from (Text(f"  {state}", "red") for state in _states(node))
    for card in node["cards"]:
        memory, cores, slots = card["memoryMiB"], card["cores"], card["slots"]
        slices = [
            (each, _NOT_BOUND.get(each["state"], look))
            for each, look in zip(sorted(card["slices"], key=_is_kept), cycle(_LOOKS), strict=False)
        ]
        parts = [(each["memoryMiB"], look) for each, look in slices]
        # Under a vendor's own plugin nobody knows which pod has which card, and its size may be unknown too.
        is_taken = slots["used"] and not parts
        bar = _bar([(1, _LOOKS[0])], 1, cells) if is_taken else _bar(parts, memory["total"], cells)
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
            owner = f"{each['state']} for {each['workload']}" if each["workload"] else "a ResourceClaim"
            size = [f"{each['memoryMiB']} MiB", f"{each['cores']} cores", *each.get("instances", ())]
            yield Text.assemble("    ", look, f" {each['pod'] or owner}  {', '.join(size)}")


def _states(node: Json) -> list[str]:
    return [
        *(["cordoned"] if node["cordoned"] else []),
        *([] if node["ready"] else ["not ready"]),
        *node["problems"],
    ]


def _is_kept(part: Json) -> bool:
    return bool(part["state"] == "kept")


def _queue(queue: Json, cells: int) -> Iterator[Text]:
    cohort = f" in cohort {queue['cohort']}" if queue["cohort"] else ""
    between = f"{count} with quota but not admitted, " if (count := queue["awaitingAdmission"]) else ""
    figures = f"{cohort}: {queue['admitted']} admitted, {between}{queue['waitingCount']} waiting"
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
            _bar([(used - over, _LOOKS[0]), (over, ("▓", "red"))], max(used, nominal), cells),
            f" {amount(resource, used)}/{amount(resource, nominal)} {resource} in {quota['flavor']}{beyond}",
        )
    yield from _waiting(queue["waiting"])


def _waiting(workloads: Sequence[Json]) -> Iterator[Text]:
    last = ""
    for each in workloads[:_WAITING_SHOWN]:
        figures = f"{counted(each['pods'], 'pod')}, priority {each['priority']}, since {each['queuedAt']}"
        yield Text(f"{each['place']:>3} {each['workload']}  {figures}")
        if each["reason"] and each["reason"] != last:
            yield Text(f"    {each['reason']}", "dim")
        last = each["reason"]
    if len(workloads) > _WAITING_SHOWN:
        yield Text(f"    and {len(workloads) - _WAITING_SHOWN} more")
