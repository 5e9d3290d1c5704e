"""What Workloads are charged, and the tree of quotas that they are charged to."""
