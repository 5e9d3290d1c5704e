"""The instances that a MIG card can make, and the choice among those that are still open.

Both of HAMi's protocols come down to this: a list of profiles, each with the instances that it can have. A
card has few states, so what is worked out for one is remembered.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from extender.devices.instances import NO_LAYOUT, Instance, can_join

MAX_PROFILES = 16
_REMEMBERED = 2**14


class Profile(NamedTuple):
    """One size of instance."""

    name: str
    memory_mib: int
    cores: int
    instances: tuple[Instance, ...]


class Place(NamedTuple):
    """An instance with its size."""

    profile: Profile
    instance: Instance


@dataclass(frozen=True, slots=True)
class Geometry:
    """All the ways in which one model of card can be divided."""

    profiles: tuple[Profile, ...]  # by rising memory
    _sizes: tuple[int, ...] = field(init=False, repr=False, compare=False)
    _hash: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_sizes", tuple(profile.memory_mib for profile in self.profiles))
        object.__setattr__(self, "_hash", hash(self.profiles))

    def __hash__(self) -> int:
        return self._hash

    def profile_of(self, instance: Instance) -> Profile | None:
        """Find an instance's profile, or return None if the card cannot make it."""
        return next((profile for profile in self.profiles if instance in profile.instances), None)

    def holding(self, memory_mib: int, *, or_larger: bool) -> range:
        """Return the positions in `profiles` of the smallest size that has so much memory."""
        sizes = self._sizes
        first = bisect_left(sizes, memory_mib)
        end = len(sizes)
        if or_larger or first == end:
            return range(first, end)
        return range(first, bisect_right(sizes, sizes[first]))


@lru_cache(maxsize=_REMEMBERED)
def open_places(geometry: Geometry, profiles: range, occupied: int) -> tuple[Place, ...]:
    """List the instances of these profiles that a card can still make, best first.

    The smallest comes first. Next is the one that leaves room for the most of its like, which is what picks
    the layout of an idle card. Then the one that leaves the card worth most.
    """
    if not profiles:
        return ()
    alike = geometry.holding(geometry.profiles[profiles.start].memory_mib, or_larger=False)
    if alike.stop < profiles.stop:
        larger = range(alike.stop, profiles.stop)
        return open_places(geometry, alike, occupied) + open_places(geometry, larger, occupied)

    def rank(place: Place) -> tuple[int, float]:
        after = occupied | place.instance.occupied
        return -count_open(geometry, alike, after), -worth(geometry, after)

    places: dict[object, Place] = {}
    for place in _places(geometry, alike):
        if can_join(occupied, place.instance.occupied):
            # A layout's instances of one profile are all as good as the first.
            is_placed = place.instance.layout == NO_LAYOUT
            places.setdefault(
                place.instance if is_placed else (place.profile.name, place.instance.layout), place
            )
    return tuple(sorted(places.values(), key=rank))


@lru_cache(maxsize=_REMEMBERED)
def count_open(geometry: Geometry, profiles: range, occupied: int) -> int:
    """Count the most instances of these profiles that a card can still have at once."""
    most = 0
    for instances in _by_layout(geometry, profiles):
        count, after = 0, occupied
        for more in instances:
            if can_join(after, more):
                count, after = count + 1, after | more
        most = max(most, count)
    return most


def count_open_of(geometry: Geometry, number: int, occupied: int = 0) -> int:
    """Count the most instances of one profile that a card can still have at once."""
    return count_open(geometry, range(number, number + 1), occupied)


@lru_cache(maxsize=_REMEMBERED)
def worth(geometry: Geometry, occupied: int) -> float:
    """Measure from 0 to 1 how useful a card still is: the mean share of each profile's room that is left."""
    numbers = range(len(geometry.profiles))
    shares = [count_open_of(geometry, each, occupied) / count_open_of(geometry, each) for each in numbers]
    return sum(shares) / len(shares)


def fillings(geometry: Geometry, profiles: range, occupied: int, count: int) -> Iterator[tuple[Place, ...]]:
    """Yield the ways to make `count` instances on one card, best first. Each leaves it in another state."""
    seen: set[tuple[int, int]] = set()

    def extend(chosen: tuple[Place, ...], occupied: int) -> Iterator[tuple[Place, ...]]:
        if len(chosen) == count:
            yield chosen
        elif count_open(geometry, profiles, occupied) >= count - len(chosen):
            for place in open_places(geometry, profiles, occupied):
                state = len(chosen), occupied | place.instance.occupied
                if state not in seen:
                    seen.add(state)
                    yield from extend((*chosen, place), occupied | place.instance.occupied)

    return extend((), occupied)


def _places(geometry: Geometry, profiles: range) -> Iterator[Place]:
    for number in profiles:
        for instance in geometry.profiles[number].instances:
            yield Place(geometry.profiles[number], instance)


@lru_cache(maxsize=1024)
def _by_layout(geometry: Geometry, profiles: range) -> tuple[list[int], ...]:
    """List for each layout what its instances occupy, by where they end. In that order the most fit."""
    instances = [place.instance for place in _places(geometry, profiles)]
    by_layout: dict[int, list[int]] = {}
    for instance in sorted(instances, key=lambda each: each.start + each.size):
        by_layout.setdefault(instance.layout, []).append(instance.occupied)
    return tuple(by_layout.values())
