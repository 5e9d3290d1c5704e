"""One adapter for each kind of job: its pod sets, and the writes that stop and start it."""
