"""AdmissionCheck and ProvisioningRequestConfig. One model of each serves both versions."""

from typing import Annotated, Literal

from pydantic import Field

from extender.api.fields import Conditions, DnsLabel, Int32, Int64, ObjectName, QualifiedName
from extender.api.schema import IMMUTABLE, SET, Model, keyed_by


class ParametersReference(Model):
    """An object that configures the check, such as a ProvisioningRequestConfig."""

    api_group: ObjectName
    kind: Annotated[str, Field(max_length=63, pattern="^[A-Za-z]([-A-Za-z0-9]*[A-Za-z0-9])?$")]
    name: DnsLabel


class AdmissionCheckSpec(Model):
    controller_name: Annotated[str, Field(min_length=1, max_length=253), IMMUTABLE]
    """Says which controller answers this check. It need not be the name of any object."""
    parameters: ParametersReference | None = None
    retry_delay_minutes: Int64 | None = None
    """A field of v1beta1 that has no effect. The check's controller chooses the delay."""


class AdmissionCheckStatus(Model):
    conditions: Annotated[Conditions, Field(max_length=16)] | None = None
    """The check's controller sets Active. Until then, the ClusterQueues that name the check admit nothing."""


class AdmissionCheck(Model):
    """Something that a controller must approve after a Workload has got its quota and before it starts."""

    spec: AdmissionCheckSpec
    status: AdmissionCheckStatus | None = None


class RetryStrategy(Model):
    """How often a failed request is made again, and after what wait. The wait doubles each time."""

    backoff_limit_count: Int32 = 3
    backoff_base_seconds: Int32 = 60
    backoff_max_seconds: Int32 = 1800


class SelectorFromDetail(Model):
    key: QualifiedName
    value_from_provisioning_class_detail: Annotated[str, Field(min_length=1, max_length=32768)]
    """The entry of the request's status.provisioningClassDetails that has the label's value."""


class ProvisioningPodSetUpdates(Model):
    """What is added to the pods, so that they go to the nodes that were made for them."""

    node_selector: Annotated[list[SelectorFromDetail], Field(max_length=8), keyed_by("key")] | None = None


_Parameters = Annotated[dict[str, Annotated[str, Field(max_length=255)]], Field(max_length=100)]


class ProvisioningRequestConfigSpec(Model):
    provisioning_class_name: ObjectName
    """The way in which the autoscaler is to provide the nodes."""
    parameters: _Parameters | None = None
    """Passed on to the autoscaler in each request."""
    managed_resources: Annotated[list[str], Field(max_length=100), SET] | None = None
    """Nodes are requested only for the pod sets that use one of these. An empty list means all pod sets."""
    retry_strategy: RetryStrategy = RetryStrategy()
    pod_set_updates: ProvisioningPodSetUpdates | None = None
    pod_set_merge_policy: (
        Literal["IdenticalPodTemplates", "IdenticalWorkloadSchedulingRequirements"] | None
    ) = None
    """Which pod sets are alike enough to become one entry of the request."""


class ProvisioningRequestConfig(Model):
    """How an AdmissionCheck asks the cluster's autoscaler for nodes."""

    spec: ProvisioningRequestConfigSpec
