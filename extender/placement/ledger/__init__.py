"""The record of nodes, their cards and who has booked them, and simulations of it."""
