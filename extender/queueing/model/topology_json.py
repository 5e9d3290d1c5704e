"""A `topologyAssignment` as it is stored. v1beta1 lists `domains`, and v1beta2 packs them into `slices`.

One stored Workload serves both versions, so we write both spellings and read either.
"""

from collections.abc import Iterator
from itertools import repeat

from extender.values.objects import Json
from extender.values.topology import Domain, TopologyAssignment

MAX_PODS = 100_000  # in one assignment. A few bytes of `slices` could otherwise stand for billions.


def read_topology_assignment(stored: Json) -> TopologyAssignment:
    """Read an assignment, or raise `ValueError` if it is malformed or too large."""
    levels = tuple(stored["levels"])
    domains, pods = [], 0
    for domain, count in _domains_in(stored):
        pods += max(count, 1)
        if pods > MAX_PODS:
            raise ValueError(f"a topologyAssignment may have at most {MAX_PODS} pods")
        if len(domain) != len(levels):
            raise ValueError("each domain of a topologyAssignment needs one value for each level")
        if count > 0:
            domains.append((domain, count))
    return TopologyAssignment(levels, tuple(domains))


def topology_assignment_json(assignment: TopologyAssignment) -> Json:
    levels, domains = assignment
    stored: Json = {
        "levels": list(levels),
        "domains": [{"values": list(domain), "count": pods} for domain, pods in domains],
        "slices": [],
    }
    if domains:
        by_level = zip(*(domain for domain, _ in domains), strict=True)
        counts = [pods for _, pods in domains]
        stored["slices"].append(
            {
                "domainCount": len(domains),
                "valuesPerLevel": [_values_json(values) for values in by_level],
                "podCounts": {"universal": counts[0]} if len(set(counts)) == 1 else {"individual": counts},
            }
        )
    return stored


def has_both_spellings(stored: Json) -> bool:
    """Whether neither has been left out, as Kueue and other Go clients do with the one they lack."""
    return "domains" in stored and "slices" in stored


def _domains_in(stored: Json) -> Iterator[tuple[Domain, int]]:
    if not stored.get("slices"):
        for each in stored.get("domains") or ():
            yield tuple(each["values"]), each["count"]
        return
    for each in stored["slices"]:
        size, counts = each["domainCount"], each["podCounts"]
        domains = zip(*(_values_in(level, size) for level in each["valuesPerLevel"]), strict=True)
        yield from zip(
            domains, counts.get("individual") or repeat(counts.get("universal", 0), size), strict=True
        )


def _values_in(level: Json, size: int) -> Iterator[str]:
    individual = level.get("individual")
    if individual is None:
        return repeat(level.get("universal", ""), size)
    prefix, suffix = individual.get("prefix", ""), individual.get("suffix", "")
    return (f"{prefix}{root}{suffix}" for root in individual["roots"])


def _values_json(values: tuple[str, ...]) -> Json:
    return {"universal": values[0]} if len(set(values)) == 1 else {"individual": {"roots": list(values)}}
