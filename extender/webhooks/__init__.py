"""Mutation, validation, conversion and their certificates."""
