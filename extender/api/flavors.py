"""ResourceFlavor: a kind of node."""

from typing import Annotated, Literal

from pydantic import Field

from extender.api.fields import Int64, Labels, LabelValue, ObjectName, QualifiedName, Time
from extender.api.schema import ATOMIC, Keywords, Model, check, checks, later_check

Effect = Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
_EXISTS = "has(self.operator) && self.operator == 'Exists'"


class Taint(Model):
    key: QualifiedName
    value: LabelValue | None = None
    effect: Effect
    time_added: Time | None = None


class Toleration(Model):
    model_config = checks(
        check(f"has(self.key) || {_EXISTS}", "must be Exists when there is no key", ".operator"),
        check(
            f"!({_EXISTS}) || !has(self.value) || self.value == ''",
            "must be empty when the operator is Exists",
            ".value",
        ),
        check(
            "!has(self.tolerationSeconds) || has(self.effect) && self.effect == 'NoExecute'",
            "must be NoExecute when tolerationSeconds is set",
            ".effect",
        ),
    )

    key: QualifiedName | None = None
    operator: Literal["Equal", "Exists"] | None = None
    value: str | None = None
    effect: Effect | None = None
    toleration_seconds: Int64 | None = None


Tolerations = Annotated[list[Toleration], Field(max_length=8)]
Taints = Annotated[
    list[Taint],
    Field(max_length=8),
    check(
        "self.all(a, self.exists_one(b, a.key == b.key && a.effect == b.effect))",
        "taints must be unique by key and effect",
    ),
]


def _has_labels_for_its_topology(spec: str) -> str:
    return f"!has({spec}.topologyName) || has({spec}.nodeLabels) && size({spec}.nodeLabels) > 0"


class ResourceFlavorSpec(Model):
    model_config = checks(
        later_check(
            _has_labels_for_its_topology, "at least one is required when topologyName is set", ".nodeLabels"
        )
    )

    node_labels: Annotated[Labels, Field(max_length=8), ATOMIC] | None = None
    """Labels of this flavor's nodes. They are added to the node selector of admitted pods."""
    node_taints: Taints | None = None
    """Taints of this flavor's nodes. Work that does not tolerate them is not given the flavor."""
    tolerations: Tolerations | None = None
    """Added to the pods that are admitted on this flavor."""
    topology_name: ObjectName | None = None
    """The Topology by which pods are placed on this flavor's nodes."""


def _frozen_by_topology(field: str) -> Keywords:
    """Make the rule that a field stays as it is once pods may have been placed by the flavor's topology.

    A flavor that was stored with a topology but no labels is exempt, or it could never be corrected.
    """
    had_topology = "has(oldSelf.spec) && has(oldSelf.spec.topologyName)"
    was_valid = _has_labels_for_its_topology("oldSelf.spec")
    new, old = f"self.spec.{field}", f"oldSelf.spec.{field}"
    # Go clients leave out an empty list, so that counts as none.
    is_set, was_set = f"has(self.spec) && has({new}) && size({new}) > 0", f"has({old}) && size({old}) > 0"
    return check(
        f"!({had_topology} && ({was_valid})) || ({was_set} ? {is_set} && {new} == {old} : !({is_set}))",
        "field is immutable when topologyName is set",
        f".spec.{field}",
    )


class ResourceFlavor(Model):
    """A kind of node, such as one GPU model, on which ClusterQueues hand out quota."""

    # These are not rules of the spec, which would be skipped if the whole spec were removed.
    model_config = checks(
        _frozen_by_topology("nodeLabels"),
        _frozen_by_topology("tolerations"),
        _frozen_by_topology("topologyName"),
    )

    spec: ResourceFlavorSpec | None = None
