"""The hard constraints that kube-scheduler applies beside room and node rules. Start with `checker`."""
