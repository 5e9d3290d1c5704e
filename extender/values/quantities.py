"""Kubernetes quantities, in exact arithmetic."""

import re
from fractions import Fraction
from functools import lru_cache

MAX_AMOUNT = 2**63 - 1
MIB = 2**20

_DECIMAL = ("", "k", "M", "G", "T", "P", "E")
_BINARY = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
_SUFFIXES = {
    "n": Fraction(1, 10**9),
    "u": Fraction(1, 10**6),
    "m": Fraction(1, 1000),
    **{suffix: Fraction(1000**power) for power, suffix in enumerate(_DECIMAL)},
    **{suffix: Fraction(1024**power) for power, suffix in enumerate(_BINARY)},
}
# The lengths are bounded so that a hostile value cannot make us build a huge integer.
_QUANTITY = re.compile(
    r"([+-]?(?:\d{1,64}\.?\d{0,64}|\.\d{1,64}))(?:[eE]([+-]?\d{1,2})|([A-Za-z]{0,2}))", re.ASCII
)


class QuantityError(ValueError):
    """A value that Kubernetes would not accept as a quantity."""


def parse_quantity(value: object) -> Fraction:
    if not isinstance(value, str | int | float):
        raise QuantityError(f"{value!r:.60} is not a quantity")
    return _parse(str(value))


@lru_cache(maxsize=4096)
def _parse(text: str) -> Fraction:
    match = _QUANTITY.fullmatch(text)
    if match is None or (match[3] or "") not in _SUFFIXES:
        raise QuantityError(f"{text!r:.60} is not a quantity")
    if text.isdecimal():
        return Fraction(int(text))
    scale = Fraction(10) ** int(match[2]) if match[2] else _SUFFIXES[match[3]]
    return Fraction(match[1]) * scale


def to_amount(resource: str, quantity: Fraction) -> int:
    """Round up to the resource's unit: thousandths for cpu, whole units for the rest."""
    numerator, denominator = quantity.as_integer_ratio()  # Arithmetic on Fractions is ten times slower.
    return max(0, -(-numerator * (1000 if resource == "cpu" else 1) // denominator))


def parse_amount(resource: str, value: object) -> int:
    return to_amount(resource, parse_quantity(value))


def format_amount(resource: str, amount: int) -> str:
    """Print an amount as Kueue does: 4096 stays, 4000 becomes 4k, and bytes prefer Gi."""
    if resource == "cpu":
        if amount % 1000:
            return f"{amount}m"
        amount //= 1000
    in_bytes = resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")
    base, suffixes = (1024, _BINARY) if in_bytes and amount % 1024 == 0 else (1000, _DECIMAL)
    power = 0
    while amount and amount % base == 0 and power + 1 < len(suffixes):
        amount //= base
        power += 1
    return f"{amount}{suffixes[power]}"
