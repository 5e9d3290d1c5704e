"""The Question: how someone who may read only one namespace gets an answer from the leader."""

from typing import Annotated

from pydantic import Field

from extender.api.schema import Model, OpenModel
from extender.api.workload_status import MAX_POD_SETS

_Name = Annotated[str, Field(max_length=253)]
MAX_OLD_REPLICAS = 1000


class StatusQuestion(Model):
    node: _Name = ""
    queue: _Name = ""
    model: _Name = ""


class ExplainQuestion(Model):
    workload: _Name = ""
    pod: _Name = ""
    one_more: bool = False
    """It is about one more pod like this one, which its controller has yet to create."""
    old_replicas: list[_Name] = Field(default_factory=list, max_length=MAX_OLD_REPLICAS)
    """The UIDs of the pods that a rollout is to replace with it."""


class QueueQuestion(Model):
    local_queue: _Name = ""
    """Empty for all of the namespace's."""


class PriorityClassName(Model):
    kind: _Name
    name: _Name


class ManifestQuestion(Model):
    workload: OpenModel
    """The Workload that the manifest would get."""
    real_pods: list[OpenModel] = Field(default_factory=list, max_length=MAX_POD_SETS)
    """For each pod set, the result of a dry run of its pod. It is empty if that failed."""
    priority_class: PriorityClassName | None = None


class QuestionSpec(Model):
    namespace_uid: _Name = ""
    """Shows that the asker may read the namespace, since the webhook cannot tell who calls it."""
    status: StatusQuestion | None = None
    explain: ExplainQuestion | None = None
    fits_queue: QueueQuestion | None = None
    fits_manifest: ManifestQuestion | None = None


class Question(Model):
    """A question to vgpu-extender. It is only ever created as a dry run, and comes back with its answer."""

    spec: QuestionSpec
    answer: str = ""
    """JSON, as the command prints it."""
    error: str = ""
    retry: bool = False
    """The replica that was reached cannot answer just now."""
