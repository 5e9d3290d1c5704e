"""What `doctor` reports."""

from enum import IntEnum
from typing import NamedTuple

MIGRATION_GUIDE = "See docs/migration.md."


class Level(IntEnum):
    BLOCKS = 0  # Work would stop, restart or run unqueued, or cards could be given out twice.
    WARNING = 1
    NOTE = 2  # What was proved, or what a planned step will deal with.


class Finding(NamedTuple):
    level: Level
    check: str
    text: str
    advice: str = ""


def blocker(check: str, text: str, advice: str) -> Finding:
    return Finding(Level.BLOCKS, check, text, advice)


def warning(check: str, text: str, advice: str) -> Finding:
    return Finding(Level.WARNING, check, text, advice)


def note(check: str, text: str) -> Finding:
    return Finding(Level.NOTE, check, text)
