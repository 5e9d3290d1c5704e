"""Searches for a place: for the containers of a pod, for a gang, and for room that victims would free."""
