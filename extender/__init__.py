"""vgpu-extender. Its Python modules are private: docs/interface.md lists what is public."""
