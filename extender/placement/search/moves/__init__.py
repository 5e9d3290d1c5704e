"""Finding the running pods that must move, and their new places, so that waiting pods fit."""
