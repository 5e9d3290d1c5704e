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
    counted = f"the {number_of(pods, 'pod')} with a card or a queue that start{'s' * (pods == 1)}{where}"
    best, other = _best_and_other(results, lambda result: -result["commonWaitSeconds"])
    least = best[0]["commonWaitSeconds"]
    if other is None:
        return f"The mean wait is {'the same, ' * (len(best) > 1)}{_duration(least)}, for {counted}."
    more = other["commonWaitSeconds"]
    gain = f"{100 * (more - least) / more:.0f}% less than the {_duration(more)} with {other['name']}"
    verdict = f"The mean wait is shortest with {_names(best)}: {_duration(least)}, which is {gain}."
    return f"{verdict} That counts {counted}."


def _on_allocation(results: list[Json]) -> str:
    """Compare in cards, since the columns may have different numbers of them."""
    best, other = _best_and_other(results, _allocated_cards)
    if other is not None:
        against = f"{_allocation(other)} with {other['name']}"
        return f"The most is allocated with {_names(best)}: {_allocation(best[0])}, against {against}."
    if len({result["cards"] for result in best}) > 1:
        return f"Every column allocates {_allocated_cards(best[0]):,.1f} cards."
    return f"{'Every column' if len(best) > 1 else 'The replay'} allocates {_allocation(best[0])}."


def _best_and_other(results: list[Json], merit: Callable[[Json], float]) -> tuple[list[Json], Json | None]:
    """Pick the best columns, and a worse one to hold them against: the first, or else the next best."""
    most = max(map(merit, results))
    best = [result for result in results if merit(result) == most]
    worse = [result for result in results if merit(result) < most]
    return best, results[0] if results[0] in worse else max(worse, key=merit, default=None)


def _names(results: list[Json]) -> str:
    return " or ".join(result["name"] for result in results)


def _for_each(results: list[Json], describe: Callable[[Json], str]) -> list[str]:
    """Say something of each column, and only once for those of which the same is true."""
    columns: dict[str, list[Json]] = defaultdict(list)
    for result in results:
        columns[describe(result)].append(result)
    if len(columns) == 1:
        return [f"{text[0].upper()}{text[1:]}." for text in columns]
    return [f"With {_names(alike)}, {text}." for text, alike in columns.items()]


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
    return f"{number_of(total, 'pod')} never start{'s' * (total == 1)} ({', '.join(parts)})"


def _refused(result: Json) -> str:
    refused = result["refused"]
    if not refused:
        return "every pod finds a place"
    count = f"{refused:,.1f}".removesuffix(".0")  # It is a mean if there are several seeds.
    return f"{count} of {number_of(refused + result['placed'], 'pod')} find{'s' * (refused == 1)} no place"


def _allocated_cards(result: Json) -> float:
    return float(round(result["allocatedPercent"] * result["cards"] / 100, 1))


def _allocation(result: Json) -> str:
    cards = number_of(result["cards"], "card")
    return f"{_allocated_cards(result):,.1f} of {cards} ({result['allocatedPercent']:.1f}%)"


def number_of(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'s' * (count != 1)}"


def _duration(seconds: float) -> str:
    for unit, length in (("h", 3600), ("min", 60)):
        if seconds >= 3 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:g} s"
