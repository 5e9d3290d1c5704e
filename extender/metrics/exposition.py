"""Metrics in Prometheus' text format, piece by piece.

The client library builds a whole reply at once, which for 40,000 cards would stop the process for seconds.
"""

from collections.abc import Iterable, Iterator
from typing import Literal

Sample = tuple[str, float | Literal["NaN", "+Inf"]]  # the text of its labels, and its value


def labels(**values: object) -> str:
    return ",".join([f'{name}="{_escaped(str(value))}"' for name, value in values.items()])


def gauge(name: str, description: str, samples: Iterable[Sample]) -> Iterator[str]:
    return _family("gauge", name, description, samples)


def counter(name: str, description: str, samples: Iterable[Sample]) -> Iterator[str]:
    return _family("counter", name, description, samples)


def _family(kind: str, name: str, description: str, samples: Iterable[Sample]) -> Iterator[str]:
    yield f"# HELP {name} {description}\n# TYPE {name} {kind}\n"
    for text, value in samples:
        yield f"{name}{{{text}}} {value}\n"


def _escaped(text: str) -> str:
    return text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
