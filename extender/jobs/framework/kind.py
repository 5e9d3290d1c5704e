"""What the webhooks, the guards, the watches and the commands know of a kind of job."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

from extender.jobs.framework.job import Job
from extender.jobs.framework.pod_index import PodIndex
from extender.values.objects import Json, Key
from extender.values.paths import FieldPath, Location, value_at, values_at


class Reference(NamedTuple):
    """Names an object that a job is built from, such as the runtime of a TrainJob."""

    kind: str
    key: Key


class Related(Protocol):
    """Finds the objects, beside its own and its pods, that say what a job will run."""

    def find(self, reference: Reference) -> Json | None: ...

    def children(self, kind: str, parent: Json) -> list[Json]:
        """Return the objects of a kind that the parent controls, or the first few of very many."""


class NothingRelated(Related):
    """For judging an object by itself."""

    def find(self, reference: Reference) -> Json | None:
        return None

    def children(self, kind: str, parent: Json) -> list[Json]:
        return []


class JobParts(NamedTuple):
    """What a `Job` is made from."""

    object: Json
    pods: PodIndex
    related: Related
    group_index: int | None = None  # for a kind with `ReplicaGroups`


class PodPlace(NamedTuple):
    """Where a pod belongs in an object that has `ReplicaGroups`."""

    owner: str
    group_index: int
    is_leader: bool


class ReplicaGroups(Protocol):
    """For a kind whose objects have several Workloads, one for each group of pods."""

    def indexes(self, obj: Json) -> range:
        """Return the groups that are queued even before they have a pod."""

    def place_of_pod(self, pod: Json) -> PodPlace | None: ...

    def selector(self, owner: str) -> str:
        """Return the label selector for the pods of all the object's groups."""

    def index_of_workload(self, workload: Key) -> int | None: ...


def _never(_: Json) -> bool:
    return False


@dataclass(frozen=True, eq=False)
class Kind:
    """Describes one kind. `extender.jobs.framework.registry` lists them all."""

    framework: str  # its name in Kueue's `integrations.frameworks`
    api_version: str
    kind: str
    plural: str
    # Changes a new object in place, so that it does not run before it is admitted.
    suspend: Callable[[Json], None] = lambda _: None
    # Whether the object is still waiting. Only then may its queue change.
    is_suspended: Callable[[Json], bool] = _never
    # Gives the reasons to refuse the object. On an update it also gets the old object.
    validate: Callable[[Json, Json | None], Iterable[str]] = lambda *_: ()
    # Gives the warnings for a new object.
    warn: Callable[[Json], Iterable[str]] = lambda _: ()
    # The fields whose change must be validated, beside Kueue's labels. Only for Kubernetes' own kinds.
    validated_fields: tuple[FieldPath, ...] = ()
    # The fields whose change needs `suspend` again, because `suspend` writes to them. Likewise.
    resuspend_on: tuple[FieldPath, ...] = ()
    # For a custom kind: puts back in place what we wrote and an edit has dropped, given the old object.
    keep_marks: Callable[[Json, Json], None] = lambda *_: None
    # Its pod templates, which must be ones that the pod webhook accepts.
    template_paths: tuple[FieldPath, ...] = ()
    # Finds them instead, if the object says where they are. It may raise `InvalidJobError`.
    find_templates: Callable[[Json], Iterable[tuple[Location, Json]]] | None = None
    # The other places from which labels and annotations reach its pods. A path may have `EACH` twice.
    mark_paths: tuple[FieldPath, ...] = ()
    # The field that suspends it. A kind without one has its pods gated.
    suspend_path: FieldPath = ()
    # An object that has this field and no template runs on something that exists, and is not queued.
    exempt_path: FieldPath = ()
    # Makes the `Job`. None if the object has no Workload of its own.
    load: Callable[[JobParts], Job] | None = None
    groups: ReplicaGroups | None = None
    has_ended: Callable[[Json], bool] = _never
    # Whether it runs with none of our marks, as one does that was started before its kind was queued.
    runs_unmarked: Callable[[Json], bool] = _never
    # Whether its pods wait behind a gate because of a mark in its templates.
    gates_pods: bool = False
    # Whether what it creates runs on its Workload, with no gate and no Workload of its own.
    covers_children: bool = False
    # The kinds that it creates or is built from. They are watched and guarded even if they are not queued.
    uses: tuple["Kind", ...] = ()
    reference: Callable[[Json], Reference | None] = lambda _: None
    is_declared: bool = False  # in our config

    @cached_property
    def name(self) -> str:
        """Tells it from every other kind. A declared one may be called `Job` too."""
        version = self.api_version.rpartition("/")[2]
        return f"{self.kind}.{version}.{self.group}" if self.is_declared else self.kind

    @cached_property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @cached_property
    def is_custom(self) -> bool:
        """Whether a CRD defines it, and an operator makes its pods."""
        return "." in self.group

    def templates_of(self, obj: Json) -> Iterator[tuple[Location, Json]]:
        if self.find_templates is not None:
            yield from self.find_templates(obj)
        for path in self.template_paths:
            yield from values_at(obj, path)

    def list_templates(self, obj: Json) -> list[Json]:
        return [template for _, template in self.templates_of(obj)]

    def is_exempt(self, obj: Json) -> bool:
        return bool(self.exempt_path and value_at(obj, self.exempt_path)) and not any(self.templates_of(obj))
