"""Policies rank the nodes and cards that fit. They never decide whether something fits."""
