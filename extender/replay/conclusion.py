"""The few plain sentences with which a replay's output opens."""

from collections import defaultdict
from collections.abc import Callable

from extender.values.objects import Json

_QUEUES_NAMED = 3


def conclude(summary: Json) -> list[str]:
    """Say which column does best and by how much, and what gets no place."""
    results = summary["results"]
    if summary["mode"] == "timed":
        return [_on_waits(results, summary["commonPods"]), *_for_each(results, _never_started)]
    until = " up to a load of 100%" if summary.get("load", 0) > 100 else ""
    return [_on_allocation(results), *_for_each(results, lambda result: _refused(result) + until)]


def _on_waits(results: list[Json], pods: int) -> str:
    where = " in every column" if len(results) > 1 else ""
    if not pods:
        return f"There is no pod with a card or a queue that starts{where}."
    counted = f"the {_number_of(pods, 'pod')} with a card or a queue that start{'s' * (pods == 1)}{where}"
    best, other = _best_and_other(results, lambda result: -result["commonWaitSeconds"])
    least, more = best["commonWaitSeconds"], other["commonWaitSeconds"]
    if other is best:
        same = "the same, " if len(results) > 1 else ""
        return f"The mean wait is {same}{_duration(least)}, for {counted}."
    return (
        f"The mean wait is shortest with {_tied(results, best, lambda result: result['commonWaitSeconds'])}: "
        f"{_duration(least)}, which is {100 * (more - least) / more:.0f}% less than the {_duration(more)} "
        f"with {other['name']}. That counts {counted}."
    )


def _on_allocation(results: list[Json]) -> str:
    """Compare in cards, since the columns may have different numbers of them."""
    best, other = _best_and_other(results, _allocated_cards)
    if other is best:
        each = "Every column" if len(results) > 1 else "The replay"
        return f"{each} allocates {_allocation(best)}."
    return (
        f"The most is allocated with {_tied(results, best, _allocated_cards)}: {_allocation(best)}, "
        f"against {_allocation(other)} with {other['name']}."
    )


def _best_and_other(results: list[Json], merit: Callable[[Json], float]) -> tuple[Json, Json]:
    """Pick the best column, and one to hold it against: the first, or else the best of those that are worse.

    If none is worse, both are the same.
    """
    best = max(results, key=merit)
    worse = [result for result in results if merit(result) < merit(best)]
    return best, results[0] if best is not results[0] else max(worse, key=merit, default=best)


def _tied(results: list[Json], best: Json, figure: Callable[[Json], float]) -> str:
    return _names([result["name"] for result in results if figure(result) == figure(best)])


def _names(names: list[str]) -> str:
    return " or ".join(names)


def _for_each(results: list[Json], describe: Callable[[Json], str]) -> list[str]:
    """Say something of each column, and only once for those of which the same is true."""
    names: dict[str, list[str]] = defaultdict(list)
    for result in results:
        names[describe(result)].append(result["name"])
    if len(names) == 1:
        return [f"{text[0].upper()}{text[1:]}." for text in names]
    return [f"With {_names(columns)}, {text}." for text, columns in names.items()]


def _never_started(result: Json) -> str:
    counts = {
        name: queue["neverStarted"] for name, queue in result["queues"].items() if queue["neverStarted"]
    }
    if not (total := sum(counts.values())):
        return "every pod starts"
    largest = sorted(counts, key=lambda name: -counts[name])[:_QUEUES_NAMED]
    parts = [f"{counts[name]:,} in {'no queue' if name == '(none)' else name}" for name in largest]
    if rest := total - sum(counts[name] for name in largest):
        parts.append(f"{rest:,} in other queues")
    return f"{_number_of(total, 'pod')} never start{'s' * (total == 1)} ({', '.join(parts)})"


def _refused(result: Json) -> str:
    refused = result["refused"]
    if not refused:
        return "every pod finds a place"
    count = f"{refused:,.1f}".removesuffix(".0")  # It is a mean if there are several seeds.
    return f"{count} of {_number_of(refused + result['placed'], 'pod')} find{'s' * (refused == 1)} no place"


def _allocated_cards(result: Json) -> float:
    return float(round(result["allocatedPercent"] * result["cards"] / 100, 1))


def _allocation(result: Json) -> str:
    cards = _number_of(result["cards"], "card")
    return f"{_allocated_cards(result):,.1f} of {cards} ({result['allocatedPercent']:.1f}%)"


def _number_of(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'s' * (count != 1)}"


def _duration(seconds: float) -> str:
    for unit, length in (("h", 3600), ("min", 60)):
        if seconds >= 3 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:g} s"
