"""RFC 3339 timestamps, to and from Unix seconds."""

from datetime import UTC, datetime
from functools import lru_cache


def parse_time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def format_time(seconds: float) -> str:
    return _format_second(int(seconds))


@lru_cache(maxsize=16)  # Nearly every call is for the present second.
def _format_second(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
