"""Checking an outcome against the live state, and making it take effect.

An outcome comes from a snapshot that may be seconds old. Its places are checked and booked a few nodes at a
time, and each stays booked while the rest follow, so a busy cluster cannot make a large gang start over.
"""
