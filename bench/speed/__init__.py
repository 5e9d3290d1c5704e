"""Speed and memory. docs/performance.md has the method and the figures."""
