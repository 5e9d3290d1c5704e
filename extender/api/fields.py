"""Field types that several kinds share: names, quantities, conditions and selectors."""

from typing import Annotated, Literal

from pydantic import Field, WithJsonSchema

from extender.api.schema import ATOMIC, Keywords, Model, check, checks, keyed_by

_DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = f"{_DNS_LABEL}([.]{_DNS_LABEL})*"
_WORD = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_QUALIFIED_NAME = f"^({_SUBDOMAIN}/)?{_WORD}$"

ObjectName = Annotated[str, Field(max_length=253, pattern=f"^{_SUBDOMAIN}$")]
DnsLabel = Annotated[str, Field(max_length=63, pattern=f"^{_DNS_LABEL}$")]
PodSetName = DnsLabel
QualifiedName = Annotated[str, Field(max_length=317, pattern=_QUALIFIED_NAME)]
LabelValue = Annotated[str, Field(max_length=63, pattern=f"^({_WORD})?$")]
Labels = Annotated[
    dict[str, LabelValue],
    Field(max_length=256),
    check(f"self.all(key, key.matches('{_QUALIFIED_NAME}'))", "every key must be a valid label name"),
]

Int32 = Annotated[int, Keywords({"format": "int32"})]
Int64 = Annotated[int, Keywords({"format": "int64"})]
Count = Annotated[Int32, Field(ge=0)]
Positive = Annotated[Int32, Field(ge=1)]
Time = Annotated[str, Keywords({"format": "date-time"})]

# Never negative. The pattern applies to strings and the minimum to integers.
Quantity = Annotated[
    int | str,
    WithJsonSchema(
        {
            "x-kubernetes-int-or-string": True,
            "anyOf": [{"type": "integer"}, {"type": "string"}],
            "minimum": 0,
            "maxLength": 64,
            "pattern": r"^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$",
        }
    ),
]

BY_NAME = keyed_by("name")


class Condition(Model):
    type: Annotated[str, Field(max_length=316)]
    status: Literal["True", "False", "Unknown"]
    reason: Annotated[str, Field(min_length=1, max_length=1024)]
    message: Annotated[str, Field(max_length=32768)]
    last_transition_time: Time
    observed_generation: Annotated[Int64, Field(ge=0)] | None = None


Conditions = Annotated[list[Condition], keyed_by("type")]


class LabelRequirement(Model):
    model_config = checks(
        check(
            "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
            "must be given for In and NotIn, and only for them",
            ".values",
        )
    )

    key: QualifiedName
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[LabelValue] | None = None


class _LabelSelector(Model):
    match_labels: Labels | None = None
    match_expressions: Annotated[list[LabelRequirement], Field(max_length=256)] | None = None


LabelSelector = Annotated[_LabelSelector, ATOMIC]
