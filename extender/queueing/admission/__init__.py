"""The admission cycle: which waiting Workload goes next, and whether it fits, preempts or waits."""
