"""The log's format."""

import subprocess
import sys

import orjson

PROGRAM = """
import logging
from extender.server.logs import LogLevel, start_logging
start_logging(LogLevel.INFO)
logging.getLogger("extender.part").debug("hidden")
logging.getLogger("library").info("hidden")
try:
    1 / 0
except ZeroDivisionError:
    logging.getLogger("extender.part").exception("two\\nlines %s", "\\udcff")
"""


def test_an_entry_is_one_line_of_json_even_with_a_traceback():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True)
    [entry] = map(orjson.loads, done.stderr.splitlines())
    assert (entry["level"], entry["logger"], entry["message"]) == ("error", "extender.part", "two\nlines ?")
    assert entry["traceback"].startswith("Traceback (most recent call last)")
