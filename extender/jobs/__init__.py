"""Jobs and their Workloads: `framework` is the same for every kind of job, and `kinds` adapts each to it."""
