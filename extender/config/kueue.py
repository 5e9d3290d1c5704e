"""Reading Kueue's Configuration as it stands. Like Kueue, we refuse keys that it does not have."""

import re
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, Field, NonNegativeInt, PlainValidator, field_validator, model_validator

from extender.api.fields import LabelSelector, QualifiedName
from extender.api.schema import Model
from extender.config.files import ConfigError, read_mapping, unwrap_config_map, validate
from extender.queueing.model.coverage import DISABLE_WAIT_GATE, FEATURE_GATES
from extender.queueing.settings import (
    FRAMEWORKS,
    AdmissionFairSharing,
    FairSharing,
    PreemptionStrategy,
    QueueingSettings,
    Retention,
    Transformation,
    WaitForPodsReady,
)
from extender.values.quantities import parse_quantity
from extender.values.selectors import Selector, matches, parse_selector

_V1BETA1 = "config.kueue.x-k8s.io/v1beta1"
_CONFIG_MAP_KEY = "controller_manager_config.yaml"

_EXTERNAL_FRAMEWORK = re.compile(r"(?P<kind>[^.\s]+)\.(?P<version>[^.\s]+)\.(?P<group>\S*)")

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_DURATION_PART = re.compile(rf"(\d+(?:\.\d*)?|\.\d+)({'|'.join(_SECONDS)})")


def _seconds(value: object) -> float:
    text = str(value)
    if text != "0" and (not text or _DURATION_PART.sub("", text)):
        raise ValueError("expected a duration such as 90s, 5m or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(text))


_Duration = Annotated[float, PlainValidator(_seconds)]
_Factor = Annotated[Fraction, PlainValidator(parse_quantity)]
# A setting of Kueue's that we accept with a warning, whatever it holds.
_UNUSED = "unused"
_Unused = Annotated[Any, _UNUSED]


class _Section(Model):
    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, content: object) -> object:
        if isinstance(content, dict):
            return {key: value for key, value in content.items() if value is not None}
        return content


class _Transformation(_Section):
    input: QualifiedName
    strategy: Literal["Retain", "Replace"] = "Retain"
    multiply_by: str = ""
    outputs: dict[QualifiedName, _Factor] = Field(default_factory=dict)


class _Resources(_Section):
    transformations: list[_Transformation] | None = None
    exclude_resource_prefixes: tuple[str, ...] = ()
    quota_check_strategy: Literal["BlockUndeclared", "IgnoreUndeclared"] = "BlockUndeclared"
    device_class_mappings: _Unused = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        inputs = [transformation.input for transformation in self.transformations or ()]
        if repeated := sorted({name for name in inputs if inputs.count(name) > 1}):
            raise ValueError(f"transformations: only one is allowed for the input {', '.join(repeated)}")
        if self.exclude_resource_prefixes and self.quota_check_strategy == "IgnoreUndeclared":
            raise ValueError(
                "excludeResourcePrefixes is allowed only with quotaCheckStrategy BlockUndeclared"
            )
        return self


class _Requeuing(_Section):
    timestamp: Literal["Eviction", "Creation"] = "Eviction"
    backoff_limit_count: NonNegativeInt | None = None
    backoff_base_seconds: NonNegativeInt = 60
    backoff_max_seconds: NonNegativeInt = 3600


class _Wait(_Section):
    timeout: _Duration = 0
    recovery_timeout: _Duration | None = None
    block_admission: bool = False
    requeuing_strategy: _Requeuing = _Requeuing()

    def settings(self) -> WaitForPodsReady | None:
        timeout, requeuing = self.timeout or WaitForPodsReady.timeout, self.requeuing_strategy
        return WaitForPodsReady(
            timeout=timeout,
            recovery_timeout=timeout if self.recovery_timeout is None else self.recovery_timeout,
            block_admission=self.block_admission,
            requeue_by_creation=requeuing.timestamp == "Creation",
            backoff_limit_count=requeuing.backoff_limit_count,
            backoff_base_seconds=requeuing.backoff_base_seconds,
            backoff_max_seconds=requeuing.backoff_max_seconds,
        )


class _WaitV1Beta1(_Wait):
    enable: bool = False
    timeout: _Duration = 300
    block_admission: bool = True

    def settings(self) -> WaitForPodsReady | None:
        return super().settings() if self.enable else None


class _Integrations(_Section):
    frameworks: tuple[str, ...] = ()
    label_keys_to_copy: tuple[str, ...] = ()
    external_frameworks: Any = None  # A mistake in it costs a warning, not the start.
    pod_options: _Unused = None


class _WorkloadRetention(_Section):
    after_finished: _Duration | None = None
    after_deactivated_by_kueue: _Duration | None = None


class _RetentionPolicies(_Section):
    workloads: _WorkloadRetention = _WorkloadRetention()


class _FairSharing(_Section):
    preemption_strategies: tuple[str, ...] = FairSharing.strategies

    @field_validator("preemption_strategies")
    @classmethod
    def _in_kueues_order(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        final, initial = PreemptionStrategy
        if names not in ((final,), (initial,), (final, initial)):
            raise ValueError(f"expected [{final}], [{initial}], or both in that order")
        return names

    def settings(self) -> FairSharing | None:
        return FairSharing(tuple(map(PreemptionStrategy, self.preemption_strategies)))


class _FairSharingV1Beta1(_FairSharing):
    enable: bool = False

    @field_validator("preemption_strategies", mode="before")
    @classmethod
    def _empty_is_both(cls, names: object) -> object:
        return FairSharing.strategies if names == [] else names

    def settings(self) -> FairSharing | None:
        return super().settings() if self.enable else None


class _AdmissionFairSharing(_Section):
    usage_half_life_time: _Duration = 0
    usage_sampling_interval: _Duration = 0
    resource_weights: dict[str, Annotated[float, Field(ge=0, le=1e100)]] = Field(default_factory=dict)

    def settings(self) -> AdmissionFairSharing:
        interval = self.usage_sampling_interval or AdmissionFairSharing.interval
        return AdmissionFairSharing(self.usage_half_life_time, interval, self.resource_weights)


class _Configuration(_Section):
    api_version: Literal["config.kueue.x-k8s.io/v1beta1", "config.kueue.x-k8s.io/v1beta2"]
    kind: Literal["Configuration"]
    resources: _Resources = _Resources()
    wait_for_pods_ready: _Wait = _Wait()
    integrations: _Integrations = _Integrations()
    manage_jobs_without_queue_name: bool = False
    managed_jobs_namespace_selector: LabelSelector | None = None
    feature_gates: dict[str, bool] = Field(default_factory=dict)
    object_retention_policies: Any = None  # A mistake in it costs a warning, not the start.
    fair_sharing: _FairSharing | None = None
    admission_fair_sharing: _AdmissionFairSharing | None = None
    client_connection: _Unused = None
    controller: _Unused = None
    health: _Unused = None
    internal_cert_management: _Unused = None
    leader_election: _Unused = None
    metrics: _Unused = None
    multi_kueue: _Unused = None
    namespace: _Unused = None
    pprof_bind_address: _Unused = None
    queue_visibility: _Unused = None
    tls: _Unused = None
    visibility_server: _Unused = None
    webhook: _Unused = None

    @field_validator("managed_jobs_namespace_selector")
    @classmethod
    def _spares_kube_system(cls, value: LabelSelector) -> LabelSelector:
        selector = _selector(value)
        for key, operator, values in selector:
            if bool(values) != (operator in ("In", "NotIn")):
                raise ValueError(f"{key}: values must be given for In and NotIn, and only for them")
        if matches(selector, {"kubernetes.io/metadata.name": "kube-system"}):
            raise ValueError("must not match the namespace kube-system")
        return value


class _ConfigurationV1Beta1(_Configuration):
    wait_for_pods_ready: _WaitV1Beta1 = _WaitV1Beta1()
    fair_sharing: _FairSharingV1Beta1 | None = None


class Unused(NamedTuple):
    """Something in a Configuration that has no effect here."""

    key: str  # its path, such as `integrations.podOptions`
    message: str


def read_kueue_config(path: Path, defaults: QueueingSettings) -> tuple[QueueingSettings, list[str]]:
    """Read Kueue's Configuration, with a warning for each thing in it that has no effect here."""
    settings, unused = _read(path, defaults)
    return settings, [each.message for each in unused]


def unused_settings(path: Path) -> list[Unused]:
    """Return the warnings of `read_kueue_config` with their keys, by which a caller can choose among them."""
    return _read(path, QueueingSettings())[1]


def why_nothing_is_queued(settings: QueueingSettings) -> str:
    """Say so if the Configuration leaves us no kind to queue, or return ""."""
    if settings.frameworks or settings.external_frameworks or settings.declared_kinds:
        return ""
    return "integrations.frameworks lists no kind that vgpu-extender supports, so it queues nothing"


def _read(path: Path, defaults: QueueingSettings) -> tuple[QueueingSettings, list[Unused]]:
    content = unwrap_config_map(read_mapping(path), _CONFIG_MAP_KEY, path)
    if content.get("kind") != "Configuration":
        raise ConfigError(
            f"{path}: kind: expected Kueue's Configuration, or the ConfigMap that holds it"
            f" (got {content.get('kind')!r:.60})"
        )
    model = _ConfigurationV1Beta1 if content.get("apiVersion") == _V1BETA1 else _Configuration
    config = validate(model, content, path)
    resources, integrations = config.resources, config.integrations
    selector = config.managed_jobs_namespace_selector
    fair, by_usage = config.fair_sharing, config.admission_fair_sharing
    transformations = defaults.transformations
    if "transformations" in (content.get("resources") or {}):
        transformations = tuple(
            Transformation(each.input, each.outputs, each.multiply_by, each.strategy == "Replace")
            for each in resources.transformations or ()
        )
    external_frameworks, framework_mistakes = _read_external_frameworks(integrations.external_frameworks)
    retention, retention_mistakes = _read_retention(config.object_retention_policies)
    settings = replace(
        defaults,
        transformations=transformations,
        exclude_resource_prefixes=resources.exclude_resource_prefixes,
        ignore_undeclared=resources.quota_check_strategy == "IgnoreUndeclared",
        wait_for_pods_ready=(
            None if config.feature_gates.get(DISABLE_WAIT_GATE) else config.wait_for_pods_ready.settings()
        ),
        frameworks=FRAMEWORKS.intersection(integrations.frameworks or FRAMEWORKS),
        manage_jobs_without_queue_name=config.manage_jobs_without_queue_name,
        managed_jobs_namespace_selector=None if selector is None else _selector(selector),
        label_keys_to_copy=integrations.label_keys_to_copy,
        external_frameworks=external_frameworks,
        retention=retention,
        fair_sharing=fair.settings() if fair else None,
        admission_fair_sharing=by_usage.settings() if by_usage else None,
    )
    unused = list(_warnings(config, settings))
    unused += [Unused("integrations.externalFrameworks", mistake) for mistake in framework_mistakes]
    unused += [Unused("objectRetentionPolicies", mistake) for mistake in retention_mistakes]
    return settings, [Unused(key, f"{path}: {message}") for key, message in unused]


def _read_retention(section: object) -> tuple[Retention, list[str]]:
    """Read `objectRetentionPolicies`. With a mistake in it, nothing is deleted."""
    try:
        content = {} if section is None else section
        policy = validate(_RetentionPolicies, content, Path("objectRetentionPolicies is not used")).workloads
    except ConfigError as error:
        return Retention(), str(error).splitlines()
    return Retention(policy.after_finished, policy.after_deactivated_by_kueue), []


def _read_external_frameworks(names: object) -> tuple[frozenset[tuple[str, str]], list[str]]:
    """Turn each "Kind.version.group" into an apiVersion and a kind, with a warning for each that is not."""
    key = "integrations.externalFrameworks"
    if not isinstance(names, list):
        return frozenset(), [] if names is None else [f"{key} is not used, because it is not a list"]
    kinds, mistakes = set(), []
    for name in names:
        if parts := isinstance(name, str) and _EXTERNAL_FRAMEWORK.fullmatch(name):
            kinds.add((f"{parts['group']}/{parts['version']}".removeprefix("/"), parts["kind"]))
        else:
            mistakes.append(f"{key}: {name!r:.80} is not used, because it is not Kind.version.group")
    return frozenset(kinds), mistakes


def _selector(selector: LabelSelector) -> Selector:
    return parse_selector(selector.model_dump(by_alias=True))


def _warnings(config: _Configuration, settings: QueueingSettings) -> Iterator[Unused]:
    yield from (Unused(key, f"{key} is not used") for key in _unused(config))
    for gate, position in config.feature_gates.items():
        if gate != DISABLE_WAIT_GATE and position != FEATURE_GATES.get(gate):
            key = f"featureGates.{gate}"
            yield Unused(key, f"{key} is not used{_why_gate_is_unused(gate)}")
    supported = FRAMEWORKS | {row.framework for row in settings.declared_kinds}
    for framework in dict.fromkeys(config.integrations.frameworks):
        if framework not in supported:
            yield Unused(
                "integrations.frameworks",
                f"integrations.frameworks: {framework} is not supported, so that kind is not queued;"
                f" supported: {', '.join(sorted(supported))}",
            )
    if message := why_nothing_is_queued(settings):
        yield Unused("integrations.frameworks", message)
    wait = config.wait_for_pods_ready.model_fields_set
    if settings.wait_for_pods_ready is None and wait and "enable" not in wait:
        cause = (
            f"{DISABLE_WAIT_GATE} is on"
            if config.feature_gates.get(DISABLE_WAIT_GATE)
            else "it lacks enable: true"
        )
        yield Unused("waitForPodsReady", f"waitForPodsReady is not used, because {cause}")
    if (
        config.fair_sharing
        and not settings.fair_sharing
        and "enable" not in config.fair_sharing.model_fields_set
    ):
        yield Unused("fairSharing", "fairSharing is not used, because it lacks enable: true")


def _why_gate_is_unused(gate: str) -> str:
    if gate not in FEATURE_GATES:
        return ", and Kueue v0.19.2 has no such gate"
    position = FEATURE_GATES[gate]
    return "" if position is None else f", because that feature is always {'on' if position else 'off'}"


def _unused(section: BaseModel, prefix: str = "") -> Iterator[str]:
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if isinstance(value, BaseModel):
            yield from _unused(value, f"{prefix}{field.alias}.")
        elif _UNUSED in field.metadata and value is not None:
            yield f"{prefix}{field.alias}"
