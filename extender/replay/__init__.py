"""Traces in, report out: placing pods through the same code as the server, with no cluster."""
