"""Choosing whom to evict so that a pod or a Workload gets a real place. Both kinds of preemption use it."""
