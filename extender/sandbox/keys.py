"""Annotations that steer the simulated kubelet and device plugins."""

_PREFIX = "vgpu-extender/sandbox-"

# On a pod.
RUN_SECONDS = f"{_PREFIX}run-seconds"  # Succeed after running this long.
STAY_IN_INIT = f"{_PREFIX}stay-in-init"
NEVER_READY = f"{_PREFIX}never-ready"
LINGER = f"{_PREFIX}linger"  # Use the whole grace period when deleted.
ADMITTED = f"{_PREFIX}admitted"  # Skip admission, like a pod that was there before us.

# On a node.
ALLOCATE_SECONDS = f"{_PREFIX}allocate-seconds"
COUNT_RESOURCE = f"{_PREFIX}count-resource"
MIG_LAYOUTS = f"{_PREFIX}mig-layouts"  # JSON: for each UUID, its layouts as lists of MiB.
PREFERRED_ALLOCATION = f"{_PREFIX}preferred-allocation"  # HAMi's enablegetpreferredallocation
PAUSED = f"{_PREFIX}paused"  # The kubelet does nothing.
