"""Quotas of card memory. They count MiB, as HAMi does, but are easily written in bytes, as 15Gi."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from fractions import Fraction

from extender.devices.vendors.protocol import Vendor
from extender.queueing.settings import QueueingSettings, Transformation
from extender.values.objects import Json
from extender.values.quantities import MAX_AMOUNT, MIB, parse_amount

_QUOTA_FIELDS = ("nominalQuota", "borrowingLimit", "lendingLimit")

# A quantity is taken as bytes only from here on, about 95Mi. A smaller one makes more sense as a number of
# MiB: 80Ki is a way to write 80 GiB, and a Go client turns 5120Ki into 5Mi.
_BYTES_FROM = 10**8
# Go clients spell a fraction of a binary unit, such as 15.3Gi, in thousandths of a byte.
_BYTE_ENDINGS = ("i", "m")
# These may be meant as bytes, but stay MiB. A Go client also turns the plain 2000000000 into 2G.
_DOUBTFUL_ENDINGS = ("Mi", "G", "T")


def units_per_mib(
    vendors: Iterable[Vendor], transformations: Iterable[Transformation]
) -> dict[str, Fraction]:
    """Find the resources that count card memory and nothing else, and how much of each one MiB is."""
    units = {
        each.memory_resource: Fraction(1, each.memory_factor) for each in vendors if each.memory_resource
    }
    sources: dict[str, set[Fraction]] = defaultdict(set)
    for each in transformations:
        for output, factor in each.outputs.items():
            sources[output].add(units.get(each.input, Fraction(0)) * factor)
    outputs = {name: min(found) for name, found in sources.items() if len(found) == 1 and min(found) > 0}
    return outputs | units


def read_quota(resource: str, written: object, settings: QueueingSettings) -> int:
    """Read a nominal quota or a limit, in the unit in which the resource is charged."""
    amount = parse_amount(resource, written)
    # Kueue's arithmetic charges a request for 4Gi in bytes too, so there the quota must stay in bytes.
    if settings.kueue_arithmetic or not _is_in_bytes(resource, written, settings):
        return amount
    return min(int(amount * settings.card_memory_units[resource] / MIB), MAX_AMOUNT)


def quota_warnings(spec: Json, settings: QueueingSettings) -> Iterator[str]:
    """Say how each quota of card memory is read that a ClusterQueue or a Cohort may have meant as bytes."""
    for flavor, quota in quotas_in(spec):
        resource = quota["name"]
        per_mib = settings.card_memory_units.get(resource)
        if per_mib is None or per_mib >= MIB:  # A transformation can turn it into bytes on purpose.
            continue
        unit = "MiB" if per_mib == 1 else f"units of {float(1 / per_mib):g} MiB"
        for field in _QUOTA_FIELDS:
            written = quota.get(field) or 0
            if _is_in_bytes(resource, written, settings) or str(written).endswith(_DOUBTFUL_ENDINGS):
                amount = read_quota(resource, written, settings)
                quoted = f"the {field} {written} in flavor {flavor}"
                yield f"{resource} counts {unit}, so {quoted} is taken as {amount}"


def quotas_in(spec: Json) -> Iterator[tuple[str, Json]]:
    """Yield each flavor's name with each entry of its `resources`."""
    for group in spec.get("resourceGroups") or ():
        for flavor in group["flavors"]:
            for quota in flavor["resources"]:
                yield flavor["name"], quota


def _is_in_bytes(resource: str, written: object, settings: QueueingSettings) -> bool:
    """Whether a quota is written in bytes. A plain number never is, since a cluster can have many MiB."""
    per_mib = settings.card_memory_units.get(resource)
    if per_mib is None or per_mib >= MIB or not str(written).endswith(_BYTE_ENDINGS):
        return False
    return parse_amount(resource, written) >= _BYTES_FROM * max(per_mib, Fraction(1))
