"""Carrying out consolidation's moves on a cluster."""
