"""Quota, as ClusterQueues and Cohorts state it, and the Cohort itself."""

from typing import Annotated

from pydantic import Field

from extender.api.fields import BY_NAME, Int64, ObjectName, QualifiedName, Quantity, Time
from extender.api.schema import Keywords, Model, check, checks

_ONE_TO_64 = Field(min_length=1, max_length=64)


class ResourceQuota(Model):
    name: QualifiedName
    nominal_quota: Quantity
    """The amount that is owned here."""
    borrowing_limit: Quantity | None = None
    """The most that may be used beyond nominalQuota. Absent means no limit."""
    lending_limit: Quantity | None = None
    """The most of nominalQuota that others may borrow. Absent means all of it."""


class FlavorQuotas(Model):
    name: ObjectName
    """The name of a ResourceFlavor."""
    resources: Annotated[list[ResourceQuota], _ONE_TO_64, BY_NAME]
    """One entry for each covered resource, in the same order."""


class ResourceGroup(Model):
    """Resources that a pod set takes from one and the same flavor."""

    model_config = checks(
        check(
            "self.flavors.all(f, f.resources.map(r, r.name) == self.coveredResources)",
            "each of a flavor's resources must match the name in coveredResources, in the same order",
            ".flavors",
        )
    )

    covered_resources: Annotated[list[QualifiedName], _ONE_TO_64]
    flavors: Annotated[list[FlavorQuotas], _ONE_TO_64, BY_NAME]
    """Tried in this order."""


# Comparing whole groups, where each meets only itself, stays within CEL's budget; comparing names does not.
ResourceGroups = Annotated[
    list[ResourceGroup],
    Field(max_length=16),
    check(
        "self.all(a, self.exists_one(b, sets.intersects(a.coveredResources, b.coveredResources)))",
        "a resource may be in the coveredResources of one group only",
    ),
    check(
        "self.all(a, self.exists_one(b,"
        " sets.intersects(a.flavors.map(f, f.name), b.flavors.map(f, f.name))))",
        "a flavor may be in the flavors of one group only",
    ),
]


def limits_need(field: str, noun: str) -> list[Keywords]:
    """Rules for a spec: there is nobody to borrow from or lend to unless `field` is set."""
    return [
        check(
            f"has(self.{field}) || !has(self.resourceGroups) || "
            f"self.resourceGroups.all(g, g.flavors.all(f, f.resources.all(r, !has(r.{limit}))))",
            f"{limit} must be nil when {noun} is empty",
            ".resourceGroups",
        )
        for limit in ("borrowingLimit", "lendingLimit")
    ]


class FairSharing(Model):
    """How much this gets of what it competes for: a weight of 2 earns twice the share of a weight of 1."""

    weight: Annotated[
        Quantity,
        check(
            "type(self) == int || quantity(self).compareTo(quantity('0')) == 0"
            " || quantity(self).isGreaterThan(quantity('1n'))",
            "must be 0 or above 1e-9",
        ),
    ] = 1


class AdmissionFairSharingStatus(Model):
    consumed_resources: dict[str, Quantity] | None = None
    """A decaying average of what a LocalQueue's Workloads were charged."""
    last_update: Time | None = None


class FairSharingStatus(Model):
    weighted_share: Int64 | None = None
    """What it borrows, in thousandths of what could be lent to it, divided by its weight."""
    admission_fair_sharing_status: AdmissionFairSharingStatus | None = None


class CohortSpec(Model):
    model_config = checks(*limits_need("parentName", "parent"))

    parent_name: ObjectName | None = None
    """The cohort above this one."""
    resource_groups: ResourceGroups | None = None
    """Quota that the cohort itself owns, on top of its members' quota."""
    fair_sharing: FairSharing | None = None


class CohortStatus(Model):
    fair_sharing: FairSharingStatus | None = None


class Cohort(Model):
    """ClusterQueues that borrow from each other. The object is needed only for a parent or for own quota."""

    spec: CohortSpec = CohortSpec()
    status: CohortStatus | None = None
