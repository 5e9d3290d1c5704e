"""Carrying out admissions and evictions, and writing statuses."""
