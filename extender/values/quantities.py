"""Kubernetes quantities, in exact arithmetic."""

import re
from decimal import ROUND_UP, Context, Decimal
from fractions import Fraction
from functools import lru_cache

MAX_AMOUNT = 2**63 - 1
MIB = 2**20
NANOS = 10**9  # Kubernetes keeps quantities to a billionth.
CARDS = "vgpu-extender/cards"  # the resource in which a queue can count its quota in whole cards

_DECIMAL = ("", "k", "M", "G", "T", "P", "E")
_BINARY = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
_NANOS_BY_SUFFIX: dict[str, int] = {
    "n": 1,
    "u": 10**3,
    "m": 10**6,
    **{suffix: NANOS * 1000**power for power, suffix in enumerate(_DECIMAL)},
    **{suffix: NANOS * 1024**power for power, suffix in enumerate(_BINARY)},
}
# All that can follow the digits of a quantity of ordinary size, as the API server writes it.
_NANOS_BY_ENDING: dict[str, int] = _NANOS_BY_SUFFIX | {f"e{power - 9}": 10**power for power in range(40)}
_QUANTITY = re.compile(r"([+-]?(?:\d++\.?\d*+|\.\d++))(?:[eE]([+-]?\d{1,20})|([A-Za-z]{0,2}))", re.ASCII)
# The API server accepts any exponent, but 1e999999999 must never become an integer.
_MAX_DIGITS = 100
_MAX_NANOS: int = NANOS * 10**_MAX_DIGITS
_ROUNDING = Context(prec=2 * _MAX_DIGITS, rounding=ROUND_UP)
_SMALLEST = Decimal(10) ** -_MAX_DIGITS
_SHORT_TEXT = 32


class QuantityError(ValueError):
    """The value is not a quantity, or not one that we can count with."""


class _TooLargeError(QuantityError):
    """The value is well formed, but has more than `_MAX_DIGITS` digits before the point."""


def parse_quantity(value: object) -> Fraction:
    """Read a quantity such as 250m, 4Gi or 1e3. From 1e100 on it is refused with a `QuantityError`."""
    if not isinstance(value, str | int | float):
        raise QuantityError(f"a {type(value).__name__} is not a quantity")
    text = str(value)
    return _parse_short(text) if len(text) <= _SHORT_TEXT else Fraction(*_parse_ratio(text))


@lru_cache(maxsize=4096)
def _parse_short(text: str) -> Fraction:
    return Fraction(*_parse_ratio(text))


def _parse_ratio(text: str) -> tuple[int, int]:
    """Return the quantity's numerator and denominator."""
    match = _QUANTITY.fullmatch(text)
    if match is None or (match[3] or "") not in _NANOS_BY_SUFFIX:
        raise QuantityError(f"{text[:60]!r} is not a quantity")
    # An exponent this far out is extreme whatever the digits, and Decimal has a limit of its own.
    exponent = max(-(10**9), min(int(match[2] or 0), 10**9))
    number = Decimal(f"{match[1]}e{exponent}")
    if number and number.adjusted() >= _MAX_DIGITS:
        raise _TooLargeError(f"{text[:60]!r} is not a quantity below the limit of 1e{_MAX_DIGITS}")
    if len(text) > _SHORT_TEXT or abs(exponent) > _SHORT_TEXT:
        number = number.quantize(_SMALLEST, context=_ROUNDING)
    numerator, denominator = number.as_integer_ratio()
    return numerator * _NANOS_BY_SUFFIX[match[3] or ""], denominator * NANOS


def parse_nanos(value: object) -> int:
    """Read a quantity in billionths, rounded up. One that is too large to read counts as 1e100.

    This is for sums over many containers, where it is ten times as fast as `parse_quantity`.
    """
    if isinstance(value, str) and len(value) <= _SHORT_TEXT:
        ending = value.lstrip("0123456789")
        if ending in _NANOS_BY_ENDING and ending != value:
            return int(value.removesuffix(ending)) * _NANOS_BY_ENDING[ending]
    try:
        quantity = parse_quantity(value)
    except _TooLargeError:
        return -_MAX_NANOS if str(value).startswith("-") else _MAX_NANOS
    return -(-quantity.numerator * NANOS // quantity.denominator)


def amount_of_one(resource: str) -> int:
    """Return the amount of the quantity 1. Cpu and cards are counted in thousandths, and the rest whole."""
    return 1000 if resource in ("cpu", CARDS) else 1


def to_number(resource: str, amount: int) -> int | float:
    """Turn an amount into the plain number that its quantity stands for, such as 0.5 for 500m."""
    one = amount_of_one(resource)
    return amount if one == 1 else amount / one


def to_amount(resource: str, quantity: Fraction) -> int:
    """Round a quantity up to the resource's unit."""
    numerator, denominator = quantity.as_integer_ratio()  # Arithmetic on Fractions is ten times slower.
    return max(0, -(-numerator * amount_of_one(resource) // denominator))


def nanos_to_amount(resource: str, nanos: int) -> int:
    """Round billionths up to the resource's unit, as `to_amount` does."""
    return max(0, -(-nanos // (NANOS // amount_of_one(resource))))


def parse_amount(resource: str, value: object) -> int:
    """Read a quantity in the resource's unit. No size is refused: the result stops at `MAX_AMOUNT`."""
    return min(nanos_to_amount(resource, parse_nanos(value)), MAX_AMOUNT)


def format_amount(resource: str, amount: int) -> str:
    """Print an amount as Kueue does: 4096 stays, 4000 becomes 4k, and bytes prefer Gi."""
    if amount_of_one(resource) == 1000:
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
