"""Asking an autoscaler for nodes: what to ask for, and what its answers mean for an admission check."""
