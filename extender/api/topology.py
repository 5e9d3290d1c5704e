"""Topology, and the fields with which a Workload asks for a place in one and is given it."""

from typing import Annotated

from pydantic import Field

from extender.api.fields import Int32, QualifiedName
from extender.api.schema import IMMUTABLE, Model, check

_HOSTNAME = "kubernetes.io/hostname"


class TopologyLevel(Model):
    node_label: Annotated[QualifiedName, Field(max_length=316)]
    """The label whose value says in which domain of this level a node is."""


class TopologySpec(Model):
    levels: Annotated[
        list[TopologyLevel],
        Field(min_length=1, max_length=16),
        IMMUTABLE,
        check("self.all(a, self.exists_one(b, a.nodeLabel == b.nodeLabel))", "must be unique"),
        check(
            f"self.all(a, a.nodeLabel != '{_HOSTNAME}') || self[size(self) - 1].nodeLabel == '{_HOSTNAME}'",
            f"{_HOSTNAME} can only be the last level",
        ),
    ]
    """From the widest to the narrowest, such as block, rack and host."""


class Topology(Model):
    """How nodes are grouped by the network between them. A ResourceFlavor names it."""

    spec: TopologySpec


class SliceConstraint(Model):
    topology: str
    size: Int32


class TopologyRequest(Model):
    """Kept, but topology-aware scheduling is not implemented."""

    required: str | None = None
    preferred: str | None = None
    unconstrained: bool | None = None
    pod_index_label: str | None = None
    sub_group_index_label: str | None = None
    sub_group_count: Int32 | None = None
    pod_set_group_name: str | None = None
    pod_set_slice_required_topology: str | None = None
    pod_set_slice_size: Int32 | None = None
    podset_slice_required_topology_constraints: list[SliceConstraint] | None = None


class Domain(Model):
    values: list[str]
    count: Int32


class IndividualValues(Model):
    prefix: str | None = None
    roots: list[str]
    suffix: str | None = None


class LevelValues(Model):
    universal: str | None = None
    individual: IndividualValues | None = None


class PodCounts(Model):
    universal: Int32 | None = None
    individual: list[Int32] | None = None


class Slice(Model):
    domain_count: Int32
    values_per_level: list[LevelValues]
    pod_counts: PodCounts


class TopologyAssignment(Model):
    """Kept as Kueue wrote it: with domains in v1beta1, with slices in v1beta2."""

    levels: list[str]
    domains: list[Domain] | None = None
    slices: list[Slice] | None = None
