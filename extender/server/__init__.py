"""`vgpu-extender serve`: wiring, start-up and shutdown."""
