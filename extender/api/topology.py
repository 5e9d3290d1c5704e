"""The topology fields of a Workload. We keep them and act on none, so only their shape is checked."""

from extender.api.fields import Int32
from extender.api.schema import Model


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
