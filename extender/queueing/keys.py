"""Labels, annotations, gates and finalizers of the queue stage."""

GROUP = "kueue.x-k8s.io"

QUEUE_NAME = f"{GROUP}/queue-name"
JOB_UID = f"{GROUP}/job-uid"
JOB_NAME = f"{GROUP}/job-name"
POD_SET = f"{GROUP}/podset"
WORKLOAD = f"{GROUP}/workload"
ADMISSION_GATE = f"{GROUP}/admission"
RESOURCE_IN_USE = f"{GROUP}/resource-in-use"

# On a Workload: its owner's resourceVersion when we first saw it, which orders arrivals within a second.
ARRIVAL = "vgpu-extender/arrival"
# On a ClusterQueue: "false" admits on quota alone, for pools that scale up on demand.
CHECK_FIT = "vgpu-extender/check-fit"
