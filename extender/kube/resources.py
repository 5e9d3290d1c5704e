"""The kinds of object that we read and write, and their URL paths."""

from dataclasses import dataclass, replace
from urllib.parse import quote

from extender.values.objects import Key


@dataclass(frozen=True, slots=True)
class Resource:
    """A kind of object, with what is needed to build its URLs."""

    api_version: str
    kind: str
    plural: str
    metadata_only: bool = False  # Lists and watches bring nothing but each object's metadata.

    def path(self, key: Key, subresource: str = "") -> str:
        """Build the path of an object or, with an empty name, of a collection."""
        root = "/api" if self.api_version == "v1" else "/apis"
        scope = f"/namespaces/{quote(key.namespace, safe='')}" if key.namespace else ""
        tail = "".join(f"/{quote(part, safe='')}" for part in (self.plural, key.name, subresource) if part)
        return f"{root}/{self.api_version}{scope}{tail}"


CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
EVENTS = Resource("v1", "Event", "events")
LIMIT_RANGES = Resource("v1", "LimitRange", "limitranges")
NAMESPACES = Resource("v1", "Namespace", "namespaces")
NODES = Resource("v1", "Node", "nodes")
PERSISTENT_VOLUME_CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
PERSISTENT_VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes")
PODS = Resource("v1", "Pod", "pods")
POD_TEMPLATES = Resource("v1", "PodTemplate", "podtemplates")
RESOURCE_QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")
SECRETS = Resource("v1", "Secret", "secrets")
SERVICE_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")

DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
STATEFUL_SETS = Resource("apps/v1", "StatefulSet", "statefulsets")
JOBS = Resource("batch/v1", "Job", "jobs")
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
RUNTIME_CLASSES = Resource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses")
DISRUPTION_BUDGETS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
PRIORITY_CLASSES = Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
STORAGE_CLASSES = Resource("storage.k8s.io/v1", "StorageClass", "storageclasses")
CSI_DRIVERS = Resource("storage.k8s.io/v1", "CSIDriver", "csidrivers")
CSI_STORAGE_CAPACITIES = Resource("storage.k8s.io/v1", "CSIStorageCapacity", "csistoragecapacities")
CRDS = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
CRD_NAMES = replace(CRDS, metadata_only=True)  # Other projects' schemas run to megabytes.

_ADMISSION = "admissionregistration.k8s.io/v1"
MUTATING_WEBHOOKS = Resource(_ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations")
VALIDATING_WEBHOOKS = Resource(
    _ADMISSION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations"
)
POLICIES = Resource(_ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies")
POLICY_BINDINGS = Resource(
    _ADMISSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings"
)

_DRA = "resource.k8s.io/v1"
DEVICE_CLASSES = Resource(_DRA, "DeviceClass", "deviceclasses")
RESOURCE_CLAIMS = Resource(_DRA, "ResourceClaim", "resourceclaims")
RESOURCE_SLICES = Resource(_DRA, "ResourceSlice", "resourceslices")

_KUEUE = "kueue.x-k8s.io/v1beta2"
ADMISSION_CHECKS = Resource(_KUEUE, "AdmissionCheck", "admissionchecks")
CLUSTER_QUEUES = Resource(_KUEUE, "ClusterQueue", "clusterqueues")
COHORTS = Resource(_KUEUE, "Cohort", "cohorts")
LOCAL_QUEUES = Resource(_KUEUE, "LocalQueue", "localqueues")
PROVISIONING_REQUEST_CONFIGS = Resource(_KUEUE, "ProvisioningRequestConfig", "provisioningrequestconfigs")
RESOURCE_FLAVORS = Resource(_KUEUE, "ResourceFlavor", "resourceflavors")
TOPOLOGIES = Resource(_KUEUE, "Topology", "topologies")
WORKLOADS = Resource(_KUEUE, "Workload", "workloads")
WORKLOAD_PRIORITY_CLASSES = Resource(_KUEUE, "WorkloadPriorityClass", "workloadpriorityclasses")

QUESTIONS = Resource("vgpu-extender.internal/v1", "Question", "questions")

# The cluster's autoscaler brings this CRD, so it may be missing.
PROVISIONING_REQUESTS = Resource("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "provisioningrequests")
