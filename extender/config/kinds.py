"""The section `queueing.kinds` of our config file, which declares further kinds of job."""

from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import Field, model_validator

from extender.config.model import Section
from extender.jobs.framework.registry import CUSTOM_KINDS, all_used_by
from extender.jobs.framework.templates import MAX_POD_SETS
from extender.queueing.kind_rows import FieldIn, HasCondition, KindRow, PodSetSource, Product, StatusTest
from extender.values.paths import FieldPath, parse_path

_DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
# The guards have paths in their CEL, so one may have nothing that would need quoting there.
Path = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*$")]
Name = Annotated[str, Field(pattern=f"^{_DNS_LABEL}$", max_length=63)]

_BUILT_IN = {(each.api_version, each.kind) for kind in CUSTOM_KINDS for each in (kind, *all_used_by(kind))}


class PodSetSection(Section):
    template: Path
    name: Name | None = None
    for_each: Path | None = None
    name_field: Path | None = None
    count: tuple[Path, ...] = ()

    @model_validator(mode="after")
    def _has_one_way_to_a_name(self) -> Self:
        if bool(self.for_each) != bool(self.name_field) or bool(self.for_each) == bool(self.name):
            raise ValueError("give either name, or both forEach and nameField")
        return self

    def source(self) -> PodSetSource:
        count = Product(tuple(map(parse_path, self.count)))
        return PodSetSource(
            parse_path(self.template), self.name or "", _path(self.for_each), _path(self.name_field), count
        )


class StatusTestSection(Section):
    condition: str | None = None
    field: Path | None = None
    values: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _is_one_test(self) -> Self:
        if bool(self.field) != bool(self.values) or bool(self.field) == bool(self.condition):
            raise ValueError("give either condition, or both field and values")
        return self

    def test(self) -> StatusTest:
        return HasCondition(self.condition) if self.condition else FieldIn(_path(self.field), self.values)


class KindSection(Section):
    api_version: str = Field(pattern=rf"^{_DNS_LABEL}(\.{_DNS_LABEL})+/{_DNS_LABEL}$")
    kind: str = Field(pattern="^[A-Z][A-Za-z0-9]*$")
    plural: Name
    suspend: Path
    pod_sets: tuple[PodSetSection, ...] = Field(min_length=1, max_length=MAX_POD_SETS)
    succeeded: StatusTestSection | None = None
    failed: StatusTestSection | None = None
    active: StatusTestSection | None = None
    ready: StatusTestSection | None = None
    priority_class: Path | None = None

    @model_validator(mode="after")
    def _is_new_and_consistent(self) -> Self:
        if (self.api_version, self.kind) in _BUILT_IN:
            raise ValueError(f"{self.kind} ({self.api_version}) is built in")
        if not self.suspend.startswith("spec."):
            raise ValueError("suspend must be a field under spec")
        names = [each.name for each in self.pod_sets if each.name]
        if len(set(names)) < len(names):
            raise ValueError("podSets: two have the same name")
        return self

    def row(self) -> KindRow:
        return KindRow(
            self.api_version,
            self.kind,
            self.plural,
            parse_path(self.suspend),
            tuple(each.source() for each in self.pod_sets),
            succeeded=_test(self.succeeded),
            failed=_test(self.failed),
            active=_test(self.active),
            ready=_test(self.ready),
            priority_class=_path(self.priority_class),
        )


def each_once(kinds: Sequence[KindSection]) -> Sequence[KindSection]:
    """Refuse a kind that is declared twice. In two versions, each of its objects would be queued twice."""
    frameworks = [each.row().framework for each in kinds]
    if repeated := sorted({name for name in frameworks if frameworks.count(name) > 1}):
        raise ValueError(f"{', '.join(repeated)} is declared more than once")
    return kinds


def _path(text: str | None) -> FieldPath:
    return parse_path(text) if text else ()


def _test(section: StatusTestSection | None) -> StatusTest | None:
    return section.test() if section else None
