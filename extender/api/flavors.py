"""ResourceFlavor: a kind of node."""

from typing import Annotated, Literal

from pydantic import Field

from extender.api.fields import Int64, Labels, LabelValue, ObjectName, QualifiedName, Time
from extender.api.schema import ATOMIC, Model, check, checks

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


class ResourceFlavorSpec(Model):
    node_labels: Annotated[Labels, Field(max_length=8), ATOMIC] | None = None
    """Labels of this flavor's nodes. They are added to the node selector of admitted pods."""
    node_taints: Taints | None = None
    """Taints of this flavor's nodes. Work that does not tolerate them is not given the flavor."""
    tolerations: Tolerations | None = None
    """Added to the pods that are admitted on this flavor."""
    topology_name: ObjectName | None = None
    """Kept, but topology-aware scheduling is not implemented."""


class ResourceFlavor(Model):
    """A kind of node, such as one GPU model, on which ClusterQueues hand out quota."""

    spec: ResourceFlavorSpec | None = None
