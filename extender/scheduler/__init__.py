"""The extender verbs, the node lock, and waking pods."""
