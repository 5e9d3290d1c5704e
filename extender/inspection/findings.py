"""What `doctor` reports."""

from typing import NamedTuple


class Finding(NamedTuple):
    check: str
    problem: str
    advice: str
    blocks: bool = False  # Work that runs today would stop, or cards could be given out twice.
