"""Instances: the parts that hardware cuts out of a card, and which of them can exist side by side.

An instance is a MIG instance or an Ascend template. What a card's users occupy is kept as the bits of one
integer, so that any bookings add up with `|`. The low bits are positions on the card. Each high bit is one
way of dividing the card, and all of a card's users must agree on the way.
"""

from collections.abc import Iterable
from typing import NamedTuple

MAX_POSITIONS = 10
MAX_LAYOUTS = 19  # With these, the bits fit a 32-bit column.
NO_LAYOUT = -1
# A profile's name goes into allocation annotations, so it has none of their separators.
PROFILE_NAME = r"[A-Za-z0-9_.+-]{1,64}"

POSITIONS = (1 << MAX_POSITIONS) - 1
UNDIVIDED = 1 << MAX_POSITIONS  # shared by software, or taken whole
ON_DEMAND = UNDIVIDED << 1  # Each instance is made for its container.
_FIRST_LAYOUT = ON_DEMAND << 1
BLOCKED = POSITIONS | UNDIVIDED | ON_DEMAND  # Nothing can join this.


class Instance(NamedTuple):
    """Where an instance lies on its card. It has just what a pod's annotations say of it."""

    profile: str = ""  # empty in a layout, where the position tells it
    start: int = 0
    size: int = 0  # 0 for a template, which the driver places
    layout: int = NO_LAYOUT

    @property
    def is_mig(self) -> bool:
        return self.size > 0

    @property
    def is_valid(self) -> bool:
        has_place = self.start >= 0 and self.size >= 0 and self.start + self.size <= MAX_POSITIONS
        return has_place and NO_LAYOUT <= self.layout < MAX_LAYOUTS

    @property
    def occupied(self) -> int:
        way = ON_DEMAND if self.layout == NO_LAYOUT else _FIRST_LAYOUT << self.layout
        return way | ((1 << self.size) - 1) << self.start


def occupied_by(instances: Iterable[Instance]) -> int:
    """Work out what one user of a card occupies with these instances, or with none."""
    occupied = 0
    for instance in instances:
        occupied |= instance.occupied
    return occupied or UNDIVIDED


def can_join(occupied: int, more: int) -> bool:
    """Whether two users of a card agree on how it is divided, and have no position in common."""
    return not occupied & more & POSITIONS and _is_one_way(occupied | more)


def joined(occupied: int, more: int) -> int:
    """Add up what two users occupy. They disagree while a preemptor's room lies over its victims'."""
    return occupied | more if _is_one_way(occupied | more) else BLOCKED


def _is_one_way(occupied: int) -> bool:
    return (occupied & ~POSITIONS).bit_count() <= 1
