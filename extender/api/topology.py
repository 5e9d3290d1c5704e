"""Topology, and the fields with which a Workload asks for a place in one and is given it."""

from typing import Annotated

from pydantic import Field

from extender.api.fields import Int32, Positive, QualifiedName
from extender.api.schema import IMMUTABLE, Model, check, checks, later_check
from extender.values.topology import HOSTNAME, MAX_SLICE_LAYERS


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
            f"self.all(a, a.nodeLabel != '{HOSTNAME}') || self[size(self) - 1].nodeLabel == '{HOSTNAME}'",
            f"{HOSTNAME} can only be the last level",
        ),
    ]
    """From the widest to the narrowest, such as block, rack and host."""


class Topology(Model):
    """How nodes are grouped by the network between them. A ResourceFlavor names it."""

    spec: TopologySpec


_Level = Annotated[str, Field(max_length=63)]
_LabelName = Annotated[str, Field(max_length=317)]


class SliceConstraint(Model):
    topology: Annotated[_Level, Field(min_length=1)]
    size: Positive


def _has_both_slice_fields_or_neither(request: str) -> str:
    return f"has({request}.podSetSliceRequiredTopology) == has({request}.podSetSliceSize)"


class TopologyRequest(Model):
    """How close together the pods must be. A level is named by its node label."""

    model_config = checks(
        later_check(
            _has_both_slice_fields_or_neither,
            "must be given with podSetSliceRequiredTopology, and only with it",
            ".podSetSliceSize",
        )
    )

    required: _Level | None = None
    """All pods go to one domain of this level."""
    preferred: _Level | None = None
    """The pods go to one domain of this level if they fit, and otherwise spread wider."""
    unconstrained: bool | None = None
    """The pods go wherever there is room."""
    pod_index_label: _LabelName | None = None
    """The label that numbers the pods, so that neighbouring ranks share a domain."""
    sub_group_index_label: _LabelName | None = None
    """The label that numbers the groups of pods, if each group counts its pods from 0."""
    sub_group_count: Int32 | None = None
    pod_set_group_name: Annotated[str, Field(max_length=256)] | None = None
    """Pod sets that have the same name here share a flavor and a domain."""
    pod_set_slice_required_topology: _Level | None = None
    """Each run of podSetSliceSize pods goes to one domain of this level."""
    pod_set_slice_size: Positive | None = None
    podset_slice_required_topology_constraints: (
        Annotated[list[SliceConstraint], Field(max_length=MAX_SLICE_LAYERS)] | None
    ) = None
    """The same for several levels at once, from the widest to the narrowest."""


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
    """How many pods go to which domains. v1beta1 says so in domains, and v1beta2 in slices."""

    levels: list[str]
    domains: list[Domain] | None = None
    slices: list[Slice] | None = None
