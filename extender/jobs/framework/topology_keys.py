"""Kueue's labels and annotations for topology-aware scheduling."""

from extender.queueing.keys import GROUP

# On a pod template. A pod set has at most one of these three.
REQUIRED = f"{GROUP}/podset-required-topology"
PREFERRED = f"{GROUP}/podset-preferred-topology"
UNCONSTRAINED = f"{GROUP}/podset-unconstrained-topology"
MODES = (REQUIRED, PREFERRED, UNCONSTRAINED)

SLICE_LEVEL = f"{GROUP}/podset-slice-required-topology"
SLICE_SIZE = f"{GROUP}/podset-slice-size"
SLICE_LAYERS = f"{GROUP}/podset-slice-required-topology-constraints"
SLICES = (SLICE_LEVEL, SLICE_SIZE, SLICE_LAYERS)

GROUP_NAME = f"{GROUP}/podset-group-name"
REQUEST_KEYS = frozenset((*MODES, *SLICES, GROUP_NAME))

# On a pod: the index that has rank 0.
INDEX_OFFSET = f"{GROUP}/pod-index-offset"
# The label that numbers the pods of a pod group, and the annotation that names a label to copy into it.
POD_GROUP_INDEX = f"{GROUP}/pod-group-pod-index"
POD_GROUP_INDEX_SOURCE = f"{GROUP}/pod-group-pod-index-label"

# The labels with which other controllers number their pods.
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
REPLICA_ORDINAL = "apps.kubernetes.io/pod-index"
JOB_SET_JOB_INDEX = "jobset.sigs.k8s.io/job-index"
KUBEFLOW_REPLICA_INDEX = "training.kubeflow.org/replica-index"
LEADER_WORKER_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"
