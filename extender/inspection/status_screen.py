"""The status at a glance: models, queues and problems, cut to the lines that a screen has."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from extender.answers.wording import counted, short_model
from extender.values.objects import Json

_LINES_AROUND = 10  # the first and the last line, each section's gap and heading, and two prompts
_LEAST_ROWS = 6
_TURNS = (0, 1, 2, 1)  # Of the models, the queues and the problems, the queues get every second row.
# Each column with the least width of screen on which it is shown.
_MODEL_COLUMNS = {
    "MODEL": 0,
    "CARDS": 0,
    "IN USE": 64,
    "IDLE": 0,
    "KEPT": 76,
    "OUT": 76,
    "IDLE NODES": 56,
    "LARGEST FREE": 0,
}
_QUEUE_COLUMNS = {
    "QUEUE, IN CARDS": 0,
    "IN USE": 0,
    "QUOTA": 0,
    "BORROWED": 52,
    "WAITING": 0,
    "WORKLOADS": 72,
    "FULLEST QUOTA": 100,
}

Row = Sequence[str]


def glance(status: Json, width: int, height: int | None) -> Iterator[RenderableType]:
    """Yield the parts of the screen. Without a `height` nothing is left out or cut short."""
    for part in _parts(status, width, height):
        if isinstance(part, Text) and height is not None:
            part.truncate(width, overflow="ellipsis")
        yield part


def _parts(status: Json, width: int, height: int | None) -> Iterator[RenderableType]:
    models = [_model_row(each) for each in sorted(status["models"], key=lambda each: -each["cards"])]
    problems = [each["text"] for each in status["problems"]]
    queue_count = len(status["clusterQueues"]) + len(status["cohorts"])
    wanted = [len(models), queue_count, len(problems)]
    for_models, for_queues, for_problems = (
        wanted if height is None else _share(wanted, height - _LINES_AROUND)
    )
    yield Text(_headline(status), "bold")
    if models:
        yield from _table(_MODEL_COLUMNS, models, for_models, width)
    if queue_count:
        yield from _table(_QUEUE_COLUMNS, _queue_rows(status, for_queues), for_queues, width)
    yield Text()
    yield Text(f"TO LOOK AT ({len(problems)})" if problems else "Nothing is wrong.", "bold")
    shown = _cut(len(problems), for_problems)
    yield from (Text(text, "yellow") for text in problems[:shown])
    if shown < len(problems):
        yield Text(f"and {len(problems) - shown} more", "dim")
    if height is not None:
        yield Text("For detail, add --node, --queue, --model, --namespace or --all.", "dim")


def _share(wanted: Sequence[int], rows: int) -> list[int]:
    """Deal the rows out in turn, until each section has what it wants or none is left."""
    given, left = [0] * len(wanted), max(rows, _LEAST_ROWS)
    while left and given != list(wanted):
        for section in _TURNS:
            if left and given[section] < wanted[section]:
                given[section] += 1
                left -= 1
    return given


def _cut(count: int, rows: int) -> int:
    """Count the items that are shown. If not all are, one row says how many are left out."""
    return count if count <= rows else rows - 1


def _cell(text: str) -> Text:
    return Text(text, no_wrap=True, overflow="ellipsis")


def _headline(status: Json) -> str:
    cards, used = (sum(each[key] for each in status["models"]) for key in ("cards", "usedCards"))
    admitted, waiting = (
        sum(each[key] for each in status["clusterQueues"]) for key in ("admitted", "waitingCount")
    )
    work = f"; {counted(admitted, 'Workload')} admitted, {waiting} waiting" if status["clusterQueues"] else ""
    return f"{counted(cards, 'card')}, {cards_text(used)} in use{work}"


def _table(
    columns: Mapping[str, int], rows: Sequence[Row], most: int, width: int
) -> Iterator[RenderableType]:
    table = Table(box=None, padding=(0, 0, 0, 2), pad_edge=False, header_style="bold")
    is_shown = [least <= width for least in columns.values()]
    for position, heading in enumerate(compress(columns, is_shown)):
        is_figure = position > 0 and heading != "FULLEST QUOTA"
        # Only names give way on a narrow screen, since rich narrows the columns that may wrap.
        table.add_column(_cell(heading), justify="right" if is_figure else "left", no_wrap=is_figure)
    shown = _cut(len(rows), most)
    for row in rows[:shown]:
        table.add_row(*map(_cell, compress(row, is_shown)))
    yield Text()
    yield table
    if shown < len(rows):
        yield Text(f"and {len(rows) - shown} more", "dim")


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
