"""The status at a glance: models, queues and problems, cut to the lines that a screen has."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from extender.answers.wording import counted, short_model
from extender.values.objects import Json

_LINES_AROUND = 10  # the first and the last line, each section's gap and heading, and the prompt
_LEAST_ROWS = 6
_WIDE = 100  # From this many columns on, the less important ones are shown too.

Row = Sequence[str]


def glance(status: Json, width: int, height: int | None) -> Iterator[RenderableType]:
    """Yield the parts of the screen. Without a `height` nothing is left out."""
    models = [_model_row(each) for each in sorted(status["models"], key=lambda each: -each["cards"])]
    problems = [each["text"] for each in status["problems"]]
    queue_count = len(status["clusterQueues"]) + len(status["cohorts"])
    wanted = [len(models), queue_count, len(problems)]
    for_models, for_queues, for_problems = (
        wanted if height is None else _share(wanted, height - _LINES_AROUND)
    )
    yield _line(_headline(status), "bold")
    if models:
        headings: Row = ("MODEL", "CARDS", "IN USE", "IDLE", "KEPT", "OUT", "IDLE NODES", "LARGEST FREE")
        yield from _table(headings, models, for_models, "model")
    if queue_count:
        rows = _queue_rows(status, for_queues)
        headings = ("QUEUE, IN CARDS", "IN USE", "QUOTA", "BORROWED", "WAITING", "WORKLOADS", "FULLEST QUOTA")
        columns = len(headings) if width >= _WIDE else -1
        yield from _table(headings[:columns], [row[:columns] for row in rows], for_queues, "queue")
    yield Text()
    yield _line(f"TO LOOK AT ({len(problems)})" if problems else "Nothing is wrong.", "bold")
    shown = _cut(len(problems), for_problems)
    for text in problems[:shown]:
        yield Text(text, "yellow") if height is None else _line(text, "yellow")
    if shown < len(problems):
        yield _line(f"and {len(problems) - shown} more", "dim")
    if height is not None:
        yield _line("For detail, add --node, --queue, --model, --namespace or --all.", "dim")


def _share(wanted: Sequence[int], rows: int) -> list[int]:
    """Deal the rows out in turn, until each section has what it wants or none is left."""
    given, left = [0] * len(wanted), max(rows, _LEAST_ROWS)
    while left and given != list(wanted):
        for section, most in enumerate(wanted):
            if left and given[section] < most:
                given[section] += 1
                left -= 1
    return given


def _cut(count: int, rows: int) -> int:
    """Count the items that are shown. If not all are, one row says how many are left out."""
    return count if count <= rows else rows - 1


def _line(text: str, style: str) -> Text:
    return Text(text, style, no_wrap=True, overflow="ellipsis")


def _headline(status: Json) -> str:
    cards, used = (sum(each[key] for each in status["models"]) for key in ("cards", "usedCards"))
    admitted, waiting = (
        sum(each[key] for each in status["clusterQueues"]) for key in ("admitted", "waitingCount")
    )
    work = f"; {counted(admitted, 'Workload')} admitted, {waiting} waiting" if status["clusterQueues"] else ""
    return f"{counted(cards, 'card')}, {cards_text(used)} in use{work}"


def _table(headings: Row, rows: Sequence[Row], most: int, noun: str) -> Iterator[RenderableType]:
    table = Table(box=None, padding=(0, 0, 0, 2), pad_edge=False, header_style="bold")
    for position, heading in enumerate(headings):
        is_figure = position > 0 and heading != "FULLEST QUOTA"
        # Only names give way on a narrow screen, since rich narrows the columns that may wrap.
        table.add_column(_line(heading, ""), justify="right" if is_figure else "left", no_wrap=is_figure)
    shown = _cut(len(rows), most)
    for row in rows[:shown]:
        table.add_row(*(_line(cell, "") for cell in row))
    yield Text()
    yield table
    if shown < len(rows):
        yield _line(f"and {counted(len(rows) - shown, f'more {noun}')}", "dim")


def _model_row(model: Json) -> Row:
    largest = model["largestFreeSlice"]
    return (
        short_model(model["model"]),
        str(model["cards"]),
        cards_text(model["usedCards"]),
        *(str(model[key]) for key in ("idleCards", "keptCards", "unusableCards")),
        f"{model['idleNodes']} of {model['nodes']}",
        f"{largest['memoryMiB']} MiB" if largest else "none",
    )


def _queue_rows(status: Json, most: int) -> list[Row]:
    """List each cohort above its members. If not all fit, those with the most waiting work come first."""
    queues, cohorts = status["clusterQueues"], status["cohorts"]
    if len(queues) + len(cohorts) > most:
        named = [
            *((f"cohort {each['name']}", each) for each in cohorts),
            *((each["name"], each) for each in queues),
        ]
        named.sort(key=lambda pair: (-pair[1]["waitingCount"], -pair[1]["cards"]["used"]))
        return [_queue_row(name, each) for name, each in named]
    known = {each["name"] for each in cohorts}
    members: dict[str, list[Json]] = {}
    for each in (*queues, *cohorts):
        parent = each.get("parent", each.get("cohort"))
        members.setdefault(parent if parent in known else "", []).append(each)
    rows, to_list = [], [(0, each) for each in reversed(members.get("", []))]
    while to_list:
        depth, each = to_list.pop()
        is_cohort = "parent" in each
        rows.append(_queue_row(f"{'  ' * depth}{'cohort ' if is_cohort else ''}{each['name']}", each))
        to_list += [(depth + 1, member) for member in reversed(members.get(each["name"], [])) if is_cohort]
    return rows


def _queue_row(name: str, queue: Json) -> Row:
    cards = queue["cards"]
    figures = (cards_text(cards[key]) for key in ("used", "nominal", "borrowed", "waiting"))
    return name, *figures, f"{queue['admitted']} run, {queue['waitingCount']} wait", _fullest_quota(queue)


def _fullest_quota(queue: Json) -> str:
    quotas = [each for each in queue.get("quotas", ()) if each["used"] and each["nominal"]]
    if not quotas:
        return ""
    fullest = max(quotas, key=lambda each: each["used"] / each["nominal"])
    resource = fullest["resource"].rpartition("/")[2]
    return f"{fullest['used'] / fullest['nominal']:.0%} of {resource} in {fullest['flavor']}"


def cards_text(cards: float | None) -> str:
    return "-" if cards is None else f"{cards:.{2 if cards < 10 else 1}f}".rstrip("0").removesuffix(".")
