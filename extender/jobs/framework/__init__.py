"""What all kinds of job share. Start with `job`, the interface of a kind, and then read `reconciler`."""
