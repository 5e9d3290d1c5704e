"""One adapter per job kind: its pod sets, and the patches that stop and start it."""
