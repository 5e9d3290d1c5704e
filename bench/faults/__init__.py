"""The seeded fault run. `python -m bench.faults --help` says how to use it."""
