"""A replay's summary as tables of text, for the terminal and for the report."""

from typing import NamedTuple

from extender.replay.causes import CAUSES
from extender.replay.scenario import SIZES
from extender.values.objects import Json


class Table(NamedTuple):
    """A titled table whose cells are already formatted."""

    title: str
    header: list[str]
    rows: list[list[str]]


def headline(summary: Json) -> str:
    cluster = (
        f"{summary['nodes']:,} nodes, {summary['cards']:,} cards, {summary['tracePods']:,} pods in the trace"
    )
    if summary["mode"] != "load":
        return f"{cluster}; {'offered in file order' if summary['mode'] == 'fill' else 'replayed over time'}."
    seeds = summary["seeds"]
    which = f"seed {seeds[0]}" if len(seeds) == 1 else f"mean of {len(seeds)} seeds"
    return f"{cluster}; shuffled to a load of {summary['load']:g}%, {which}."


def tables(summary: Json) -> list[Table]:
    """Lay out a summary as tables of allocation, free cards, refusals and waits."""
    results, mode = summary["results"], summary["mode"]
    names = [result["policy"] for result in results]
    allocated = [
        [f"at a load of {load}%", *(f"{result['curve'][load][1]:.2f}" for result in results)]
        for load in (90, 100)
        if load < min(summary.get("load", 0), len(results[0]["curve"]))
    ]
    last = "mean, until the last arrival" if mode == "timed" else "at the end"
    allocated.append([last, *(f"{result['allocatedPercent']:.2f}" for result in results)])
    refused = "Pods that never started" if mode == "timed" else "Pods refused"
    return [
        Table("Cards allocated, %", ["", *names], allocated),
        Table(
            f"Cards free at the {'last arrival' if mode == 'timed' else 'end'}, %",
            ["cause", *names],
            [[cause, *(f"{result['strandedPercent'][cause]:.2f}" for result in results)] for cause in CAUSES],
        ),
        Table(
            refused + (", up to a load of 100%" if summary.get("load", 0) > 100 else ""),
            ["size", "offered", *names],
            [
                [size, _count(offered), *(_count(result["bySize"][size]["refused"]) for result in results)]
                for size in SIZES
                if (offered := results[0]["bySize"][size]["offered"])
            ],
        ),
        *([_moves(results)] if any(result.get("moves") for result in results) else []),
        *(_waits(result) for result in results if result["queues"]),
    ]


def _moves(results: list[Json]) -> Table:
    rows = [
        ["pods moved", *(_count(result["moves"]) for result in results)],
        ["work lost, card-hours", *(f"{result['lostCardSeconds'] / 3600:,.1f}" for result in results)],
        ["its part of the cards allocated, %", *(f"{result['lostPercent']:.2f}" for result in results)],
    ]
    return Table("Consolidation", ["", *(result["policy"] for result in results)], rows)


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
    return Table(f"Pods and their waits in seconds: {result['policy']}", header, rows)


def _count(number: float) -> str:
    return f"{number:,.1f}".removesuffix(".0")
