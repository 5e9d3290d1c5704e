"""The makers of cards. `protocol` says what a vendor is, and `table` has those that are only data."""
