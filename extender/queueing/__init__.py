"""Charges, quota, flavors, order and the admission cycle."""
