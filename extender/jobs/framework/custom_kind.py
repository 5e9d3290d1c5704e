"""Reading and editing the objects of a custom kind that has a field to suspend them.

`CustomKind` does it from a `KindRow` alone. A kind that needs more derives a class from it.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from extender.jobs.framework import additions, elastic, templates
from extender.jobs.framework.custom_job import CustomJob
from extender.jobs.framework.job import JobResult
from extender.jobs.framework.kind import Kind, NothingRelated, Reference, Related
from extender.jobs.framework.metadata import mark
from extender.jobs.framework.pod_sets import (
    FoundPodSet,
    checked,
    find_pod_sets,
    request_for,
    template_path,
    topology_faults,
)
from extender.jobs.framework.templates import Injection, PodSetRequest
from extender.jobs.framework.workloads import JobWorkload
from extender.jobs.framework.writes import Write
from extender.jobs.kinds import batch
from extender.queueing import keys
from extender.queueing.kind_rows import HasCondition, InvalidJobError, KindRow, StatusTest
from extender.values.conditions import find_condition
from extender.values.objects import Json
from extender.values.paths import FieldPath, format_location, set_at, value_at, values_at


class CustomKind:
    """Answers questions about an object of one kind, and edits one in place. It keeps no state."""

    can_be_elastic: ClassVar[bool] = False
    # Whether the operator takes an admission only while the job is suspended and has no pods.
    takes_admission_apart: ClassVar[bool] = False

    def __init__(self, row: KindRow, *, is_declared: bool = False) -> None:
        self.row = row
        self._template_paths = tuple(map(template_path, row.pod_sets))
        plain = Kind(
            row.framework,
            row.api_version,
            row.kind,
            row.plural,
            suspend=self.suspend,
            is_suspended=self.is_suspended,
            validate=self._validate,
            warn=self.warnings,
            keep_marks=self._keep_marks,
            template_paths=self._template_paths,
            suspend_path=row.suspend,
            load=lambda parts: CustomJob(self, parts),
            has_ended=lambda obj: self.result(obj) is not None,
            runs_unmarked=lambda obj: not self.is_suspended(obj) and not self.is_marked(obj),
            covers_children=True,
            uses=(batch.KIND,),  # Its pods must be known through a Job even if Jobs are not queued.
            reference=self.reference,
            is_declared=is_declared,
        )
        self.kind = self.complete(plain)

    def complete(self, kind: Kind) -> Kind:
        """Add to the kind's description what its row cannot say."""
        return kind

    # What it asks for.

    def find_pod_sets(self, obj: Json) -> list[FoundPodSet]:
        """Return the pod sets that are written in the object, or raise `InvalidJobError`."""
        return checked(find_pod_sets(obj, self.row.pod_sets))

    def pod_sets(self, obj: Json, related: Related) -> list[PodSetRequest]:
        """Return the pod sets for its Workload, or none if they cannot be known just now."""
        return [request_for(each) for each in self.find_pod_sets(obj)]

    def reference(self, obj: Json) -> Reference | None:
        return None

    def faults(self, obj: Json) -> Iterator[str]:
        """Give the reasons why the object cannot be queued."""
        try:
            self.pod_sets(obj, NothingRelated())
            yield from topology_faults(self.find_pod_sets(obj), elastic=elastic.is_annotated_elastic(obj))
        except InvalidJobError as error:
            yield str(error)

    def warnings(self, obj: Json) -> Iterator[str]:
        yield from ()

    # What its status says.

    def is_suspended(self, obj: Json) -> bool:
        return value_at(obj, self.row.suspend) is True

    def is_elastic(self, obj: Json) -> bool:
        return False

    def result(self, obj: Json) -> JobResult | None:
        for test, reason in ((self.row.succeeded, "Succeeded"), (self.row.failed, "Failed")):
            if test is not None and test(obj):
                return JobResult(reason, _message(obj, test))
        return None

    def is_ready(self, obj: Json, related: Related) -> bool | None:
        """Say whether its operator calls it ready, or return None if only its pods can tell."""
        return self.row.ready(obj) if self.row.ready else None

    def reclaimable(self, obj: Json, related: Related) -> dict[str, int]:
        return {}

    def why_rejected(self, obj: Json) -> str:
        """Say why its operator will not run it, or return ""."""
        return ""

    # Starting and stopping.

    def suspend(self, obj: Json) -> None:
        set_at(obj, self.row.suspend, True)

    def is_marked(self, obj: Json) -> bool:
        """Whether any of it has what an admission added."""
        return any(map(is_marked, self._values(obj, self._template_paths)))

    def is_injected(self, obj: Json) -> bool:
        """Whether all of it has what an admission added."""
        return all(map(is_marked, self._values(obj, self._template_paths)))

    def inject(self, obj: Json, workload: JobWorkload, injections: Mapping[str, Injection]) -> None:
        """Give its pods what the admission does. May raise `ClashError`."""
        for each in self.find_pod_sets(obj):
            templates.inject(each.template, injections[each.name])

    def restore(self, obj: Json, workload: JobWorkload | None) -> None:
        """Undo `inject`. It must work on an object that has been edited into an invalid one."""
        recorded = {each.name: each.template for each in workload.pod_sets} if workload else {}
        for template in filter(is_marked, self._values(obj, self._template_paths)):
            pod_set = value_at(template, ("metadata", "labels", keys.POD_SET))
            templates.restore(template, recorded.get(pod_set))
            templates.lift_gates(template["spec"])
            if not template["metadata"]:
                del template["metadata"]

    def stop_children(self, obj: Json, related: Related) -> Sequence[Write]:
        """Return the writes that stop what its operator would leave running, once it is to stop."""
        return ()

    def carry_over(self, obj: Json, old: Json) -> None:
        """Copy the admission from the old object to the templates from which an edit has dropped it."""
        before = {each.name: each.template for each in self.find_pod_sets(old) if is_marked(each.template)}
        for each in self.find_pod_sets(obj):
            if each.name in before and not is_marked(each.template):
                _copy_admission(before[each.name], each.template)

    def _keep_marks(self, obj: Json, old: Json) -> None:
        """Keep a running job admitted when `kubectl apply` replaces a whole list with the user's own."""
        if self.is_suspended(old) or not self.is_marked(old):
            return
        if value_at(obj, self.row.suspend) is None:
            set_at(obj, self.row.suspend, False)
        try:
            self.carry_over(obj, old)
        except InvalidJobError:
            return  # The guard refuses it.

    def _validate(self, obj: Json, old: Json | None) -> Iterator[str]:
        """Give the faults that are new. One that was accepted before must not block an edit."""
        known = set(self.faults(old)) if old is not None else set()
        yield from (fault for fault in self.faults(obj) if fault not in known)
        if old is None and elastic.is_annotated_elastic(obj) and not self.can_be_elastic:
            yield f"metadata.annotations[{keys.ELASTIC_JOB}]: a {self.row.kind} cannot be elastic"
        if old is None and not self.is_suspended(obj):
            yield f"{format_location(self.row.suspend)}: the CRD has no such field, so the job cannot wait"

    @staticmethod
    def _values(obj: Json, paths: Sequence[FieldPath]) -> Iterator[Json]:
        return (value for path in paths for _, value in values_at(obj, path))


def is_marked(template: Json) -> bool:
    return value_at(template, ("metadata", "annotations", keys.WORKLOAD)) is not None


def _message(obj: Json, test: StatusTest) -> str:
    holder = find_condition(obj, test.kind) if isinstance(test, HasCondition) else obj.get("status")
    return str(value_at(holder, ("message",)) or "")[:1024]


def _copy_admission(started: Json, template: Json) -> None:
    for section, names in (("labels", templates.INJECTED_LABELS), ("annotations", templates.MARKS)):
        for name in names:
            mark(template, section, name, value_at(started, ("metadata", section, name)))
    before, spec = started["spec"], template["spec"]
    if selector := before.get("nodeSelector"):
        spec["nodeSelector"] = selector | (spec.get("nodeSelector") or {})
    if tolerations := before.get("tolerations"):
        spec["tolerations"] = templates.merge_tolerations(tolerations, spec.get("tolerations") or ())
    for gate in (keys.TOPOLOGY_GATE, elastic.GATE):
        if elastic.has_gate(started, gate):
            elastic.add_gate(template, gate)
    additions.copy(started, template)
