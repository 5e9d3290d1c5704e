"""Queues, Workloads and their statuses as typed records, and the code that reads and writes their JSON."""
