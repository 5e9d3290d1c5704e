"""A replay's summary as tables of text, for the terminal and for the report."""

from typing import NamedTuple

from extender.replay.causes import CAUSES
from extender.replay.conclusion import number_of
from extender.replay.scenario import SIZES
from extender.values.objects import Json


class Table(NamedTuple):
    """A titled table whose cells are already formatted."""

    title: str
    header: list[str]
    rows: list[list[str]]


def headline(summary: Json) -> str:
    cluster = f"{number_of(summary['tracePods'], 'pod')} in the trace"
    if not _has_node_lists(summary):
        cluster = f"{number_of(summary['nodes'], 'node')}, {number_of(summary['cards'], 'card')}, {cluster}"
    if summary["mode"] != "load":
        return f"{cluster}; {'offered in file order' if summary['mode'] == 'fill' else 'replayed over time'}."
    seeds = summary["seeds"]
    which = f"seed {seeds[0]}" if len(seeds) == 1 else f"mean of {len(seeds)} seeds"
    return f"{cluster}; shuffled to a load of {summary['load']:g}%, {which}."


def tables(summary: Json) -> list[Table]:
    """Lay out all of a summary, in the order in which the terminal shows it."""
    return [
        *overview(summary),
        allocation(summary),
        models(summary),
        free_cards(summary),
        refusals(summary),
        *moves(summary),
        *waits(summary),
    ]


def overview(summary: Json) -> list[Table]:
    """Set the columns' clusters and waits side by side, if there is more than one column."""
    results, found = summary["results"], []
    if _has_node_lists(summary):
        rows = [[key, *(_count(result[key]) for result in results)] for key in ("nodes", "cards")]
        found.append(Table("Cluster", ["", *_names(summary)], rows))
    if summary["mode"] == "timed" and len(results) > 1:
        rows = [
            [queue, *(_mean_wait(result["queues"][queue]) for result in results)]
            for queue in results[0]["queues"]
        ]
        found.append(Table("Mean wait in seconds, of the pods that start", ["queue", *_names(summary)], rows))
    return found


def allocation(summary: Json) -> Table:
    results = summary["results"]
    rows = [
        [f"at a load of {load}%", *(f"{result['curve'][load][1]:.2f}" for result in results)]
        for load in (90, 100)
        if load < min(summary.get("load", 0), *(len(result["curve"]) for result in results))
    ]
    last = "mean, until the last arrival" if summary["mode"] == "timed" else "at the end"
    rows.append([last, *(f"{result['allocatedPercent']:.2f}" for result in results)])
    return Table("Cards allocated, %", ["", *_names(summary)], rows)


def models(summary: Json) -> Table:
    """Lay out a few rows for each card model. A column that lacks the model has dashes."""
    results = summary["results"]
    figures = {"cards": "cards", "allocatedPercent": "allocated, %", "placed": "pods placed"}
    if summary["mode"] == "timed":
        figures["meanWaitSeconds"] = "their mean wait, s"
    rows = []
    for model in sorted({model for result in results for model in result["byModel"]}):
        for key, label in figures.items():
            values = [result["byModel"].get(model, {}).get(key) for result in results]
            cells = ["-" if value is None else _count(value) for value in values]
            rows.append([f"{model}: {label}" if key == "cards" else f"  {label}", *cells])
    return Table("By card model", ["", *_names(summary)], rows)


def free_cards(summary: Json) -> Table:
    results = summary["results"]
    return Table(
        f"Cards free at the {'last arrival' if summary['mode'] == 'timed' else 'end'}, %",
        ["cause", *_names(summary)],
        [[cause, *(f"{result['strandedPercent'][cause]:.2f}" for result in results)] for cause in CAUSES],
    )


def refusals(summary: Json) -> Table:
    """Lay out the refused pods by size. What is offered, and a pod's size, can depend on the nodes."""
    title = "Pods that never started" if summary["mode"] == "timed" else "Pods refused"
    rows = []
    for size in SIZES:
        counts = [result["bySize"][size] for result in summary["results"]]
        if any(each["offered"] for each in counts):
            rows.append(
                [size, *(f"{_count(each['refused'])} of {_count(each['offered'])}" for each in counts)]
            )
    until = ", up to a load of 100%" if summary.get("load", 0) > 100 else ""
    return Table(title + until, ["size", *_names(summary)], rows)


def waits(summary: Json) -> list[Table]:
    return [_waits(result) for result in summary["results"] if result["queues"]]


def moves(summary: Json) -> list[Table]:
    results = summary["results"]
    if not any(result["moves"] for result in results):
        return []
    rows = [
        ["pods moved", *(_count(result["moves"]) for result in results)],
        ["work lost, card-hours", *(f"{result['lostCardSeconds'] / 3600:,.1f}" for result in results)],
        ["its part of the cards allocated, %", *(f"{result['lostPercent']:.2f}" for result in results)],
    ]
    return [Table("Consolidation", ["", *_names(summary)], rows)]


def _waits(result: Json) -> Table:
    header = ["queue", "started", "never", "evictions", "mean", "median", "p95", "max"]
    rows = [
        [
            name,
            *(_count(queue[key]) for key in ("started", "neverStarted", "evictions")),
            *(f"{queue['waitSeconds'][key]:,.0f}" if queue["waitSeconds"] else "-" for key in header[4:]),
        ]
        for name, queue in result["queues"].items()
    ]
    return Table(f"Pods and their waits in seconds: {result['name']}", header, rows)


def _mean_wait(queue: Json) -> str:
    mean = f"{queue['waitSeconds']['mean']:,.0f}" if queue["waitSeconds"] else "-"
    return f"{mean} ({queue['neverStarted']:,} never)" if queue["neverStarted"] else mean


def _has_node_lists(summary: Json) -> bool:
    return len({result["nodeList"] for result in summary["results"]}) > 1


def _names(summary: Json) -> list[str]:
    return [result["name"] for result in summary["results"]]


def _count(number: float) -> str:
    return f"{number:,.1f}".removesuffix(".0")
