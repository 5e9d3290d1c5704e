"""Labels, annotations, gates and finalizers of the queue stage."""

GROUP = "kueue.x-k8s.io"

QUEUE_NAME = f"{GROUP}/queue-name"
JOB_UID = f"{GROUP}/job-uid"
JOB_NAME = f"{GROUP}/job-name"
POD_SET = f"{GROUP}/podset"
WORKLOAD = f"{GROUP}/workload"
ADMISSION_GATE = f"{GROUP}/admission"
RESOURCE_IN_USE = f"{GROUP}/resource-in-use"
PRIORITY_CLASS = f"{GROUP}/priority-class"
MAX_EXEC_TIME = f"{GROUP}/max-exec-time-seconds"
LOCAL_QUEUE_NAME = f"{GROUP}/local-queue-name"
CLUSTER_QUEUE_NAME = f"{GROUP}/cluster-queue-name"
MANAGED = f"{GROUP}/managed"
TOPOLOGY_GATE = f"{GROUP}/topology"
SUSPENDING_PARENT = f"{GROUP}/pod-suspending-parent"
POD_GROUP_NAME = f"{GROUP}/pod-group-name"
# On a job, as a label or an annotation: the Workload that somebody else creates for it.
PREBUILT_WORKLOAD = f"{GROUP}/prebuilt-workload-name"
# On a job and its Workload. "true": the size may change while it is admitted.
ELASTIC_JOB = f"{GROUP}/elastic-job"
# On a Workload: the one that Kueue made it a larger *slice* of. We resize a Workload instead.
REPLACES_SLICE = f"{GROUP}/workload-slice-replacement-for"
# On a job and its Workload: the controllers that must each remove their name before it can be admitted.
ADMISSION_GATED_BY = f"{GROUP}/admission-gated-by"
# On a job and its Workload: annotations that begin so are parameters of its ProvisioningRequests.
PROVISIONING_PREFIX = f"provreq.{GROUP}/"
# On a pod: the ProvisioningRequest whose nodes it is to use, and that request's class.
CONSUMES_REQUEST = "autoscaling.x-k8s.io/consume-provisioning-request"
PROVISIONING_CLASS = "autoscaling.x-k8s.io/provisioning-class-name"

# On a Workload: when we set out to create it, in microseconds. Creations can overtake each other.
ARRIVAL = "vgpu-extender/arrival"
# On a Workload that Kueue made for a custom kind: a hash of its pod sets and its job's, as we found them.
TAKEN_OVER_AS = "vgpu-extender/taken-over-as"
# On a ClusterQueue: "false" admits on quota alone, for pools that scale up on demand.
CHECK_FIT = "vgpu-extender/check-fit"
# On an AdmissionCheck: "true" says that its controller adds nodes, so no cards are held until it is Ready.
BRINGS_NODES = "vgpu-extender/brings-nodes"
