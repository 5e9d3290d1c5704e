"""ProvisioningRequestConfigs, and whether the AdmissionCheck that names one can work."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.queueing import keys
from extender.queueing.model.admission_checks import PROVISIONING_CONTROLLER
from extender.values.objects import Json

CONFIG_KIND = "ProvisioningRequestConfig"

# The classes of the stock cluster-autoscaler. Cloud providers have others.
ATOMIC_SCALE_UP = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
CHECK_CAPACITY = "check-capacity.autoscaling.x-k8s.io"

_BAD_REFERENCE = "BadParametersRef"


class RetryStrategy(NamedTuple):
    limit: int = 3
    base_seconds: int = 60
    max_seconds: int = 1800

    def delay_after(self, attempt: int) -> int:
        """Return the seconds to wait after an attempt has failed. The first attempt is 1."""
        return max(0, min(self.base_seconds << min(attempt - 1, 32), self.max_seconds))


@dataclass(frozen=True)
class RequestConfig:
    """A ProvisioningRequestConfig."""

    class_name: str
    parameters: Mapping[str, str] = field(default_factory=dict)
    managed_resources: frozenset[str] = frozenset()  # none means all
    retries: RetryStrategy = field(default_factory=RetryStrategy)
    merge_policy: str = ""
    selectors: Mapping[str, str] = field(default_factory=dict)  # by node label, the detail with its value

    @property
    def accepts_free_room(self) -> bool:
        """Whether pods that fit the nodes as they are need no request. A provider's class may mean more."""
        return self.class_name in (ATOMIC_SCALE_UP, CHECK_CAPACITY) and not self.selectors

    @property
    def brings_common_nodes(self) -> bool:
        """Whether a request adds ordinary nodes, which any Workload may use beside those that exist."""
        return self.class_name == ATOMIC_SCALE_UP and not self.selectors


class Fault(NamedTuple):
    """Why a check is not active, for its Active condition."""

    reason: str
    message: str


NOT_SERVED = Fault(
    "ProvisioningRequestsNotServed",
    "ProvisioningRequests cannot be listed in autoscaling.x-k8s.io/v1; their CRD comes with the autoscaler",
)


def is_provisioning_check(check: Json) -> bool:
    return bool((check.get("spec") or {}).get("controllerName") == PROVISIONING_CONTROLLER)


def config_of(check: Json, find_config: Callable[[str], Json | None]) -> RequestConfig | Fault:
    """Follow an AdmissionCheck's parameters to its config."""
    reference = check["spec"].get("parameters")
    if reference is None:
        return Fault(_BAD_REFERENCE, "missing parameters reference")
    for part, given, expected in (
        ("group", reference.get("apiGroup"), keys.GROUP),
        ("kind", reference.get("kind"), CONFIG_KIND),
    ):
        if given != expected:
            message = f'wrong {part} "{given}", expecting "{expected}": bad parameters reference'
            return Fault(_BAD_REFERENCE, message)
    config = find_config(reference["name"])
    if config is None:
        return Fault(_BAD_REFERENCE, f'{CONFIG_KIND}.{keys.GROUP} "{reference["name"]}" not found')
    return read_config(config)


def read_config(obj: Json) -> RequestConfig:
    spec, usual = obj.get("spec") or {}, RetryStrategy()
    retries = spec.get("retryStrategy") or {}
    selectors = (spec.get("podSetUpdates") or {}).get("nodeSelector") or ()
    return RequestConfig(
        class_name=spec.get("provisioningClassName", ""),
        parameters=spec.get("parameters") or {},
        managed_resources=frozenset(spec.get("managedResources") or ()),
        retries=RetryStrategy(
            retries.get("backoffLimitCount", usual.limit),
            retries.get("backoffBaseSeconds", usual.base_seconds),
            retries.get("backoffMaxSeconds", usual.max_seconds),
        ),
        merge_policy=spec.get("podSetMergePolicy") or "",
        selectors={each["key"]: each["valueFromProvisioningClassDetail"] for each in selectors},
    )
