"""The log: one JSON object a line, on standard error."""

import logging
from datetime import UTC, datetime
from enum import StrEnum

import orjson


class LogLevel(StrEnum):
    """The values of `--log-level`."""

    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class _JsonLines(logging.Formatter):
    """Formats a record as one JSON object. A call can add keys to it with `extra={"fields": {...}}`."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        # A lone surrogate, as in a file name that is not UTF-8, cannot be written as JSON.
        entry = {name: text.encode(errors="replace").decode() for name, text in entry.items()}
        return orjson.dumps(entry | getattr(record, "fields", {})).decode()


def start_logging(level: LogLevel) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    # Libraries stay at warnings: their debug output can hold credentials.
    logging.basicConfig(level=max(logging.WARNING, getattr(logging, level.name)), handlers=[handler])
    logging.getLogger("extender").setLevel(level.name)
    logging.captureWarnings(True)
