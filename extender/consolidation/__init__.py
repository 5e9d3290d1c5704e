"""Moving running pods to other cards, so that waiting work fits. docs/large-jobs.md describes it."""
