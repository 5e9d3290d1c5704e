"""The objects that a cluster needs in order to use us."""
