"""The live, read-only page that `vgpu-extender dashboard` serves."""
