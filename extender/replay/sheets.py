"""CSV files as spreadsheets save them, with errors that name the file, the line and the column."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path

from extender.replay.trace import TraceError

_DELIMITERS = ",;\t|"
_TITLE_ROWS = 50
_NOTHING = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none"})
_PLAIN = re.compile(r"\+?\d{1,20}([.,]\d+)?([eE]\+?\d{1,2})?", re.ASCII)
_GROUPED = re.compile(
    r"([1-9]\d{0,2}([,.'\u2019 \u00a0\u202f])\d{3}(?:\2\d{3}){0,5})(?:(?!\2)[.,](\d+))?", re.ASCII
)


@dataclass(frozen=True)
class Row:
    """One row of a CSV file, with its cells by column name."""

    where: str
    cells: dict[str, str]
    decimal_point: bool  # The file is comma-separated, so a comma in a number cannot be its decimal mark.

    def error(self, column: str, problem: str) -> TraceError:
        return TraceError(f"{self.where}, column {column}: {problem}")

    def has(self, column: str) -> bool:
        """Whether the cell has a value, and is neither empty nor a marker such as N/A."""
        return self.cells.get(column, "").lower() not in _NOTHING

    def text(self, column: str) -> str:
        if not self.cells.get(column):
            raise self.error(column, "the cell is empty")
        return self.cells[column]

    def whole(self, column: str, most: int = 10**12) -> int:
        text = self.text(column)
        number = int(text) if text.isascii() and text.isdigit() and len(text) < 20 else self.number(column)
        if number > most or number != int(number):
            raise self.error(column, f"{text!r:.40} is not a whole number from 0 to {most}")
        return int(number)

    def number(self, column: str) -> Decimal:
        """Read a number in any common locale. One that could be read in two ways is refused."""
        text = self.text(column).removeprefix("'")
        grouped, plain = _GROUPED.fullmatch(text), _PLAIN.fullmatch(text)
        if grouped and plain and not (self.decimal_point and "," in text):
            problem = f"{text!r} could have decimals or thousands; save numbers without separators"
            raise self.error(column, problem)
        if grouped:
            return Decimal(f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}")
        if plain:
            return Decimal(text.replace(",", "."))
        raise self.error(column, f"{text!r:.40} is not a number, 0 or more")


def read_rows(path: Path, text: str, required: Sequence[str]) -> Iterator[Row]:
    """Read the rows under the header, which is the first line that names every required column."""
    delimiter, header_line, header = _find_header(path, text, required)
    for line, cells in _records(path, text, delimiter):
        if line <= header_line or not any(cells) or _names(cells) == header:
            continue
        where = f"{path}, line {line}"
        if any(cells[len(header) :]):
            raise TraceError(f"{where}: it has {len(cells)} cells, but the header has {len(header)}")
        yield Row(where, dict(zip(header, cells, strict=False)), delimiter == ",")


def _records(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the cells of each record, with its line number."""
    stream = io.StringIO(text.rstrip("\x1a"), newline=None)
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise TraceError(f"{path}, line {reader.line_num}: {error}") from error


def _names(cells: list[str]) -> list[str]:
    return [cell.lstrip("\ufeff").lower().replace(" ", "_").replace("-", "_") for cell in cells]


def _find_header(path: Path, text: str, required: Sequence[str]) -> tuple[str, int, list[str]]:
    """Find the delimiter, line number and column names under which most required columns appear."""
    start = "".join(islice(io.StringIO(text, newline=None), _TITLE_ROWS))
    lines = [
        (delimiter, line, _names(cells))
        for delimiter in _DELIMITERS
        for line, cells in _records(path, start, delimiter)
    ]
    if not lines:
        raise TraceError(f"{path}: the file is empty")
    delimiter, line, header = max(lines, key=lambda each: sum(name in each[2] for name in required))
    if missing := [name for name in required if name not in header]:
        raise TraceError(
            f"{path}, line {line}: no column {', '.join(missing)}; the header needs {', '.join(required)}"
        )
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise TraceError(f"{path}, line {line}: there are two columns named {repeated[0]}")
    return delimiter, line, header
