"""How the queue stage behaves: the parts of Kueue's Configuration that we use, and our own additions."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from fractions import Fraction

from extender.queueing.kind_rows import KindRow
from extender.values.selectors import Selector

# The names in Kueue's `integrations.frameworks` for which `extender.jobs.kinds` has a kind.
FRAMEWORKS = frozenset(
    {
        *("batch/job", "pod", "deployment", "statefulset"),
        *(f"kubeflow.org/{name}job" for name in ("jax", "mpi", "paddle", "pytorch", "tf", "xgboost")),
        *("ray.io/raycluster", "ray.io/rayjob", "ray.io/rayservice"),
        "jobset.x-k8s.io/jobset",
        "leaderworkerset.x-k8s.io/leaderworkerset",
        "trainer.kubeflow.org/trainjob",
        "workload.codeflare.dev/appwrapper",
    }
)


@dataclass(frozen=True)
class Transformation:
    input: str
    outputs: Mapping[str, Fraction]
    multiply_by: str = ""
    replace: bool = False


@dataclass(frozen=True)
class WaitForPodsReady:
    timeout: float = 1800
    recovery_timeout: float = 1800  # 0 turns it off
    block_admission: bool = False
    requeue_by_creation: bool = False
    backoff_limit_count: int | None = None
    backoff_base_seconds: float = 60
    backoff_max_seconds: float = 3600


@dataclass(frozen=True)
class Retention:
    """The seconds for which objects are kept. None is for ever."""

    after_finished: float | None = None
    after_deactivated: float | None = None


class PreemptionStrategy(StrEnum):
    """What a preemptor's share is compared with: the other side's after an eviction, or before it."""

    LESS_THAN_OR_EQUAL_TO_FINAL_SHARE = "LessThanOrEqualToFinalShare"
    LESS_THAN_INITIAL_SHARE = "LessThanInitialShare"


@dataclass(frozen=True)
class FairSharing:
    strategies: tuple[PreemptionStrategy, ...] = tuple(PreemptionStrategy)  # the more lenient one last


@dataclass(frozen=True)
class AdmissionFairSharing:
    half_life: float = 0  # in seconds. 0 keeps no history.
    interval: float = 300  # between samples
    resource_weights: Mapping[str, float] = field(default_factory=dict)  # Others weigh 1.


@dataclass(frozen=True)
class QueueingSettings:
    # From Kueue's Configuration.
    transformations: tuple[Transformation, ...] = ()
    exclude_resource_prefixes: tuple[str, ...] = ()
    ignore_undeclared: bool = False
    wait_for_pods_ready: WaitForPodsReady | None = WaitForPodsReady()
    frameworks: frozenset[str] = FRAMEWORKS
    manage_jobs_without_queue_name: bool = False
    managed_jobs_namespace_selector: Selector | None = None  # None: all but kube-system and our own
    label_keys_to_copy: tuple[str, ...] = ()
    external_frameworks: frozenset[tuple[str, str]] = frozenset()  # each an apiVersion and a kind
    retention: Retention = Retention()
    fair_sharing: FairSharing | None = None
    admission_fair_sharing: AdmissionFairSharing | None = None
    # From ours.
    enabled: bool = True
    check_fit: bool = True
    kueue_arithmetic: bool = False
    require_queue_name: bool = False
    declared_kinds: tuple[KindRow, ...] = ()  # They are on whatever `frameworks` lists.
    starvation_seconds: float | None = None
    gang_recovery_seconds: float = 30  # 0 turns it off
    pool_namespaces: tuple[str, ...] = ()  # If there are any, nothing is queued elsewhere.
    vendor_annotations: frozenset[str] = frozenset()  # with which pods choose among the vendors' cards
    # The resources that count card memory, and how much of each one MiB is.
    card_memory_units: Mapping[str, Fraction] = field(default_factory=dict)
