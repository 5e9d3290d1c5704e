"""Keeping jobs and their Workloads in step."""
